"""Keep long work from delaying mail on the same host.

A low priority is not enough: Linux compares priorities only within a session or control group, and
the service has its own. So while the service is rushed, this process also rests after each moment
of work.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mailnb.store.rush import Rush

_NICENESS = 10
_LOOK_SECONDS = 0.1
_WORK_SECONDS, _WAIT_SECONDS, _LONGEST_REST = 0.001, 0.004, 0.2
_REST_FOR_WORK, _WORKERS_REST_FOR_WORK = 5, 12
_LONGEST_RESTFUL_WRITE = 1.0  # seconds; other writers wait for a transaction, rests and all


@contextmanager
def paced(database: str) -> Iterator["Pace"]:
    """For the main thread. Workers that it forks are paced too, once they call `keep_pace`."""
    os.nice(max(_NICENESS - os.nice(0), 0))
    earlier = signal.signal(signal.SIGALRM, pace := Pace(Rush(database)))
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, _WORK_SECONDS)
    try:
        yield pace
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

    def __init__(self, rush: Rush) -> None:
        self.rest_for_work = _REST_FOR_WORK
        self.seconds_writing: Callable[[], float] = lambda: 0.0
        """To be replaced by the database's own, once that is open."""
        self._rush = rush
        self._worked = time.process_time()

    def __call__(self, *_: object) -> None:
        before, self._worked = self._worked, time.process_time()
        work = self._worked - before  # negative after a fork, which starts that clock again
        if not self._rush.is_on or self.seconds_writing() > _LONGEST_RESTFUL_WRITE:
            again = _LOOK_SECONDS
        elif work < _WORK_SECONDS / 2:
            again = _WAIT_SECONDS
        else:
            time.sleep(min(self.rest_for_work * work, _LONGEST_REST))
            again = _WORK_SECONDS
        signal.setitimer(signal.ITIMER_REAL, again)
