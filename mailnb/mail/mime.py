"""Read a message's MIME structure. What cannot be parsed is noted as a defect, never raised."""

import codecs
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from fast_mail_parser import ParseError, PyLazyMimePart, parse_email_tree

_MOST_PARTS = 1000
_CHARSET = re.compile(r"""charset\s*=\s*["']?\s*([\w.:-]{1,40})""", re.IGNORECASE)
# Mail clients read these labels as their supersets, and senders rely on it (WHATWG Encoding).
_SUPERSETS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "x-gbk": "gb18030",
    "big5": "cp950",
    "euc-kr": "cp949",
    "ks_c_5601-1987": "cp949",
    "shift_jis": "cp932",
    "iso-8859-1": "cp1252",
    "iso-8859-8-i": "iso-8859-8",
    "windows-874": "cp874",
    "us-ascii": "utf-8",
}
# Python's own codecs that no mail uses. Some take time quadratic in their input.
_NOT_CHARSETS = frozenset(["punycode", "idna", "unicode-escape", "raw-unicode-escape", "undefined"])


class Attachment(NamedTuple):
    content_type: str
    filename: str


class Text(NamedTuple):
    content: str
    is_html: bool


@dataclass(slots=True)
class Structure:
    subject: str = ""
    texts: list[Text] = field(default_factory=list)  # of alternatives, only the one shown
    attachments: list[Attachment] = field(default_factory=list)
    defects: set[str] = field(default_factory=set)
    parts: int = 0


def read_structure(head: bytes, body: memoryview) -> Structure:
    """`head` is the Subject and MIME fields, the blank line, and any start of the body."""
    structure = Structure()
    try:
        root = parse_email_tree(b"".join((head, body)), mode="lazy")
    except ParseError:
        structure.defects.add("unparsable")
        fields = parse_fields(head.partition(b"\n\n")[0])
    else:
        fields = root.headers
        structure.texts = _texts(root, structure)
    structure.subject = fields.get("subject", [""])[0]
    if not structure.texts and structure.defects:
        raw = _decode(head.partition(b"\n\n")[2] + body, fields.get("content-type"), structure)
        structure.texts.append(Text(raw, "</" in raw))
    return structure


def parse_fields(lines: bytes) -> dict[str, list[str]]:
    """Decoded header values by lower-case name."""
    try:
        parsed = parse_email_tree(lines + b"\n\n", mode="metadata").headers
    except ParseError:
        return {}
    fields: dict[str, list[str]] = {}
    for name, values in parsed.items():
        fields.setdefault(name.strip().lower(), []).extend(values)
    return fields


def _texts(part: PyLazyMimePart, structure: Structure) -> list[Text]:
    structure.parts += 1
    if structure.parts > _MOST_PARTS:
        structure.defects.add("too-many-parts")
        return []
    kind = part.content_type
    if kind == "multipart/alternative" and part.children:
        # RFC 2046 section 5.1.4: readers show the last alternative that they can.
        for child in reversed(part.children):
            texts = _texts(child, structure)
            if any(text.content and not text.content.isspace() for text in texts):
                return texts
        return []
    if part.children:
        return [text for child in part.children for text in _texts(child, structure)]
    if kind.startswith("multipart/"):
        structure.defects.add("missing-boundary")
        return []
    is_text = kind.startswith("text") or "/" not in kind
    if not is_text or part.filename:
        structure.attachments.append(Attachment(kind, part.filename))
    if not is_text or kind == "text/calendar":
        return []
    try:
        content = part.content or b""
    except ParseError:
        structure.defects.add("bad-encoding")
        return []
    declared = [
        values[0] for name, values in part.headers.items() if name.lower() == "content-type"
    ]
    return [Text(_decode(content, declared, structure), kind == "text/html")]


def _decode(content: bytes, content_type: list[str] | None, structure: Structure) -> str:
    """By the declared charset, or as UTF-8. Bytes that fit neither survive as surrogates."""
    declared = _CHARSET.search(content_type[0]) if content_type else None
    label = declared[1].lower() if declared else "utf-8"
    try:
        charset = codecs.lookup(_SUPERSETS.get(label, label)).name
        if charset not in _NOT_CHARSETS:
            return content.decode(charset, "surrogateescape" if charset == "utf-8" else "replace")
    except LookupError:
        pass
    structure.defects.add("unknown-charset")
    return content.decode("utf-8", "surrogateescape")
