"""Words in capitals, and subjects that end in an exclamation mark."""

from mailnb.plugin import Message, hookimpl

VERSION = 1  # raise it whenever the same message would give other tokens


@hookimpl
def mailnb_tokens(message: Message) -> list[str]:
    words = f"{message.subject} {message.text}".split()
    tokens = [word for word in words if len(word) > 3 and word.isupper()]
    if message.subject.endswith("!"):
        tokens.append("excited subject")
    return tokens
