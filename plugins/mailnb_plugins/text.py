"""Words and word pairs of the subject and the text that a reader sees."""

from dataclasses import dataclass

from mailnb.plugin import Message, Tokens, Words, hookimpl, setting

VERSION = 2

_NEXT_TO_NOTHING = 30


@dataclass(frozen=True)
class Options:
    fold_case: bool = setting(True, "Count FREE and free as one word.")


@hookimpl
def mailnb_tokens(message: Message, options: Options) -> dict[str, Tokens]:
    text = f"{message.subject} {message.text}"
    fields: dict[str, Tokens] = {"words": Words(text.lower() if options.fold_case else text, 0.5)}
    # A correction of a nearly empty message needs something to hold on to.
    if len(text) <= _NEXT_TO_NOTHING:
        fields["whole"] = [text.strip() or "(no text)"]
    return fields
