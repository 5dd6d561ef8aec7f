"""Textbook multinomial (presence only) and Bernoulli naive Bayes over the hashed token table.

The table belongs to the caller. This keeps only the few totals that scoring needs from it, so that
no step after the constructor looks at the whole vocabulary. Results are finite for any `alpha` > 0,
on an empty table too. Every pair in here is indexed [ham, spam].
"""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mailnb.bayes.formulas import Floats, log_absence, presence_weight, smoothed


class Textbook:
    """A message's log-odds are `baseline()` plus the sum of its `token_ratios()`."""

    def __init__(
        self,
        kind: Literal["multinomial", "bernoulli"],
        alpha: float,
        counts: NDArray[Any],
    ) -> None:
        self._bernoulli = kind == "bernoulli"
        self._alpha = alpha
        known = counts[_in_vocabulary(counts)]
        self._vocabulary = len(known)
        self._tokens = known.sum(axis=0, dtype=np.float64)
        # Tokens with equal counts weigh the same when absent, so how many have each count is
        # enough. Entry 0 is not kept up: it follows from the others and the vocabulary's size.
        self._histograms = [np.bincount(column.astype(np.intp), minlength=1) for column in known.T]
        self._absences: dict[tuple[int, int], float] = {}

    def update(self, before: NDArray[Any], spam: bool, sign: int) -> None:
        """Follow one lesson being added or removed, given its slots' counts beforehand."""
        side = int(spam)
        old = before[:, side].astype(np.intp)
        new = old + sign
        alone = before[:, 1 - side] == 0
        self._vocabulary += sign * int(np.count_nonzero(alone & (np.minimum(old, new) == 0)))
        self._tokens[side] += sign * len(old)
        histogram = self._histograms[side]
        if (highest := int(new.max(initial=0))) >= len(histogram):
            histogram = self._histograms[side] = np.pad(histogram, (0, highest))
        np.subtract.at(histogram, old, 1)
        np.add.at(histogram, new, 1)
        self._absences = {}

    def token_ratios(self, rows: NDArray[Any], ham: int, spam: int) -> Floats:
        """The weight of each token present, from its row of counts; 0 outside the vocabulary."""
        counts = rows.T.astype(np.float64, order="C")
        if self._bernoulli:
            messages = np.array([[ham], [spam]], np.float64)
            # A reader can see a lesson's counts a moment before the number of messages.
            logs = presence_weight(np.minimum(counts, messages), messages, self._alpha)
        else:
            arity = max(self._vocabulary, 1)
            logs = np.log(smoothed(counts, self._tokens[:, None], self._alpha, arity))
        return np.where(_in_vocabulary(rows), logs[1] - logs[0], 0.0)

    def baseline(self, ham: int, spam: int) -> float:
        """The log-odds of a message with no tokens, given the numbers of messages learned."""
        total, alpha = ham + spam, self._alpha
        prior = math.log(smoothed(spam, total, alpha, 2) / smoothed(ham, total, alpha, 2))
        if not self._bernoulli:
            return prior
        absences = self._absences
        if (ham, spam) not in absences:
            absences[ham, spam] = self._all_absent(1, spam) - self._all_absent(0, ham)
        return prior + absences[ham, spam]

    def _all_absent(self, side: int, messages: int) -> float:
        histogram = self._histograms[side]
        counts = np.flatnonzero(histogram[1:]) + 1
        tokens = histogram[counts]
        tokens = np.append(tokens, self._vocabulary - tokens.sum())
        held = np.append(np.minimum(counts, messages), 0.0)
        return float(tokens @ log_absence(held, messages, self._alpha))


def _in_vocabulary(rows: NDArray[Any]) -> NDArray[np.bool_]:
    known: NDArray[np.bool_] = np.logical_or(rows[:, 0], rows[:, 1])
    return known
