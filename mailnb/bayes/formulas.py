"""The arithmetic of naive Bayes, shared by the estimators and by the mail model.

The generic formulas use operators alone, so they serve a float (one value of one message, where a
numpy call would cost more than the work) and an array alike. Nothing here checks its arguments.
"""

import math
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Real = TypeVar("Real", float, Floats)


def smoothed(count: Real, total: Real | float, alpha: Real | float, arity: Real | float) -> Real:
    """Lidstone's estimate for an outcome, one of `arity`, seen `count` times out of `total`."""
    return (count + alpha) / (total + alpha * arity)


def log_absence(count: Floats, total: Floats | float, alpha: Floats | float) -> Floats:
    """Bernoulli: log P(absent) for a token that `count` of `total` examples held."""
    return np.log(smoothed(total - count, total, alpha, 2))


def presence_weight(count: Floats, total: Floats | float, alpha: Floats | float) -> Floats:
    """Bernoulli: what a token's presence adds to the score of an example with no tokens.

    Scoring starts from "every token is absent" and corrects for the ones present, so its cost
    follows the example and not the vocabulary.
    """
    return np.log(smoothed(count, total, alpha, 2)) - log_absence(count, total, alpha)


def merge_moments(
    first: tuple[Real, Real, Real], second: tuple[Real, Real, Real]
) -> tuple[Real, Real, Real]:
    """Combine two samples, each (count, mean, sum of squared deviations from that mean).

    A second sample with its count and its squares negated is taken out again. The combined count
    must not be zero. Unlike a running sum of squares, this keeps its precision far from zero.
    """
    count, mean, squares = first
    other_count, other_mean, other_squares = second
    total = count + other_count
    gap = other_mean - mean
    shift = gap * (other_count / total)  # In this order, a first sample keeps its mean exactly.
    return total, mean + shift, squares + other_squares + gap * shift * count


def log_density(value: Real, mean: Real, variance: Real, log: Callable[[Real], Real]) -> Real:
    """The normal distribution's log-density. `log` is `math.log` or `numpy.log`."""
    gap = value - mean
    return gap * gap * (-0.5 / variance) - 0.5 * log(math.tau * variance)
