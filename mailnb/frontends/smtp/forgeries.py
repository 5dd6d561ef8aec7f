"""Remove the sender's X-Spam* headers from a message that passes by in pieces.

Lines must end in CRLF. A header block of any size takes no more memory than a piece, and nothing
here can fail.
"""

from mailnb.mail.stamp import without_spam_headers

_BLANK_LINE = b"\n\r\n"
_LONGEST_LINE = 1000  # RFC 5322 2.1.1
_FORGERY_SO_FAR = b"\nX-Spam:"


class ForgeryFilter:
    """Works on lines that are led by LF, as `without_spam_headers` does."""

    def __init__(self) -> None:
        self.is_in_header = True
        self._waiting = b"\n"
        self._not_content = len(self._waiting)

    def feed(self, piece: bytes) -> bytes:
        """Return what `piece` settles. The start of a header line may wait for the next piece."""
        if not self.is_in_header:
            return piece
        lines = self._waiting + piece
        if (end := lines.find(_BLANK_LINE)) >= 0:
            self.is_in_header = False
            kept = without_spam_headers(lines[:end]) + lines[end:]
        else:
            end = lines.rfind(b"\n", -_LONGEST_LINE)
            lines, self._waiting = (lines[:end], lines[end:]) if end >= 0 else (lines, b"")
            # The colon vanishes if the last field is forged, or is a name too long to wait for.
            kept = without_spam_headers(lines + b":")
            if kept.endswith(b":"):
                kept = kept[:-1]
            else:
                self._waiting = _FORGERY_SO_FAR + self._waiting
        if kept and self._not_content:
            kept, self._not_content = kept[self._not_content :], 0
        return kept

    def end(self) -> bytes:
        """The last LF of a message that had no empty line."""
        return b"\n" if self.is_in_header and not self._not_content else b""
