"""List the messages at a path, lazily and in a stable order."""

import io
import itertools
import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator

from mailnb.errors import SourceError
from mailnb.mail.mailboxes import mbox
from mailnb.mail.mailboxes.files import TOO_LARGE, decoded, read_rest, unreadable
from mailnb.mail.mailboxes.items import FailedItem, HeldItem, Item, MboxItem

# What mail programs and file managers keep beside the mail.
_NOT_MAIL = re.compile(
    r"\..*|dovecot[-.].*|maildir(size|folder)|subscriptions|.*\.(msf|dat)|Thumbs\.db|desktop\.ini"
)
_JUNK_FOLDER = re.compile(r"(junk|spam)([- ]?e?-?mail)?(\.mbox|\.sbd)?(\.gz)?", re.IGNORECASE)
_MARKED_DELETED = re.compile(r":2,[A-S]*T")


def find_mail(path: str | os.PathLike[str], label: str | None = None) -> Iterator[Item]:
    """The mail in a message file, an mbox, a Maildir, a folder, or standard input ("-").

    A Maildir means its own cur/ and new/. Any other folder is searched to its full depth, but
    when `label` is "ham", a Junk or Spam folder met on the way fails instead of being read.
    """
    path = os.fspath(path)
    items = _in_folder(path, label) if path != "-" and os.path.isdir(path) else _in_file(path)
    try:
        first = next(items)
    except StopIteration:
        hint = " Name a Maildir's subfolders one by one." if _is_maildir(path) else ""
        raise SourceError(f"There is no mail in {path}.{hint}") from None
    return itertools.chain((first,), _failing_softly(items, path))


def _failing_softly(items: Iterator[Item], source: str) -> Iterator[Item]:
    try:
        yield from items
    except SourceError as error:
        yield FailedItem(source, str(error))


def _is_maildir(path: str) -> bool:
    return os.path.isdir(f"{path}/cur")


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        raise unreadable(folder, error) from None


def _in_maildir(path: str) -> Iterator[Item]:
    """Names begin with the time of delivery, so their order is that of arrival."""
    parts = filter(os.path.isdir, (os.path.join(path, "cur"), os.path.join(path, "new")))
    files = [
        (entry.name, entry.path)
        for part in parts
        for entry in _listing(part)
        if entry.name[0] != "." and not entry.is_dir() and not _MARKED_DELETED.search(entry.name)
    ]
    files.sort()
    for _name, file in files:
        yield Item(file)


def _in_folder(path: str, label: str | None) -> Iterator[Item]:
    if _is_maildir(path):
        yield from _in_maildir(path)
        return
    for entry in sorted(_listing(path), key=lambda entry: entry.name):
        if _NOT_MAIL.fullmatch(entry.name):
            continue
        if label == "ham" and _JUNK_FOLDER.fullmatch(entry.name):
            problem = f"Left out {entry.path}: its name says that it is not ham. Name it by itself."
            yield FailedItem(entry.path, problem)
        elif entry.is_dir(follow_symlinks=False):
            yield from _failing_softly(_in_folder(entry.path, label), entry.path)
        elif os.path.isfile(entry.path):
            yield from _failing_softly(_in_file(entry.path), entry.path)
        else:
            yield FailedItem(entry.path, f"Left out {entry.path}: it is not a plain file.")


def _in_file(path: str) -> Iterator[Item]:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            yield from _in_stream(file, path, rereadable=path != "-" and file.seekable())
    except (OSError, SourceError) as error:
        raise unreadable(path, error) from None


def _in_stream(file: io.BufferedReader, path: str, rereadable: bool) -> Iterator[Item]:
    decompress = decoded(file)
    read = decompress or file.read
    head = read(2**12)
    if not head.removeprefix(BOM_UTF8).strip() and len(head) < 2**12:
        raise SourceError("it is empty")
    name = os.path.basename(path).lower()
    start = None if name.endswith(".eml") else mbox.start_of(head)
    if start is None:
        yield (
            Item(path)
            if rereadable
            else HeldItem(path, read_rest(read, head.removeprefix(BOM_UTF8)))
        )
        return

    entries = mbox.entries(read, head, start)
    first_two = list(itertools.islice(entries, 2))
    only = first_two[0][1] if len(first_two) == 1 else None
    if only and "mbox" not in name and mbox.is_mail(only):
        # Delivery agents put this line above a single message, and quote nothing below it.
        yield Item(path) if rereadable and not start else HeldItem(path, only)
        return
    for number, (offset, entry) in enumerate(itertools.chain(first_two, entries), 1):
        source = f"{path}:{number}"
        if entry is None:
            yield FailedItem(source, str(unreadable(source, TOO_LARGE)))
        elif not mbox.is_mail(entry):
            continue
        elif rereadable and not decompress:
            yield MboxItem(source, path, offset, len(entry))
        else:
            yield HeldItem(source, mbox.message_of(entry))
