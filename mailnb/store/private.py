"""Files as private as the mail, which still belong to the service when root makes them."""

import os
from pathlib import Path


def create_private(path: Path, like: Path) -> int:
    """Raises FileExistsError if it exists. Root gives the new file to the owner of `like`."""
    owner = like.stat() if os.geteuid() == 0 else None  # first, so that a failure leaves nothing
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o600)
    if owner:
        os.fchown(descriptor, owner.st_uid, owner.st_gid)
    return descriptor
