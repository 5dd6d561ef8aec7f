"""Words and word pairs of the raw header lines, and of the subject; the sender."""

import re
from dataclasses import dataclass

from mailnb.plugin import Message, Tokens, Words, hookimpl, setting

VERSION = 2

_LONGEST_SENDER = 200
_HOST = re.compile(rb"@([^>\s]{0,200})")


@dataclass(frozen=True)
class Options:
    subject: bool = setting(True, "Give the subject a field of its own.")


@hookimpl
def mailnb_tokens(message: Message, options: Options) -> dict[str, Tokens]:
    fields: dict[str, Tokens] = {"words": Words(message.header, 0.35)}
    if options.subject:
        fields["subject"] = Words(message.subject.lower(), 0.2)
    if (sender := message.key_fields.get(b"from")) is not None:
        token = sender.rpartition(b"<")[2].strip(b"> \t\n")[:_LONGEST_SENDER]
        # Whoever forges an address seldom knows which host names its owner's messages.
        if host := _HOST.search(message.key_fields.get(b"message-id", b"")):
            token += b" via " + host[1].translate(None, b"0123456789")
        fields["sender"] = [token.lower().decode("latin-1")]
    return fields
