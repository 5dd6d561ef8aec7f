"""The folder rules: what one message teaches, given where it was and where it is now.

`judge` is pure and never fails. It answers with a lesson only when something has changed, so a
lesson that is forgotten or has aged out does not come back until the message moves again.
"""

import math
from collections.abc import Sequence
from enum import Enum, IntFlag, auto
from typing import NamedTuple

from mailnb.feedback.folders import Role
from mailnb.mail.labels import Label

DAY = 86400
READ_FOR = 3 * DAY
LEFT_IN_JUNK_FOR = 7 * DAY
_FILE_CLOCK_LAG = 0.02  # the kernel stamps files by a clock that moves in ticks


# The values of Flag, History and Lesson are stored: add new members at the end only.
class Flag(IntFlag):
    SEEN = auto()
    ANSWERED = auto()
    FLAGGED = auto()
    DELETED = auto()
    JUNK = auto()
    NOT_JUNK = auto()
    UNNAMED_KEYWORD = auto()  # a keyword whose name the server has not written down yet


class History(IntFlag):
    IN_JUNK = auto()
    IN_ORDINARY = auto()
    WAS_IN_JUNK = auto()
    WAS_ORDINARY = auto()
    CAME_FROM_ORDINARY = auto()  # it had been in an ordinary folder when it entered Junk
    COPIED_OUT = auto()  # a rescue by COPY that waits for the copy in Junk to go
    READ_IN_JUNK = auto()
    HAS_KEYWORD = auto()
    HAD_KEYWORD = auto()
    SPAM_BY_KEYWORD = auto()
    STILL = auto()  # teaches nothing by its place until it moves
    WENT_WITH_FOLDER = auto()


class Lesson(Enum):
    SPAM = 1
    HAM = 2
    CONFIRM_SPAM = 3
    CONFIRM_HAM = 4

    @property
    def label(self) -> Label:
        return "spam" if self in (Lesson.SPAM, Lesson.CONFIRM_SPAM) else "ham"

    @property
    def confirmation(self) -> bool:
        return self in (Lesson.CONFIRM_SPAM, Lesson.CONFIRM_HAM)


class Copy(NamedTuple):
    """A message as it lies in one folder."""

    folder: str
    role: Role
    flags: Flag = Flag(0)
    stamp: str | None = None  # mailnb's own verdict
    arrived: float = 0  # when the server took it in; a move keeps this
    date: float = 0  # of its topmost Received header; a second delivery has a later one
    worked: float = 0  # the user was last known to work in this folder then
    renamed: bool = False  # it is here because its folder was renamed
    placed: float = math.inf  # it has lain here at least since then


class Memory(NamedTuple):
    """All that is kept about a message between two looks at its mailbox."""

    places: frozenset[str] = frozenset()  # its folders, when last it had any
    history: History = History(0)
    date: float = 0
    junk_since: float = 0
    offered: Lesson | None = None


class Judgement(NamedTuple):
    memory: Memory
    lesson: Lesson | None = None
    origin: str = ""
    due: float | None = None  # when the mere passing of time may bring a lesson


class _Match(NamedTuple):
    lesson: Lesson
    copy: Copy
    reason: str = ""
    due: float = 0


def judge(
    before: Memory, copies: Sequence[Copy], now: float, *, taught_spam: float | None = None
) -> Judgement:
    """`taught_spam` is when this user's lesson for the message was taught, if it says spam."""
    present = [copy for copy in copies if Flag.DELETED not in copy.flags]
    if not present:
        return Judgement(before._replace(history=before.history & ~_PRESENT))
    if History.WENT_WITH_FOLDER in before.history:
        present = [copy._replace(renamed=True) for copy in present]
    entered = _entered(before, present)
    memory, event = _follow(before, present, entered, now, taught_spam)
    match = event or _match(memory, present)
    if match is None:
        return Judgement(memory)

    if event is None and match.copy not in entered:
        # Nothing was moved, so only the first lesson, or a correction of it, is news.
        repeats = match.lesson is before.offered or (match.lesson.confirmation and before.offered)
        if repeats or History.STILL in memory.history:
            return Judgement(memory)
    if match.due > now:
        return Judgement(memory, due=match.due)
    memory = memory._replace(offered=match.lesson)
    return Judgement(memory, match.lesson, _origin(before, memory, match))


