"""Read what is taught, and hand it on in batches that each make one commit."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from mailnb.batches import batches
from mailnb.mail.labels import LABELS
from mailnb.mail.message import Message, size_of
from mailnb.plugin.evidence import BATCH, BATCH_BYTES, Digest
from mailnb.plugin.runner import Plugins
from mailnb.store.learning import Offer
from mailnb.text import printable

# A slow source's lessons go in smaller commits, so that none waits long to count.
_LESSONS_IN_A_COMMIT, _SECONDS_FOR_A_COMMIT = 20 * BATCH, 0.2
_LONGEST_ORIGIN = 300


class Teaching(NamedTuple):
    mail: bytes | Message | Digest
    label: str
    user: str | None = None
    confirmation: bool = False
    origin: str = ""  # for `history`, such as "INBOX -> Junk"
    keep: bool = False  # part of an import: never dropped, and no sign of a mistake in `status`


def offers_of(
    teachings: Iterable[Teaching], plugins: Plugins, user_name: Callable[[str | None], str]
) -> Iterator[list[Offer]]:
    """A label that is neither "ham" nor "spam" raises ValueError."""
    offers, due = [], time.monotonic() + _SECONDS_FOR_A_COMMIT
    for group in batches(teachings, BATCH, BATCH_BYTES, _unread_bytes):
        unread = [one.mail for one in group if not isinstance(one.mail, Digest)]
        digests = iter(plugins.digest(unread))
        for mail, label, user, confirmation, origin, keep in group:
            if label not in LABELS:
                raise ValueError(f'A label is "ham" or "spam", not {label!r}.')
            digest = mail if isinstance(mail, Digest) else next(digests)
            name, origin = user_name(user), printable(origin, _LONGEST_ORIGIN)
            offers.append(Offer(digest, label == "spam", name, bool(confirmation), origin, keep))
        if len(offers) >= _LESSONS_IN_A_COMMIT or time.monotonic() > due:
            yield offers
            offers, due = [], time.monotonic() + _SECONDS_FOR_A_COMMIT
    if offers:
        yield offers


def _unread_bytes(teaching: Teaching) -> int:
    return 0 if isinstance(teaching.mail, Digest) else size_of(teaching.mail)
