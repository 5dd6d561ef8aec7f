"""`python -m tests.store.dying STEP N COMMAND...` runs mailnb, and kills it with SIGKILL.

That happens just before the Nth step that matches the pattern STEP. A step is a SQL statement, a
COMMIT, or a rename such as "rename /folder/file".
"""

import itertools
import os
import re
import signal
import sys

from sqlalchemy import Engine, event

from mailnb.cli.main import main

if __name__ == "__main__":
    pattern, fatal, *command = sys.argv[1:]
    matches = itertools.count(1)

    def step(text):
        if re.search(pattern, text) and next(matches) == int(fatal):
            os.kill(os.getpid(), signal.SIGKILL)

    event.listen(Engine, "before_cursor_execute", lambda _, cursor, sql, *rest: step(sql))
    event.listen(Engine, "commit", lambda _: step("COMMIT"))
    sys.addaudithook(lambda name, args: name == "os.rename" and step(f"rename {args[1]}"))
    sys.exit(main(command))
