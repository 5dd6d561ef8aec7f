"""Read a message's MIME structure. What cannot be parsed is noted as a defect, never raised."""

import binascii
import codecs
import re
from functools import lru_cache
from typing import NamedTuple

from fast_mail_parser import ParseError, PyLazyMimePart, parse_email_tree
from msgspec import Struct, field

_MOST_PARTS = 1000
_UNREAD = ("bad-encoding", "missing-boundary")  # defects that leave text to be taken raw
_QUOTED_PRINTABLE = re.compile(
    rb"-(?i:printable(?:(?<=encoding:quoted-printable)|(?<=encoding: quoted-printable)))"
)
_LEFT_TO_US = "-printable-8bit"  # an encoding that the parser does not know, and leaves alone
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


class Text(Struct, gc=False):
    content: bytes  # in UTF-8
    is_html: bool


class Structure(Struct, gc=False):
    subject: str = ""
    texts: list[Text] = field(default_factory=list)  # HTML stands for its alternatives
    attachments: list[Attachment] = field(default_factory=list)
    defects: set[str] = field(default_factory=set)
    parts: int = 0
    unread_type: list[str] | None = None  # the Content-Type of a part that could not be decoded


def read_structure(head: bytes, body: bytes | memoryview) -> Structure:
    """`head` is the Subject and MIME fields, the blank line, and any start of the body."""
    structure = Structure()
    whole = b"".join((head, body))
    if not whole.isascii():
        # The parser silently drops 8-bit bytes from quoted-printable text, where readers show them.
        whole = _QUOTED_PRINTABLE.sub(_LEFT_TO_US.encode(), whole)
    try:
        root = parse_email_tree(whole, mode="lazy")
    except ParseError:
        structure.defects.add("unparsable")
        fields = parse_fields(head.partition(b"\n\n")[0])
    else:
        fields = root.headers
        structure.texts = _texts(root, structure)
    structure.subject = fields.get("subject", [""])[0]
    nothing_found = not (structure.texts or structure.attachments) and structure.parts != 1
    if nothing_found or not structure.defects.isdisjoint(_UNREAD):
        content_type = structure.unread_type or fields.get("content-type")
        raw = _as_utf8(whole.partition(b"\n\n")[2], content_type, structure)
        structure.texts.append(Text(raw, b"</" in raw))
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
    if children := part.children:
        texts: list[Text] = []
        for child in reversed(children) if kind == "multipart/alternative" else children:
            found = _texts(child, structure)
            # RFC 2046 section 5.1.4: readers show one alternative, in practice the last in HTML.
            if kind == "multipart/alternative" and any(text.is_html for text in found):
                return found
            texts += found
        return texts
    if kind.startswith("multipart/"):
        structure.defects.add("missing-boundary")
        return []
    is_text = kind.startswith("text") or "/" not in kind
    if not is_text or part.filename:
        structure.attachments.append(Attachment(kind, part.filename))
    if not is_text or kind == "text/calendar":
        return []
    fields = {name.lower(): values for name, values in part.headers.items()}
    try:
        content = part.content or b""
    except ParseError:
        structure.defects.add("bad-encoding")
        structure.unread_type = fields.get("content-type")
        return []
    if not content or content.isspace():
        return []
    if fields.get("content-transfer-encoding", [""])[0].rstrip().endswith(_LEFT_TO_US):
        content = binascii.a2b_qp(content)
    return [Text(_as_utf8(content, fields.get("content-type"), structure), kind == "text/html")]


def _as_utf8(content: bytes, content_type: list[str] | None, structure: Structure) -> bytes:
    """From the declared charset. With none that is known, the bytes stay as they are.

    Most mail that is labelled Latin-1 is ASCII, and so needs no work.
    """
    declared = _CHARSET.search(content_type[0]) if content_type else None
    charset = _codec(declared[1]) if declared else "utf-8"
    if not charset:
        structure.defects.add("unknown-charset")
    elif charset != "utf-8" and not (charset == "cp1252" and content.isascii()):
        return content.decode(charset, "replace").encode(errors="replace")
    return content


@lru_cache(maxsize=256)
def _codec(label: str) -> str | None:
    try:
        name = codecs.lookup(_SUPERSETS.get(label.lower(), label)).name
        b" ".decode(name, "replace")  # refuses codecs that do not make text, such as zlib
    except (LookupError, UnicodeError):
        return None
    return None if name in _NOT_CHARSETS else name
