"""Progress bars, on terminals only."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def progress(items: Iterable[T], *, total: int | None = None, label: str = "") -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    # No monitor thread: commands fork their workers while a bar is up.
    tqdm.monitor_interval = 0
    return tqdm(items, total=total, desc=label, unit=" messages", leave=False)
