"""The flags that name labelled mail. A path that is wrong or holds no mail raises SourceError."""

import argparse
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import TYPE_CHECKING

from mailnb.batches import batches
from mailnb.mail.labels import LABELS, Label

if TYPE_CHECKING:
    from mailnb.mail.mailboxes import Item

_WINDOW_ITEMS, _WINDOW_BYTES = 100_000, 32 << 20


def add_labelled_mail(parser: argparse.ArgumentParser) -> None:
    for label in LABELS:
        parser.add_argument(
            f"--{label}",
            metavar="PATH",
            action="extend",
            nargs="+",
            help=f"{label}: a message, mbox, Maildir or folder, or - for standard input",
        )
    parser.add_argument(
        "--index",
        metavar="FILE",
        action="extend",
        nargs="+",
        help="a list of `ham PATH` and `spam PATH` lines",
    )


def labelled_mail(args: argparse.Namespace) -> "list[Iterator[tuple[Label, Item]]]":
    """A stream for each of --ham, --spam and --index that was given. Every path is checked now."""
    from mailnb.mail.mailboxes import find_mail, read_index

    streams: list[Iterator[tuple[Label, Item]]] = [
        zip(repeat(label), chain(*(find_mail(path, label) for path in paths)))
        for label in LABELS
        if (paths := getattr(args, label))
    ]
    if args.index:
        streams.append(chain(*map(read_index, args.index)))
    return streams


def mixed(streams: "Iterable[Iterator[tuple[Label, Item]]]") -> "Iterator[tuple[Label, Item]]":
    """Spread the streams evenly through each other, a window at a time to bound the memory."""
    cut = [
        batches(stream, _WINDOW_ITEMS, _WINDOW_BYTES, lambda pair: pair[1].held_bytes)
        for stream in streams
    ]
    while windows := [window for stream in cut if (window := next(stream, None))]:
        places = [
            (number + 0.5) / len(window) for window in windows for number in range(len(window))
        ]
        pairs = list(chain(*windows))
        yield from (pairs[number] for number in sorted(range(len(pairs)), key=places.__getitem__))
