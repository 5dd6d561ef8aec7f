import subprocess
import sys

PRELUDE = """
import logging, sys
from mailnb.service.log import start_logging
log = start_logging(batched=True)
"""


def python(script, **streams):
    command = [sys.executable, "-c", PRELUDE + script]
    return subprocess.Popen(command, text=True, stdin=subprocess.PIPE, **streams)


def test_a_reader_that_stalls_costs_lines_and_not_time():
    script = """
for number in range(50_000):
    log.line(f"line {number}")
print("done", flush=True)
input()
while log._waiting:
    log.flush()
log.flush()
"""
    with python(script, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == "done\n"
        lines = process.communicate("\n", 60)[1].splitlines()
    dropped = sum(int(line.split()[-7]) for line in lines if "could not be written" in line)
    assert dropped > 0
    assert sum(" line " in line for line in lines) + dropped == 50_000


def test_a_full_disk_raises_nothing():
    with (
        open("/dev/full", "w") as full,
        python("log.line('a'); log.flush()", stderr=full) as process,
    ):
        assert process.wait(60) == 0


def test_an_entry_cannot_forge_another_or_drive_the_terminal():
    script = r"logging.getLogger('mailnb').warning('a\nsmtp verdict=ham\x1b[2J'); log.flush()"
    with python(script, stderr=subprocess.PIPE) as process:
        first, second = process.communicate(timeout=60)[1].splitlines()
    assert first.endswith(" warning: a")
    assert second == r"    smtp verdict=ham\x1b[2J"
