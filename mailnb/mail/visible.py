"""The text that a reader sees, found in time linear in the input.

An HTML parser is not used: building the tree takes time quadratic in the nesting, so its input
would have to be capped, and padding would then push the pitch past the cap.
"""

import html
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

_MARKUP_AT_EACH_END = 1 << 18  # read once what is hidden has been taken out
_END_SEARCHED = 1 << 13
_MOST_HIDDEN_ELEMENTS = 20_000
_MOST_HIDING_RULES = 100

# Mailers pad with these by the hundred. Looking for each in turn is faster than one pattern.
_INVISIBLE_LETTERS = "\u00ad\u034f\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_OTHER_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u202f\u2800\u3000"
_SPACES = re.compile("   *")
# Atomic groups, not possessive ones, which early releases of Python 3.11 get wrong.
_UNSEEN = re.compile(
    r"<(?:!--[^-]*+(?>(?:-(?!->)[^-]*+)*)(?:-->)?"
    r"|(?=[sStT])(?i:(style|script|title)\b[^<]*+(?>(?:<(?!/\1)[^<]*+)*)(?:<[^>]*+>)?))"
)
# Inline tags join what is around them: senders put them in the middle of words.
_INLINE_TAG = re.compile(r"</?(?i:span|font|b|i|u|em|strong)\b[^>]*+>?")
_TAG = re.compile(r"<[a-zA-Z/!?][^>]*+>?")
_ENDLESS_NUMBER = re.compile(r"&#\d{100,}")  # more digits than Python will convert
_TAG_NAME = re.compile(r"<([a-zA-Z][\w:-]*+)")
_VOID_ELEMENTS = frozenset(["img", "br", "hr", "input", "meta", "link", "area", "col", "wbr"])
_HIDING_STYLE = re.compile(
    r":(?i:(?:(?<=display:)|(?<=display :))\s*+none|(?<=visibility:)\s*+hidden"
    r"|(?<=opacity:)\s*+0(?![.\d]*[1-9])"
    r"|(?<=font-size:)\s*+(?P<tiny>0(?![.\d]*[1-9])|[01](?:\.\d+)?p[xt]))"
)
_HIDDEN_WORD = re.compile(r"hidden(?<=\shidden)(?=[\s=>])")
_CLASS_OR_ID = re.compile(r"=(?i:(?<=class=)|(?<=id=))[\"']?([\w -]++)")
_RULE_NAMES = re.compile(r"(?:^|,)\s*\w*[.#]([\w-]+)\s*(?=,|$)")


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
    markup = _UNSEEN.sub("", source)
    shown = "".join(_shown_pieces(markup, _hidden_by_rule(source)))
    # If next to nothing is left, the hiding was misread or is all that there is to go by.
    return _text_of(shown, limit) or _text_of(markup, limit), len(shown) < len(markup)


def _text_of(markup: str, limit: int) -> str:
    if len(markup) > 2 * _MARKUP_AT_EACH_END:
        ending = markup[-_MARKUP_AT_EACH_END:]
        markup = f"{markup[:_MARKUP_AT_EACH_END]}<p> {ending[max(ending.find('<'), 0) :]}"
    text = _TAG.sub(" ", _INLINE_TAG.sub("", markup))
    if "&" in text:
        text = text.replace("&nbsp;", " ").replace("&zwnj;", "")
        text = html.unescape(_ENDLESS_NUMBER.sub(" ", text))
    return excerpt(text, limit)


def _hidden_by_rule(source: str) -> list[str]:
    """The classes and ids that a style sheet hides on every screen."""
    names: list[str] = []
    if "{" not in source:
        return names
    for block in _UNSEEN.finditer(source):
        if (block[1] or "").lower() != "style" or not _HIDING_STYLE.search(block[0]):
            continue
        depth = 0
        for rule in block[0].partition(">")[2].replace("<!--", "").split("}"):
            selectors, _, declarations = rule.partition("{")
            depth += rule.count("{")
            if depth == 1 and (style := _HIDING_STYLE.search(declarations)) and not style["tiny"]:
                names += _RULE_NAMES.findall(selectors.strip())
            depth = max(depth - 1, 0)
    return names[:_MOST_HIDING_RULES]


def _hiding_places(markup: str, names: list[str]) -> list[tuple[int, bool]]:
    """Where something hides an element, and whether that reaches the elements inside it."""
    places = [(style.start(), not style["tiny"]) for style in _matches(_HIDING_STYLE, markup)]
    places += [(word.start(), True) for word in _matches(_HIDDEN_WORD, markup)]
    if names:
        named = _matches(_CLASS_OR_ID, markup)
        hidden = set(names)
        places += [(at.start(), True) for at in named if not hidden.isdisjoint(at[1].split())]
    return sorted(places)


def _matches(pattern: re.Pattern[str], markup: str) -> Iterator[re.Match[str]]:
    return islice(pattern.finditer(markup), _MOST_HIDDEN_ELEMENTS)


def _shown_pieces(markup: str, names: list[str]) -> Iterator[str]:
    shown_from = searched_from = 0
    for place, inherited in _hiding_places(markup, names):
        if place < searched_from:
            continue
        start = markup.rfind("<", searched_from, place)
        searched_from = place
        tag = _TAG_NAME.match(markup, start) if start >= 0 else None
        if not tag or markup.find(">", start, place) >= 0 or tag[1].lower() in _VOID_ELEMENTS:
            continue
        if inherited:
            end = _element_end(markup, tag[1].lower(), place)
        else:  # layouts set a zero font size on a box and a real one on what it holds
            start, end = markup.find(">", place) + 1, markup.find("<", place)
            if start == 0 or end == start or 0 <= end < start:
                continue
        yield markup[shown_from:start]
        shown_from = searched_from = len(markup) if end < 0 else end
    yield markup[shown_from:]


def _element_end(markup: str, name: str, inside: int) -> int:
    depth = 1
    for tag in _tags_named(name).finditer(markup, inside):
        depth += -1 if tag[1] else 1
        if not depth:
            return tag.start()
    return len(markup)


@lru_cache(maxsize=64)
def _tags_named(name: str) -> re.Pattern[str]:
    return re.compile(rf"<(/?)(?i:{re.escape(name)})(?![\w:-])")
