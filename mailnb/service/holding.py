"""Hold an event loop still while another thread does a moment's work.

Running at once, the two would pass the interpreter back and forth at every row read and every array
touched, and both would take many times longer. Neither waits long for the other if it is stuck.
"""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_HOLD_SECONDS = 0.003
_LONGEST_WAIT_SECONDS = 0.25


@contextmanager
def holding(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    is_held, is_done = threading.Event(), threading.Event()

    def hold() -> None:
        is_held.set()
        is_done.wait(_LONGEST_HOLD_SECONDS)

    loop.call_soon_threadsafe(hold)
    is_held.wait(_LONGEST_WAIT_SECONDS)
    try:
        yield
    finally:
        is_done.set()
