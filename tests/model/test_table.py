import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mailnb.model.table import MOST_LESSONS, Table, quantised

SLOT = np.array([7], np.uint32)


@given(st.lists(st.floats(-250, 250), max_size=4), st.sampled_from([0, 1, 2 * MOST_LESSONS]))
def test_the_three_numbers_of_a_cell_keep_apart(moves, count):
    table, steps = Table(), quantised(np.array(moves)).astype(np.float32)
    table.move(SLOT.repeat(len(steps)), steps)
    table.count(SLOT, False, count)
    table.count(SLOT, True, 2 * MOST_LESSONS - count)
    assert [int(one) for one in table.counts(SLOT)[0]] == [count, 2 * MOST_LESSONS - count]
    assert table.take(SLOT)[2][0] == steps.sum()
    table.count(SLOT, False, -count)
    table.move(SLOT.repeat(len(steps)), -steps)
    table.count(SLOT, True, count - 2 * MOST_LESSONS)
    assert not table.cells[SLOT].any()
