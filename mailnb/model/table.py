"""The numbers kept for each token: one dense table for everyone, and a sparse layer for each user.

Counts are whole and weights are multiples of QUANTUM. Sums of those are exact in float32, so
undoing a lesson restores every bit, and processes that apply the same lessons agree.
"""

import numpy as np
from numpy.typing import NDArray

from mailnb.bayes.corrected import Floats32
from mailnb.plugin.evidence import Slots
from mailnb.plugin.hashing import SLOTS

HAM, SPAM, WEIGHT = range(3)
SHAPE = (SLOTS, 4)  # one column is spare: numpy fetches rows of 16 bytes twice as fast as of 12
TABLE_BYTES = SLOTS * 16
QUANTUM = 2.0**-12
_LARGEST_STEP = 256.0


def quantised(steps: NDArray[np.floating]) -> NDArray[np.float16]:
    """Rounding to float16 only makes the grid coarser, so the result is still on it."""
    multiples = np.rint(steps.clip(-_LARGEST_STEP, _LARGEST_STEP) / QUANTUM)
    return np.asarray(multiples * QUANTUM, "<f2")


class Table:
    """A slot's ham count, spam count and weight lie side by side, to cost one cache miss."""

    def __init__(self, cells: Floats32 | None = None) -> None:
        self.cells = np.zeros(SHAPE, np.float32) if cells is None else cells

    def take(self, slots: Slots) -> Floats32:
        # Clipping, rather than checking each slot, is faster.
        return self.cells.take(slots, 0, mode="clip")

    def add(self, slots: Slots, column: int, amounts: Floats32 | np.float32) -> None:
        """A slot that two fields of a message share gets both amounts."""
        np.add.at(self.cells[:, column], slots.astype(np.intp), amounts)


class Layer:
    """One user's weights, for only the slots that their lessons changed."""

    def __init__(self, slots: Slots | None = None, weights: Floats32 | None = None) -> None:
        # One attribute, so that a reader in another thread never pairs old slots with new weights.
        self.entries: tuple[Slots, Floats32] = (
            np.empty(0, np.uint32) if slots is None else slots,
            np.empty(0, np.float32) if weights is None else weights,
        )

    def __len__(self) -> int:
        return len(self.entries[0])

    def take(self, slots: Slots) -> Floats32:
        known, weights = self.entries
        if not len(known):
            return np.zeros(len(slots), np.float32)
        places = known.searchsorted(slots)
        found = known.take(places, mode="clip") == slots
        taken: Floats32 = weights.take(places, mode="clip") * found
        return taken

    def add(self, slots: Slots, steps: Floats32) -> None:
        slots, first = np.unique(slots, return_index=True)
        sums = self.take(slots) + steps[first]
        known, weights = self.entries
        places = known.searchsorted(slots)
        new = known.take(places, mode="clip") != slots if len(known) else np.ones(len(slots), bool)
        known, weights = (
            np.insert(known, places[new], slots[new]),
            np.insert(weights, places[new], 0),
        )
        weights[known.searchsorted(slots)] = sums
        if not sums.all():
            known, weights = known[weights != 0], weights[weights != 0]
        self.entries = known, weights
