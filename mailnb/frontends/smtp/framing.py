"""The content of DATA on the wire: where it ends, and its leading dots (RFC 5321 4.5.2).

Both directions work a piece at a time, with the same result wherever the pieces are cut, and
neither can fail. Only CRLF.CRLF ends a message. Bare CR and LF become CRLF before dots are doubled
again, so no next hop, however lenient, can see an end that we did not (RFC 5321 4.1.1.4).
"""

from mailnb.mail.lines import to_crlf
from mailnb.mail.search import find, replace

_END = b"\r\n.\r\n"
_STARTS_OF_END = (b"\r\n.\r", b"\r\n.", b"\r\n", b"\r")
_DOTTED_LINE = b"\r\n."


class Decoder:
    """Turns what follows a DATA command into the message."""

    __slots__ = ("_held", "_not_content", "rest")

    def __init__(self) -> None:
        # The CRLF of the DATA command itself lets the first line be read like any other.
        self._held = b"\r\n"
        self._not_content = len(self._held)
        self.rest: bytes | None = None
        """None until the final dot; then the bytes that came after it."""

    def feed(self, piece: bytes) -> bytes:
        """Return the content that `piece` settles. A few bytes may wait for the next piece."""
        data = self._held + piece
        if (end := find(data, _END, 0, len(data))) >= 0:
            self.rest = data[end + len(_END) :]
            data = data[: end + 2]
        else:
            self._held = next(filter(data.endswith, _STARTS_OF_END), b"")
            data = data[: len(data) - len(self._held)]
        data = replace(data, _DOTTED_LINE, b"\r\n")
        if data and self._not_content:
            data, self._not_content = data[self._not_content :], 0
        return to_crlf(data)


class Encoder:
    """Turns a message whose lines end in CRLF into what follows a DATA command."""

    __slots__ = ("_last",)

    def __init__(self) -> None:
        self._last = b"\n"

    def feed(self, piece: bytes) -> bytes:
        if not piece:
            return piece
        wire = replace(piece, _DOTTED_LINE, b"\r\n..")
        if piece.startswith(b"\n."):
            wire = b"\n." + wire[1:]
        elif self._last == b"\n" and piece.startswith(b"."):
            wire = b"." + wire
        self._last = piece[-1:]
        return wire

    def end(self) -> bytes:
        return b".\r\n" if self._last == b"\n" else _END
