"""Line endings, and where a header block ends."""

import re

import numpy as np

_BLANK_LINE = re.compile(rb"\n\r?\n")


def to_lf(raw: bytes) -> bytes:
    """Every CRLF and bare CR becomes LF."""
    return raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in raw else raw


def to_crlf(raw: bytes) -> bytes:
    """Every bare CR or LF becomes CRLF (RFC 5321 section 2.3.8). Clean input is not copied."""
    codes = np.frombuffer(raw, np.uint8)
    paired = (codes[:-1] == 13).tobytes() == (codes[1:] == 10).tobytes()
    if paired and not raw.startswith(b"\n") and not raw.endswith(b"\r"):
        return raw
    return to_lf(raw).replace(b"\n", b"\r\n")


def header_end(raw: bytes, limit: int | None = None) -> int:
    """The offset of the first empty line. If there is none, that of the end, or else `limit`."""
    if raw.startswith((b"\n", b"\r\n")):
        return 0
    limit = len(raw) if limit is None else min(limit, len(raw))
    blank = _BLANK_LINE.search(raw, 0, limit)
    return blank.start() + 1 if blank else limit
