"""Short runs of bytes of the naming headers and of the text: parts of words, in any language."""

from dataclasses import dataclass

from mailnb.plugin import Grams, Message, Tokens, hookimpl, setting

VERSION = 2

# Runs from the other headers add nothing to the words of `headers`, and cost more than all else.
_NAMING_HEADERS = {name.lower(): name for name in (b"From", b"To", b"Message-ID", b"Subject")}
_OF_EACH_HEADER = 100


@dataclass(frozen=True)
class Options:
    size: int = setting(4, "Bytes in a run.", least=2, most=8)
    start: int = setting(250, "Characters to read at the start of the subject and text.", least=0)


@hookimpl
def mailnb_tokens(message: Message, options: Options) -> dict[str, Tokens]:
    header, fields = b"", message.key_fields
    for key, name in _NAMING_HEADERS.items():
        if key in fields:
            header += b"\n%b:%b" % (name, fields[key][:_OF_EACH_HEADER])
    text = f"{message.subject} {message.text[: options.start]}"[: options.start]
    return {"header": Grams(header, options.size, 0.1), "text": Grams(text, options.size, 0.15)}
