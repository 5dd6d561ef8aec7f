"""Which plugin a child is running, kept in memory that the supervisor can read when it hangs.

The plugin runner sets item 0 to the plugin's number, and to 0 afterwards. The main thread has a
byte of its own, so that a lesson taught on another thread neither hides its hang nor is hidden.
"""

from threading import get_ident

_MAIN, _SIDE, _SIDE_STEPS = range(3)


class Marker:
    """Make it on the main thread, which is the only one that a forked child has."""

    SIZE = 3 * 8

    def __init__(self, buffer: memoryview) -> None:
        self._cells = buffer.cast("Q")
        self._main_thread = get_ident()

    def __getitem__(self, _: int) -> int:
        return self._cells[_MAIN if get_ident() == self._main_thread else _SIDE]

    def __setitem__(self, _: int, number: int) -> None:
        if get_ident() == self._main_thread:
            self._cells[_MAIN] = number
        else:
            self._cells[_SIDE] = number
            self._cells[_SIDE_STEPS] += 1

    @property
    def running(self) -> int:
        """A side thread comes first: while it is stuck, the main one may be in any plugin."""
        return self._cells[_SIDE] or self._cells[_MAIN]

    @property
    def side_call(self) -> int:
        """0 if no side thread is in a plugin, else a number that changes with each call."""
        return self._cells[_SIDE] and self._cells[_SIDE_STEPS]
