"""What the watcher has seen: which message lies where, and which lessons it still owes.

Every write to a mailbox's rows starts with `claim`, which raises Outdated if another process has
written since they were read. Paths, users and file names are kept only as digests, so that what
`forget_user` leaves behind can tell an unmoved file from a moved one, and nothing more.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sql
import xxhash
from sqlalchemy import Connection, Table

from mailnb.store.rows import insert
from mailnb.store.schema import lessons
from mailnb.store.watched import (
    CopyRow,
    MailboxRow,
    MessageRow,
    OwedRow,
    copies,
    mailboxes,
    messages,
    owed,
)

_KEEP_GONE_MESSAGES = 30 * 86400
_KEEP_GONE_MAILBOXES = 90 * 86400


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
            messages.c.mailbox == mailbox, messages.c.gone < now - _KEEP_GONE_MESSAGES
        )
    )


def gone_mailboxes(connection: Connection, now: float) -> list[int]:
    query = sql.select(mailboxes.c.id).where(mailboxes.c.seen < now - _KEEP_GONE_MAILBOXES)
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
