"""Private Postfix, Dovecot and PostgreSQL servers for tests, on loopback, from a temporary folder.

Each is a context manager that skips the test where its server is absent (or fails it, when CI is
set), and prints the server's log on the way out so that pytest shows it beside a failure.
"""

from tests.interop.servers.command import MAILNB, run_mailnb, running_mailnb
from tests.interop.servers.dovecot import Dovecot
from tests.interop.servers.postfix import Postfix
from tests.interop.servers.postgresql import PostgreSQL
from tests.interop.servers.support import (
    free_port,
    is_listening,
    public_folder,
    require,
    require_root,
    wait_until,
)

__all__ = [
    "MAILNB",
    "Dovecot",
    "Postfix",
    "PostgreSQL",
    "free_port",
    "is_listening",
    "public_folder",
    "require",
    "require_root",
    "run_mailnb",
    "running_mailnb",
    "wait_until",
]
