"""Carry a correction the rest of the way, without moving unrelated mail.

What one step of learning leaves undone goes onto the tokens that set the message apart, so that its
near-twins follow. The next issue of a newsletter is no twin, so a user's correction also leans
their own verdicts on that sender: half-way at first, since a sender can be forged, then wholly.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mailnb.model.scoring import Tokens, sender_lean
from mailnb.model.state import Lesson, Model, steps_of
from mailnb.model.table import QUANTUM, quantised
from mailnb.plugin.evidence import Evidence

_ROOM, _ROOM_FOR_DISTANCE = 1.0, 0.25  # past the threshold: a twin shares only part of a move
_RARITY = 60.0  # a token in 1 of this many messages is half as distinctive as a new one
_LARGEST_SPILL = 0.25  # the share of a move that the average message may get
_WHOLE_LEAN = 1.25


class Shortfalls(NamedTuple):
    """How far a score is from the threshold that would file the message as it was taught."""

    shared: float  # everyone's score, before the lesson
    before: float  # the teacher's own
    after: float


def focus(model: Model, lesson: Lesson, tokens: Tokens, short: Shortfalls) -> None:
    """`lesson` has been applied, and is applied again with what this adds."""
    distance, left = short.before, short.after
    effect, side = lesson.effect, 1 if lesson.spam else -1
    room = _ROOM + _ROOM_FOR_DISTANCE * distance
    if left + room <= 0 and not lesson.user:
        return
    total = model.totals.spam if lesson.spam else model.totals.ham
    tokens.rates = np.maximum(tokens.rates - effect.counted / (total + 1), 0)  # in other mail
    model.apply(lesson, -1)
    if left + room > 0:
        move = side * (left + room)
        steps = distinctive_steps(lesson.evidence, tokens, move, personal=bool(lesson.user))
        earlier = effect.personal if lesson.user else effect.shared
        packed = quantised(steps + steps_of(earlier) if earlier else steps).tobytes()
        if lesson.user:
            effect.personal = packed
        else:
            effect.shared = packed
    sender = lesson.evidence.sender_place()
    if lesson.user and sender is not None and tokens.rates[sender] / 2 < _LARGEST_SPILL:
        leaning = side * sender_lean(model, lesson.evidence, lesson.user)
        # Measured by the shared score, which a forged spam is close to and a newsletter far from.
        whole = max(_WHOLE_LEAN * short.shared - leaning, distance)
        lean = whole if leaning else distance / 2
        effect.sender = side * round(lean / QUANTUM) * QUANTUM
    model.apply(lesson)


def distinctive_steps(
    evidence: Evidence, tokens: Tokens, move: float, *, personal: bool
) -> NDArray[np.floating]:
    """Steps that move this message's score by `move`, and other mail's as little as they can."""
    rates = tokens.rates / 2  # the mean of the two classes
    spread = np.sqrt(evidence.scales).repeat(evidence.sizes)
    pull = spread if personal else spread * tokens.emphasis
    shape = spread * tokens.emphasis / (1 + (_RARITY * rates) ** 2)
    steps: NDArray[np.floating] = shape * (move / (shape @ pull))
    if abs((steps * pull) @ rates) > _LARGEST_SPILL * abs(move):
        return np.zeros(len(steps))  # nothing sets it apart from all other mail
    return steps
