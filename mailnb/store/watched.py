"""The watcher's tables, and a tuple for each one's rows in the order of its columns.

A change to them raises `schema.VERSION`. `sightings` reads and writes them.
"""

from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
)

from mailnb.store.schema import metadata

mailboxes = Table(
    "watched_mailboxes",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("user_digest", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("imported", Boolean, nullable=False),
    Column("folders", Text, nullable=False),
    Column("seen", Double, nullable=False),
)

copies = Table(
    "watched_copies",
    metadata,
    # With the mailbox first, SQLite would scan it by this key rather than use the index below.
    Column("folder", BigInteger, primary_key=True),
    Column("mailbox", BigInteger, primary_key=True),
    Column("key", BigInteger, primary_key=True),
    Column("identity", LargeBinary),  # NULL once its user is forgotten
    Column("flags", Integer, nullable=False),
    Column("stamp", Text),
    Column("arrived", Double, nullable=False),
    Column("date", Double, nullable=False),
    Index("watched_copies_by_identity", "mailbox", "identity"),
    sqlite_with_rowid=False,
)

messages = Table(
    "watched_messages",
    metadata,
    Column("mailbox", BigInteger, primary_key=True),
    Column("identity", LargeBinary, primary_key=True),
    Column("places", Text, nullable=False),
    Column("history", Integer, nullable=False),
    Column("date", Double, nullable=False),
    Column("junk_since", Double, nullable=False),
    Column("offered", Integer),
    Column("due", Double),
    Column("gone", Double),
    sqlite_with_rowid=False,
)
# Partial on SQLite alone, like the index of undone lessons.
for _column in (messages.c.due, messages.c.gone):
    Index(
        f"watched_messages_{_column.name}",
        messages.c.mailbox,
        _column,
        sqlite_where=_column.is_not(None),
    )

owed = Table(
    "owed_lessons",
    metadata,
    Column("mailbox", BigInteger, primary_key=True),
    Column("identity", LargeBinary, primary_key=True),
    Column("lesson", Integer, nullable=False),
    Column("origin", Text, nullable=False),
    Column("importing", Boolean, nullable=False),
    Column("date", Double, nullable=False),
    Column("location", Text, nullable=False),
    Index("owed_lessons_by_date", "date", "mailbox", "identity"),
    Index("owed_lessons_by_mailbox", "mailbox", "date", "identity"),
    sqlite_with_rowid=False,
)


class MailboxRow(NamedTuple):
    id: int
    user_digest: int
    revision: int = 0
    imported: bool = False
    folders: str = "{}"
    seen: float = 0


class CopyRow(NamedTuple):
    folder: int
    mailbox: int
    key: int
    identity: bytes | None
    flags: int
    stamp: str | None
    arrived: float
    date: float


class MessageRow(NamedTuple):
    mailbox: int
    identity: bytes
    places: str
    history: int
    date: float
    junk_since: float
    offered: int | None
    due: float | None
    gone: float | None


class OwedRow(NamedTuple):
    mailbox: int
    identity: bytes
    lesson: int
    origin: str
    importing: bool
    date: float
    location: str
