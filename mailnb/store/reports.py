"""What the record says about itself."""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from mailnb.mail.labels import LABELS, Label
from mailnb.model.state import Model
from mailnb.store.activity import Day, open_problems, recent_days
from mailnb.store.database import Database
from mailnb.store.rows import IN_FORCE
from mailnb.store.schema import lessons


class Entry(NamedTuple):
    when: float
    user: str | None
    identity: str
    label: Label
    confirmation: bool
    origin: str
    before: float
    after: float | None  # not worked out in a bulk import
    undone: bool


class Status(NamedTuple):
    database: str
    lessons: dict[str, int]
    users: int
    size_bytes: int
    missing: str | None  # why every verdict is still Unsure
    stale: list[str]  # plugins that have changed since some lesson was taught
    days: list[Day]
    problems: dict[str, str]


def listing(fingerprints: Mapping[str, str]) -> str:
    """What `lessons.plugins` holds."""
    return "\t".join(f"{name}={fingerprint}" for name, fingerprint in sorted(fingerprints.items()))


def history(
    connection: Connection, user: str | None, since: float | None, limit: int
) -> list[Entry]:
    names = "taught", "user", "identity", "spam", "confirmation", "origin", "before", "after"
    query = sql.select(*lessons.c[names], ~IN_FORCE).order_by(lessons.c.seq.desc()).limit(limit)
    if user is not None:
        query = query.where(lessons.c.user == user)
    if since is not None:
        query = query.where(lessons.c.taught >= since)
    return [
        Entry(when, teacher or None, identity, LABELS[spam], *rest)
        for when, teacher, identity, spam, *rest in connection.execute(query)
    ]


def status(database: Database, model: Model, plugins: str) -> Status:
    groups = lessons.c.spam, lessons.c.user, lessons.c.plugins
    with database.read() as connection:
        counted = sql.select(*groups, sql.func.count()).where(IN_FORCE).group_by(*groups)
        rows = connection.execute(counted).all()
        days, problems = recent_days(connection), open_problems(connection)
        if database.path:
            size = database.path.stat().st_size
        else:
            size = connection.scalar(sql.text("SELECT pg_database_size(current_database())"))
    taught: dict[str, int] = dict.fromkeys(LABELS, 0)
    changed: set[str] = set()
    for spam, _, then, count in rows:
        taught[LABELS[spam]] += count
        changed |= set(then.split("\t")) ^ set(plugins.split("\t"))
    stale = sorted({entry.rpartition("=")[0] for entry in changed if entry})
    users = len({row.user for row in rows} - {""})
    return Status(database.url, taught, users, size, model.missing, stale, days, problems)
