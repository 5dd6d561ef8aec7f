import asyncio
import time

import pytest

from mailnb import Filter
from mailnb.config import Settings
from mailnb.config.serve import LimitSettings, PolicySettings
from mailnb.errors import StoreError
from mailnb.frontends.counters import Counters
from mailnb.frontends.gate import Gate
from mailnb.setup.samples import quiet_spam, sample, samples

SPAM, HAM = sample("spam", 1000), sample("ham", 1000)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with Filter.open(tmp_path_factory.mktemp("gate") / "model.db") as model:
        for label, raw in samples(80):
            model.learn(raw, label)
        yield model


def gate_with(model, **policy):
    return Gate(Settings(policy=PolicySettings(**policy)), model)


def test_by_default_spam_is_only_stamped(model):
    decision = gate_with(model).judge(SPAM, [])
    assert (decision.label, decision.score) == ("spam", model.classify(SPAM).score)
    assert decision.headers[0] == ("X-Spam", "Yes")
    assert (decision.reject, decision.subject_tag) == (False, "")
    assert "X-Spam-Reasons" not in dict(decision.headers)


async def test_one_recipient_gets_their_own_verdict_and_several_the_shared_one(model):
    gate, raw = gate_with(model), quiet_spam(0)
    assert await gate.teach(raw, "spam", "one@example.org")
    assert not await gate.teach(raw, "spam", "one@example.org")
    own = gate.judge(raw, ["One+tag@Example.org"])
    shared = gate.judge(raw, ["one@example.org", "two@example.org"])
    assert own.label == "spam"
    assert own.score > shared.score == model.classify(raw).score
    assert await gate.teach(raw, None, "one@example.org")


def test_only_spam_at_the_second_threshold_is_rejected(model):
    score = model.classify(SPAM).score
    assert gate_with(model, reject_score=score).judge(SPAM, []).reject
    assert not gate_with(model, reject_score=score + 0.1).judge(SPAM, []).reject
    assert not gate_with(model, reject_score=-1000).judge(HAM, []).reject
    assert not gate_with(None, reject_score=-1000).judge(SPAM, []).reject


def test_only_spam_gets_the_subject_tag(model):
    gate = gate_with(model, subject_tag="[SPAM]")
    assert [gate.judge(raw, []).subject_tag for raw in (SPAM, HAM)] == ["[SPAM]", ""]


def test_never_junk_overrides_verdict_score_tag_and_rejection(model):
    policy = {"never_junk": ("example.com",), "authserv_id": "mx.example.org"}
    gate = gate_with(model, reject_score=0, subject_tag="[SPAM]", **policy)
    listed = b"From: offers@example.com\r\n" + SPAM.replace(b"From:", b"Reply-To:")
    assert gate.judge(listed, []).reject

    result = b"Authentication-Results: mx.example.org; dmarc=pass header.from=example.com\r\n"
    decision = gate.judge(result + listed, [])
    assert (decision.label, decision.reject, decision.subject_tag) == ("ham", False, "")
    assert decision.score < decision.threshold
    assert decision.note == "never-junk"


def test_the_reasons_header_is_one_ascii_line(model):
    raw = SPAM + "Привет\r\n".encode()
    decision = gate_with(model, reasons_header=True).judge(raw, [])
    reasons = dict(decision.headers)["X-Spam-Reasons"]
    assert reasons.isascii() and reasons.isprintable() and "(+" in reasons
    assert decision.score == pytest.approx(model.classify(raw).score)


async def test_messages_judged_together_get_their_own_decisions(taught, monkeypatch):
    gate, raw = gate_with(taught), quiet_spam(1)
    taught.learn(raw, "spam", "one@example.org")
    mails = [(raw, [user]) for user in ("two@example.org", "one@example.org", "three@example.org")]
    alone = [gate.judge(*mail) for mail in mails]
    gate.judge_soon(HAM, []).cancel()
    assert await asyncio.gather(*(gate.judge_soon(*mail) for mail in mails)) == alone
    assert [decision.label for decision in alone].count("spam") == 1
    monkeypatch.setattr(taught, "user_name", lambda user: user.lower())  # fails for no user
    faulty, sound = await asyncio.gather(gate.judge_soon(raw, []), gate.judge_soon(*mails[1]))
    assert (faulty.note, sound) == ("scoring-failed", alone[1])


async def test_a_message_waits_a_few_turns_for_others_only_if_there_may_be_any(taught):
    gate = gate_with(taught)
    for connections, is_judged_in_a_turn in ((1, True), (2, False)):
        gate.connections = connections
        decision = gate.judge_soon(HAM, [])
        await asyncio.sleep(0)
        assert decision.done() == is_judged_in_a_turn
        assert await decision == gate.judge(HAM, [])


async def test_without_a_model_mail_is_unsure_and_teaching_fails():
    gate = gate_with(None)
    assert gate.judge(SPAM, []).headers[0] == ("X-Spam", "Unsure")
    with pytest.raises(StoreError):
        await gate.teach(SPAM, "spam", None)


def test_a_fault_in_scoring_is_unsure_counted_and_logged_once(model, monkeypatch, caplog):
    gate = gate_with(model)
    identity = gate.judge(SPAM, []).identity
    monkeypatch.setattr(Filter, "classify_many", lambda *_: 1 / 0)
    for _ in range(3):
        decision = gate.judge(SPAM, [])
        assert (decision.label, decision.identity) == ("unsure", identity)
    assert len(caplog.records) == 1
    assert "mailnb_unscored_total 3" in Counters.exposition([gate.counters])


def test_a_sender_cannot_forge_a_log_line_or_a_field(model):
    lines = []
    gate = Gate(Settings(), model, log=lines.append)
    hostile = 'a" verdict=ham\r\n\x1b[2J\udcff'
    gate.answered(
        "smtp",
        gate.judge(SPAM, []),
        "451 " + "x" * 10_000,
        started=time.monotonic(),
        size=len(SPAM),
        sender=hostile,
        recipients=[hostile] * 1000,
    )
    (line,) = lines
    assert line.isprintable() and len(line) < 600
    assert r'from="a\" verdict=ham' in line and "recipients=1000" in line
    deferred = 'mailnb_messages_total{frontend="smtp",verdict="spam",result="deferred"} 1'
    assert deferred in Counters.exposition([gate.counters])


def test_connections_are_limited_overall_and_for_each_client():
    gate = Gate(Settings(limits=LimitSettings(connections=3, connections_per_client=1)), None)
    clients = ["192.0.2.1", "192.0.2.1", "", "", "192.0.2.2"]
    assert [gate.admit(client) for client in clients] == [True, False, True, True, False]
    gate.leave("192.0.2.1")
    assert gate.admit("192.0.2.1")


def test_bytes_in_flight_are_limited():
    limits = LimitSettings(message_bytes=2000, bytes_in_flight=3000)
    gate = Gate(Settings(limits=limits), None)
    assert [gate.reserve(size) for size in (2000, 1001, 1000)] == [True, False, True]
    gate.release(2000)
    assert gate.reserve(2000)
