"""A bounded view of one message: the same at the proxy and later in a mailbox. It never raises."""

from functools import cached_property

from mailnb.mail.identity import identify, same_content
from mailnb.mail.layout import lay_out, shorten
from mailnb.mail.lines import header_end, to_lf
from mailnb.mail.mime import Attachment, Structure, parse_fields, read_structure
from mailnb.mail.stamp import Verdicts, find_mark
from mailnb.mail.visible import collapse, excerpt, visible_text

READ_BYTES = 8 << 20
TEXT_CHARACTERS = 3000
HEADER_EXCERPT_BYTES = 3000
_HEADER_BYTES = 1 << 18  # what comes after this many counts as body
_MOST_TEXTS = 6


class Message:
    """What plugins see. `arriving` says that any stamp in `raw` is the sender's forgery."""

    def __init__(self, raw: bytes, *, arriving: bool = False) -> None:
        raw = raw.removeprefix(b"\xef\xbb\xbf")
        end = header_end(raw, _HEADER_BYTES)
        head = raw[:end]
        if b"\r" in head and b"\r" in (head := head.replace(b"\r\n", b"\n")):
            raw = to_lf(raw)  # the proxy makes a line ending of a bare CR
            end = header_end(raw, _HEADER_BYTES)
            head = raw[:end]
        lines = b"\n" + head.removesuffix(b"\n") if head else b""
        self.raw, self._body_start = raw, end
        self.stamp: Verdicts | None = None
        if not arriving and (mark := find_mark(lines)):
            self._layout = lay_out(mark.below)
            if same_content(identify(self._layout, raw, end), mark.identity):
                self.stamp, self.identity = mark.verdict, mark.identity
                self._delivery = mark.above
                return
        self._layout, self._delivery = lay_out(lines), b""

    @cached_property
    def identity(self) -> str:
        return identify(self._layout, self.raw, self._body_start)

    @cached_property
    def header(self) -> bytes:
        """An excerpt of the raw header lines, each led by LF, less those that delivery adds."""
        return shorten(self._layout.fields, HEADER_EXCERPT_BYTES)

    @cached_property
    def headers(self) -> dict[str, list[str]]:
        """The decoded values of those headers, in order, by lower-case name."""
        return parse_fields(self._layout.fields[1:])

    def get(self, name: str) -> str:
        """The first value of a header, or "" if there is none."""
        return self.headers.get(name.lower(), [""])[0]

    @property
    def date(self) -> float | None:
        """When it was received, or else when it claims to have been sent."""
        from email.utils import mktime_tz, parsedate_tz

        received = parse_fields(self._delivery[1:]).get("received", [])
        for value in [*received, *self.headers.get("received", []), self.get("date")]:
            try:
                if parsed := parsedate_tz(value.rpartition(";")[2]):
                    return float(mktime_tz(parsed))
            except (ValueError, OverflowError):
                continue
        return None

    @property
    def subject(self) -> str:
        return self._content[0].subject

    @property
    def text(self) -> str:
        """An excerpt of what a reader sees, with each run of white space as one space."""
        return self._content[1]

    @property
    def html(self) -> str:
        """The source of the first HTML part, or ""."""
        return next((text.content for text in self._content[0].texts if text.is_html), "")

    @property
    def attachments(self) -> list[Attachment]:
        return self._content[0].attachments

    @property
    def defects(self) -> set[str]:
        """Names for what is broken or hidden, such as "missing-boundary" and "hidden-html"."""
        return self._content[0].defects

    @cached_property
    def _content(self) -> tuple[Structure, str]:
        fields = [b"%b:%b\n" % field for field in self._layout.key_fields.items()]
        head = b"".join(fields or [b"subject:\n"]) + b"\n" + self._layout.stray
        body = memoryview(self.raw)[self._body_start : self._body_start + READ_BYTES]
        if not self._layout.stray:
            body = body[2 if self.raw.startswith(b"\r", self._body_start) else 1 :]
        structure = read_structure(head, body)
        structure.subject = collapse(structure.subject, TEXT_CHARACTERS // 10)
        texts = []
        # HTML first, since that is what the reader is shown if there is a choice.
        for content, is_html in sorted(structure.texts, key=lambda text: not text.is_html):
            if is_html:
                text, hidden = visible_text(content, TEXT_CHARACTERS)
                if hidden:
                    structure.defects.add("hidden-html")
            else:
                text = excerpt(content, TEXT_CHARACTERS)
            if text:
                texts.append(text)
                if len(texts) == _MOST_TEXTS:
                    break
        return structure, _share(texts)


def as_message(mail: bytes | Message) -> Message:
    return mail if isinstance(mail, Message) else Message(mail)


def _share(texts: list[str]) -> str:
    """Join the parts so that a long one cannot crowd out the others."""
    if len(texts) == 1:
        return texts[0]
    room, limit = TEXT_CHARACTERS, TEXT_CHARACTERS
    for left, length in zip(range(len(texts), 0, -1), sorted(map(len, texts)), strict=True):
        limit = room // left
        if length > limit:
            break
        room -= length
    return " ".join(text[:limit] for text in texts)
