"""What every front end shares: the verdict and policy, the limits' accounts, metrics and the log.

Judging never raises: with no model, or on any fault, the message is `Unsure`. A Gate belongs to
one event loop. Its `model` may arrive late, so read that at each use.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from mailnb.config import Settings
from mailnb.errors import StoreError
from mailnb.filter import Filter, Outcome, Reason, Verdict
from mailnb.frontends.counters import Counters, Frontend, Limit
from mailnb.frontends.policy import is_never_junk
from mailnb.mail.labels import Label
from mailnb.mail.message import Message
from mailnb.mail.stamp import Verdicts, stamp_headers
from mailnb.text import printable

_logger = logging.getLogger(__name__)

_NO_IDENTITY = "0" * 32
_MOST_REASONS = 8
_LONGEST_LOG_FIELD = 200
_QUIET_SECONDS = 10.0
# A batch costs much less than its messages one by one. An idle turn takes only microseconds.
_GATHERING_TURNS = 4
# For so long after one message is answered, each step of a large one is followed by such a pause.
_BUSY_SECONDS, _PAUSE_SECONDS = 0.05, 0.001

_Mail = tuple[bytes, Sequence[str]]  # with its recipients


class Decision(NamedTuple):
    """What to do with one message."""

    label: Verdicts
    score: float
    threshold: float
    identity: str
    headers: list[tuple[str, str]]
    """The stamp, top first."""
    subject_tag: str = ""
    """To put before the subject; empty unless the message is spam and the policy has a tag."""
    reject: bool = False
    reasons: Sequence[tuple[str, float]] = ()
    """The strongest evidence and its weight, when asked for."""
    note: str = ""
    """For the log: why the verdict is not the model's own."""


NOT_JUDGED = Decision("unsure", 0.0, 0.0, "-", [], note="not-judged")
"""For the log line of a message that a limit has refused."""


