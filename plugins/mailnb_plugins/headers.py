"""Words and word pairs of the raw header lines, and of the subject; the sender."""

import re
from dataclasses import dataclass

from mailnb.plugin import Message, Tokens, Words, hookimpl, setting

VERSION = 1

_FROM = re.compile(rb"\n[Ff](?i:rom):(.*(?:\n[ \t].*)?)")
_MESSAGE_ID_HOST = re.compile(rb"\n[Mm](?i:essage-id):[^@]{0,200}@([^>\s]*)")


@dataclass(frozen=True)
class Options:
    subject: bool = setting(True, "Give the subject a field of its own.")


@hookimpl
def mailnb_tokens(message: Message, options: Options) -> dict[str, Tokens]:
    fields: dict[str, Tokens] = {"words": Words(message.header, 0.2)}
    if options.subject:
        fields["subject"] = Words(message.subject.lower(), 0.25)
    if sender := _FROM.search(message.header):
        address = sender[1].rpartition(b"<")[2].strip(b"> \t\n")
        # Whoever forges an address seldom knows which host names its owner's messages.
        host = _MESSAGE_ID_HOST.search(message.header)
        token = address + b" via " + host[1].translate(None, b"0123456789") if host else address
        fields["sender"] = [token.lower().decode("latin-1")]
    return fields
