import json
import re
import stat
import tomllib

import pytest

from mailnb import Filter
from mailnb.setup.samples import sample


def test_evaluate_prints_errors_verdicts_and_plugins(mailnb, index, tmp_path):
    status, output, errors = mailnb("evaluate", "--index", index())
    assert (status, errors) == (0, "")
    for words in "1-ROCA", "missed at 0.1% ham lost", "Unsure", "True spam", "Without text":
        assert words in output
    assert not (tmp_path / "model.db").exists()


@pytest.mark.parametrize("kind", ["corrected", "multinomial", "bernoulli"])
def test_every_model_can_be_cross_validated(mailnb, index, kind):
    flags = "--folds", 2, "--model", kind, "--json", "--quick"
    found = json.loads(mailnb("evaluate", "--index", index(), *flags)[1])
    assert found["model"]["kind"] == kind
    assert found["one_minus_roca"] < 0.05
    assert sum(found["tested"].values()) == 60
    assert {label: sum(row.values()) for label, row in found["confusion"].items()} == found[
        "tested"
    ]


def test_the_plugin_that_holds_the_only_difference_is_found(mailnb, tmp_path):
    (tmp_path / "mailnb.toml").write_text('[plugins]\ndisable = ["ngrams"]')
    for label, words in ("ham", "meeting agenda"), ("spam", "cheap pills"):
        (tmp_path / label).mkdir()
        for number in range(20):
            (tmp_path / label / str(number)).write_text(f"Subject: note\n\n{words} {number:02}")
    mail = "--ham", tmp_path / "ham", "--spam", tmp_path / "spam"
    found = json.loads(mailnb("evaluate", *mail, "--folds", 2, "--json")[1])
    assert found["one_minus_roca"] == found["without_plugin"]["headers"]["one_minus_roca"] == 0
    assert found["without_plugin"]["text"]["one_minus_roca"] > 0.2
    assert "ngrams" not in found["without_plugin"]


def test_the_live_model_is_neither_used_nor_changed(mailnb, index, tmp_path):
    before = mailnb("evaluate", "--index", index(), "--quick", "--feedback", "moves")
    with Filter.open(tmp_path / "model.db") as model:
        model.learn(sample("spam", 1), "ham")
    database = (tmp_path / "model.db").read_bytes()
    assert mailnb("evaluate", "--index", index(), "--quick", "--feedback", "moves") == before
    assert "after 12 lessons" in before[1]
    assert (tmp_path / "model.db").read_bytes() == database


def test_a_slow_start_is_pointed_out(mailnb, index):
    command = "evaluate", "--index", index(), "--quick"
    [advice] = re.findall(r"--warm-up \d+", mailnb(*command)[1])
    assert "--warm-up" not in mailnb(*command, *advice.split())[1]


def test_an_unreadable_file_is_reported_and_left_out(mailnb, index, tmp_path):
    path = index()
    (tmp_path / "7.eml").unlink()
    status, output, errors = mailnb("evaluate", "--index", path, "--json", "--quick")
    assert status == 0
    assert "7.eml" in errors
    assert sum(json.loads(output)["tested"].values()) == 59


def test_a_repeat_counts_once_with_its_last_label(mailnb, index):
    path = index(("spam", sample("ham", 1).replace(b"\r\n", b"\n")))
    _, output, errors = mailnb("evaluate", "--index", path, "--json", "--quick")
    assert json.loads(output)["tested"] == {"ham": 29, "spam": 31}
    assert "skipped 1 that repeat" in errors


def test_tune_prints_a_configuration(mailnb, index, tmp_path):
    status, output, _ = mailnb("tune", "--index", index(), "--folds", 2)
    assert status == 0
    assert "too little ham" in output
    (tmp_path / "mailnb.toml").write_text(output)
    found = json.loads(mailnb("evaluate", "--index", index(), "--folds", 2, "--json", "--quick")[1])
    assert tomllib.loads(output)["model"].items() <= found["model"].items()
    assert found["ham_lost"] == 0
    assert f"{found['spam_missed']:.3%} of spam is missed" in output


def test_folds_do_not_depend_on_the_order_of_the_mail(mailnb, index):
    path = index(*[("spam", sample("ham", number)) for number in range(100, 110)])
    command = "evaluate", "--index", path, "--folds", 3, "--json", "--quick", "--order", "given"
    before = mailnb(*command)
    path.write_text("\n".join(reversed(path.read_text().splitlines())))
    assert mailnb(*command) == before


def test_tune_counts_a_model_that_knows_too_little_as_missing_everything(mailnb, index):
    path = index()
    path.write_text("\n".join(path.read_text().splitlines()[:8]))
    output = mailnb("tune", "--index", path, "--folds", 2, "--model", "multinomial")[1]
    assert "100.000% of spam is missed" in output


@pytest.mark.parametrize("threshold", ["1000", "1e300"])
def test_a_far_threshold_leaves_the_histogram_readable(mailnb, index, tmp_path, threshold):
    (tmp_path / "mailnb.toml").write_text(f"[model]\nspam_threshold = {threshold}")
    output = mailnb("report", "--index", index(), "--quick", "-o", "-")[1]
    assert output.count("<rect") >= 10


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evaluate", "No mail was given"),
        ("tune", "No mail was given"),
        ("report", "model.db"),
        ("report --folds 3", "No mail was given"),
        ("report --warm-up 0", "No mail was given"),
        ("report --order date", "No mail was given"),
        ("evaluate --ham 0.eml", "1 ham and 0 spam"),
        ("evaluate --ham 0.eml --spam nowhere", "nowhere"),
        ("evaluate --index index --warm-up 60", "warm-up of 60"),
        ("evaluate --index index --warm-up 59", "or lower --warm-up"),
        ("evaluate --index index --folds 50", "or lower --folds"),
        ("tune --index index --folds 50", "at least 50 of each"),
        ("evaluate --index index --folds 2 --feedback moves", "belong to a replay"),
        ("report --index index -o nowhere/report.html", "Cannot write"),
        ("report --index index -o index", "not a mailnb report"),
        (f"report --index index --quick -o {'x' * 300}", "Cannot write xxx"),
        ("report --index index -o .", "not a mailnb report"),
    ],
)
def test_errors_name_their_cause(mailnb, index, tmp_path, monkeypatch, command, cause):
    index()
    monkeypatch.chdir(tmp_path)
    files = sorted(tmp_path.iterdir())
    status, output, errors = mailnb(*command.split())
    assert (status, output) == (1, "")
    assert cause in errors
    assert sorted(tmp_path.iterdir()) == files


def test_a_report_is_private_and_replaces_an_earlier_one(mailnb, index, tmp_path):
    path = tmp_path / "report.html"
    assert mailnb("report", "--index", index(), "--quick", "-o", path)[0] == 0
    command = "report", "--index", index(), "--quick", "--folds", 2
    assert mailnb(*command, "-o", path)[0] == 0
    assert "2-fold" in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert mailnb(*command, "-o", "-")[1] == path.read_text()


def test_a_report_on_two_empty_messages(mailnb, tmp_path):
    for label in "ham", "spam":
        (tmp_path / label).write_text(f"Message-ID: <{label}@example.org>\n\n")
    mail = "--ham", tmp_path / "ham", "--spam", tmp_path / "spam"
    status, output, _ = mailnb("report", *mail, "-o", "-")
    assert (status, output.count("<svg"), output.count("(no subject)")) == (0, 4, 2)
