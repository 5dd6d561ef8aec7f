"""Take out of HTML what no reader sees, in time linear in the input.

An HTML parser is not used: building the tree takes time quadratic in the nesting, so its input
would have to be capped, and padding would then push the pitch past the cap.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice

_MOST_HIDDEN_ELEMENTS = 20_000
_MOST_HIDING_RULES = 100

# Atomic groups, not possessive ones, which early releases of Python 3.11 get wrong.
_UNSEEN = re.compile(
    r"<(?:!--(?:-?>|[^-]*+(?>(?:-(?!->)[^-]*+)*)(?:-->)?)"
    r"|(?=[sStT])(?i:(style|script|title|template)(?![\w:-])[^<]*+(?>(?:<(?!/\1)[^<]*+)*)(?:<[^>]*+>)?))"
)
_ZERO = r"0(?![.\d]*[1-9])"
_WHITE = r"(?:#f{3}(?:f{3})?|white)\b"
# These start with fixed text and look behind it, which is searched for many times faster. Each
# named group is a way of hiding that an element inside can undo.
_HIDING_STYLE = re.compile(
    r":(?<=[yterp ]:)(?:(?:(?<=display:)|(?<=display :)) *+none"
    r"|(?:(?<=visibility:)|(?<=visibility :)) *+hidden"
    rf"|(?:(?<=opacity:)|(?<=max-height:)) *+{_ZERO}"
    r"|(?:(?<=left:)|(?<=top:)|(?<=indent:)) *+-\d{4}"
    rf"|(?<=font-size:) *+(?P<tiny>{_ZERO}|[01](?:\.\d+)?p[xt])"
    rf"|(?<=[^-]color:) *+(?:(?P<clear>transparent)|(?P<white>{_WHITE})))"
)
_HIDDEN_ATTRIBUTE = re.compile(r"hidden(?<=\shidden)(?=[\s=>])")
_WHITE_FONT = re.compile(rf"color=(?<=\scolor=)[\"']?(?P<white>{_WHITE})")
_CLASS_OR_ID = re.compile(r"=(?:(?<=class=)|(?<=id=))[\"']?([\w -]++)")
_BACKDROP = re.compile(rf"b(?:ackground(?:-\w+)?|gcolor) *+[:=][ \"']*+(?!{_WHITE}|none|transp)")
_COLOR = re.compile(r"color *+[:=]")
_UNDONE_BY = {
    "tiny": re.compile(r"font(?:-size)?(?: *+:| size=)"),
    "clear": _COLOR,
    "white": _COLOR,
}
_RULE_NAMES = re.compile(r"(?:^|,)\s*\w*[.#]([\w-]+)\s*(?=,|$)")
_TAG_NAME = re.compile(r"<([a-z][\w:-]*+)")
_TEXT = re.compile(r">\s*+[^<\s]")
# These need no end tag. Ending them too early only lets some hidden text through.
_SELF_ENDING = frozenset(["p", "li", "dd", "dt", "td", "th"])
_BLOCK_EDGE = re.compile(r"<(?:/(?:div|table|tr|[uod]l|body)|/?(?:p|li|d[dt]|t[dh]))(?![\w:-])")
_VOID_ELEMENTS = frozenset(["img", "br", "hr", "input", "meta", "link", "area", "col", "wbr"])


def content_of(source: str) -> str:
    """The markup less comments, scripts, style sheets and the title."""
    return _UNSEEN.sub("", source)


def without_hidden(markup: str, source: str) -> str:
    """`markup` is the `content_of` the `source`."""
    folded = _folded(markup)
    places = _hiding_places(folded, source)
    return "".join([markup[start:end] for start, end in _shown_spans(folded, places)])


def _folded(markup: str) -> str:
    """In lower case, with every character where it was."""
    return markup.encode("ascii", "replace").lower().decode()


def _hiding_places(markup: str, source: str) -> list[tuple[int, str]]:
    """Where something hides an element, and the name of the way it does so, if it has one."""
    patterns = [_HIDING_STYLE, _HIDDEN_ATTRIBUTE, _WHITE_FONT]
    places = [(at.start(), at.lastgroup or "") for one in patterns for at in _matches(one, markup)]
    if rules := _hiding_rules(source):
        for at in _matches(_CLASS_OR_ID, markup):
            places += [(at.start(), rules[name]) for name in at[1].split() if name in rules][:1]
    white = any(way == "white" for _, way in places)
    if white and (_BACKDROP.search(markup) or _BACKDROP.search(_folded(source))):
        places = [place for place in places if place[1] != "white"]  # it may well be legible
    return sorted(places)


def _hiding_rules(source: str) -> dict[str, str]:
    """The classes and ids that a style sheet hides on every screen, and the way it does so."""
    rules: dict[str, str] = {}
    for block in _matches(_UNSEEN, source[: source.rfind("}") + 1]):
        if (block[1] or "").lower() != "style":
            continue
        sheet, depth = _folded(block[0]).partition(">")[2].replace("<!--", ""), 0
        for rule in sheet.split("}") if _HIDING_STYLE.search(sheet) else ():
            selectors, _, declarations = rule.partition("{")
            depth += rule.count("{")
            if depth == 1 and (style := _HIDING_STYLE.search(f" {declarations}")):
                names = _RULE_NAMES.findall(selectors.strip())
                rules |= dict.fromkeys(names, style.lastgroup or "")
                if len(rules) > _MOST_HIDING_RULES:
                    return rules
            depth = max(depth - 1, 0)
    return rules


def _matches(pattern: re.Pattern[str], markup: str) -> Iterator[re.Match[str]]:
    return islice(pattern.finditer(markup), _MOST_HIDDEN_ELEMENTS)


def _shown_spans(markup: str, places: list[tuple[int, str]]) -> Iterator[tuple[int, int]]:
    shown_from = searched_from = 0
    undone = dict.fromkeys(_UNDONE_BY, 0) | {"": len(markup)}  # where each way is next undone
    for place, way in places:
        if place < searched_from:
            continue
        start = markup.rfind("<", searched_from, place)
        searched_from = place
        tag = _TAG_NAME.match(markup, start) if start >= 0 else None
        if not tag or markup.find(">", start, place) >= 0 or tag[1] in _VOID_ELEMENTS:
            continue
        if not _is_where_it_hides(markup[start:place], markup[place]):
            continue
        inside = markup.find(">", place) + 1 or len(markup)
        if undone[way] < inside:
            undoing = _UNDONE_BY[way].search(markup, inside)
            undone[way] = undoing.start() if undoing else len(markup)
        end = _element_end(markup, tag[1], inside, undone[way])
        if end == undone[way] < len(markup):  # layouts put a real font size inside a zero one
            end = max(markup.rfind("<", inside, end), inside)
        if not way or _TEXT.search(markup, inside - 1, end):
            yield shown_from, start
            shown_from = end
        searched_from = end
    yield shown_from, len(markup)


def _is_where_it_hides(tag_so_far: str, first: str) -> bool:
    """`first` begins what was found: ":" for a style, "h" for the attribute `hidden`."""
    if first == ":":
        return "style" in tag_so_far
    return first != "h" or not (tag_so_far.count('"') % 2 or tag_so_far.count("'") % 2)


def _element_end(markup: str, name: str, inside: int, limit: int) -> int:
    if name in _SELF_ENDING:
        end = _BLOCK_EDGE.search(markup, inside, limit)
        return end.start() if end else limit
    depth = 1
    for tag in _tags_starting(name[0]).finditer(markup, inside, limit):
        if tag[2] == name:
            depth += -1 if tag[1] else 1
            if not depth:
                return tag.start()
    return limit


@cache
def _tags_starting(letter: str) -> re.Pattern[str]:
    return re.compile(rf"<(/?)({letter}[\w:-]*+)")
