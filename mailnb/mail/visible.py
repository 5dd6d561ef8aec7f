"""The text that a reader sees, within a bound that padding cannot use up."""

import html
import re

from mailnb.mail.hiding import content_of, without_hidden

_MARKUP_AT_EACH_END = 1 << 18  # read once what is hidden has been taken out
_END_SEARCHED = 1 << 13

# Mailers pad with these by the hundred. Looking for each in turn is faster than one pattern.
_INVISIBLE_LETTERS = "\u00ad\u034f\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_OTHER_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u202f\u2800\u3000"
_SPACES = re.compile("   *")
# Inline tags inside a word join its halves: senders put them there to break it up.
_INLINE = r"/?(?i:span|font|b|i|u|em|strong)\b[^>]*+>?"
_INLINE_TAGS = re.compile(rf"<(?<=[^\s>]<){_INLINE}(?:<{_INLINE}){{0,20}}")
_TAGS = re.compile(r"<[a-zA-Z/!?][^>]*+>?[ \t\r\n]*+")
_ENDLESS_NUMBER = re.compile(r"&#\d{100,}")  # more digits than Python will convert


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


def excerpt(text: str, limit: int) -> str:
    """Collapsed text, whole if it fits. Else its start and its end, where the link to click is."""
    start = collapse(text, limit + 1)
    if len(start) <= limit:
        return start
    ending = collapse(text[:-_END_SEARCHED:-1], limit // 3)[::-1]
    return f"{start[: limit - limit // 3 - 1]} {ending}"


def visible_text(source: str, limit: int) -> tuple[str, bool]:
    """An excerpt of the text that HTML shows, and whether any element was hidden."""
    markup = content_of(source)
    shown = without_hidden(markup, source)
    # If next to nothing is left, the hiding was misread or is all that there is to go by.
    return _text_of(shown, limit) or _text_of(markup, limit), len(shown) < len(markup)


def _text_of(markup: str, limit: int) -> str:
    if len(markup) > 2 * _MARKUP_AT_EACH_END:
        ending = markup[-_MARKUP_AT_EACH_END:]
        markup = f"{markup[:_MARKUP_AT_EACH_END]}<p> {ending[max(ending.find('<'), 0) :]}"
    text = _TAGS.sub(" ", _INLINE_TAGS.sub("", markup))
    if "&" in text:
        text = text.replace("&nbsp;", " ").replace("&zwnj;", "")
        text = html.unescape(_ENDLESS_NUMBER.sub(" ", text))
    return excerpt(text, limit)
