"""One table in memory for all the workers of a service.

Every worker follows the lessons by itself, and whichever reaches one first applies it to the table.
If a worker dies part-way through, the table stays marked as torn and is made afresh.
"""

import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mailnb.errors import StoreError
from mailnb.model.table import TABLE_BYTES, Table
from mailnb.store.snapshots import Position

_SEQ, _TORN = range(2)


class TornTable(StoreError):
    def __init__(self) -> None:
        super().__init__("A worker died while it was learning. Try again.")


class SharedTable:
    def __init__(self, folder: Path, own: Table, position: Position) -> None:
        """Join the table of this epoch, or start it as a copy of `own`. Raises OSError."""
        self._folder = folder
        self._path = folder / f"{position.epoch}.table"
        with self._locked():
            if not self._path.exists():
                for old in folder.glob("*.table"):
                    old.unlink()
                draft = folder / "draft.table"
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    file.write(own.cells.data)
                    file.write(np.array([position.seq, 0], np.int64).data)
                draft.replace(self._path)
            with open(self._path, "r+b") as opened:
                self._inode = os.fstat(opened.fileno()).st_ino
                memory = mmap.mmap(opened.fileno(), 0)
        self.table = Table(memoryview(memory))
        self._marks = np.frombuffer(memory, np.int64, 2, TABLE_BYTES)

    @property
    def seq(self) -> int:
        return int(self._marks[_SEQ])

    @seq.setter
    def seq(self, seq: int) -> None:
        self._marks[_SEQ] = seq

    def abandoned(self) -> bool:
        """Whether it was left torn, rather than being changed right now."""
        if self._marks[_TORN]:
            try:
                with self.changing():
                    pass
            except TornTable:
                return True
        return False

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Keeps other workers out. The table counts as torn unless the block ends normally."""
        with self._locked():
            if self._marks[_TORN]:
                if self._path.exists() and self._path.stat().st_ino == self._inode:
                    self._path.unlink()
                raise TornTable
            self._marks[_TORN] = 1
            yield
            self._marks[_TORN] = 0

    @contextmanager
    def _locked(self) -> Iterator[None]:
        descriptor = os.open(self._folder, os.O_RDONLY | os.O_CLOEXEC)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
