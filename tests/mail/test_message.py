import base64
import json
import quopri

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailnb.config.model import PluginSettings
from mailnb.mail.message import TEXT_CHARACTERS, Message
from mailnb.mail.visible import collapse, visible_text
from mailnb.plugin.runner import Plugins

PLUGINS = Plugins(PluginSettings())
PITCH = "Buy cheap pills now"
FILLER = "minutes of the meeting " * 5000
ENCODINGS = {"8bit": bytes, "base64": base64.encodebytes, "quoted-printable": quopri.encodestring}


def part(kind, body):
    return f"Content-Type: {kind}\n\n{body}\n"


def multipart(kind, *parts):
    return part(f"multipart/{kind}; boundary=b", "".join(f"--b\n{p}" for p in parts) + "--b--")


def body_tokens(raw):
    [evidence] = PLUGINS.read([raw])
    return evidence.only(lambda key: key.startswith(("text:", "ngrams:text")))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("text", "charset", "codec"),
    [
        ("Срочно купите дешёвые таблетки\nсегодня", "koi8-r", "koi8-r"),
        ("Срочно купите дешёвые таблетки\nсегодня", '"Windows-1251"', "cp1251"),
        ("代开发票，價格優惠\n请联系", "gb2312", "gbk"),
        ("代开发票，價格優惠\n请联系", "GBK", "gbk"),
        ("代開發票，價格優惠\n請聯繫", "big5", "big5"),
    ],
)
def test_the_same_text_gives_the_same_tokens(text, charset, codec, encoding):
    head = f"Content-Type: text/plain; charset={charset}\nContent-Transfer-Encoding: {encoding}\n\n"
    raw = head.encode() + ENCODINGS[encoding](text.encode(codec))
    assert Message(raw).text == text.replace("\n", " ")
    assert body_tokens(raw) == body_tokens(b"\n" + text.encode())


@pytest.mark.parametrize("label", ["Quoted-Printable", "base64"])
def test_8_bit_text_under_a_false_label_is_read(label):
    inner = part(f"text/plain; charset=gb2312\nContent-Transfer-Encoding: {label}", "代开发票")
    for mail in (inner, multipart("mixed", inner)):
        assert "代开发票" in Message(mail.encode("gbk")).text


def test_a_chinese_character_is_a_word():
    [evidence] = PLUGINS.read(["\n发票abc优惠".encode()])
    assert evidence.only(lambda key: key.startswith("text:words")).sizes == [5 + 4]


@pytest.mark.parametrize(
    "padding",
    [
        f'<div style="display: none"><div>{FILLER}</div>{FILLER}</div>',
        f"<P STYLE='VISIBILITY:HIDDEN'>{FILLER}</P>",
        f'<span style="font-size:0px">{FILLER}</span>',
        f"<div HIDDEN>{FILLER}</div>",
        f"<p hidden>{FILLER}",
        f'<div style="font-size:0"><p>{FILLER}</p></div>',
        f'<p style="color: #FFFFFF">{FILLER}</p><font color=white>{FILLER}</font>',
        f'<b style="left:-9999px">{FILLER}</b><b style="max-height:0">{FILLER}</b>',
        f'<template>{FILLER}</template><b style="color:transparent">{FILLER}</b>',
        f"<style>.x{{font-size:0}}</style><p class=x>{FILLER}</p>",
        f'<style>a{{top:0}} p.x, .y {{display:none}}</style><p class="big y">{FILLER}</p>',
        f"<style>{'.a{color:red}' * 1_000_000}</style>",
        f"<!-- {FILLER} --><script>if (a < b) {FILLER}</script>",
        "<div></div>" * 100_000,
        "&nbsp;&zwnj;&#847;\n" * 10_000,
    ],
    ids=lambda padding: padding[:25],
)
def test_padding_leaves_the_visible_text_as_it_was(padding):
    assert Message(part("text/html", f"{padding}<p>{PITCH}</p>").encode()).text == PITCH


