"""Labelled mail, tokenised once for any number of trials, and put in order.

A message that cannot be read is reported and left out. Mail without both classes is a SourceError.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Literal, NamedTuple, TypeVar

from mailnb.errors import SourceError
from mailnb.mail.mailboxes import Item
from mailnb.mail.message import Message
from mailnb.plugin.evidence import Evidence
from mailnb.sandbox import Sandbox

Label = Literal["ham", "spam"]
T = TypeVar("T")


class Example(NamedTuple):
    item: Item
    label: Label
    evidence: Evidence
    date: float | None


def interleaved(streams: Iterable[Iterable[T]]) -> list[T]:
    """Each stream in its own order, spread evenly through the whole."""
    placed = [
        ((number + 0.5) / len(entries), entry)
        for entries in map(list, streams)
        for number, entry in enumerate(entries)
    ]
    return [entry for _, entry in sorted(placed, key=itemgetter(0))]


def read_examples(
    mail: Iterable[tuple[Label, Item]], sandbox: Sandbox, warn: Callable[[str], None]
) -> list[Example]:
    """Each message once, or a copy would be tested on itself. Its last label wins."""
    examples: dict[str, Example] = {}
    repeats = 0
    for label, item in mail:
        try:
            message = Message(item.read())
        except SourceError as error:
            warn(str(error))
            continue
        repeats += message.identity in examples
        examples[message.identity] = Example(item, label, sandbox.read([message])[0], message.date)
    if repeats:
        warn(f"Left out {repeats} repeated {'copy' if repeats == 1 else 'copies'} of messages.")
    require_both(list(examples.values()), 1, "An evaluation")
    return list(examples.values())


def in_date_order(examples: Sequence[Example]) -> list[Example]:
    """Messages with a date are sorted among themselves; one without keeps its place."""
    dated = iter(sorted((e for e in examples if e.date is not None), key=lambda e: e.date or 0))
    return [example if example.date is None else next(dated) for example in examples]


def require_both(examples: Sequence[Example], least: int, purpose: str) -> None:
    spam = sum(example.label == "spam" for example in examples)
    ham = len(examples) - spam
    if min(ham, spam) < least:
        raise SourceError(
            f"{purpose} needs at least {least} of each class, and has {ham} ham and {spam} spam. "
            "Give more with --ham, --spam or --index."
        )
