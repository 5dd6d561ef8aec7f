"""Read many messages on every core. One that cannot be read is reported, and the rest go on."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from mailnb.batches import batches
from mailnb.cli.parallel import in_workers
from mailnb.cli.progress import progress
from mailnb.errors import SourceError
from mailnb.mail.mailboxes import Item
from mailnb.plugin.evidence import BATCH
from mailnb.plugin.runner import Plugins
from mailnb.text import printable

Tag = TypeVar("Tag")
Result = TypeVar("Result")

_CHUNK_ITEMS, _CHUNK_BYTES = 8 * BATCH, 8 << 20


class Reading:
    def __init__(self, plugins: Plugins) -> None:
        self.plugins = plugins
        self._read = self._failed = 0

    def each(
        self,
        work: Callable[[Iterable[bytes]], list[Result]],
        tagged: Iterable[tuple[Tag, Item]],
        label: str,
    ) -> Iterable[tuple[tuple[Tag, Item], Result]]:
        """Each readable item, in order, with what `work` made of its message."""
        return progress(self._each(work, tagged), label=label)

    def finish(self) -> int:
        """The exit status. Reading nothing at all is an error."""
        if self._failed:
            if not self._read:
                raise SourceError("No message could be read.")
            print(f"mailnb: skipped {self._failed:,} that could not be read.", file=sys.stderr)
        return 0

    def _each(
        self, work: Callable[[Iterable[bytes]], list[Result]], tagged: Iterable[tuple[Tag, Item]]
    ) -> Iterator[tuple[tuple[Tag, Item], Result]]:
        sent: deque[list[tuple[Tag, Item]]] = deque()

        def chunks() -> Iterator[list[Item]]:
            for chunk in batches(
                tagged, _CHUNK_ITEMS, _CHUNK_BYTES, lambda pair: pair[1].held_bytes
            ):
                sent.append(chunk)
                yield [item for _, item in chunk]

        def read(items: list[Item]) -> tuple[list[Result], dict[int, str], dict[str, str]]:
            failures: dict[int, str] = {}

            def messages() -> Iterator[bytes]:
                for number, item in enumerate(items):
                    try:
                        yield item.read()
                    except SourceError as error:
                        failures[number] = str(error)

            return work(messages()), failures, self.plugins.faults

        for results, failures, faults in in_workers(read, chunks()):
            self.plugins.faults.update(faults)
            for failure in failures.values():
                print(f"mailnb: {printable(failure)}", file=sys.stderr)
            self._read += len(results)
            self._failed += len(failures)
            readable = [
                pair for number, pair in enumerate(sent.popleft()) if number not in failures
            ]
            yield from zip(readable, results, strict=True)
