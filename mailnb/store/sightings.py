"""What the watcher has seen: which message lies where, and which lessons it still owes.

Every write to a mailbox's rows starts with `claim`, which raises Outdated if another process has
written since they were read. Paths, users and file names are kept only as digests, so that what
`forget_user` leaves behind can tell an unmoved file from a moved one, and nothing more.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sql
import xxhash
from sqlalchemy import BigInteger, Boolean, Column, Connection, Double, Index, Integer, Table, Text

from mailnb.store.rows import insert
from mailnb.store.schema import lessons, metadata

DAY = 86400
KEEP_GONE_MESSAGES = 30 * DAY
KEEP_GONE_MAILBOXES = 90 * DAY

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
    Column("identity", sql.LargeBinary),  # NULL once its user is forgotten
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
    Column("identity", sql.LargeBinary, primary_key=True),
    Column("places", Text, nullable=False),
    Column("history", Integer, nullable=False),
    Column("date", Double, nullable=False),
    Column("junk_since", Double, nullable=False),
    Column("offered", Integer),
    Column("due", Double),
    Column("gone", Double),
    sqlite_with_rowid=False,
)
for _column in (messages.c.due, messages.c.gone):
    Index(
        f"watched_messages_{_column.name}",
        messages.c.mailbox,
        _column,
        sqlite_where=_column.is_not(None),
        postgresql_where=_column.is_not(None),
    )

owed = Table(
    "owed_lessons",
    metadata,
    Column("mailbox", BigInteger, primary_key=True),
    Column("identity", sql.LargeBinary, primary_key=True),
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


class Outdated(Exception):
    """Another process changed this mailbox's rows. Read them again."""


def digest(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass")) >> 1


def find_mailbox(connection: Connection, mailbox: int) -> MailboxRow | None:
    row = connection.execute(mailboxes.select().where(mailboxes.c.id == mailbox)).first()
    return MailboxRow(*row) if row else None


def claim(connection: Connection, row: MailboxRow) -> MailboxRow:
    """Store `row` as the next revision. The connection must hold the writer's lock."""
    current = find_mailbox(connection, row.id)
    if (current.revision if current else 0) != row.revision:
        raise Outdated
    row = row._replace(revision=row.revision + 1)
    replace(connection, mailboxes, [row])
    return row


def replace(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    if rows:
        remove(connection, table, rows)
        insert(connection, table, list(rows))


def remove(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Delete by primary key, which is the start of each row."""
    if rows:
        names = table.primary_key.columns.keys()
        statement = table.delete().where(*(table.c[name] == sql.bindparam(name) for name in names))
        connection.execute(statement, [dict(zip(names, row, strict=False)) for row in rows])


def folders_with_copies(connection: Connection, mailbox: int) -> set[int]:
    query = sql.select(copies.c.folder).where(copies.c.mailbox == mailbox).distinct()
    return set(connection.scalars(query))


def copies_in(connection: Connection, mailbox: int, folder: int) -> list[CopyRow]:
    query = copies.select().where(copies.c.mailbox == mailbox, copies.c.folder == folder)
    return list(map(CopyRow._make, connection.execute(query)))


def copies_of(connection: Connection, mailbox: int, identities: Sequence[bytes]) -> list[CopyRow]:
    return list(map(CopyRow._make, _of(connection, copies, mailbox, identities)))


def messages_of(
    connection: Connection, mailbox: int, identities: Sequence[bytes]
) -> dict[bytes, MessageRow]:
    return {row[1]: MessageRow(*row) for row in _of(connection, messages, mailbox, identities)}


def owed_of(
    connection: Connection, mailbox: int, identities: Sequence[bytes]
) -> dict[bytes, OwedRow]:
    return {row[1]: OwedRow(*row) for row in _of(connection, owed, mailbox, identities)}


def _of(
    connection: Connection, table: Table, mailbox: int, identities: Sequence[bytes]
) -> Iterable[Any]:
    query = table.select().where(table.c.mailbox == mailbox, table.c.identity.in_(identities))
    return connection.execute(query)


def taught_as_spam(
    connection: Connection, user: str, identities: Sequence[str]
) -> dict[str, float]:
    """When each spam lesson that this user now has for these messages was taught."""
    query = sql.select(lessons.c.identity, lessons.c.taught).where(
        lessons.c.identity.in_(identities),
        lessons.c.user == user,
        lessons.c.spam,
        lessons.c.undone.is_(None),
    )
    return {row.identity: row.taught for row in connection.execute(query)}


def due_messages(connection: Connection, mailbox: int, now: float) -> list[bytes]:
    query = sql.select(messages.c.identity).where(
        messages.c.mailbox == mailbox, messages.c.due <= now
    )
    return list(connection.scalars(query))


def next_owed(
    connection: Connection,
    among: Mapping[int, object],
    after: OwedRow | None,
    limit: int,
    *,
    imports: bool,
) -> list[OwedRow]:
    """The oldest lessons after `after`. Rows of mailboxes that are not `among` may come too."""
    order = (owed.c.date, owed.c.mailbox, owed.c.identity)
    query = owed.select().order_by(*order).limit(limit)
    if len(among) == 1:  # thousands would pass the limit on a query's parameters
        query = query.where(owed.c.mailbox.in_(among))
    if not imports:
        query = query.where(sql.not_(owed.c.importing))
    if after:
        last = (after.date, after.mailbox, after.identity)
        query = query.where(owed.c.date >= after.date, sql.tuple_(*order) > last)
    return list(map(OwedRow._make, connection.execute(query)))


def drop_gone_messages(connection: Connection, mailbox: int, now: float) -> None:
    connection.execute(
        messages.delete().where(
            messages.c.mailbox == mailbox, messages.c.gone < now - KEEP_GONE_MESSAGES
        )
    )


def gone_mailboxes(connection: Connection, now: float) -> list[int]:
    query = sql.select(mailboxes.c.id).where(mailboxes.c.seen < now - KEEP_GONE_MAILBOXES)
    return list(connection.scalars(query))


def drop_mailbox(connection: Connection, mailbox: int) -> None:
    for table in (copies, messages, owed):
        connection.execute(table.delete().where(table.c.mailbox == mailbox))
    connection.execute(mailboxes.delete().where(mailboxes.c.id == mailbox))


def forget_user(connection: Connection, user: str, when: float) -> None:
    """Remove all that is known of this user's mail, but for the digests of its file names."""
    theirs = mailboxes.c.user_digest == digest(user)
    ids = sql.select(mailboxes.c.id).where(theirs)
    for table in (messages, owed):
        connection.execute(table.delete().where(table.c.mailbox.in_(ids)))
    blank = {"identity": None, "flags": 0, "stamp": None, "arrived": 0, "date": 0}
    connection.execute(copies.update().where(copies.c.mailbox.in_(ids)).values(blank))
    connection.execute(
        mailboxes.update()
        .where(theirs)
        .values(revision=mailboxes.c.revision + 1, folders="{}", seen=when)
    )
