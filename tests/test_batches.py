from itertools import count, islice

from mailnb.batches import batches


def test_a_batch_ends_at_its_count_or_with_the_item_that_fills_it():
    assert list(batches([1, 1, 1, 9, 4, 1, 2], 3, 5, int)) == [[1, 1, 1], [9], [4, 1], [2]]


def test_no_item_is_taken_before_its_batch_is_wanted():
    items = count()
    assert list(islice(batches(items, 2, 100, int), 1)) == [[0, 1]]
    assert next(items) == 2
