"""Keep long work from delaying mail on the same host.

A low priority is not enough: Linux compares priorities only within a session or control group, and
the service has its own. So while other programs are busy, this process also rests after each moment
of work. Where their load cannot be told, it does not rest.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_NICENESS = 10
_LOOK_SECONDS = 0.1
_WORK_SECONDS, _WAIT_SECONDS, _LONGEST_REST = 0.001, 0.004, 0.2
# The load is the share of our processors' time that goes to programs of usual priority.
_BUSY_LOAD = 0.15
_FADING = 0.8  # of the load at each look, so that a short lull does not end the resting
_REST_FOR_WORK, _WORKERS_REST_FOR_WORK = 5, 12


class Ticks(NamedTuple):
    usual: int
    low: int
    total: int


@contextmanager
def giving_way() -> Iterator[None]:
    """For the main thread. Workers that it forks give way too, once they call `keep_pace`."""
    os.nice(max(_NICENESS - os.nice(0), 0))
    earlier = signal.signal(signal.SIGALRM, Pace())
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, _LOOK_SECONDS)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # or a last call could set the timer again
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def keep_pace() -> None:
    """A fork passes on the handler, but not its timer."""
    if isinstance(pace := signal.getsignal(signal.SIGALRM), Pace):
        pace.rest_for_work = _WORKERS_REST_FOR_WORK
        signal.setitimer(signal.ITIMER_REAL, _WORK_SECONDS)


class Pace:
    """The timer's handler."""

    def __init__(self) -> None:
        self._first = self._last = read_ticks()
        self._looked, self._worked = time.monotonic(), time.process_time()
        self._load = 0.0
        self.rest_for_work = _REST_FOR_WORK

    def __call__(self, *_: object) -> None:
        if time.monotonic() - self._looked >= _LOOK_SECONDS:
            self.look(read_ticks())
        before, self._worked = self._worked, time.process_time()
        work = self._worked - before  # negative after a fork, which starts that clock again
        if not self.others_are_busy:
            again = _LOOK_SECONDS
        elif work < _WORK_SECONDS / 2:
            again = _WAIT_SECONDS
        else:
            time.sleep(min(self.rest_for_work * work, _LONGEST_REST))
            again = _WORK_SECONDS
        signal.setitimer(signal.ITIMER_REAL, again)

    @property
    def others_are_busy(self) -> bool:
        return self._load > _BUSY_LOAD

    def look(self, now: Ticks) -> None:
        load = (now.usual - self._last.usual) / max(now.total - self._last.total, 1)
        # Some containers count work of low priority, and so our own, as usual.
        self._load = max(load, _FADING * self._load) if now.low > self._first.low else 0.0
        self._last, self._looked = now, time.monotonic()


def read_ticks() -> Ticks:
    """The time of the processors that we may use, from proc_stat(5)."""
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    try:
        with open("/proc/stat") as lines:
            rows = [list(map(int, row[1:9])) for row in map(str.split, lines) if row[0] in ours]
    except OSError:
        rows = []
    return Ticks(sum(row[0] for row in rows), sum(row[1] for row in rows), sum(map(sum, rows)))
