"""Whatever breaks, a message is delivered or refused with 4xx, and the service goes on."""

import smtplib
import socket
import struct
import threading

import pytest

from tests.frontends.smtp.rig import DROP, MESSAGE, STALL, NextHop, on_the_wire, unstamped
from tests.interop.servers import wait_until

IMPATIENT = {"relay_connect_seconds": 0.5, "relay_reply_seconds": 0.5}
LARGE = MESSAGE + (b"x" * 78 + b"\r\n") * 100_000


def attempt(proxy, content=MESSAGE):
    """The reply that ends one attempt at a delivery."""
    client = proxy.connect()
    for command in ("EHLO a.example", "MAIL FROM:<>", "RCPT TO:<user@example.org>", "DATA"):
        if (reply := client.say(command)) >= "4":
            return reply
    client.send(on_the_wire(content))
    return client.reply()


@pytest.mark.parametrize(
    "fault", [DROP, STALL, "gibberish", "421 Closing", "300 What?", "x" * 99999]
)
@pytest.mark.parametrize("step", ["greeting", "EHLO", "MAIL", "RCPT", "DATA", "."])
def test_a_next_hop_that_fails_at_any_step(start, step, fault):
    if (step, fault[:3]) == ("DATA", "300"):
        fault = "250 Accepted unseen"
    proxy = start(smtp=IMPATIENT if fault is STALL else {})
    proxy.hop.script[step] = [fault] * 9
    assert attempt(proxy).startswith("4")
    assert len(proxy.hop.messages) == (step == ".")  # never repeated by us
    proxy.hop.script.clear()
    wait_until(lambda: attempt(proxy).startswith("250"))


@pytest.mark.parametrize("step", ["greeting", "EHLO"])
def test_a_5xx_that_refuses_us_is_not_passed_on_as_one(proxy, step):
    proxy.hop.script[step] = ["554 5.7.1 Not from you"]
    assert attempt(proxy).startswith("451 4.4.1")


@pytest.mark.parametrize(
    "answer", ["221 Bye", "220 Hello", "250-Yes\r\n550 No", "550-No\r\n250 Yes"]
)
@pytest.mark.parametrize("step", ["MAIL", "RCPT", "DATA", "."])
def test_an_answer_that_only_looks_like_acceptance_is_none(proxy, step, answer):
    proxy.hop.script[step] = [answer] * 2
    assert attempt(proxy).startswith("4")


@pytest.mark.parametrize("answer", ["530 5.7.0 Must issue STARTTLS first", "503 Bad sequence"])
@pytest.mark.parametrize("step", ["MAIL", "DATA"])
def test_a_5xx_about_our_own_connection_bounces_nothing(proxy, caplog, step, answer):
    proxy.hop.script[step] = [answer] * 2
    assert attempt(proxy).startswith("4")
    assert answer in caplog.text + "".join(proxy.log)


def test_a_client_that_falls_back_to_helo_hears_why_and_loses_no_extension(proxy):
    proxy.hop.script["greeting"] = [DROP]
    client = smtplib.SMTP(proxy.address.host, proxy.address.port, "client.example.net")
    with pytest.raises(smtplib.SMTPHeloError, match=r"421.*next hop"):
        client.sendmail("sender@example.net", "user@example.org", MESSAGE)
    client.close()


def test_a_failure_before_the_message_is_logged_too(proxy, caplog):
    proxy.hop.script["RCPT"] = [DROP] * 2
    assert attempt(proxy).startswith("451 4.4.2")
    assert "closed the connection" in caplog.text


def test_a_next_hop_that_is_down(start, caplog):
    proxy = start()
    proxy.hop.__exit__()
    assert [attempt(proxy)[:9] for _ in range(3)] == ["451 4.4.1"] * 3
    assert caplog.text.count("cannot be reached") == 1
    with NextHop(at=proxy.hop.at):
        assert attempt(proxy).startswith("250")


@pytest.mark.parametrize("fault", [DROP, "552 Enough, before you finish"])
def test_a_next_hop_that_fails_during_the_content(proxy, fault):
    proxy.hop.script["content"] = [fault]
    assert attempt(proxy, LARGE).startswith("451")
    assert attempt(proxy, LARGE).startswith("250")
    assert list(map(unstamped, proxy.hop.messages)) == [LARGE]


def test_a_next_hop_that_stops_reading(start):
    proxy = start(smtp=IMPATIENT)
    over = threading.Event()
    proxy.hop.script["content"] = [lambda: over.wait(60) and DROP]
    assert attempt(proxy, LARGE * 4).startswith("451")
    over.set()
    assert "silent" in proxy.log[0]


