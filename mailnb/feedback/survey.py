"""Compare one mailbox with what is on record, and record the lessons that it now owes.

Only state is compared, never events, so it does not matter what was missed or for how long. Only
messages under a key that is not on record are read. A survey may stop at any point, on SourceError,
StoreError or Outdated, and the next one finishes its work.
"""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection

from mailnb.batches import chunks
from mailnb.feedback.folders import Role
from mailnb.feedback.rules import (
    DAY,
    Copy,
    Flag,
    History,
    Lesson,
    Memory,
    judge,
    keep_still,
    went_with_folder,
)
from mailnb.feedback.source import Entry, Folder, Mailbox
from mailnb.filter import Filter
from mailnb.mail.message import Message
from mailnb.store import sightings
from mailnb.store.sightings import CopyRow, MailboxRow, MessageRow, Outdated, OwedRow, digest

# In place of flags, on copies that were read and stored but have not been through the rules yet.
UNJUDGED = -1
UNMOVED_SINCE_FORGOTTEN = -2

_USER_FLAGS = int(Flag.SEEN | Flag.ANSWERED | Flag.FLAGGED | Flag.DELETED)


class _FolderRecord(NamedTuple):
    token: int
    version: str
    role: str
    worked: float


class _Change(NamedTuple):
    row: CopyRow  # as on record
    flags: int | None  # as now, or None if the copy has gone


def mailbox_id(mailbox: Mailbox) -> int:
    return digest(f"{mailbox.user or ''}\0{mailbox.address}")


