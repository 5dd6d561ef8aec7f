"""Time evaluate, tune and report on a tenth of some labelled mail, and on all of it.

python tests/benchmarks/evaluation.py INDEX
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mailnb.mail.mailboxes import read_index

COMMANDS = ("evaluate --quick", "evaluate", "tune", "report --output -")


def write_index(folder, mail):
    lines = []
    for number, (label, item) in enumerate(mail):
        (folder / f"{number}.eml").write_bytes(item.read())
        lines.append(f"{label} {number}.eml\n")
    (folder / "index").write_text("".join(lines))
    return folder / "index"


def seconds_and_megabytes(command, index):
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "mailnb", *command.split(), "--index", index]
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"mailnb {command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("index", help="a list of `ham PATH` and `spam PATH` lines")
    everything = read_index(parser.parse_args().index)
    print("| Command | Messages | Seconds | Peak MB |\n|---|---|---|---|")
    for mail in everything[::10], everything:
        with tempfile.TemporaryDirectory() as folder:
            index = write_index(Path(folder), mail)
            for command in COMMANDS:
                seconds, megabytes = seconds_and_megabytes(command, index)
                print(f"| {command} | {len(mail)} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