@pytest.mark.parametrize(
    "mail",
    [
        part("text/plain", "\n" * 500_000 + PITCH + "\n" * 500_000 + FILLER),
        multipart("alternative", part("text/plain", FILLER), part("text/html", PITCH)),
        multipart("alternative", part("text/html", PITCH), part("text/plain", FILLER)),
        multipart("mixed", part("text/plain", FILLER), part("text/html", PITCH + FILLER)),
        multipart("mixed", part("image/png", "AAAA\n" * 2_000_000), part("text/plain", PITCH)),
        multipart("mixed", part("message/rfc822", part("text/plain", PITCH))),
    ],
    ids=range(6),
)
def test_other_parts_do_not_crowd_out_the_pitch(mail):
    text = Message(mail.encode()).text
    assert PITCH in text
    assert len(text) <= TEXT_CHARACTERS + 10


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('<td style="font-size:0"><div style="font-size:13px">shown</div></td>', "shown"),
        ("<style>@media (max-width:9px){.a{display:none}}</style><p class=a>a</p>b", "a b"),
        ("<p>V<b>ia</b><!-- x -->gra</p><p>a &lt; b</p>", "Viagra a < b"),
        ('<img style="display:none">display:none is CSS', "display:none is CSS"),
        ('<div style="display:none">all there is</div>', "all there is"),
        (f"a&#{'9' * 5000};b", "a\ufffdb"),
        ('<p title="a hidden gem">a</p><!-->b', "a b"),
        ('<body bgcolor="#000"><p style="color:#fff">on black</p>b', "on black b"),
        ('a<div><p style="display:none">x</div>b<li hidden>x<li>c<td hidden>x<td>d', "a b c d"),
        ("a<title-x>b<p title=\"display:none\">c</p><p class='x hidden y'>d</p>", "a b c d"),
    ],
    ids=range(10),
)
def test_what_html_shows(source, text):
    assert visible_text(source.encode(), 100)[0] == text


@given(st.text("ab \n\r\t\xa0\u200b", max_size=60), st.integers(1, 12))
def test_collapsing_in_chunks_equals_collapsing_at_once(text, limit):
    assert collapse(text, limit) == " ".join(text.replace("\u200b", "").split())[:limit]


@pytest.mark.parametrize(
    ("raw", "defect"),
    [
        (b"Content-Type: multipart/mixed; boundary=b\n\ncheap pills", "missing-boundary"),
        (b"Content-Transfer-Encoding: base64\n\ncheap pills!", "bad-encoding"),
        (b"Content-Type: text/plain; charset=zlib\n\ncheap pills", "unknown-charset"),
        (b"Content-Type: message/rfc822\n\n" * 400 + b"\ncheap pills", "unparsable"),
    ],
    ids=range(4),
)
def test_broken_mime_is_evidence(raw, defect):
    message = Message(raw)
    assert "cheap pills" in message.text
    assert defect in message.defects
    assert any(key.startswith("attachments:") for key in PLUGINS.read([raw])[0].fields)


@given(
    st.lists(
        st.sampled_from(
            [
                *(
                    b"Content-Type: text/html; charset=",
                    b"Content-Type: multipart/mixed;boundary=b",
                ),
                *(
                    b"Content-Transfer-Encoding: base64",
                    b"utf-7",
                    b"utf-16",
                    b"+2AA-",
                    b"\n",
                    b"\r",
                ),
                *(b"\n\n", b"--b", b"<", b">", b"<p hidden", b"<style>", b"&#xd800;", b"{", b"}"),
                *(b"Subject: =?x?b?", b"Date: 1 Jan 99999 1:1", b" ", b"font-size:0", b"://"),
            ]
        )
        | st.binary(max_size=4),
        max_size=20,
    ).map(b"".join)
)
def test_any_bytes_can_be_read(raw):
    [digest] = PLUGINS.digest([raw])
    assert len(digest.identity) == 32
    assert Message(raw).date is None or Message(raw).date > 0
    assert not PLUGINS.faults


def test_bytes_that_each_look_like_a_chinese_character_are_read():
    assert body_tokens(b"\n" + b"\xe4" * 3000).fields
    assert Plugins(PluginSettings(disable=("ngrams",))).read([b"\n" + b"\xe4" * 3000])[0].fields


def test_half_a_surrogate_pair_does_not_switch_the_text_off():
    assert body_tokens(b"Content-Type: text/plain; charset=utf-7\n\n+2AA- cheap pills").fields


def test_the_date_is_the_time_of_delivery():
    raw = b"Received: by x; Thu, 1 Jan 1970 01:00:10 +0100\nDate: 2 Jan 1999 00:00 +0000\n\n"
    assert Message(raw).date == 10
    assert Message(b"Subject: x\n\n").date is None


def test_every_mime_sample_is_read(public_corpus):
    files = [file for file in public_corpus("mime").rglob("*") if file.suffix in (".eml", ".txt")]
    assert len(PLUGINS.digest(file.read_bytes() for file in files)) == len(files) > 200
    assert not PLUGINS.faults
    missed, checked = [], 0
    for file in files:
        if (answers := file.with_suffix(".json")).exists():
            expected = json.loads(answers.read_text())
            for number in expected["html_body"]:
                if isinstance(body := expected["parts"][number]["body"], dict):
                    html = body.get("Html", "").encode()
                    text = body.get("Text") or visible_text(html, 3000)[0]
                    checked += 1
                    if collapse(text, 200) not in Message(file.read_bytes()).text:
                        missed.append(f"{file.parent.name}/{file.name}")
    assert checked > 30
    # Its base64 has other text after it. Such a part is read raw.
    assert missed == ["thirdparty/002.eml"]
