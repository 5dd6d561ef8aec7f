"""The children that run one configuration: its workers, and the learner if there is one.

A post that falls vacant is filled again, after a pause that grows while its holders keep dying.
"""

import logging
import signal
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from mailnb.config import Settings
from mailnb.service.child import RELIEVE, Child
from mailnb.service.learner import run_learner
from mailnb.service.opening import Plan
from mailnb.service.share import ShareFolder
from mailnb.service.sockets import Endpoints
from mailnb.service.worker import run_worker

_logger = logging.getLogger(__name__)

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_SETTLED_SECONDS = 10.0
# The learner is rightly silent while it teaches a batch or waits for the database's lock.
_LEARNER_PATIENCE = 6


@dataclass
class Post:
    role: str
    patience: float
    """Seconds of silence after which the holder counts as hung."""
    child: Child | None = None
    filled_at: float = 0.0
    due: float = 0.0
    pause: float = 0.0

    def vacate(self) -> None:
        now = time.monotonic()
        settled = now - self.filled_at > _SETTLED_SECONDS
        self.pause = 0.0 if settled else min(max(2 * self.pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self.child, self.due = None, now + self.pause


class Crew:
    def __init__(
        self, settings: Settings, endpoints: Endpoints, banned: Mapping[str, str], learns: bool
    ) -> None:
        self.endpoints = endpoints
        patience = settings.serve.watchdog_seconds
        self.workers = [Post("worker", patience) for _ in range(settings.serve.workers)]
        self.learner = Post("learner", patience * _LEARNER_PATIENCE) if learns else None
        self._share = None
        if len(self.workers) > 1:
            try:
                self._share = ShareFolder()
            except OSError as error:
                _logger.warning("Each worker will hold its own copy of the model: %s", error)
        self.plan = Plan(settings, self._share.path if self._share else None, banned)

    @property
    def posts(self) -> list[Post]:
        return [*self.workers, self.learner] if self.learner else self.workers

    @property
    def ready(self) -> list[Child]:
        """The workers that are taking mail."""
        return [post.child for post in self.workers if post.child and post.child.report.ready]

    def fill(self, *, needs_model: bool = False, with_learner: bool = False) -> Iterator[Child]:
        """Start a child for each vacant post whose pause is over."""
        endpoints = {role: end for role, end in self.endpoints.items() if role != "metrics"}
        for post in self.posts if with_learner else self.workers:
            if post.child or time.monotonic() < post.due:
                continue
            post.filled_at = time.monotonic()
            try:
                if post is self.learner:
                    post.child = Child(partial(run_learner, self.plan), keep=())
                else:
                    main = partial(run_worker, self.plan, endpoints, needs_model)
                    post.child = Child(main, keep=[sock for _, sock in endpoints.values()])
            except OSError as error:
                _logger.error("Cannot start a %s: %s", post.role, error)
                post.vacate()
            else:
                yield post.child

    def send(self, number: signal.Signals) -> None:
        for post in self.posts:
            if post.child:
                post.child.send(number)

    def relieve(self) -> None:
        for post in self.posts:
            if post.child:
                post.child.send(signal.SIGTERM if post is self.learner else RELIEVE)

    def close(self) -> None:
        """Call once every child has ended."""
        if self._share:
            self._share.remove()
