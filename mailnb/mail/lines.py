"""Line endings, and where a header block ends."""

import re

_BLANK_LINE = re.compile(rb"\n\r?\n")


def to_lf(raw: bytes) -> bytes:
    """Every CRLF and bare CR becomes LF."""
    return raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in raw else raw


def to_crlf(raw: bytes) -> bytes:
    """Every bare CR or LF becomes CRLF (RFC 5321 section 2.3.8). Clean input is not copied."""
    if raw.count(b"\r") == raw.count(b"\n") == raw.count(b"\r\n"):
        return raw
    return to_lf(raw).replace(b"\n", b"\r\n")


def header_end(raw: bytes) -> int:
    """The offset of the first empty line, or of the end if there is none."""
    if raw.startswith((b"\n", b"\r\n")):
        return 0
    blank = _BLANK_LINE.search(raw)
    return blank.start() + 1 if blank else len(raw)
