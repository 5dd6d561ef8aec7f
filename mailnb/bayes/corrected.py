"""The default model's arithmetic: a shrunken count ratio, and the step that corrects a score."""

import math


def sigmoid(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)
