"""Turn fields into table slots, many fields at a time, with no Python object for each token.

Stored lessons hold slots, so any change to what comes out of here, or to the view of a message that
goes in, must raise HASH_VERSION. That changes every fingerprint, and `status` asks for `retrain`.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import cast

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from mailnb.plugin.evidence import SLOT_BYTES, Slots

HASH_VERSION = 1
SLOT_BITS = 22
SLOTS = 1 << SLOT_BITS

_PADDING = b" " * 8
_MIX = [
    np.array(odd, np.uint64) for odd in (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93)
]
# Arrays, since numpy converts a Python number anew at each use.
_HALF, _BEYOND_SLOT = np.array(32, np.uint64), np.array(64 - SLOT_BITS, np.uint64)
_BEYOND_GRAM = np.array(31 - SLOT_BITS, np.uint32)
_TABLE_END = np.array(SLOTS, np.uint32)
_UNUSED_BITS = np.array([0, 56, 48, 40, 32, 24, 16, 8, 0], np.uint64)  # of a word, by its length

# Freeing one large block makes glibc keep smaller ones for reuse. Otherwise it hands each batch's
# arrays back to the kernel, and a tenth of all time goes on faulting them in again.
np.empty(16 << 20, np.uint8)

Hashes = NDArray[np.uint64]
Offsets = NDArray[np.intp]


class Piece(Struct, gc=False):
    """One field of one message: a list of ready tokens, or bytes to cut into grams or words."""

    key: str
    content: bytes | list[bytes]
    gram: int  # 0 for words and ready tokens
    weight: float


def distinct_slots(pieces: Sequence[Piece]) -> list[bytes]:
    """Each piece's slots, sorted and without repeats, packed as `Evidence.tokens` holds them."""
    cut = iter(_distinct_cut_slots([piece for piece in pieces if type(piece.content) is bytes]))
    return [
        next(cut) if type(piece.content) is bytes else _packed(sorted(set(ready_slots(piece))))
        for piece in pieces
    ]


def ready_slots(piece: Piece) -> list[int]:
    assert isinstance(piece.content, list)
    salt = _salt(piece.key)
    return [xxh3_64_intdigest(token, salt) >> (64 - SLOT_BITS) for token in piece.content]


def cut_slots(pieces: Sequence[Piece]) -> tuple[Slots, list[int]]:
    """Every token's slot in the order of the text, and where each piece begins.

    Words alternate with pairs. Grams get one bit more than a slot has, so that half of them land
    past the table's end: that is the half to leave out.
    """
    texts = cast("list[bytes]", [piece.content for piece in pieces])
    worded = [text for text, piece in zip(texts, pieces, strict=True) if not piece.gram]
    words = iter(_words_and_pairs(worded) if worded else ())
    # At worst each byte is a word, and begins a pair.
    slots, edges = np.empty(2 * sum(map(len, texts)), "<u4"), [0]
    for text, piece in zip(texts, pieces, strict=True):
        start, salt = edges[-1], _salt_of_cut(piece.key, piece.gram)
        if piece.gram:
            count = max(len(text) - piece.gram + 1, 0)
            hashes = _eight_bytes_at(text + _PADDING, count) * salt
            np.right_shift(hashes.view("<u4")[1::2], _BEYOND_GRAM, slots[start : start + count])
        else:
            count = len(unsalted := next(words))
            np.bitwise_xor(unsalted, salt, slots[start : start + count])
        edges.append(start + count)
    return slots[: edges[-1]], edges


def _distinct_cut_slots(pieces: Sequence[Piece]) -> list[bytes]:
    if not pieces:
        return []
    slots, edges = cut_slots(pieces)
    for start, end in pairwise(edges):
        slots[start:end].sort()
    keep = np.empty(len(slots) + 1, bool)
    np.not_equal(slots[1:], slots[:-1], out=keep[1:-1])
    bounds = np.array(edges)
    keep[bounds] = True
    places = (keep[:-1] & (slots < _TABLE_END)).nonzero()[0]
    packed = slots.take(places, mode="clip").tobytes()
    ends = places.searchsorted(bounds).tolist()
    return [packed[start * SLOT_BYTES : end * SLOT_BYTES] for start, end in pairwise(ends)]


def _packed(slots: list[int]) -> bytes:
    return struct.pack(f"<{len(slots)}I", *slots)


def word_spans(text: bytes) -> tuple[Offsets, Offsets]:
    """Where words start and end in text that itself starts and ends with white space."""
    letters = np.frombuffer(text, np.uint8)
    blank = letters <= 32
    cuts = blank[1:] != blank[:-1]
    # Chinese and Japanese have no spaces. In UTF-8 their characters are three bytes, led by these.
    leads = None if text.isascii() else (letters[1:] - np.uint8(0xE3)) <= 0xE9 - 0xE3
    if leads is None or not leads.any():
        edges = cuts.nonzero()[0] + 1
        return edges[::2], edges[1::2]
    cuts |= leads
    cuts[3:] |= leads[:-3]
    edges = cuts.nonzero()[0] + 1
    words = (~blank.take(edges[:-1])).nonzero()[0]
    return edges.take(words), edges.take(words + 1)


def _words_and_pairs(texts: list[bytes]) -> list[Slots]:
    joined = _PADDING.join([b"", *texts, b""])
    starts, ends = word_spans(joined)
    lengths = ends - starts
    # A word is known by its first and last eight bytes and its length: no loop over its letters.
    eights = _eight_bytes_at(joined, len(joined) - 7)
    unused = _UNUSED_BITS.take(lengths, mode="clip")
    words = (eights[starts] << unused) * _MIX[0] + (eights[ends - 8] >> unused) * _MIX[1]
    words += lengths.view(np.uint64)
    words ^= words >> _HALF
    words *= _MIX[2]
    both = np.empty(2 * len(words), np.uint32)
    both[::2] = words >> _BEYOND_SLOT
    both[1:-1:2] = (words[:-1] * _MIX[0] + words[1:]) >> _BEYOND_SLOT
    offsets = list(accumulate([len(text) + len(_PADDING) for text in texts], initial=1))
    firsts = starts.searchsorted(offsets).tolist()
    return [both[2 * first : max(2 * last - 1, 0)] for first, last in pairwise(firsts)]


def _eight_bytes_at(text: bytes, count: int) -> Hashes:
    return np.ndarray(count, "<u8", text, 0, (1,))


@lru_cache(maxsize=1024)
def _salt(key: str) -> int:
    return xxh3_64_intdigest(key.encode()) | 1


@lru_cache(maxsize=1024)
def _salt_of_cut(key: str, gram: int) -> Hashes | Slots:
    """For grams, a multiplier whose low zero bits drop the bytes past their end."""
    if gram:
        return np.array((_salt(key) << (64 - 8 * gram)) % 2**64, np.uint64)
    return np.array(_salt(key) >> (64 - SLOT_BITS), np.uint32)
