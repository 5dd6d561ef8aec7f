"""A lesson's step depends on those before it, so a lopsided order is worth learning again, mixed.

That is so when one class came in a lump, and when the first teacher was wrong and the model now
doubts everyone else.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

_SHORTEST_LUMP = 20
_OPENING, _OPENING_OF_NO_USER = 10, 100  # lessons of each class


def is_lump(run: int, ham: int, spam: int) -> bool:
    """`run` is the number of latest lessons with one label: above zero for spam, below for ham."""
    this, other = (spam, ham) if run > 0 else (ham, spam)
    return other > 0 and abs(run) >= max(_SHORTEST_LUMP, this / 2)


def latest_run(labels: Sequence[bool]) -> int:
    run = len(list(takewhile(lambda label: label == labels[-1], reversed(labels))))
    return run if run and labels[-1] else -run


def mixed_order(lessons: Sequence[tuple[str, bool, bool]]) -> list[int]:
    """Spread each user's ham and spam evenly. A lesson is its user, label and trust.

    Where there are several teachers, a few trusted lessons of each come first. So it is the
    majority that sets what the model believes, not whoever was first or taught the most.
    """
    totals = Counter(lessons)
    several = len({user for user, _, _ in totals}) > 1
    seen: Counter[tuple[str, bool, bool]] = Counter()
    places = []
    for group in lessons:
        rank = seen[group] + 0.5
        seen[group] += 1
        user, _, trusted = group
        opening = (_OPENING if user else _OPENING_OF_NO_USER) if several and trusted else 0
        places.append(rank / opening - 1 if rank < opening else rank / totals[group])
    return sorted(range(len(lessons)), key=places.__getitem__)