class Survey:
    """One look at one mailbox. With `dry_run`, nothing is written and `planned` is filled."""

    def __init__(self, model: Filter, mailbox: Mailbox, *, dry_run: bool = False) -> None:
        self.finished = False
        self.planned: list[OwedRow] = []
        self.unreadable: list[Exception] = []
        self._model, self.mailbox, self._dry_run = model, mailbox, dry_run
        self._id = mailbox_id(mailbox)
        self._now = time.time()
        self._row = MailboxRow(self._id, digest(mailbox.user or ""))
        self._folders: dict[int, Folder] = {}
        self._before: dict[int, _FolderRecord] = {}
        self._after: dict[int, _FolderRecord] = {}
        self._standing: set[str] = set()  # the names of folders that are the ones on record
        self._listings: dict[int, dict[int, Entry]] = {}
        self._changes: dict[bytes, list[_Change]] = defaultdict(list)
        self._placed: dict[tuple[int, int], float] = {}  # by folder and key, for what was read

    def run(self) -> Iterator[int]:
        """Works in short steps. Each yields the number of messages that it read."""
        with self._model.database.read() as connection:
            self._row = sightings.find_mailbox(connection, self._id) or self._row
            due = sightings.due_messages(connection, self._id, self._now)
        recorded = json.loads(self._row.folders)
        self._before = {int(key): _FolderRecord(*record) for key, record in recorded.items()}
        self._folders = {digest(folder.handle): folder for folder in self.mailbox.folders()}
        self._standing = {
            self._folders[key].name for key in self._folders if self._is_same_folder(key)
        }
        stale = self._list_changed_folders()

        known = {}
        for key in stale:
            with self._model.database.read() as connection:
                known[key] = sightings.copies_in(connection, self._id, key)
            yield from self._compare(key, known[key])
        self._drop_vanished_folders()
        identities = {*self._changes, *due}
        for key, rows in known.items():
            identities |= self._affected_by_folder(key, rows)
        del known
        for chunk in chunks(sorted(identities)):
            self._judge(chunk)
            yield 0
        self._finish()
        self.finished = True

    def _list_changed_folders(self) -> list[int]:
        """All listings come before any reading, to be as near to one moment as they can."""
        for key, folder in self._folders.items():
            before = self._before.get(key)
            worked = before.worked if before else 0
            self._after[key] = _FolderRecord(folder.token, folder.version, folder.role, worked)
            if not folder.version or self._after[key] != before:
                self._listing(key)
        if not all(map(self._is_same_folder, self._folders)):
            # Half of a rename would look like a copy of every message in the folder.
            again = {(folder.handle, folder.token) for folder in self.mailbox.folders()}
            if again != {(folder.handle, folder.token) for folder in self._folders.values()}:
                raise Outdated
        return list(self._listings)

    def _listing(self, key: int) -> dict[int, Entry]:
        if key not in self._listings:
            entries = self.mailbox.entries(self._folders[key])
            self._listings[key] = {digest(name): entry for name, entry in entries.items()}
        return self._listings[key]

    def _is_same_folder(self, key: int) -> bool:
        return key in self._before and self._before[key].token == self._folders[key].token

    def _compare(self, key: int, rows: list[CopyRow]) -> Iterator[int]:
        listing = self._listings[key]
        unknown = dict.fromkeys(listing, UNJUDGED)
        for row in rows:
            entry = listing.get(row.key)
            if row.identity is None and entry:
                unknown[row.key] = UNMOVED_SINCE_FORGOTTEN
                continue
            unknown.pop(row.key, None)
            if entry is None or entry.flags != row.flags:
                self._changes[row.identity or b""].append(_Change(row, entry and entry.flags))
        batches = list(chunks(list(unknown)))
        for batch in batches:
            fresh = self._read(key, {listing[name].locator: name for name in batch}, unknown)
            if len(batches) > 1:  # so that a long import goes on where it was stopped
                with self._writing() as connection:
                    if connection:
                        sightings.replace(connection, sightings.copies, fresh)
            yield len(fresh)

    def _read(self, key: int, names: dict[str, int], marks: dict[int, int]) -> list[CopyRow]:
        rows = []
        for mail in self.mailbox.read(self._folders[key].handle, list(names)):
            if isinstance(mail, Exception):
                self.unreadable.append(mail)
                continue
            name, message = names[mail.locator], Message(mail.raw)
            identity = bytes.fromhex(message.identity)
            facts = (message.stamp, mail.arrived, message.date or 0)
            rows.append(CopyRow(key, self._id, name, identity, marks[name], *facts))
            self._placed[key, name] = mail.placed
            self._changes[identity].append(_Change(rows[-1], self._listings[key][name].flags))
        if len(rows) < len(names):
            self._after[key] = self._after[key]._replace(version="")
        return rows

    def _drop_vanished_folders(self) -> None:
        if self._before.keys() != self._folders.keys() or not self._row.imported:
            with self._model.database.read() as connection:
                for key in sightings.folders_with_copies(connection, self._id) - {*self._folders}:
                    for row in sightings.copies_in(connection, self._id, key):
                        self._changes[row.identity or b""].append(_Change(row, None))

    def _affected_by_folder(self, key: int, rows: list[CopyRow]) -> set[bytes]:
        """Messages that have not changed, but whose folder now means something else."""
        before, after = self._before.get(key), self._after[key]
        if after.role == Role.JUNK:
            self._after[key] = after._replace(worked=max(after.worked, self._last_work(key)))
        if before is None or before.role == after.role:
            rows = [
                row
                for row in rows
                if row.stamp == "spam" and after.worked <= row.arrived < self._after[key].worked
            ]
        return {row.identity for row in rows if row.identity}

    def _last_work(self, key: int) -> float:
        """A time after which the user has certainly done something in this junk folder."""
        since_last_look = self._row.seen + 0.001 if self._is_same_folder(key) else 0
        worked = 0.0
        for changes in self._changes.values():
            for row, flags in (change for change in changes if change.row.folder == key):
                moved = any(other.row.folder != key for other in changes)
                if moved or (flags and row.flags >= 0 and (flags ^ row.flags) & _USER_FLAGS):
                    worked = max(worked, since_last_look)
                # A message is read, moved in or deleted only after it has arrived. A server's
                # own clean-up takes the oldest first, and so vouches for none that it leaves.
                if flags is None or flags & Flag.SEEN or row.stamp != "spam":
                    worked = max(worked, row.arrived)
        return min(worked, self._now)

    def _judge(self, identities: Sequence[bytes]) -> None:
        names, user = [each.hex() for each in identities], self._model.user_name(self.mailbox.user)
        with self._model.database.read() as connection:
            taught_spam = sightings.taught_as_spam(connection, user, names)
            memories = sightings.messages_of(connection, self._id, identities)
            owed = sightings.owed_of(connection, self._id, identities)
            recorded = sightings.copies_of(connection, self._id, identities)
        copies: dict[bytes | None, dict[tuple[int, int], CopyRow]] = defaultdict(dict)
        for row in recorded:
            if row.flags >= 0:
                copies[row.identity][row.folder, row.key] = row
        gone, changed = [], []
        for identity in identities:
            for row, flags in self._changes.get(identity, ()):
                if flags is None:
                    copies[identity].pop((row.folder, row.key), None)
                    gone.append(row)
                else:
                    changed.append(row._replace(flags=flags))
                    copies[identity][row.folder, row.key] = changed[-1]

        forgotten = self._model.forgotten(names, self.mailbox.user)
        remembered, to_teach, void = [], [], []
        for identity in filter(None, identities):
            rows, debt = list(copies[identity].values()), owed.get(identity)
            memory, lesson, origin = self._apply_rules(
                identity, memories.get(identity), rows, taught_spam.get(identity.hex())
            )
            before = memories.get(identity)
            if memory != before:
                remembered.append(memory)
            if lesson and identity.hex() in forgotten:
                # The rules hold back what they have offered, but `train` may have taught this.
                unmoved = before and before.places == memory.places and lesson.confirmation
                lesson = None if unmoved or not (before or self._row.imported) else lesson
            if lesson and (not debt or not lesson.confirmation or Lesson(debt.lesson).confirmation):
                date = rows[0].date or rows[0].arrived
                importing = not self._row.imported
                debt = OwedRow(self._id, identity, lesson.value, origin, importing, date, "")
            if debt and rows:
                to_teach.append(debt._replace(location=self._locate(rows)))
            elif debt:
                void.append(debt)

        with self._writing() as connection:
            if connection is None:
                self.planned += to_teach
                return
            sightings.remove(connection, sightings.copies, gone)
            sightings.replace(connection, sightings.copies, changed)
            sightings.replace(connection, sightings.messages, remembered)
            sightings.remove(connection, sightings.owed, void)
            sightings.replace(connection, sightings.owed, to_teach)

    def _apply_rules(
        self,
        identity: bytes,
        stored: MessageRow | None,
        rows: list[CopyRow],
        taught_spam: float | None,
    ) -> tuple[MessageRow, Lesson | None, str]:
        if stored:
            places, history = frozenset(json.loads(stored.places)), History(stored.history)
            offered = Lesson(stored.offered) if stored.offered else None
            before = Memory(places, history, stored.date, stored.junk_since, offered)
        elif unmoved := [
            self._copy(row._replace(flags=flags), frozenset())
            for row, flags in self._changes.get(identity, ())
            if row.flags == UNMOVED_SINCE_FORGOTTEN and flags is not None
        ]:
            before = keep_still(unmoved, self._now)
        else:
            before = Memory()
        copies = [self._copy(row, before.places) for row in rows]
        memory, lesson, origin, due = judge(before, copies, self._now, taught_spam=taught_spam)
        if self._before and not rows and memory.places and not memory.places & self._standing:
            memory = went_with_folder(memory)
        row = MessageRow(
            self._id,
            identity,
            json.dumps(sorted(memory.places)),
            int(memory.history),
            memory.date,
            memory.junk_since,
            memory.offered.value if memory.offered else None,
            due,
            gone=None if rows else (stored and stored.gone) or self._now,
        )
        return row, lesson, origin

    def _copy(self, row: CopyRow, places: frozenset[str]) -> Copy:
        folder = self._folders[row.folder]
        facts = (Flag(row.flags), row.stamp, row.arrived, row.date, self._after[row.folder].worked)
        placed = self._placed.get((row.folder, row.key), math.inf)
        if not self._row.imported:  # any flag ever set has changed the file, so go by its arrival
            placed = row.arrived
        return Copy(folder.name, folder.role, *facts, self._was_renamed(row.folder, places), placed)

    def _was_renamed(self, key: int, places: frozenset[str]) -> bool:
        """Whether this folder is new, while one that held the message has gone.

        A folder that a client made again under the old name has gone too, unless the target's name
        is also an old one: then the server has rebuilt both, and the message did move.
        """
        if self._is_same_folder(key) or not places:
            return False
        standing = self._standing
        if key in self._before or not self._before:
            standing = {folder.name for folder in self._folders.values()}
        return self._folders[key].name not in places and not places <= standing

    def _locate(self, rows: list[CopyRow]) -> str:
        """Where to read the message. If it has just moved on, the next survey will say."""
        for row in rows:
            if entry := self._listing(row.folder).get(row.key):
                return json.dumps([self._folders[row.folder].handle, entry.locator])
        return ""

    def _finish(self) -> None:
        unchanged = self._after == self._before and self._row.imported
        if unchanged and self._now - self._row.seen < DAY:
            return
        self._row = self._row._replace(imported=True, folders=json.dumps(self._after))
        with self._writing() as connection:
            if connection:
                sightings.drop_gone_messages(connection, self._id, self._now)

    @contextmanager
    def _writing(self) -> Iterator[Connection | None]:
        if self._dry_run:
            yield None
            return
        with self._model.database.write() as connection:
            claimed = sightings.claim(connection, self._row._replace(seen=self._now))
            yield connection
        self._row = claimed