_JUNK_STAY = History.IN_JUNK | History.CAME_FROM_ORDINARY | History.COPIED_OUT
_PRESENT = _JUNK_STAY | History.IN_ORDINARY
_FOLDER_HISTORY = _PRESENT | History.WAS_IN_JUNK | History.WAS_ORDINARY | History.READ_IN_JUNK


def keep_still(copies: Sequence[Copy], now: float) -> Memory:
    """The memory of a message that is to teach nothing until it moves."""
    memory = judge(Memory(), copies, now).memory
    return memory._replace(history=memory.history | History.STILL)


def went_with_folder(memory: Memory) -> Memory:
    """A message vanished along with its folder. If it turns up, that folder was renamed."""
    return memory._replace(history=memory.history | History.WENT_WITH_FOLDER | History.STILL)


def _entered(before: Memory, present: list[Copy]) -> list[Copy]:
    """The copies in a folder where the message was not. A rename is no move."""
    return [copy for copy in present if copy.folder not in before.places and not copy.renamed]


def _follow(
    before: Memory, present: list[Copy], entered: list[Copy], now: float, taught_spam: float | None
) -> tuple[Memory, _Match | None]:
    """Bring the memory up to date, and find the corrections that only a change can show."""
    history, junk_since = before.history & ~History.WENT_WITH_FOLDER, before.junk_since
    junk, ordinary = _within(present, Role.JUNK), _within(present, Role.ORDINARY)
    date, places = max(copy.date for copy in present), frozenset(copy.folder for copy in present)
    moved = entered
    if before.places and date > before.date:
        # The same message was delivered again. Wherever the server filed it, nobody moved it.
        history &= ~_FOLDER_HISTORY
        moved = [copy for copy in entered if copy.date <= before.date]
    if entered:
        history &= ~History.STILL
    elif any(copy.renamed for copy in present) and bool(junk) != (History.IN_JUNK in history):
        history = history & ~_JUNK_STAY | History.STILL

    into_ordinary = _within(moved, Role.ORDINARY)
    if junk:
        if _within(entered, Role.JUNK) or History.IN_JUNK not in history:
            if History.IN_JUNK not in history:
                junk_since = now if before.places else min(copy.arrived for copy in junk)
            if History.WAS_ORDINARY in history:
                history |= History.CAME_FROM_ORDINARY
            history &= ~History.COPIED_OUT
        elif into_ordinary and (History.IN_ORDINARY not in history or before.places < places):
            history |= History.COPIED_OUT
        if any(Flag.SEEN in copy.flags for copy in junk):
            history |= History.READ_IN_JUNK

    rescued = History.COPIED_OUT in history or (
        History.SPAM_BY_KEYWORD not in history
        and any(
            History.WAS_IN_JUNK in history or _came_after(copy, taught_spam, bool(before.places))
            for copy in into_ordinary
        )
    )
    from_junk = History.IN_JUNK in before.history or History.WENT_WITH_FOLDER in before.history
    history, event = _follow_keywords(history, present, bool(junk) or from_junk)
    # A junk keyword on a message that comes from Junk, even by way of Trash, was set there.
    just_left = History.WAS_IN_JUNK in history and before.offered is not Lesson.HAM
    if rescued and ordinary and not junk and (event is None or just_left):
        history &= ~History.SPAM_BY_KEYWORD
        event = _Match(Lesson.HAM, (into_ordinary or ordinary)[0])

    history = history | History.IN_JUNK | History.WAS_IN_JUNK if junk else history & ~_JUNK_STAY
    history &= ~History.IN_ORDINARY
    if ordinary:
        history |= History.IN_ORDINARY | History.WAS_ORDINARY
    return Memory(places, history, max(date, before.date), junk_since, before.offered), event


def _came_after(copy: Copy, lesson: float | None, seen_before: bool) -> bool:
    """Whether someone put this copy here after the spam lesson, rather than before it."""
    if lesson is None:
        return False
    if seen_before or copy.stamp is None:
        return copy.placed > lesson - _FILE_CLOCK_LAG
    # New stamped mail is a delivery, unless it is an upload of one from before the lesson.
    # Otherwise a spammer could undo a lesson by sending the same message again.
    return copy.stamp != "spam" and copy.date < lesson < copy.arrived + _FILE_CLOCK_LAG


