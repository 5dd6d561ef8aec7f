"""The default model's arithmetic: a shrunken count ratio, and the step that corrects a score."""

import math

import numpy as np
from numpy.typing import NDArray

Floats32 = NDArray[np.float32]

_TINY = np.array(1e-20, np.float32)


def sigmoid(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def shrunken_ratio(
    first: Floats32, second: Floats32, totals: tuple[int, int], alpha: float
) -> tuple[Floats32, Floats32]:
    """Each token's log-odds for the second class, and the sum of its rates in the two classes.

    The classes weigh the same whatever their sizes, and `alpha` imagined sightings, half in each
    class, draw a rare token towards zero (Robinson's estimate).
    """
    first_rate = first * (1 / (totals[0] + 1))
    second_rate = second * (1 / (totals[1] + 1))
    rate = first_rate + second_rate
    # Both sides of the ratio are multiplied by rate / sightings, which saves a pass. The tiny
    # terms only make an unseen token come out as exactly zero.
    sightings = first + second
    sightings += _TINY
    imagined = rate * (alpha / 2)
    imagined += _TINY
    imagined /= sightings
    first_rate += imagined
    second_rate += imagined
    second_rate /= first_rate
    return np.log(second_rate, out=second_rate), rate


def implicit_move(shortfall: float, reach: float) -> float:
    """How far a logistic-regression step moves a score that is `shortfall` short of its margin.

    The gradient g is taken after the step, which moves the score by g * `reach`, so that
    g = sigmoid(shortfall - g * reach). Unlike a plain gradient step, this cannot overshoot.
    """
    low, high = 0.0, sigmoid(shortfall)
    while (high - low) * reach > 1e-3:
        middle = (low + high) / 2
        if middle < sigmoid(shortfall - middle * reach):
            low = middle
        else:
            high = middle
    return (low + high) / 2 * reach