class Gate:
    def __init__(
        self,
        settings: Settings,
        model: Filter | None,
        counters: Counters | None = None,
        log: Callable[[str], None] = _logger.info,
    ) -> None:
        self.settings = settings
        self.model = model
        self.counters = counters or Counters()
        self.connections = 0
        self.bytes_in_flight = 0
        self.is_relieved = False
        """Whether newer workers have taken over, so that nobody waits for this one to end."""
        self._log = log
        self._clients: dict[str, int] = {}
        self._quiet_until: dict[str, float] = {}
        self._waiting: dict[asyncio.Future[Decision], _Mail] = {}
        self._last_answer = -math.inf
        self._teacher = ThreadPoolExecutor(1, "teach")

    def judge(self, raw: bytes, recipients: Sequence[str], *, explain: bool = False) -> Decision:
        """Decide on a message, or on the first part of one too large to hold.

        One recipient gets their own verdict; none or several get the shared one.
        """
        return self._judge_all([(raw, recipients)], explain)[0]

    def judge_soon(self, raw: bytes, recipients: Sequence[str]) -> "asyncio.Future[Decision]":
        """`judge`, in one batch with any other messages that end in the next turns of the loop."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._judge_waiting, _GATHERING_TURNS)
        self._waiting[future := loop.create_future()] = raw, recipients
        return future

    def _judge_waiting(self, turns: int) -> None:
        if turns and len(self._waiting) < self.connections:
            asyncio.get_running_loop().call_soon(self._judge_waiting, turns - 1)
            return
        waiting, self._waiting = self._waiting, {}
        for future, decision in zip(waiting, self._judge_all(waiting.values(), False), strict=True):
            if not future.cancelled():
                future.set_result(decision)

    def _judge_all(self, mails: Collection[_Mail], explain: bool) -> list[Decision]:
        identities = [_NO_IDENTITY] * len(mails)
        try:
            messages = [Message(raw, arriving=True) for raw, _ in mails]
            identities = [message.identity for message in messages]
            if (model := self.model) is not None:
                users = [to[0] if len(to) == 1 else None for _, to in mails]
                if explain or self.settings.policy.reasons_header:
                    whys = list(map(model.explain, messages, users))
                    verdicts, reasons = [why.verdict for why in whys], [why.reasons for why in whys]
                    return list(map(self._decide, messages, verdicts, reasons))
                return list(map(self._decide, messages, model.classify_many(messages, users)))
            note = "no-database"
        except Exception:
            if len(mails) > 1:  # only the message at fault should pass unjudged
                return [self._judge_all([mail], explain)[0] for mail in mails]
            note = "scoring-failed"
            if self.is_news(note):
                _logger.exception("Scoring failed, so the message passes as Unsure")
        return [self._unsure(identity, note) for identity in identities]

    def _unsure(self, identity: str, note: str) -> Decision:
        self.counters.scoring_failed()
        threshold = self.settings.model.spam_threshold
        headers = stamp_headers(identity, "unsure", 0.0, threshold)
        return Decision("unsure", 0.0, threshold, identity, headers, note=note)

    def _decide(self, message: Message, verdict: Verdict, why: Sequence[Reason] = ()) -> Decision:
        policy = self.settings.policy
        reasons = [
            (f"{reason.field}:{reason.text}", reason.weight) for reason in why[:_MOST_REASONS]
        ]
        label, score, threshold, note = verdict.label, verdict.score, verdict.threshold, ""
        if label != "ham" and policy.never_junk and is_never_junk(message, policy):
            # Exim and Sieve's spamtest go by the score alone, so it has to agree with the label.
            label, note = "ham", "never-junk"
            score = min(score, self.settings.model.ham_threshold)
        spam = label == "spam"
        tag = policy.subject_tag if spam else ""
        reject = spam and policy.reject_score is not None and score >= policy.reject_score
        shown = [f"{text} ({weight:+.1f})" for text, weight in reasons if policy.reasons_header]
        identity = message.identity
        headers = stamp_headers(identity, label, score, threshold, subject_tag=tag, reasons=shown)
        return Decision(label, score, threshold, identity, headers, tag, reject, reasons, note)

    async def teach(self, raw: bytes, label: Label | None, user: str | None) -> bool:
        """Learn a message, or forget it if `label` is None, and say whether anything changed.

        Raises `StoreError` while the database is away.
        """
        model = self.model
        if model is None:
            raise StoreError("The database is not available. Try again later.")
        loop = asyncio.get_running_loop()
        if label is None:
            return await loop.run_in_executor(self._teacher, model.forget, raw, user)
        # Plugins run here on the loop, where the watchdog can tell which one hangs.
        (digest,) = model.plugins.digest([raw])
        learn = partial(model.learn, digest, label, user, origin="spamd")
        outcome = await loop.run_in_executor(self._teacher, learn)
        return outcome in (Outcome.LEARNED, Outcome.REPLACED)

    def answered(
        self,
        frontend: Frontend,
        decision: Decision,
        reply: str,
        *,
        started: float,
        size: int,
        client: str = "",
        sender: str = "",
        recipients: Sequence[str] = (),
    ) -> None:
        """Log and count one message. Call it once, whatever became of the message.

        `reply` is the next hop's, or ours, and opens with its SMTP code if it is a failure.
        `started` is `time.monotonic()` when the last byte of the message came.
        """
        self._last_answer = time.monotonic()
        took = self._last_answer - started
        self.counters.message(frontend, decision.label, reply, size, took)
        # A deferred message comes back, and would be counted twice.
        if self.model is not None and not reply.startswith("4"):
            self.model.tally(decision.label)
        to = _quoted(recipients[0] if recipients else "")
        if len(recipients) > 1:
            to += f" recipients={len(recipients)}"
        note = decision.note and f" note={decision.note}"
        self._log(
            f"{frontend} id={decision.identity} verdict={decision.label} "
            f"score={decision.score:.2f}{note} size={size} ms={took * 1000:.1f} "
            f"client={_quoted(client)} from={_quoted(sender)} to={to} reply={_quoted(reply)}"
        )

    async def give_way(self) -> None:
        """Between the steps of a large message: pause if other mail is passing, else only yield."""
        is_busy = time.monotonic() - self._last_answer < _BUSY_SECONDS
        await asyncio.sleep(_PAUSE_SECONDS if is_busy else 0)

    def admit(self, client: str) -> bool:
        """Count a new connection, or return False at a limit. Pair True with `leave`.

        `client` is an IP address; "" (a Unix socket, or a peer that speaks for many) has no
        limit of its own.
        """
        limits = self.settings.limits
        from_client = self._clients.get(client, 0)
        if self.connections >= limits.connections:
            self.limit_reached("connections", client)
            return False
        if client and from_client >= limits.connections_per_client:
            self.limit_reached("client", client)
            return False
        self._clients[client] = from_client + 1
        self.connections += 1
        self.counters.set_connections(self.connections)
        return True

    def leave(self, client: str) -> None:
        if remaining := self._clients.pop(client) - 1:
            self._clients[client] = remaining
        self.connections -= 1
        self.counters.set_connections(self.connections)

    def reserve(self, size: int) -> bool:
        """Count `size` more bytes of mail held, or return False. Pair True with `release`."""
        if self.bytes_in_flight + size > self.settings.limits.bytes_in_flight:
            return False
        self.bytes_in_flight += size
        self.counters.set_bytes_held(self.bytes_in_flight)
        return True

    def release(self, size: int) -> None:
        self.bytes_in_flight -= size
        self.counters.set_bytes_held(self.bytes_in_flight)

    def limit_reached(self, limit: Limit, client: str = "") -> None:
        """Count and log a refusal. `admit` does so for its own two limits."""
        self.counters.limit_reached(limit)
        if self.is_news(limit):
            _logger.warning("Limit reached: %s, client=%s", limit, _quoted(client))

    def is_news(self, topic: str) -> bool:
        """True at most once in a while for each topic, so that a flood cannot fill the log."""
        now = time.monotonic()
        if now < self._quiet_until.get(topic, 0.0):
            return False
        self._quiet_until[topic] = now + _QUIET_SECONDS
        return True


def _quoted(text: str) -> str:
    """One bounded log field that cannot pass for another field or another line."""
    text = printable(text[:_LONGEST_LOG_FIELD])
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
