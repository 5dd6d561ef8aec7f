import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailnb.config.model import PluginSettings
from mailnb.mail.lines import to_crlf
from mailnb.mail.message import Message
from mailnb.mail.stamp import restamp, shown_score, stamp_headers
from mailnb.plugin.runner import Plugins
from mailnb.setup.samples import sample

PLUGINS = Plugins(PluginSettings())
DELIVERY = b"Return-Path: <a@example.org>\r\nDelivered-To: b@example.com\r\nReceived: by lmtp\r\n"
LINES = st.sampled_from(
    [
        *(b"Subject: hello", b"subject:two", b"From: a@example.org", b"Message-ID: <1@x>"),
        *(b"X-Spam: No", b"x-spam-status : No", b"X-SPAMMY:1", b"Return-Path: <>", b"To : b@x"),
        *(b" folded", b"\tfolded", b"", b"no header", b"From someone", b".", b"caf\xe9 \0"),
        *(b"Content-Type: text/html", b"<p>a&nbsp;b</p>", b"Received: from x"),
    ]
)
MESSAGES = st.lists(LINES, max_size=10).map(lambda lines: b"".join(x + b"\r\n" for x in lines))


def stamped(raw, label="spam", tag=""):
    identity = Message(raw, arriving=True).identity
    headers = stamp_headers(identity, label, 7.96, 5.0, subject_tag=tag)
    return b"".join(restamp(raw, headers, subject_tag=tag))


def test_the_stamp_reads_as_documented():
    raw = b"X-Spam : No\r\n folded\r\nSubject: x\r\n\r\nX-Spam: in the body\r\n"
    assert stamped(raw) == (
        b"X-Spam: Yes\r\nX-Spam-Flag: YES\r\nX-Spam-Status: Yes, score=7.9 required=5.0\r\n"
        b"X-Spam-Level: *******\r\nX-Spam-Mailnb: v=1; verdict=spam; p=0.9997; id=%b;\r\n"
        b"Subject: x\r\n\r\nX-Spam: in the body\r\n" % Message(raw).identity.encode()
    )


@pytest.mark.parametrize(
    ("label", "score", "threshold", "shown"),
    [
        ("unsure", 4.99, 5, 4.9),
        ("unsure", 30, 5, 4.9),
        ("spam", 2.27, 2.26, 2.3),
        ("ham", -3, 5, -3),
    ],
)
def test_comparing_the_shown_numbers_gives_the_verdict(label, score, threshold, shown):
    assert shown_score(label, score, threshold) == shown


def test_reasons_cannot_start_a_header():
    headers = dict(stamp_headers("0" * 32, "ham", -1, 5, reasons=["a\r\nX-Evil: 1", "é"]))
    assert headers["X-Spam-Reasons"] == "a%0D%0AX-Evil: 1, %C3%A9"


def test_a_flood_of_forged_headers_goes():
    head, rest = restamp(b"X-Spam: No\r\n more\r\nA: b\r\n" * 30_000, ())
    assert (head, rest) == (b"A: b\r\n" * 30_000, b"")


@given(MESSAGES)
def test_only_spam_headers_are_removed(raw):
    kept, dropping, in_body = [], False, False
    for line in raw.splitlines(keepends=True):
        in_body |= line == b"\r\n"
        if in_body or line[:1] not in b" \t":
            dropping = not in_body and bool(re.match(rb"(?i)x-spam\S*\s*:", line))
        if not dropping:
            kept.append(line)
    assert b"".join(restamp(raw, [("X-Spam", "No")])) == b"X-Spam: No\r\n" + b"".join(kept)


@given(MESSAGES, st.sampled_from([b"\r\n", b"\n"]))
def test_identity_and_tokens_survive_delivery(raw, newline):
    arriving = Message(raw, arriving=True)
    delivered = Message((DELIVERY + stamped(raw)).replace(b"\r\n", newline))
    assert (delivered.stamp, delivered.identity) == ("spam", arriving.identity)
    assert PLUGINS.read([delivered]) == PLUGINS.read([arriving])


@given(st.binary(max_size=30).map(lambda raw: bytes(b"\r\nx"[byte % 3] for byte in raw)))
def test_bare_line_ends_become_crlf(raw):
    assert to_crlf(raw) == re.sub(rb"\r\n|\r|\n", b"\r\n", raw)


def test_a_subject_tag_is_neither_identity_nor_evidence():
    raw = sample("spam", 1)
    delivered = Message(stamped(raw, tag="[СПАМ]"))
    assert "Subject: [СПАМ] ".encode() in delivered.raw
    assert delivered.identity == Message(raw).identity
    assert PLUGINS.read([delivered]) == PLUGINS.read([raw])


def test_the_stamp_carries_the_identity_past_rewritten_fields():
    raw = b"From: someone\r\nSubject: x\r\n\r\nbody\r\n"
    rewritten = stamped(raw).replace(b"From: someone", b"From: someone@host\r\nMessage-Id: <new>")
    assert Message(rewritten).identity == Message(raw).identity


def test_a_stamp_copied_onto_other_mail_is_no_stamp():
    first, other = sample("ham", 1), sample("spam", 1)
    copied = Message(stamped(first, "ham").removesuffix(first) + other)
    assert (copied.stamp, copied.identity) == (None, Message(other).identity)


def test_a_forged_stamp_hides_no_header_from_the_proxy():
    raw = b"Received: from spammer\r\n" + stamped(sample("spam", 1), "ham")
    assert b"spammer" in Message(raw, arriving=True).header


@pytest.mark.parametrize("header", [b"", b"Message-ID: <same@example.org>\n"])
@pytest.mark.parametrize("filler", [b"", b"x" * 2_000_000])
def test_different_messages_stay_different(header, filler):
    raws = [b"Subject: a\n\n%b1", b"Subject: a\n\n%b2", b"Subject: b\n\n%b1", b"To: x\n\n%b1"]
    assert len({Message(header + raw % filler).identity for raw in raws}) == len(raws)


def test_mailbox_formats_change_nothing():
    raw = sample("ham", 1)
    kept = b"\xef\xbb\xbfFrom - Mon Jan 1\nX-Mozilla-Status: 0001\nX-Gmail-Labels: Spam\n"
    kept += b"Delivered-To: b@example.com\nReceived: from a by b\n\twith LMTP id 1\n" + raw
    assert PLUGINS.digest([kept]) == PLUGINS.digest([raw])
