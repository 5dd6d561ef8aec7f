"""How a service tells long jobs on its host that mail is coming fast: it keeps touching a file.

Nothing here fails. If the file cannot be written or seen, there is no rush.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from mailnb.config.load import database_file, default_database
from mailnb.store.private import create_private

_MESSAGES_A_SECOND = 100  # in one worker
_SHORTEST_COUNT_SECONDS, _LASTS_SECONDS = 0.2, 2.0


class Rush:
    def __init__(self, database: str) -> None:
        self._file = database_file(database)
        self._path = Path(f"{os.path.realpath(self._file or default_database())}.rush")
        self._messages, self._since = 0, time.monotonic()

    def count_message(self) -> None:
        self._messages += 1

    def announce(self) -> None:
        """Touch the file, if messages have come fast since the last count."""
        if (now := time.monotonic()) - self._since < _SHORTEST_COUNT_SECONDS:
            return
        if self._messages >= _MESSAGES_A_SECOND * (now - self._since):
            with suppress(OSError):
                if not self._file:  # a SQLite file's folder is missing only if someone moved it
                    self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    os.close(create_private(self._path, like=self._file or self._path.parent))
                os.utime(self._path, follow_symlinks=False)
        self._messages, self._since = 0, now

    @property
    def is_on(self) -> bool:
        try:
            return abs(time.time() - self._path.lstat().st_mtime) < _LASTS_SECONDS
        except OSError:
            return False
