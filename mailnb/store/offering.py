"""Read what is taught, and hand it on in batches that each make one commit."""

import time
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from mailnb.batches import batches
from mailnb.mail.labels import LABELS
from mailnb.mail.message import Message, size_of
from mailnb.plugin.evidence import BATCH, BATCH_BYTES, Digest
from mailnb.plugin.runner import Plugins
from mailnb.store.learning import Offer
from mailnb.text import printable

_LESSONS_IN_A_COMMIT = 40 * BATCH
_SECONDS_FOR_A_COMMIT = 0.2  # paced or slow work commits less at a time, and so more smoothly
_LONGEST_ORIGIN = 300


class Teaching(Struct, frozen=True):
    mail: bytes | Message | Digest
    label: str
    user: str | None = None
    confirmation: bool = False
    origin: str = ""  # for `history`, such as "INBOX -> Junk"
    keep: bool = False  # part of an import: never dropped, and no sign of a mistake in `status`


def offers_of(
    teachings: Iterable[Teaching], plugins: Plugins, user_name: Callable[[str | None], str]
) -> Iterator[tuple[list[Offer], bool]]:
    """Each commit's offers, and whether their count ended it, rather than the clock or the end.

    A label that is neither "ham" nor "spam" raises ValueError.
    """
    offers, count, due = [], 0, time.monotonic() + _SECONDS_FOR_A_COMMIT
    for group in batches(teachings, BATCH, BATCH_BYTES, _unread_bytes):
        unread = [one.mail for one in group if not isinstance(one.mail, Digest)]
        digests = iter(plugins.digest(unread))
        for one in group:
            if one.label not in LABELS:
                raise ValueError(f'A label is "ham" or "spam", not {one.label!r}.')
            digest = one.mail if isinstance(one.mail, Digest) else next(digests)
            name, origin = user_name(one.user), printable(one.origin, _LONGEST_ORIGIN)
            spam, confirmation = one.label == "spam", bool(one.confirmation)
            offers.append(Offer(digest, spam, name, confirmation, origin, one.keep))
        count += len(group)
        if (is_full := count >= _LESSONS_IN_A_COMMIT) or time.monotonic() > due:
            yield offers, is_full
            offers, due = [], time.monotonic() + _SECONDS_FOR_A_COMMIT
            count = 0 if is_full else count
    if offers:
        yield offers, False


def _unread_bytes(teaching: Teaching) -> int:
    return 0 if isinstance(teaching.mail, Digest) else size_of(teaching.mail)
