"""Take out of HTML what no reader sees, in time linear in the input.

An HTML parser is not used: building the tree takes time quadratic in the nesting, so its input
would have to be capped, and padding would then push the pitch past the cap.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice

from mailnb.mail.search import lower, matches_at

_MOST_HIDDEN_ELEMENTS = 20_000
_MOST_HIDING_RULES = 100

# These groups are atomic: early releases of Python 3.11 get possessive ones wrong here. A look
# ahead at the start of a pattern only turns most places down sooner.
_UNSEEN = re.compile(
    rb"<(?=[!sStT][-tTcCiIeE])(?:!--(?:-?>|[^-]*+(?>(?:-(?!->)[^-]*+)*)(?:-->)?)"
    rb"|(?i:(style|script|title|template)(?![\w:-])([^<]*+(?>(?:<(?!/\1)[^<]*+)*))(?:<[^>]*+>)?))"
)
_ZERO = rb"0(?![.\d]*[1-9])"
_WHITE = rb"(?:#f{3}(?:f{3})?|white)\b"
# These start with fixed text and look behind it, which is searched for many times faster. Each
# named group is a way of hiding that an element inside can undo.
_HIDING_STYLE = re.compile(
    rb":(?= *+(?:no|hi|0|1[.p]|-|tr|#fff|wh))(?:(?:(?<=display:)|(?<=display :)) *+none"
    rb"|(?:(?<=visibility:)|(?<=visibility :)) *+hidden"
    rb"|(?:(?<=opacity:)|(?<=max-height:)) *+%(zero)b"
    rb"|(?:(?<=left:)|(?<=top:)|(?<=indent:)) *+-\d{4}"
    rb"|(?<=font-size:) *+(?P<tiny>%(zero)b|[01](?:\.\d+)?p[xt])"
    rb"|(?<=[^-]color:) *+(?:(?P<clear>transparent)|(?P<white>%(white)b)))"
    % {b"zero": _ZERO, b"white": _WHITE}
)
_HIDDEN_ATTRIBUTE = re.compile(rb"hidden(?<=\shidden)(?=[\s=>])")
_WHITE_FONT = re.compile(rb"color=(?<=\scolor=)[\"']?(?P<white>%b)" % _WHITE)
_CLASS_OR_ID = re.compile(rb"=(?:(?<=class=)|(?<=id=))[\"']?([\w\x80-\xff -]++)")
_BACKDROP = re.compile(rb"b(?:ackground(?:-\w+)?|gcolor) *+[:=][ \"']*+(?!%b|none|transp)" % _WHITE)
_COLOR = re.compile(rb"color *+[:=]")
_UNDONE_BY = {
    "tiny": re.compile(rb"font(?:-size)?(?: *+:| size=)"),
    "clear": _COLOR,
    "white": _COLOR,
}
_RULE_NAMES = re.compile(rb"(?:^|,)\s*\w*[.#]([\w\x80-\xff-]+)\s*(?=,|$)")
_TAG_NAME = re.compile(rb"<([a-z][\w:-]*+)")
_TEXT = re.compile(rb">\s*+[^<\s]")
# These need no end tag. Ending them too early only lets some hidden text through.
_SELF_ENDING = frozenset(b"p li dd dt td th".split())
_BLOCK_EDGE = re.compile(rb"<(?:/(?:div|table|tr|[uod]l|body)|/?(?:p|li|d[dt]|t[dh]))(?![\w:-])")
_VOID_ELEMENTS = frozenset(b"img br hr input meta link area col wbr".split())


def markup_and_sheets(source: bytes) -> tuple[bytes, list[bytes]]:
    """The markup less comments, scripts, style sheets and the title; and those style sheets."""
    parts = _UNSEEN.split(source)
    elements = islice(zip(parts[1::3], parts[2::3], strict=True), _MOST_HIDDEN_ELEMENTS)
    sheets = [lower(rest) for name, rest in elements if name and name.lower() == b"style"]
    return b"".join(parts[::3]), sheets


def without_hidden(markup: bytes, sheets: list[bytes]) -> bytes:
    folded = lower(markup)
    if not (places := _hiding_places(folded, sheets)):
        return markup
    return b"".join([markup[start:end] for start, end in _shown_spans(folded, places)])


def _hiding_places(markup: bytes, sheets: list[bytes]) -> list[tuple[int, str]]:
    """Where something hides an element, and the name of the way it does so, if it has one."""
    found = chain(
        _matches(_HIDING_STYLE, markup),
        matches_at(b"hidden", _HIDDEN_ATTRIBUTE, markup, _MOST_HIDDEN_ELEMENTS),
        matches_at(b"color=", _WHITE_FONT, markup, _MOST_HIDDEN_ELEMENTS),
    )
    places = [(at.start(), at.lastgroup or "") for at in found]
    if rules := _hiding_rules(sheets):
        for at in _matches(_CLASS_OR_ID, markup):
            if not rules.keys().isdisjoint(names := at[1].split()):
                places.append((at.start(), next(rules[name] for name in names if name in rules)))
    legible = [place for place in places if place[1] != "white"]
    if len(legible) < len(places) and any(map(_BACKDROP.search, (markup, *sheets))):
        places = legible
    return sorted(places)


def _hiding_rules(sheets: list[bytes]) -> dict[bytes, str]:
    """The classes and ids that a style sheet hides on every screen, and the way it does so."""
    rules: dict[bytes, str] = {}
    for sheet in filter(_HIDING_STYLE.search, sheets):
        depth = 0
        for rule in sheet.partition(b">")[2].replace(b"<!--", b"").split(b"}"):
            selectors, _, declarations = rule.partition(b"{")
            depth += rule.count(b"{")
            if depth == 1 and (style := _HIDING_STYLE.search(b" " + declarations)):
                names = _RULE_NAMES.findall(selectors.strip())
                rules |= dict.fromkeys(names, style.lastgroup or "")
                if len(rules) > _MOST_HIDING_RULES:
                    return rules
            depth = depth and depth - 1
    return rules


def _matches(pattern: re.Pattern[bytes], markup: bytes) -> Iterator[re.Match[bytes]]:
    return islice(pattern.finditer(markup), _MOST_HIDDEN_ELEMENTS)


def _shown_spans(markup: bytes, places: list[tuple[int, str]]) -> Iterator[tuple[int, int]]:
    shown_from = searched_from = 0
    undone = dict.fromkeys(_UNDONE_BY, 0) | {"": len(markup)}  # where each way is next undone
    for place, way in places:
        if place < searched_from:
            continue
        start = markup.rfind(b"<", searched_from, place)
        searched_from = place
        tag = _TAG_NAME.match(markup, start) if start >= 0 else None
        if not tag or markup.find(b">", start, place) >= 0 or tag[1] in _VOID_ELEMENTS:
            continue
        if not _is_where_it_hides(markup[start:place], markup[place : place + 1]):
            continue
        inside = markup.find(b">", place) + 1 or len(markup)
        if undone[way] < inside:
            undoing = _UNDONE_BY[way].search(markup, inside)
            undone[way] = undoing.start() if undoing else len(markup)
        end = _element_end(markup, tag[1], inside, undone[way])
        if end == undone[way] < len(markup):  # layouts put a real font size inside a zero one
            end = max(markup.rfind(b"<", inside, end), inside)
        if not way or _TEXT.search(markup, inside - 1, end):
            yield shown_from, start
            shown_from = end
        searched_from = end
    yield shown_from, len(markup)


def _is_where_it_hides(tag_so_far: bytes, first: bytes) -> bool:
    """`first` begins what was found: ":" for a style, "h" for the attribute `hidden`."""
    if first == b":":
        return b"style" in tag_so_far
    return first != b"h" or not (tag_so_far.count(b'"') % 2 or tag_so_far.count(b"'") % 2)


def _element_end(markup: bytes, name: bytes, inside: int, limit: int) -> int:
    if name in _SELF_ENDING:
        end = _BLOCK_EDGE.search(markup, inside, limit)
        return end.start() if end else limit
    depth = 1
    for tag in _tags_starting(name[:1]).finditer(markup, inside, limit):
        if tag[2] == name:
            depth += -1 if tag[1] else 1
            if not depth:
                return tag.start()
    return limit


@cache
def _tags_starting(letter: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"<(/?)(%b[\w:-]*+)" % letter)
