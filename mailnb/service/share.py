"""The private folder through which workers share the model's memory.

A supervisor that is killed cannot remove its folder, so the next one to start does.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

_PREFIX, _UNLOCKED_PREFIX = "mailnb-share-", "mailnb-new-"


class ShareFolder:
    def __init__(self) -> None:
        _remove_abandoned()
        # Named as a share only once it is locked, or another supervisor could take it for litter.
        fresh = Path(tempfile.mkdtemp(prefix=_UNLOCKED_PREFIX))
        self._lock = os.open(fresh, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._root = fresh.rename(fresh.with_name(fresh.name.replace(_UNLOCKED_PREFIX, _PREFIX)))
        self.path = self._root / "model"  # the workers lock this one, so it cannot be the root
        self.path.mkdir(0o700)

    def remove(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)
        os.close(self._lock)


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(lock).st_uid == os.geteuid():
                    shutil.rmtree(folder)
            finally:
                os.close(lock)
