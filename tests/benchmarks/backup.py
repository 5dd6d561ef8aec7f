"""Time `mailnb backup` and `restore` on a model and on one ten times its size.

python -m tests.benchmarks.backup INDEX [--lessons N]
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mailnb.filter import Filter, Teaching
from mailnb.mail.mailboxes import read_index


def measure(*arguments):
    """Wall seconds and peak megabytes. GNU time keeps our own memory out of the count."""
    command = ["/usr/bin/time", "-f", "%M", sys.executable, "-m", "mailnb", *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="a file of `ham PATH` and `spam PATH` lines")
    parser.add_argument("--lessons", type=int, default=10_000)
    args = parser.parse_args()
    labelled = enumerate(itertools.cycle(read_index(args.index)))
    # A last line of its own makes each repeat a new message.
    teachings = (Teaching(item.read() + b"\n%d\n" % n, label) for n, (label, item) in labelled)
    with tempfile.TemporaryDirectory() as folder:
        model, backup, taught = Path(folder, "model.db"), Path(folder, "backup"), 0
        for size in (args.lessons, 10 * args.lessons):
            with Filter.open(model, follow=False) as opened:
                taught += len(opened.learn_many(itertools.islice(teachings, size - taught)))
            for command, database in (("backup", model), ("restore", Path(folder, f"{size}.db"))):
                seconds, memory = measure(command, "--db", database, backup)
                file = f"a file of {os.path.getsize(backup) / 1e6:.0f} MB"
                print(f"{command:8}{size:>9,} lessons {seconds:6.2f} s {memory:5.0f} MB, {file}")


if __name__ == "__main__":
    main()
