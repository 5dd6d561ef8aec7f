"""A timeout that is cheap to move, since a connection moves its own at every command."""

import asyncio
import math
import time
from collections.abc import Callable

_SHORTEST_WAIT = 0.002  # uvloop counts whole milliseconds, and would spin on anything shorter


class Deadline:
    """Calls `expire` when its time comes. Postponing it touches no timer of the event loop."""

    __slots__ = ("_expire", "_timer", "_timer_due", "_when")

    def __init__(self, expire: Callable[[], None]) -> None:
        self._expire: Callable[[], None] | None = expire
        self._timer: asyncio.TimerHandle | None = None
        self._when = self._timer_due = math.inf

    def set(self, when: float) -> None:
        """Expire at `when`, by `time.monotonic()`."""
        self._when = when
        if when < self._timer_due and self._expire:
            if self._timer:
                self._timer.cancel()
            self._timer_due = when
            wait = max(when - time.monotonic(), _SHORTEST_WAIT)
            self._timer = asyncio.get_running_loop().call_later(wait, self._check)

    def suspend(self) -> None:
        self._when = math.inf

    def cancel(self) -> None:
        """Never expire, and let go of the owner."""
        self._expire = None
        if self._timer:
            self._timer.cancel()

    def _check(self) -> None:
        self._timer, self._timer_due = None, math.inf
        if self._when > time.monotonic():
            self.set(self._when)
        elif self._expire:
            self._expire()