class TestReuse:
    def test_one_connection_serves_clients_in_turn(self, proxy):
        for _ in range(3):
            client = proxy.greeted()
            assert client.deliver().startswith("250")
            client.say("QUIT")
            proxy.await_clients(0)
        assert len(proxy.hop.visits) == 1
        wait_until(lambda: proxy.hop.commands[-1] == "QUIT", "the spare to be given up")

    @pytest.mark.parametrize(
        "transcript",
        [
            "MAIL FROM:<> => 250",
            "MAIL FROM:<> => 250 \n RSET => 250",
            "MAIL FROM:<refused@example.net> => 550",
            "MAIL FROM:<> => 250 \n RCPT TO:<user@example.org> => 250 \n DATA => 354",
        ],
    )
    def test_but_not_after_a_refusal_or_an_unfinished_transaction(self, proxy, transcript):
        proxy.hop.script["MAIL FROM:<refused"] = ["550 No"]
        client = proxy.greeted()
        client.follow(transcript)
        client.close()
        proxy.await_clients(0)
        assert attempt(proxy).startswith("250")
        assert len(proxy.hop.visits) == 2

    @pytest.mark.parametrize(
        ("step", "fault"),
        [
            *[("MAIL", fault) for fault in (DROP, "421 Idle too long", "451 Enough for one call")],
            ("RCPT", DROP),
            ("DATA", DROP),
        ],
    )
    def test_a_stale_connection_costs_nothing(self, proxy, step, fault):
        client = proxy.greeted()
        client.deliver()
        proxy.hop.script[step] = [fault]
        assert client.deliver().startswith("250")
        assert len(proxy.hop.messages) == 2

    def test_a_connection_that_times_out_during_an_upload_costs_nothing(self, proxy):
        client = proxy.greeted()
        client.begin("a@example.org", "b@example.org")
        client.follow("DATA => 354")
        proxy.hop.visits[0].socket.sendall(b"421 Timeout\r\n")
        wait_until(lambda: not proxy.hop.visits[0].is_open)
        client.send(on_the_wire(MESSAGE))
        assert client.reply().startswith("250")
        first, second = proxy.hop.visits
        assert second.commands == [*first.commands, "DATA"]

    def test_a_recipient_refused_the_second_time_is_not_silently_dropped(self, proxy):
        client = proxy.greeted()
        client.begin("a@example.org", "b@example.org")
        proxy.hop.script["RCPT TO:<b@"] = ["550 Gone since"]
        proxy.hop.drop_all()
        assert client.data().startswith("451")
        assert proxy.hop.messages == []
        assert client.deliver().startswith("250")


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("size", [10, 1_000_000], ids=["held", "streaming"])
def test_a_client_that_vanishes_before_the_dot_delivers_nothing(start, size, reset):
    proxy = start(limits={"message_bytes": 2000})
    client = proxy.greeted()
    client.begin()
    client.follow("DATA => 354")
    client.send(MESSAGE + b"x" * size + b"\r\n")
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    client.close()
    wait_until(lambda: not proxy.hop.visits[0].is_open)
    assert proxy.hop.messages == []
    assert attempt(proxy).startswith("250")


def test_a_client_that_vanishes_after_the_dot_is_logged(proxy):
    proxy.hop.script["."] = [STALL]
    client = proxy.greeted()
    client.begin()
    client.follow("DATA => 354")
    client.send(on_the_wire(MESSAGE))
    wait_until(lambda: proxy.hop.messages)
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    wait_until(lambda: proxy.log and not proxy.hop.visits[0].is_open)
    assert "ended before the next hop answered" in proxy.log[0]


def test_draining_finishes_messages_in_flight(proxy):
    done, uploading, fresh, silent = (proxy.greeted() for _ in range(4))
    done.deliver()
    uploading.begin()
    uploading.follow("DATA => 354")
    drained = proxy.drain()
    assert [reply[:9] for reply in done.replies()] == ["421 4.3.2"]
    assert fresh.deliver().startswith("250")
    assert [reply[:9] for reply in silent.replies()] == ["421 4.3.2"]
    assert not drained.done()
    uploading.send(on_the_wire(MESSAGE) + b"MAIL FROM:<>\r\n")
    assert [reply[:3] for reply in uploading.replies()] == ["250", "421"]
    drained.result(60)
    assert len(proxy.hop.messages) == 3
