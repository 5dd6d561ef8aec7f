"""Short runs of bytes of the headers and the text: for any language, and for broken mail."""

from dataclasses import dataclass

from mailnb.plugin import Grams, Message, Tokens, hookimpl, setting

VERSION = 1


@dataclass(frozen=True)
class Options:
    size: int = setting(5, "Bytes in a run.", least=2, most=8)
    start: int = setting(700, "Characters to read at the start of the text.", least=0)
    end: int = setting(300, "Characters to read at its end.", least=0)


@hookimpl
def mailnb_tokens(message: Message, options: Options) -> dict[str, Tokens]:
    text = f"{message.subject} {message.text}"
    if len(text) > options.start + options.end:
        text = f"{text[: options.start]} {text[len(text) - options.end :]}"
    return {
        "header": Grams(message.header, options.size, 0.15),
        "text": Grams(text, options.size, 0.2),
    }
