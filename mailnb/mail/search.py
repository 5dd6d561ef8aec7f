"""Search bytes with the processor's vector instructions.

On mail, that takes a tenth of the time of the methods of `bytes`, or of a pattern's own search.
"""

import re
from collections.abc import Callable, Iterator

import stringzilla

_LOWER_CASE = bytes(range(256)).lower()

find: Callable[[bytes, bytes, int, int], int] = stringzilla.find
count: Callable[[bytes, bytes, int, int], int] = stringzilla.count


def matches_at(
    start: bytes, pattern: re.Pattern[bytes], text: bytes, tries: int
) -> Iterator[re.Match[bytes]]:
    """The matches of a pattern that opens with `start`, among the first `tries` places of that."""
    place = 0
    for _ in range(tries):
        if not (place := find(text, start, place, len(text)) + 1):
            return
        if match := pattern.match(text, place - 1):
            yield match


def lower(text: bytes) -> bytes:
    lowered: bytes = stringzilla.translate(text, _LOWER_CASE)
    return lowered


def replace(text: bytes, old: bytes, new: bytes) -> bytes:
    return new.join(stringzilla.split(text, old)) if stringzilla.contains(text, old) else text
