"""Changes that rewrite the record. Each ends by learning what is left afresh, in a new epoch.

A lesson's step depended on the lessons before it. So only after such a replay does the model score
as if the ones that went had never been taught. Other processes see the old model or the new.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sqlalchemy as sql

from mailnb.model.order import is_lump, mixed_order
from mailnb.model.state import Effect, Model
from mailnb.model.teaching import teach
from mailnb.store import sightings
from mailnb.store.learning import Offer, in_force, record, undo
from mailnb.store.replica import Change
from mailnb.store.rows import IN_FORCE, encode, evidence_of, stored_size
from mailnb.store.schema import evidence, lessons, new_epoch
from mailnb.store.sightings import chunks

_MANY_FORGOTTEN = 20
_KEPT_OF_BUDGET = 0.8  # ageing costs a replay, so it makes room for many lessons
_AGEING_OF_MISTAKES = 1 / 3  # lessons that put a mistake right teach the most, and stay longer

_SET_LESSON = lessons.update().where(lessons.c.seq == sql.bindparam("this"))
_SET_EVIDENCE = evidence.update().where(evidence.c.seq == sql.bindparam("this"))


def replay(change: Change) -> None:
    connection = change.connection
    forgotten = sql.select(lessons.c.seq).where(lessons.c.undone.is_not(None), lessons.c.forgotten)
    connection.execute(evidence.delete().where(evidence.c.seq.in_(forgotten)))
    connection.execute(lessons.update().where(lessons.c.forgotten), {"size": stored_size(b"", b"")})
    connection.execute(lessons.update().where(~IN_FORCE), {"effect": encode(Effect(counted=False))})
    columns = lessons.c.seq, lessons.c.spam, lessons.c.user, lessons.c.confirmation
    taught = connection.execute(sql.select(*columns).where(IN_FORCE).order_by(lessons.c.seq)).all()
    model = Model(change.model.settings)
    for numbers in chunks(mixed_order([row.spam for row in taught])):
        blobs = _blobs(change, [taught[number].seq for number in numbers])
        updates = []
        for seq, spam, user, confirmation in (taught[number] for number in numbers):
            lesson, _ = teach(model, evidence_of(blobs[seq]), spam, user, confirmation)
            effect = encode(lesson.effect)
            updates.append({"this": seq, "effect": effect, "size": stored_size(blobs[seq], effect)})
        connection.execute(_SET_LESSON, updates)
    change.model, change.epoch, change.unmixed = model, new_epoch(), 0
    change.size = int(connection.scalar(sql.select(sql.func.sum(lessons.c.size))) or 0)


def needs_mixing(change: Change, share: float) -> bool:
    """Whether a class is coming in a lump, and this share of lessons is new since a replay."""
    totals = change.model.totals
    this, other = (totals.spam, totals.ham) if change.run > 0 else (totals.ham, totals.spam)
    grown = change.unmixed > share * (this + other)
    return other > 0 and grown and is_lump(abs(change.run), this)


def forget(change: Change, identities: Sequence[str], user: str) -> dict[str, bool]:
    """Returns the messages that had a lesson, each with whether it was spam."""
    held = in_force(change, identities)
    gone = {identity: lesson for (identity, whose), lesson in held.items() if whose == user}
    for lesson in gone.values():
        undo(change, lesson.seq, forgotten=True)
    if len(gone) >= _MANY_FORGOTTEN:
        replay(change)
    return {identity: lesson.spam for identity, lesson in gone.items()}


def forget_user(change: Change, user: str) -> int:
    theirs = lessons.c.user == user
    rows = change.connection.execute(
        sql.select(lessons.c.seq, lessons.c.undone).where(theirs)
    ).all()
    sightings.forget_user(change.connection, user, time.time())
    if rows:
        _delete(change, [row.seq for row in rows])
        replay(change)
    return sum(row.undone is None for row in rows)


def forget_since(change: Change, when: float, user: str | None) -> int:
    """A lesson that one of these replaced comes back into force."""
    recent = sql.select(lessons.c.seq, lessons.c.replaces, lessons.c.undone).where(
        lessons.c.taught >= when, sql.true() if user is None else lessons.c.user == user
    )
    rows = change.connection.execute(recent).all()
    if not rows:
        return 0
    replaces = {row.seq: row.replaces for row in rows}
    standing = [row.seq for row in rows if row.undone is None]
    change.head += 1
    updates: list[dict[str, Any]] = [
        {"this": row.seq, "undone": row.undone or change.head, "forgotten": True} for row in rows
    ]
    for seq in standing:
        while seq in replaces:
            seq = replaces[seq]
        if seq is not None:
            updates.append({"this": seq, "undone": None, "forgotten": None})
    change.connection.execute(_SET_LESSON, updates)
    replay(change)
    return len(standing)


def age_out(change: Change, budget: float) -> None:
    """Each class ages at its own pace, so that the rarer one is not wiped out."""
    mistaken = ~lessons.c.confirmation & ((lessons.c.before > 0) != lessons.c.spam)
    columns = lessons.c.seq, lessons.c.size, lessons.c.spam, lessons.c.undone, mistaken
    rows = change.connection.execute(sql.select(*columns).order_by(lessons.c.seq.desc())).all()
    spam_count = sum(row.spam for row in rows)
    totals, newer = [len(rows) - spam_count, spam_count], [0, 0]
    ages = []
    for seq, size, spam, undone, mistake in rows:
        newer[spam] += 1
        pace = _AGEING_OF_MISTAKES if mistake and undone is None else 1
        ages.append((pace * newer[spam] / totals[spam], seq, size))
    excess, gone = change.size - _KEPT_OF_BUDGET * budget, []
    for _, seq, size in sorted(ages, reverse=True):
        if excess <= 0:
            break
        gone.append(seq)
        excess -= size
    _delete(change, gone)
    replay(change)


def retrain(
    change: Change, batches: Iterable[Sequence[Offer]], valid: Callable[[str], bool], plugins: str
) -> int:
    """Give the offers' messages fresh evidence, and strip the rest of what is no longer `valid`.

    An offer to keep that has no origin only refreshes a lesson; any other is also taught.
    """
    connection = change.connection
    for offers in batches:
        first_new = change.head + 1
        record(change, [offer for offer in offers if offer.origin or not offer.keep], plugins)
        change.applied.clear()  # too many to hold; after a failure the model is reloaded anyway
        fresh = {offer.digest.identity: offer.digest.evidence for offer in offers}
        old = {
            held.seq: encode(fresh[identity])
            for (identity, _), held in in_force(change, list(fresh)).items()
            if held.seq < first_new
        }
        _set_evidence(change, old, plugins)
    stale = sql.select(lessons.c.seq).where(lessons.c.plugins != plugins)
    for some in chunks(connection.scalars(stale).all()):
        kept = {seq: evidence_of(blob).only(valid) for seq, blob in _blobs(change, some).items()}
        _delete(change, [seq for seq, found in kept.items() if not found.fields])
        usable = {seq: encode(found) for seq, found in kept.items() if found.fields}
        _set_evidence(change, usable, plugins)
    replay(change)
    return connection.scalar(sql.select(sql.func.count()).where(IN_FORCE)) or 0


def _blobs(change: Change, seqs: Sequence[int]) -> dict[int, bytes]:
    rows = change.connection.execute(sql.select(evidence).where(evidence.c.seq.in_(seqs)))
    return {row.seq: row.found for row in rows}


def _set_evidence(change: Change, blobs: dict[int, bytes], plugins: str) -> None:
    if blobs:
        execute = change.connection.execute
        execute(_SET_EVIDENCE, [{"this": seq, "found": blob} for seq, blob in blobs.items()])
        execute(_SET_LESSON, [{"this": seq, "plugins": plugins} for seq in blobs])


def _delete(change: Change, seqs: Sequence[int]) -> None:
    for some in chunks(seqs):
        for table in (evidence, lessons):
            change.connection.execute(table.delete().where(table.c.seq.in_(some)))
