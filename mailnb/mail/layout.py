"""Split a message into the header fields that its sender wrote, and its body.

The result is the same at the proxy and in a mailbox, whatever delivery did to line endings, the
blank line, or the headers named here.
"""

import re

from msgspec import Struct

from mailnb.mail.stamp import without_spam_headers

# Added, dropped or rewritten by delivery, by mailbox formats or by mail clients. Some of them
# record the message's folder or another filter's verdict, which the model must not lean on.
_VOLATILE = re.compile(
    rb"\n(?=[bcdelrsx])(?:x-(?:original-to|envelope-(?:to|from)|status|keywords|uidl?|imap(?:base)?"
    rb"|account-key|gmail-labels|gm-thrid|bogosity|(?:r?spam|mozilla-|sieve)[!-9;-~]*+)|return-path"
    rb"|delivered-to|delivery-date|envelope-to|(?:resent-)?bcc|status|content-length|lines)"
    rb":.*+(?:\n[ \t].*+)*+",
    re.IGNORECASE,
)
_NOT_A_PLAIN_FIELD = re.compile(rb"\n(?![!-9;-~]++:|[ \t])")
_SPACED_NAME = re.compile(rb"(\n[!-9;-~]++)[ \t]++:")
_FIRST_HOP = re.compile(rb"\nReceived:.*+(?:\n[ \t].*+)*+")
_LEAD_IN = re.compile(rb"(?:\nFrom (?![ \t]*:).*+)?((?:\n[ \t].*+)*+)")
_KEY_FIELD = re.compile(
    rb"\n(?=[cs])(subject|content-(?:type|transfer-encoding|disposition)):(.*+(?:\n[ \t].*+)*+)",
    re.IGNORECASE,
)
_FIELD_START = re.compile(rb"\n[^ \t].{0,160}+(?:\n[ \t].{0,100}+)?")


class Layout(Struct, gc=False):
    fields: bytes  # each line is led by LF
    stray: bytes  # lines before the blank one that are no header fields; they begin the body
    key_fields: dict[bytes, bytes]  # the first Subject and the MIME fields, by lower-case name


def lay_out(lines: bytes) -> Layout:
    """`lines` is all that precedes the blank line, each line led by LF."""
    stray = b""
    if lines.startswith((b"\n ", b"\n\t", b"\nFrom ")) and (lead_in := _LEAD_IN.match(lines)):
        stray, lines = lead_in[1], lines[lead_in.end() :]
    end = _NOT_A_PLAIN_FIELD.search(lines)
    if end and _SPACED_NAME.match(lines, end.start()):
        lines = _SPACED_NAME.sub(rb"\1:", lines)  # obsolete syntax, which Postfix mends
        end = _NOT_A_PLAIN_FIELD.search(lines)
    if end:
        stray += without_spam_headers(lines[end.start() :])
        lines = lines[: end.start()]
    fields = _VOLATILE.sub(b"", lines)
    if (hop := _FIRST_HOP.match(fields)) and b"with LMTP" in hop[0]:
        fields = fields[hop.end() :]  # delivery added it, though there may be no stamp to tell by
    key_fields = {name.lower(): value for name, value in reversed(_KEY_FIELD.findall(fields))}
    return Layout(fields, stray, key_fields)


def shorten(fields: bytes, limit: int) -> bytes:
    """Signatures fill kilobytes, so long fields are cut before any field is left out."""
    if len(fields) > limit:
        fields = b"".join(_FIELD_START.findall(fields))
    if len(fields) > limit:
        fields = fields[: limit // 2] + fields[-(limit // 2) :]
    return fields
