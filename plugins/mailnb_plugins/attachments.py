"""The types and names of attachments, and what is broken in the MIME structure."""

from dataclasses import dataclass

from mailnb.plugin import Message, Tokens, hookimpl, setting

VERSION = 1


@dataclass(frozen=True)
class Options:
    most: int = setting(10, "Attachments to read.", least=1)


@hookimpl
def mailnb_tokens(message: Message, options: Options) -> dict[str, Tokens] | None:
    if not message.attachments and not message.defects:
        return None
    tokens = list(message.defects)
    for content_type, filename in message.attachments[: options.most]:
        name = filename.lower()[-100:]
        extension = name.rpartition(".")[2]
        tokens += [content_type[:100], name or "(no name)", f"{content_type[:100]} .{extension}"]
    return {"parts": tokens}


@hookimpl
def mailnb_numbers(message: Message) -> dict[str, float] | None:
    """Spam that hides its pitch in an attachment says little beside it."""
    return {"text beside them": len(message.text)} if message.attachments else None
