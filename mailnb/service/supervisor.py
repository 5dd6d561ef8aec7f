"""The process that `mailnb serve` is: it holds the sockets and keeps a crew of children on them.

It handles no mail and runs no plugin, so nothing that hangs a worker can hang it. A fault in the
first configuration raises MailnbError. After that it logs each fault and carries on.
"""

import contextlib
import gc
import importlib
import logging
import resource
import selectors
import signal
import socket
import time
from collections.abc import Callable
from http import HTTPStatus

from mailnb import __version__
from mailnb.config import Settings
from mailnb.errors import MailnbError
from mailnb.frontends.counters import Counters
from mailnb.service.child import BEAT_SECONDS, SIGNALS, Child
from mailnb.service.crew import Crew, Post
from mailnb.service.metrics import MetricsServer, health_page, metrics_page
from mailnb.service.sockets import Sockets, wanted_addresses
from mailnb.service.systemd import notify
from mailnb.text import printable

_logger = logging.getLogger(__name__)

_WATCHDOG_NOTICE_SECONDS = 1.0
# Beyond serve.drain_seconds, for a worker to store its tallies and write its log.
_EXIT_SECONDS = 5.0
_MOST_DESCRIPTORS = 65536


class Supervisor:
    """`reread` gives the settings afresh, for SIGHUP. `learns` adds the learner to each crew."""

    def __init__(self, reread: Callable[[], Settings], *, learns: bool) -> None:
        self._reread, self._learns = reread, learns
        self._sockets = Sockets()
        self._selector = selectors.PollSelector()
        pages = {"/metrics": self._metrics_page, "/health": lambda: health_page(self._ready)}
        self._metrics = MetricsServer(self._selector, pages)
        self._serving: Crew | None = None
        self._starting: Crew | None = None
        """Takes over from the serving crew only once all its workers are ready."""
        self._leaving: dict[Crew, float] = {}
        """Each with the time at which what is left of it is killed."""
        self._signals: list[int] = []
        self._past_counters = Counters()
        self._restarts = 0
        self._learner_has_run = False
        self._stopping = False

    def run(self, settings: Settings) -> None:
        """Serve until SIGTERM or SIGINT, and return when messages in flight are answered."""
        _raise_descriptor_limit()
        wake, waker = socket.socketpair()
        with wake, waker:
            waker.setblocking(False)
            signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
            self._selector.register(wake, selectors.EVENT_READ, lambda sock: sock.recv(4096))
            for number in SIGNALS:
                signal.signal(number, lambda number, _: self._signals.append(number))
            try:
                self._start(settings)
                self._loop()
            except BaseException:
                self._stop()
                self._loop()
                raise
            finally:
                signal.set_wakeup_fd(-1)

    def _loop(self) -> None:
        then = noticed = time.monotonic()
        while self._crews:
            self._fill_posts()
            for key, _ in self._selector.select(BEAT_SECONDS):
                if key.data:
                    key.data(key.fileobj)
            now = time.monotonic()
            # Time during which we did not run, as when the host is paused, is nobody's silence.
            elapsed, then = min(now - then, 2 * BEAT_SECONDS), now
            self._obey_signals()
            for crew in self._crews:
                for post in crew.posts:
                    self._check(crew, post, elapsed)
            if self._starting and len(self._starting.ready) == len(self._starting.workers):
                self._take_over(self._starting)
            self._see_off_leavers()
            self._metrics.drop_slow_clients()
            if now - noticed > _WATCHDOG_NOTICE_SECONDS:
                noticed = now
                notify("WATCHDOG=1")

    @property
    def _crews(self) -> list[Crew]:
        return [crew for crew in (self._serving, self._starting, *self._leaving) if crew]

    @property
    def _ready(self) -> list[Child]:
        return self._serving.ready if self._serving else []

    def _obey_signals(self) -> None:
        while self._signals:
            number = self._signals.pop(0)
            if number == signal.SIGHUP and self._serving:
                self._reload()
            elif number == signal.SIGINT and self._stopping:
                self._leaving = dict.fromkeys(self._leaving, 0.0)
            elif number in (signal.SIGTERM, signal.SIGINT) and not self._stopping:
                _logger.info("Stopping, once messages in flight are answered")
                self._stop()

    def _start(self, settings: Settings) -> None:
        for role in wanted_addresses(settings.serve).keys() - {"metrics"}:
            # Imported before forking, so that workers share the memory and start at once.
            frontend = importlib.import_module(f"mailnb.frontends.{role}")
            if role == "smtp":
                frontend.check_exposure(settings)
        gc.freeze()  # or each worker's collector would touch, and so copy, every page of ours
        self._starting = Crew(settings, self._sockets.open(settings.serve), {}, self._learns)

    def _reload(self) -> None:
        notify("RELOADING=1")
        self._dismiss(self._starting)
        try:
            self._start(self._reread())
        except Exception as error:  # however a configuration fails, the old one still works
            self._give_up_starting(str(error))

    def _give_up_starting(self, reason: str) -> None:
        if not self._serving:
            raise MailnbError(reason)
        _logger.error("Not reloaded, so the old configuration stays in force: %s", reason)
        self._dismiss(self._starting)
        self._sockets.close_all_but(self._serving.endpoints)
        notify(f"READY=1\nSTATUS=Not reloaded: {printable(reason, 200)}")

    def _take_over(self, crew: Crew) -> None:
        began = "Reloaded" if self._serving else f"mailnb {__version__} is ready"
        self._dismiss(self._serving)
        self._serving, self._starting = crew, None
        self._metrics.listen_on(
            crew.endpoints["metrics"][1] if "metrics" in crew.endpoints else None
        )
        self._sockets.close_all_but(crew.endpoints)
        serve = crew.plan.settings.serve
        self._sockets.set_mode(serve)
        parts = [f"{role} on {address}" for role, (address, _) in crew.endpoints.items()]
        parts += [f"next hop {serve.relay}"] if serve.relay else []
        summary = printable(", ".join([*parts, f"workers: {serve.workers}"]))
        _logger.info("%s: %s", began, summary)
        notify(f"READY=1\nSTATUS={summary}")

    def _stop(self) -> None:
        self._stopping = True
        notify("STOPPING=1")
        self._dismiss(self._starting)
        self._dismiss(self._serving)
        for crew in self._leaving:
            crew.send(signal.SIGTERM)
        self._metrics.listen_on(None)
        self._sockets.close_all_but({})

    def _dismiss(self, crew: Crew | None) -> None:
        if crew is None:
            return
        if crew is self._serving:
            self._serving = None
        if crew is self._starting:
            self._starting = None
        grace = crew.plan.settings.serve.drain_seconds + _EXIT_SECONDS
        self._leaving[crew] = time.monotonic() + grace
        crew.relieve()

    def _see_off_leavers(self) -> None:
        for crew, deadline in list(self._leaving.items()):
            if not any(post.child for post in crew.posts):
                del self._leaving[crew]
                crew.close()
            elif time.monotonic() > deadline:
                crew.send(signal.SIGKILL)

    def _fill_posts(self) -> None:
        children: list[Child] = []
        if self._starting:
            # A reload must not trade workers that can score for workers that cannot.
            needs_model = any(not child.report.database_fault for child in self._ready)
            children += self._starting.fill(needs_model=needs_model)
        if self._serving:
            relieved = not any(crew.learner and crew.learner.child for crew in self._leaving)
            children += self._serving.fill(with_learner=relieved)
        for child in children:
            self._selector.register(child.channel, selectors.EVENT_READ)

    def _check(self, crew: Crew, post: Post, elapsed: float) -> None:
        """Hear from a post's holder, and deal with its hanging or its end."""
        if not (child := post.child):
            return
        child.poll(elapsed)
        self._learner_has_run |= post is crew.learner and child.report.ready
        if child.exit_code is not None:
            self._bury(crew, post, child, child.exit_code)
        elif child.silent_seconds > post.patience and not child.has_hung:
            child.kill_as_hung()

    def _bury(self, crew: Crew, post: Post, child: Child, code: int) -> None:
        self._selector.unregister(child.channel)
        child.channel.close()
        self._past_counters.absorb(child.counters)
        post.vacate()
        failure = child.report.failure
        cause = failure or (signal.strsignal(-code) if code < 0 else f"exit status {code}")
        deed = f"hung for {post.patience:g} s" if child.has_hung else f"ended ({cause})"
        was_killed = code in (-signal.SIGKILL, -signal.SIGTERM) and not child.has_hung
        plugin = None if was_killed else child.running_plugin
        if crew is self._starting and not plugin:
            self._give_up_starting(failure or f"A new worker {deed}.")
        elif crew not in self._leaving:
            if post is crew.learner and failure and not self._learner_has_run:
                raise MailnbError(failure)
            _logger.error("The %s %d %s; starting another", post.role, child.pid, deed)
            self._restarts += 1
            if plugin:
                self._ban(crew, plugin, deed if child.has_hung else f"crashed ({cause})")

    def _ban(self, crew: Crew, plugin: str, deed: str) -> None:
        """Replace the whole crew, since the same message would stop each of them in turn."""
        _logger.error("Plugin %s %s. It is off until the next reload or restart", plugin, deed)
        banned = {**crew.plan.banned, plugin: deed}
        fresh = Crew(crew.plan.settings, crew.endpoints, banned, self._learns)
        if crew is self._starting:
            self._starting = fresh
        else:
            self._serving = fresh
        self._dismiss(crew)

    def _metrics_page(self) -> tuple[HTTPStatus, str]:
        children = [post.child for crew in self._crews for post in crew.posts if post.child]
        counters = [self._past_counters, *(child.counters for child in children)]
        return metrics_page(counters, self._ready, self._restarts)


def _raise_descriptor_limit() -> None:
    """The usual 1024 is less than limits.connections needs, at two descriptors for each."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
