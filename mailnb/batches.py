"""Cut long work into pieces of bounded size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def chunks(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """The default fits one SQL query or IMAP command."""
    return (items[start : start + size] for start in range(0, len(items), size))


def batches(
    items: Iterable[T], most: int, most_bytes: int, bytes_of: Callable[[T], int]
) -> Iterator[list[T]]:
    """Lists of up to `most` items. One ends sooner with the item that takes it to `most_bytes`."""
    batch: list[T] = []
    held = 0
    for item in items:
        batch.append(item)
        held += bytes_of(item)
        if len(batch) == most or held >= most_bytes:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch
