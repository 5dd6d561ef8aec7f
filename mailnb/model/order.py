"""A lesson's step depends on those before it, so the classes must be learned side by side."""

from collections.abc import Sequence
from itertools import groupby

_SHORTEST_LUMP = 20


def is_lump(run: int, of_class: int) -> bool:
    """Whether a run of lessons with one label is most of what is known of that class."""
    return run >= _SHORTEST_LUMP and 2 * run >= of_class


def mixed_order(labels: Sequence[bool]) -> list[int]:
    """As given, unless a class came in a lump. Then both are spread evenly."""
    totals = [len(labels) - sum(labels), sum(labels)]
    if not any(is_lump(len(list(run)), totals[label]) for label, run in groupby(labels)):
        return list(range(len(labels)))
    seen, progress = [0, 0], []
    for label in labels:
        progress.append((seen[label] + 0.5) / totals[label])
        seen[label] += 1
    return sorted(range(len(labels)), key=progress.__getitem__)
