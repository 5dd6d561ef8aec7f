import signal
import subprocess
import sys
from itertools import accumulate

import pytest

from mailnb.cli import pace
from mailnb.cli.pace import Pace, Ticks


def busy_after_each(monkeypatch, looks):
    monkeypatch.setattr(pace, "read_ticks", lambda: Ticks(0, 0, 0))
    watch, answers = Pace(), []
    for ticks in accumulate(looks, lambda a, b: Ticks(*map(sum, zip(a, b, strict=True)))):
        watch.look(ticks)
        answers.append(watch.others_are_busy)
    return answers


def test_only_other_programs_make_it_rest_and_a_short_lull_does_not_end_that(monkeypatch):
    alone, beside_mail = Ticks(1, 19, 20), Ticks(6, 14, 20)
    looks = [alone, beside_mail, alone, alone, alone, alone]
    assert busy_after_each(monkeypatch, looks) == [False, True, True, True, True, False]


@pytest.mark.parametrize("ticks", [Ticks(20, 0, 20), Ticks(0, 0, 0)])
def test_it_never_rests_where_its_own_load_is_not_told_apart(monkeypatch, ticks):
    assert busy_after_each(monkeypatch, [ticks] * 3) == [False] * 3


def test_this_host_s_ticks_are_read():
    ticks = pace.read_ticks()
    assert 0 < ticks.usual + ticks.low <= ticks.total


RESTING = """
import itertools, os, signal, time
from mailnb.cli import pace
from mailnb.cli.parallel import in_workers

ticks, rested = itertools.count(), set()
pace.read_ticks = lambda: pace.Ticks(*[next(ticks)] * 3)
time.sleep = lambda seconds, sleep=time.sleep: (seconds < 0.5 and rested.add(os.getpid()), sleep(0))

def work_until_rested(_):
    while os.getpid() not in rested:
        pass
    return os.nice(0) >= 10

with pace.giving_way():
    print(work_until_rested([]), all(in_workers(work_until_rested, iter([[]] * 8))))
print(signal.getitimer(signal.ITIMER_REAL)[0], int(signal.getsignal(signal.SIGALRM)))
"""


def test_the_command_and_its_workers_rest_and_leave_no_timer():
    done = subprocess.run([sys.executable, "-c", RESTING], capture_output=True, timeout=60)
    assert done.stdout.split() == [b"True", b"True", b"0.0", b"%d" % signal.SIG_DFL], done.stderr
