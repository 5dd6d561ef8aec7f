"""The text that a reader sees, within a bound that padding cannot use up."""

import html
import re
from functools import lru_cache

from mailnb.mail.hiding import markup_and_sheets, without_hidden

_MARKUP_AT_EACH_END = 1 << 18  # read once what is hidden has been taken out
_END_SEARCHED = 1 << 13

# Mailers pad with these by the hundred. Looking for each in turn is faster than one pattern.
_INVISIBLE_LETTERS = "\u00ad\u034f\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_OTHER_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u202f\u2800\u3000"
_SPACES = re.compile("   *")
# Inline tags inside a word join its halves: senders put them there to break it up. Any other run
# of tags is a gap, and matches the empty group.
_TAGS = re.compile(
    rb"<(?:(?<=[^ \t\r\n>]<)%(inline)b(?:<%(inline)b){0,20}|(?=[a-zA-Z/!?])()%(tag)b(?:<%(tag)b)*+)"
    % {
        b"inline": rb"/?(?i:span|font|b|i|u|em|strong)\b[^>]*+>?",
        b"tag": rb"[a-zA-Z/!?][^>]*+>?[ \t\r\n]*+",
    }
)
_GAPS = {None: b"", b"": b" "}
# What runs on past 100 letters or digits is dropped: Python refuses to convert thousands of digits.
_ENTITY = re.compile(rb"(&#?\w{1,100}+;?)(?:(?<=\w{99})\w*+;?)?")


def collapse(text: str, limit: int) -> str:
    """The first `limit` characters once each run of white space is one space."""
    result, step = "", limit + limit // 4
    for start in range(0, len(text), step):
        chunk = text[start : start + step].replace("\n", " ").replace("\r", " ").replace("\t", " ")
        if not chunk.isascii():
            for letter in _INVISIBLE_LETTERS:
                chunk = chunk.replace(letter, "")
            for letter in _OTHER_SPACES:
                chunk = chunk.replace(letter, " ")
        chunk = _SPACES.sub(" ", chunk)
        result += chunk.lstrip(" ") if not result or result[-1] == " " else chunk
        if len(result) > limit:
            break
    return result.rstrip(" ")[:limit]


def excerpt(utf8: bytes, limit: int) -> str:
    """Collapsed text, whole if it fits. Else its start and its end, where the link to click is."""
    text = utf8.decode("utf-8", "surrogateescape")
    start = collapse(text, limit + 1)
    if len(start) <= limit:
        return start
    ending = collapse(text[:-_END_SEARCHED:-1], limit // 3)[::-1]
    return f"{start[: limit - limit // 3 - 1]} {ending}"


def visible_text(source: bytes, limit: int) -> tuple[str, bool]:
    """An excerpt of the text that HTML in UTF-8 shows, and whether any element was hidden."""
    markup, sheets = markup_and_sheets(source)
    shown = without_hidden(markup, sheets)
    text, is_partly_hidden = _text_of(shown, limit), len(shown) < len(markup)
    if is_partly_hidden and not text:  # the hiding was misread, or is all that there is to go by
        text = _text_of(markup, limit)
    return text, is_partly_hidden


def _text_of(markup: bytes, limit: int) -> str:
    if len(markup) > 2 * _MARKUP_AT_EACH_END:
        ending = markup[-_MARKUP_AT_EACH_END:]
        markup = markup[:_MARKUP_AT_EACH_END] + b"<p> " + ending[max(ending.find(b"<"), 0) :]
    parts = _TAGS.split(markup)
    parts[1::2] = map(_GAPS.__getitem__, parts[1::2])
    if b"&" in (text := b"".join(parts)):
        parts = _ENTITY.split(text)
        parts[1::2] = map(_unescaped, parts[1::2])
        text = b"".join(parts)
    return excerpt(text, limit)


@lru_cache(maxsize=1024)
def _unescaped(entity: bytes) -> bytes:
    return html.unescape(entity.decode()).encode()
