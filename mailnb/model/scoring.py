"""From evidence to a verdict. docs/accuracy.md gives the formulas and how they were chosen."""

import math
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from mailnb.bayes.corrected import Floats32, shrunken_ratio, sigmoid
from mailnb.mail.stamp import Verdicts
from mailnb.model.state import Model, sender_slot
from mailnb.plugin.evidence import BATCH, Evidence, Slots

_FIRST_GAIN = 8.0  # what a field's mean count ratio is multiplied by, until lessons adjust it
VALUE_SCALE = 1 / 64  # an extractor's value overlaps with the tokens, so it begins with little say
# A token's weight counts for more, the more one-sided its counts are.
_EMPHASIS_FLOOR, _EMPHASIS_SLOPE = np.array(0.8, np.float32), np.array(0.15, np.float32)


class Verdict(NamedTuple):
    label: Verdicts
    probability: float
    score: float  # log-odds of spam
    threshold: float


class Tokens(Struct, gc=False):
    """What the table says of each token."""

    weights: Floats32
    ratios: Floats32
    rates: Floats32
    emphasis: Floats32


def look_up(model: Model, slots: Slots) -> Tokens:
    ham, spam, weights = model.table.take(slots)
    totals = model.totals.ham, model.totals.spam
    ratios, rates = shrunken_ratio(ham, spam, totals, model.settings.alpha)
    emphasis = ratios * ratios
    emphasis *= _EMPHASIS_SLOPE
    emphasis += _EMPHASIS_FLOOR
    return Tokens(weights, ratios, rates, emphasis)


def field_sums(sizes: Sequence[int], *for_each_token: Floats32) -> list[list[float]]:
    starts = np.fromiter(accumulate(sizes, initial=0), np.intp, len(sizes))
    return [np.add.reduceat(values, starts).tolist() for values in for_each_token]


def token_terms(model: Model, slots: Slots, tokens: Tokens, user: str) -> tuple[Floats32, Floats32]:
    """Each token's count ratio, and its corrections: everyone's and the user's own."""
    corrections = tokens.weights * tokens.emphasis
    if layer := model.layers.get(user):
        corrections += layer.take(slots)  # with no emphasis, which others' lessons would shift
    return tokens.ratios, corrections


def sender_lean(model: Model, evidence: Evidence, user: str) -> float:
    layer = model.layers.get(user)
    return float(layer.take(sender_slot(evidence)).sum()) if layer else 0.0


def field_scores(
    model: Model,
    keys: list[str],
    scales: list[float],
    ratios: list[float],
    corrections: list[float],
) -> list[float]:
    """Linear in the last two, so it serves single tokens as well as the sums over fields."""
    gained = model.totals.gains.get
    return [
        (_FIRST_GAIN + gained(key, 0.0)) * scale * ratio + math.sqrt(scale) * correction
        for key, scale, ratio, correction in zip(keys, scales, ratios, corrections, strict=True)
    ]


def value_scores(model: Model, evidence: Evidence) -> dict[str, float]:
    gained = model.totals.gains.get
    return {
        key: (_FIRST_GAIN + gained(key, 0.0)) * VALUE_SCALE * ratio
        for key, ratio in model.attributes.ratios(evidence.values).items()
    }


def corrected_scores(
    model: Model, batch: Sequence[Evidence], slots: Slots, tokens: Tokens, user: str
) -> list[float]:
    keys: list[str] = []
    sizes: list[int] = []
    scales: list[float] = []
    for evidence in batch:
        keys += evidence.fields
        sizes += evidence.sizes
        scales += evidence.scales
    ratios, corrections = field_sums(sizes, *token_terms(model, slots, tokens, user))
    terms = field_scores(model, keys, scales, ratios, corrections)
    of_values: dict[tuple[tuple[str, str | float], ...], float] = {}  # most mail has the same few
    scores, start = [], 0
    for evidence in batch:
        if (values := tuple(evidence.values.items())) not in of_values:
            of_values[values] = sum(value_scores(model, evidence).values(), 0.0)
        end = start + len(evidence.fields)
        score = sum(terms[start:end]) + of_values[values]
        scores.append(score + sender_lean(model, evidence, user) if user else score)
        start = end
    return scores


def batch_scores(model: Model, batch: Sequence[Evidence], user: str) -> list[float]:
    slots = np.frombuffer(b"".join([evidence.tokens for evidence in batch]), "<u4")
    return corrected_scores(model, batch, slots, look_up(model, slots), user)


def textbook_terms(model: Model, slots: Slots) -> tuple[NDArray[np.float64], float]:
    """Each token's log-odds, and those of a message with no tokens."""
    assert model.textbook
    ham, spam = model.totals.ham, model.totals.spam
    counts = model.table.counts(slots)
    return model.textbook.token_ratios(counts, ham, spam), model.textbook.baseline(ham, spam)


def classify(model: Model, evidence: Sequence[Evidence], users: Sequence[str]) -> list[Verdict]:
    """`users` has a name, or "", for each message."""
    scores: list[float] = []
    if model.textbook:
        for one in evidence:
            terms, baseline = textbook_terms(model, one.slots)
            values = model.attributes.ratios(one.values)
            scores.append(baseline + float(terms.sum()) + sum(values.values()))
    else:
        for user, alike in groupby(user if user in model.layers else "" for user in users):
            end = len(scores) + len(list(alike))
            for start in range(len(scores), end, BATCH):
                scores += batch_scores(model, evidence[start : min(start + BATCH, end)], user)
    return [verdict_of(model, score) for score in scores]


def verdict_of(model: Model, score: float) -> Verdict:
    settings = model.settings
    label: Verdicts = "unsure"
    if model.ready and score >= settings.spam_threshold:
        label = "spam"
    elif model.ready and score < settings.ham_threshold:
        label = "ham"
    return Verdict(label, sigmoid(score), score, settings.spam_threshold)
