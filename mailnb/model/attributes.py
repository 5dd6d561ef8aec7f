"""Extractors' values as evidence: strings are categorical, numbers are Gaussian.

A name that a message lacks, or whose number is not finite, is missing and left out. Nothing here
raises for any string or float. Only what was added may be taken out.
"""

from collections.abc import Mapping
from math import asinh, isfinite, log
from typing import Any, TypeAlias

from mailnb.bayes.formulas import log_density, merge_moments, smoothed

ALPHA = 1.0
# Numbers are modelled as asinh(x): about x near zero and log(2x) far from it. Sizes and counts in
# mail have heavy tails, and one enormous value would wipe out the running moments for good.
# On that scale, this floor stops a constant from making a 1% difference look decisive.
VARIANCE_FLOOR = 1e-4
# A sender chooses the numbers, and a Gaussian's tail would let one of them outvote the message.
STRONGEST_NUMBER = 10.0

_Moments: TypeAlias = tuple[float, float, float]
_NOTHING: _Moments = (0, 0.0, 0.0)


class Attributes:
    """Counts and moments for each name. Every pair in here is indexed [ham, spam]."""

    def __init__(self, state: Mapping[str, Any] | None = None) -> None:
        self._categories: dict[str, tuple[list[int], dict[str, list[int]]]] = {}
        self._numbers: dict[str, list[_Moments]] = {}
        if state is None:
            return
        for name, seen in state["categories"].items():
            totals = [sum(column) for column in zip(*seen.values(), strict=True)]
            self._categories[name] = (
                totals,
                {value: list(pair) for value, pair in seen.items()},
            )
        for name, pair in state["numbers"].items():
            self._numbers[name] = [tuple(moments) for moments in pair]

    def state(self) -> dict[str, Any]:
        """A copy of everything learned, fit for JSON and for the constructor."""
        return {
            "categories": {
                name: {value: list(pair) for value, pair in seen.items()}
                for name, (_, seen) in self._categories.items()
            },
            "numbers": {
                name: [list(moments) for moments in pair] for name, pair in self._numbers.items()
            },
        }

    def add(self, values: Mapping[str, str | float], spam: bool, sign: int) -> None:
        """Learn one message's values (`sign` 1), or take them out again (`sign` -1)."""
        for name, value in values.items():
            if isinstance(value, str):
                self._add_category(name, value, spam, sign)
            elif isfinite(value):
                self._add_number(name, asinh(value), spam, sign)

    def ratios(self, values: Mapping[str, str | float]) -> dict[str, float]:
        """log P(value | spam) - log P(value | ham) for each name; 0 until both have been seen."""
        return {
            name: self._category_ratio(name, value)
            if isinstance(value, str)
            else self._number_ratio(name, value)
            for name, value in values.items()
        }

    def _add_category(self, name: str, value: str, spam: bool, sign: int) -> None:
        if name not in self._categories:
            self._categories[name] = [0, 0], {}
        totals, seen = self._categories[name]
        pair = seen.setdefault(value, [0, 0])
        pair[spam] += sign
        totals[spam] += sign
        if not (pair[0] or pair[1]):
            del seen[value]
            if not seen:
                del self._categories[name]

    def _add_number(self, name: str, value: float, spam: bool, sign: int) -> None:
        pair = self._numbers.setdefault(name, [_NOTHING, _NOTHING])
        if pair[spam][0] + sign:
            pair[spam] = merge_moments(pair[spam], (sign, value, 0.0))
        elif pair[not spam][0]:
            pair[spam] = _NOTHING
        else:
            del self._numbers[name]

    def _category_ratio(self, name: str, value: str) -> float:
        if (entry := self._categories.get(name)) is None:
            return 0.0
        (hams, spams), seen = entry
        if not (hams and spams):
            return 0.0
        ham, spam = seen.get(value, (0, 0))
        arity = len(seen) + 1  # The extra one stands for every value not seen yet.
        return log(smoothed(spam, spams, ALPHA, arity) / smoothed(ham, hams, ALPHA, arity))

    def _number_ratio(self, name: str, value: float) -> float:
        if (pair := self._numbers.get(name)) is None or not isfinite(value):
            return 0.0
        (hams, ham_mean, ham_squares), (spams, spam_mean, spam_squares) = pair
        if not (hams and spams):
            return 0.0
        # Each class gets one imagined example as far out as the other's mean. Without it the
        # first few lessons, whose variance is near zero, would be certain of everything.
        doubt = (spam_mean - ham_mean) ** 2
        value = asinh(value)
        spam = log_density(value, spam_mean, (spam_squares + doubt) / spams + VARIANCE_FLOOR, log)
        ham = log_density(value, ham_mean, (ham_squares + doubt) / hams + VARIANCE_FLOOR, log)
        if abs(ratio := spam - ham) <= STRONGEST_NUMBER:
            return ratio
        return STRONGEST_NUMBER if ratio > 0 else -STRONGEST_NUMBER