def _follow_keywords(
    history: History, present: list[Copy], overruled: bool
) -> tuple[History, _Match | None]:
    """Clients set keywords by themselves and carry stale ones along, so only changes count."""
    if any(Flag.UNNAMED_KEYWORD in copy.flags for copy in present):
        return history, None
    marked = [copy for copy in present if Flag.JUNK in copy.flags]
    cleared = [copy for copy in _within(present, Role.ORDINARY) if Flag.NOT_JUNK in copy.flags]
    is_new = History.HAS_KEYWORD not in history
    if marked:
        history |= History.HAS_KEYWORD | History.HAD_KEYWORD
    else:
        history &= ~History.HAS_KEYWORD
    if overruled:
        # Junk beats whatever is done to keywords there, also once the message has left it.
        spent = History.SPAM_BY_KEYWORD | (History(0) if marked else History.HAD_KEYWORD)
        return history & ~spent, None

    if marked and is_new:
        # "Mark as junk" in some clients also deletes, faster than anyone can look.
        known = History.WAS_ORDINARY in history
        deleted = _within(marked, Role.TRASH) if History.IN_ORDINARY in history else []
        for copy in _within(marked, Role.ORDINARY) or deleted:
            # Of both keywords on a message never seen before, nobody knows which came last.
            if known or Flag.NOT_JUNK not in copy.flags:
                return history | History.SPAM_BY_KEYWORD, _Match(Lesson.SPAM, copy, "marked junk")
    if cleared and not marked and History.HAD_KEYWORD in history:
        history &= ~(History.HAD_KEYWORD | History.SPAM_BY_KEYWORD)
        return history, _Match(Lesson.HAM, cleared[0], "marked not junk")
    return history, None


def _match(memory: Memory, present: list[Copy]) -> _Match | None:
    """The rows of the table that depend on where the message lies. The first that matches wins."""
    history = memory.history
    unread = History.READ_IN_JUNK not in history and not any(
        Flag.SEEN in copy.flags for copy in present
    )
    if junk := _within(present, Role.JUNK):
        for copy in junk:
            if copy.stamp != "spam" or History.CAME_FROM_ORDINARY in history:
                return _Match(Lesson.SPAM, copy)
        copy = max(junk, key=lambda copy: copy.worked)
        if unread and History.WAS_ORDINARY not in history and copy.worked > memory.junk_since:
            due = memory.junk_since + LEFT_IN_JUNK_FOR
            return _Match(Lesson.CONFIRM_SPAM, copy, "left unread", due)
        return None

    ordinary = _within(present, Role.ORDINARY)
    if not ordinary:
        if unread and History.WAS_IN_JUNK in history and History.WAS_ORDINARY not in history:
            for copy in _within(present, Role.TRASH):
                if copy.stamp == "spam":
                    return _Match(Lesson.CONFIRM_SPAM, copy, "unread")
        return None
    if history & (History.HAS_KEYWORD | History.SPAM_BY_KEYWORD):
        return None
    for copy in ordinary:
        if copy.flags & (Flag.ANSWERED | Flag.FLAGGED):
            reason = "answered" if Flag.ANSWERED in copy.flags else "flagged"
            return _Match(Lesson.CONFIRM_HAM, copy, reason)
    for copy in ordinary:
        if Flag.SEEN in copy.flags and (copy.stamp != "spam" or History.WAS_IN_JUNK in history):
            return _Match(Lesson.CONFIRM_HAM, copy, "read", copy.arrived + READ_FOR)
    return None


def _within(copies: list[Copy], role: Role) -> list[Copy]:
    return [copy for copy in copies if copy.role is role]


def _origin(before: Memory, after: Memory, match: _Match) -> str:
    """Such as "INBOX -> Junk", "in Junk" or "in INBOX, answered"."""
    sources = sorted(before.places - after.places or before.places - {match.copy.folder})
    moved = sources and before.places != after.places
    place = f"{sources[0]} -> {match.copy.folder}" if moved else f"in {match.copy.folder}"
    return f"{place}, {match.reason}" if match.reason else place
