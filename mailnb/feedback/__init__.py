"""Learning from what users do with their mail.

`rules` says what a message teaches, and `maildir` and `imap` say where messages lie. `survey`
compares that with the record, `teach` passes the lessons on, and `watcher` decides when to look.
"""

from mailnb.feedback.watcher import run_watcher

__all__ = ["run_watcher"]
