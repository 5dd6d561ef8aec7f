import os
import signal
import subprocess
import sys

import pytest

from mailnb.config.load import database_file
from mailnb.filter import Filter
from mailnb.store.rush import Rush
from tests.interop.servers.support import wait_until


def test_only_fast_mail_is_a_rush_and_it_passes(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("mailnb.store.rush.time.monotonic", lambda: clock[0])
    service, job = Rush(f"{tmp_path}/model.db"), Rush(f"sqlite:///{tmp_path}/model.db")
    (tmp_path / "model.db").touch()
    for messages, expected in ((90, False), (110, True)):
        for _ in range(messages):
            service.count_message()
        clock[0] += 1
        service.announce()
        assert job.is_on == expected
    [file] = set(tmp_path.iterdir()) - {tmp_path / "model.db"}
    assert file.stat().st_mode & 0o777 == 0o600
    os.utime(file, (0, file.stat().st_mtime - 3))
    assert not job.is_on


def announce_a_rush(database):
    rush = Rush(database)
    for _ in range(10_000):
        rush.count_message()
    wait_until(lambda: rush.announce() or rush.is_on, "the rush")


def test_a_rush_on_postgresql_needs_no_folder_to_be_there(tmp_path, monkeypatch):
    monkeypatch.setattr("mailnb.store.rush.default_database", lambda: tmp_path / "new" / "model.db")
    announce_a_rush("postgresql:///mailnb")
    assert (tmp_path / "new").stat().st_mode & 0o777 == 0o700


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_root_leaves_the_rush_file_to_the_owner_of_the_database(tmp_path):
    (tmp_path / "db").touch()
    os.chown(tmp_path / "db", 65534, 65534)
    announce_a_rush(f"{tmp_path}/db")
    assert (tmp_path / "db.rush").stat().st_uid == 65534


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("database", ["db", "folder/db"])
def test_a_rush_leaves_nothing_where_a_database_was_moved_away(tmp_path, monkeypatch, database):
    monkeypatch.setattr("mailnb.store.rush._SHORTEST_COUNT_SECONDS", 0)
    rush = Rush(f"{tmp_path}/{database}")
    for _ in range(10_000):
        rush.count_message()
    rush.announce()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "form",
    ["{}/a b", "sqlite:///{}/a%20b", "sqlite:///{}/a b?timeout=5", "sqlite+pysqlite:///{}/a b"],
)
def test_every_way_to_name_a_file_leads_to_the_one_that_is_opened(tmp_path, form):
    with Filter.open(form.format(tmp_path), follow=False) as model:
        assert database_file(form.format(tmp_path)) == model.database.path == tmp_path / "a b"


def test_a_filter_announces_the_verdicts_that_it_tallies(tmp_path):
    def is_announced():
        for _ in range(100):
            model.tally("ham")
        return Rush(f"{tmp_path}/db").is_on

    with Filter.open(tmp_path / "db") as model:
        assert wait_until(is_announced, "the rush")


RESTING = """
import os, signal, sys, time
from mailnb.cli import pace
from mailnb.cli.parallel import in_workers

rested = set()
pace.Rush.is_on = sys.argv[1] == "True"
time.sleep = lambda seconds, sleep=time.sleep: (seconds < 0.5 and rested.add(os.getpid()), sleep(0))

def rests(_):
    enough = time.process_time() + 0.3
    while os.getpid() not in rested and time.process_time() < enough:
        pass
    return os.getpid() in rested

with pace.paced("unused.db") as paced:
    paced.seconds_writing = lambda: float(sys.argv[2])
    print(rests([]), *set(in_workers(rests, iter([[]] * 3))), os.nice(0) >= 10)
print(signal.getitimer(signal.ITIMER_REAL)[0], int(signal.getsignal(signal.SIGALRM)))
"""


@pytest.mark.parametrize(
    ("is_rush", "seconds_writing", "rests"), [(True, 0, True), (False, 0, False), (True, 2, False)]
)
def test_a_job_and_its_workers_rest_in_a_rush_unless_writers_wait(is_rush, seconds_writing, rests):
    command = [sys.executable, "-c", RESTING, str(is_rush), str(seconds_writing)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout == f"{rests} {rests} True\n0.0 {signal.SIG_DFL:d}\n", done.stderr


def test_a_database_says_how_long_it_has_been_writing(taught):
    with taught.database.write():
        assert taught.database.seconds_writing() > 0
    assert taught.database.seconds_writing() == 0
