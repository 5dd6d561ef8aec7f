"""Lessons as rows. A blob that cannot be decoded raises StoreError."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sql
from sqlalchemy import Connection, Row

from mailnb.errors import StoreError
from mailnb.model.state import Effect, Lesson
from mailnb.plugin.evidence import Evidence
from mailnb.store.schema import evidence, lessons
from mailnb.store.sightings import chunks

T = TypeVar("T")

encode = msgspec.msgpack.encode
IN_FORCE = lessons.c.undone.is_(None)
WHOLE_LESSONS = sql.select(
    evidence.c.found, lessons.c.spam, lessons.c.user, lessons.c.effect, lessons.c.seq
).join_from(lessons, evidence, lessons.c.seq == evidence.c.seq)

_EVIDENCE, _EFFECT = msgspec.msgpack.Decoder(Evidence), msgspec.msgpack.Decoder(Effect)
_BY_IDENTITY = sql.select(
    lessons.c.identity,
    lessons.c.user,
    lessons.c.seq,
    lessons.c.spam,
    lessons.c.confirmation,
    lessons.c.undone,
    lessons.c.forgotten,
).where(lessons.c.identity.in_(sql.bindparam("identities", expanding=True)))


def evidence_of(found: bytes) -> Evidence:
    return _decode(_EVIDENCE, found)


def lesson_of(row: Row[*tuple[Any, ...]]) -> Lesson:
    """`row` is one of WHOLE_LESSONS."""
    found, spam, user, effect, _ = row
    return Lesson(evidence_of(found), spam, user, _decode(_EFFECT, effect))


def stored_size(found: bytes, effect: bytes) -> int:
    """With the other columns, the index, and the slack in a page."""
    return (len(found) + len(effect) + 300) * 5 // 4


def rows_about(
    connection: Connection, identities: Sequence[str]
) -> Iterator[Row[*tuple[Any, ...]]]:
    """Every user's lessons for these messages, undone ones too, without their blobs."""
    for some in chunks(identities):
        yield from connection.execute(_BY_IDENTITY, {"identities": some}).all()


def _decode(decoder: "msgspec.msgpack.Decoder[T]", blob: bytes) -> T:
    try:
        return decoder.decode(blob)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise StoreError("A stored lesson is damaged. Run `mailnb restore` on a backup.") from None
