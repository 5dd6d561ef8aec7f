"""Words and word pairs of the raw header lines, and of the decoded subject."""

from dataclasses import dataclass

from mailnb.plugin import Message, Tokens, Words, hookimpl, setting

VERSION = 1


@dataclass(frozen=True)
class Options:
    subject: bool = setting(True, "Give the subject a field of its own.")


@hookimpl
def mailnb_tokens(message: Message, options: Options) -> dict[str, Tokens]:
    fields: dict[str, Tokens] = {"words": Words(message.header, 0.2)}
    if options.subject:
        fields["subject"] = Words(message.subject.lower(), 0.25)
    return fields
