"""Learn the recorded lessons again, into a new model and a new epoch.

A lesson's step depended on the lessons before it. So only after a replay does the model score as if
removed lessons had never been taught. Other processes see the old model or the new, never a blend.

The order is a function of the record: mixed up to the last lesson that is marked `mixed`, and as
taught after it.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import sqlalchemy as sql

from mailnb.batches import chunks
from mailnb.model.order import is_lump, latest_run, mixed_order
from mailnb.model.state import Effect, Model
from mailnb.model.teaching import Course
from mailnb.model.trust import most_are_doubted
from mailnb.store.replica import Change
from mailnb.store.rows import (
    IN_FORCE,
    SET_LESSON,
    WHOLE_LESSONS,
    blobs_of,
    encode,
    evidence_of,
    lesson_of,
    stored_size,
)
from mailnb.store.schema import evidence, lessons, new_epoch

_NEW_OF_ALL, _NEW_OF_LUMP = 0.1, 0.5


class Mix(IntEnum):
    """Why all lessons up to one were mixed: the values of `lessons.mixed`."""

    LUMP = 1  # holds while they still end in a lump
    LUMP_BY_ONE = 2  # the same, but goes too if that lesson is taken straight back
    LASTING = 3


def needs_mixing(change: Change) -> bool:
    """A mix costs as much as all lessons, so it waits until enough of them are new."""
    totals = change.model.totals
    enough = _NEW_OF_ALL * (totals.ham + totals.spam)
    if is_lump(change.run, totals.ham, totals.spam):
        return change.unmixed > min(enough, _NEW_OF_LUMP * abs(change.run))
    return change.unmixed > enough and most_are_doubted(change.model)


def mix(change: Change, cause: Mix) -> None:
    doubted = most_are_doubted(change.model)
    newest = sql.select(sql.func.max(lessons.c.seq)).where(IN_FORCE).scalar_subquery()
    mark = {"mixed": Mix.LASTING.value if doubted else cause.value}
    change.connection.execute(lessons.update().where(lessons.c.seq == newest), mark)
    _learn_again(change, 0, trust_all=doubted)


def replay(change: Change, start: int = 0) -> None:
    """Lessons before `start` keep their effects, unless they were mixed with later ones."""
    _learn_again(change, start)
    if needs_mixing(change):  # a mix may have gone with the lesson that marked it
        mix(change, Mix.LUMP)


def _learn_again(change: Change, start: int, trust_all: bool = False) -> None:
    connection = change.connection
    _drop_undone_effects(change)
    columns = lessons.c["seq", "spam", "user", "confirmation", "counted"]
    taught = connection.execute(sql.select(*columns).where(IN_FORCE).order_by(lessons.c.seq)).all()
    marked = sql.select(lessons.c.seq, lessons.c.mixed).where(lessons.c.mixed.is_not(None))
    marks = connection.execute(marked.order_by(lessons.c.seq.desc())).all()
    mixed: list[Any] = []
    for mark in marks:
        before = [row for row in taught if row.seq <= mark.seq]
        labels = [row.spam for row in before if row.counted]
        spam = sum(labels)
        if mark.mixed == Mix.LASTING or is_lump(latest_run(labels), len(labels) - spam, spam):
            mixed = before
            break
    groups = [(row.user, row.spam, row.counted or trust_all) for row in mixed]
    order = [*(mixed[number] for number in mixed_order(groups)), *taught[len(mixed) :]]
    kept = 0 if marks and marks[0].seq >= start else sum(row.seq < start for row in taught)
    model = Model(change.model.settings)
    for rows in chunks(order[:kept]):
        _apply_as_stored(change, model, [row.seq for row in rows])
    for rows in chunks(order[kept:]):
        blobs = blobs_of(connection, [row.seq for row in rows])
        course, updates = Course(model, [evidence_of(blobs[row.seq]) for row in rows]), []
        for number, (seq, spam, user, confirmation, _) in enumerate(rows):
            effect = course.teach(number, spam, user, confirmation)[0].effect
            size = stored_size(blobs[seq], packed := encode(effect))
            updates.append({"this": seq, "effect": packed, "counted": effect.counted, "size": size})
        connection.execute(SET_LESSON, updates)
    change.model, change.epoch, change.unmixed = model, new_epoch(), len(taught) - len(mixed)
    change.run = latest_run([row.spam for row in taught if row.counted])
    change.size = int(connection.scalar(sql.select(sql.func.sum(lessons.c.size))) or 0)


def _apply_as_stored(change: Change, model: Model, seqs: Sequence[int]) -> None:
    rows = change.connection.execute(WHOLE_LESSONS.where(lessons.c.seq.in_(seqs)))
    by_seq = {row.seq: row for row in rows}
    for seq in seqs:
        model.apply(lesson_of(by_seq[seq]))


def _drop_undone_effects(change: Change) -> None:
    """No process in the new epoch has applied them. A forgotten lesson's tokens go too."""
    execute = change.connection.execute
    forgotten = sql.select(lessons.c.seq).where(~IN_FORCE, lessons.c.forgotten)
    execute(evidence.delete().where(evidence.c.seq.in_(forgotten)))
    execute(lessons.update().where(lessons.c.seq.in_(forgotten)), {"size": stored_size(b"", b"")})
    execute(lessons.update().where(~IN_FORCE), {"effect": encode(Effect(counted=False))})
