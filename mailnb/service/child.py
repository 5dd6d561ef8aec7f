"""A forked child of the supervisor, and the link between the two.

The child sends its `Report` every moment, as a heartbeat. It cannot outlive the supervisor.
"""

import contextlib
import ctypes
import json
import logging
import mmap
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import NoReturn

from mailnb.errors import MailnbError
from mailnb.frontends.counters import Counters
from mailnb.service.log import Log, start_logging

_logger = logging.getLogger(__name__)

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD)
RELIEVE = signal.SIGUSR1
"""Tells a worker to finish as SIGTERM does, but that others have taken over."""
BEAT_SECONDS = 0.25
_PR_SET_PDEATHSIG = 1
_LONGEST_REPORT = 1 << 16


@dataclass
class Report:
    ready: bool = False
    failure: str = ""
    """Why the child is giving up."""
    database_fault: str = "The database is slow to open."
    """Why the child has no model; empty once it has one."""
    plugins: list[str] = field(default_factory=list)
    gauges: dict[str, float] = field(default_factory=dict)
    """The model's state, for the metrics page."""


class Link:
    """The child's end. The counters and the marker are memory that the supervisor can read."""

    log: Log
    """Set in the child, since it needs a thread."""

    def __init__(self, channel: socket.socket) -> None:
        shared = memoryview(mmap.mmap(-1, Counters.SIZE + 1))
        self.counters = Counters(shared[: Counters.SIZE])
        self.marker = shared[Counters.SIZE :]
        self.report = Report()
        self._channel = channel

    def beat(self) -> None:
        try:
            self._channel.send(json.dumps(asdict(self.report)).encode())
        except BlockingIOError:
            pass
        except ConnectionError:
            os._exit(1)


class Child:
    """The supervisor's end. Making one forks, and runs `main` in the new process."""

    def __init__(self, main: Callable[[Link], None], keep: Iterable[socket.socket]) -> None:
        self.channel, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        with theirs:
            self.channel.setblocking(False)
            theirs.setblocking(False)
            link = Link(theirs)
            parent = os.getpid()
            # Held back until the child has handlers of its own.
            signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
            try:
                self.pid = os.fork()
                if self.pid == 0:
                    _run(main, link, parent, {sock.fileno() for sock in (theirs, *keep)})
            finally:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        self.report, self.counters, self._marker = link.report, link.counters, link.marker
        self.exit_code: int | None = None
        self.has_hung = False
        self.silent_seconds = 0.0

    def poll(self, elapsed: float) -> None:
        """Take in the latest report, and the exit code (minus the signal) once there is one."""
        self.silent_seconds += elapsed
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        with contextlib.suppress(BlockingIOError):
            while True:
                self.report = Report(**json.loads(self.channel.recv(_LONGEST_REPORT)))
                self.silent_seconds = 0.0
        if pid:
            self.exit_code = os.waitstatus_to_exitcode(status)

    @property
    def running_plugin(self) -> str | None:
        """The plugin that the child is in, or was in when it died."""
        place, names = self._marker[0], self.report.plugins
        return names[place - 1] if 0 < place <= len(names) else None

    def kill_as_hung(self) -> None:
        self.has_hung = True
        self.send(signal.SIGKILL)

    def send(self, number: signal.Signals) -> None:
        if self.exit_code is None:
            os.kill(self.pid, number)


def _run(main: Callable[[Link], None], link: Link, parent: int, keep: set[int]) -> NoReturn:
    code = 1
    try:
        _leave_supervisor(parent, keep)
        link.log = start_logging(batched=True)
        main(link)
        code = 0
    except (MailnbError, OSError) as error:
        link.report.failure = str(error)[:2000]
    except BaseException:
        _logger.exception("A process of the service failed")
    finally:
        try:
            link.log.flush()
            link.beat()
        finally:
            # Never return or unwind: the stack above is the supervisor's.
            os._exit(code)


def _leave_supervisor(parent: int, keep: set[int]) -> None:
    if sys.platform == "linux":
        # A stuck worker sends no heartbeat, so it would not find out that the supervisor is gone.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    signal.set_wakeup_fd(-1)
    # A terminal signals the whole group, but stopping and reloading are the supervisor's to order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    os.environ.pop("NOTIFY_SOCKET", None)
    # An inherited socket would keep a port bound, or a connection open, after its owner closed it.
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - keep - {0, 1, 2}:
        with contextlib.suppress(OSError):
            os.close(descriptor)
