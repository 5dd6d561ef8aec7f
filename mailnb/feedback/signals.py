"""The watcher as a process of its own. SIGTERM and SIGINT stop it, and SIGHUP starts it again.

A configuration that cannot be reloaded is logged, and the old one stays.
"""

import logging
import signal
import threading
from collections.abc import Callable

from mailnb.config import Settings
from mailnb.errors import ConfigError
from mailnb.feedback.watcher import run_watcher
from mailnb.filter import Filter

_logger = logging.getLogger(__name__)


def watch_until_stopped(
    settings: Settings, reload: Callable[[], Settings], notify: Callable[[str], None]
) -> None:
    """`notify` takes the messages of sd_notify(3)."""
    received: list[int] = []  # a handler may interrupt the log, so it only takes note
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: received.append(number))
    wanted: Settings | None = settings
    stop = threading.Event()

    def heartbeat() -> None:
        nonlocal wanted
        notify("WATCHDOG=1")
        while received and wanted:
            try:
                wanted = reload() if received.pop() == signal.SIGHUP else None
            except ConfigError as error:
                _logger.error("Keeping the old configuration: %s", error)
            else:
                stop.set()

    while wanted:
        stop = threading.Event()
        with Filter.open(wanted.database, wanted) as model:
            notify("READY=1")
            _logger.info("Learning from mailboxes into %s", model.database.url)
            run_watcher(model, wanted, stop, heartbeat)
    notify("STOPPING=1")
