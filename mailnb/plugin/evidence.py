"""What the plugins found in one message."""

from collections.abc import Callable
from itertools import accumulate

import msgspec
import numpy as np
from numpy.typing import NDArray

Slots = NDArray[np.uint32]
SLOT_BYTES = 4
BATCH, BATCH_BYTES = 48, 1 << 20  # messages that fit in the processor's cache together


def source_key(plugin: str, name: str, fingerprint: str) -> str:
    """Names a field or a value, and the very code and options that made it."""
    return f"{plugin}:{name}@{fingerprint}"


def split_key(key: str) -> tuple[str, str, str]:
    plugin, _, rest = key.partition(":")
    name, _, fingerprint = rest.rpartition("@")
    return plugin, name, fingerprint


class Evidence(msgspec.Struct, array_like=True, gc=False):
    """The first three lists have an entry for each field. No field is empty."""

    fields: list[str]
    sizes: list[int]
    scales: list[float]  # each token's part in its field's weight
    tokens: bytes  # the fields' slots, one field after another, as little-endian uint32
    values: dict[str, str | float]

    @property
    def slots(self) -> Slots:
        return np.frombuffer(self.tokens, "<u4")

    def sender_place(self) -> int | None:
        """Where in `slots` the first field named "sender" begins."""
        place = 0
        for key, size in zip(self.fields, self.sizes, strict=True):
            if ":sender@" in key:
                return place
            place += size
        return None

    def only(self, wanted: Callable[[str], bool]) -> "Evidence":
        """The fields and values whose key is wanted."""
        kept = [number for number, key in enumerate(self.fields) if wanted(key)]
        edges = [SLOT_BYTES * edge for edge in accumulate(self.sizes, initial=0)]
        return Evidence(
            [self.fields[number] for number in kept],
            [self.sizes[number] for number in kept],
            [self.scales[number] for number in kept],
            b"".join(self.tokens[edges[number] : edges[number + 1]] for number in kept),
            {key: value for key, value in self.values.items() if wanted(key)},
        )

    def without(self, plugin: str) -> "Evidence":
        return self.only(lambda key: split_key(key)[0] != plugin)


class Digest(msgspec.Struct, array_like=True, gc=False):
    """All that a lesson needs of a message. It is small, so workers can hand it over."""

    identity: str
    evidence: Evidence
