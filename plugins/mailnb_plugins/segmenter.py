"""Chinese words, cut by a dictionary. Needs the `chinese` extra."""

import re
from dataclasses import dataclass

from mailnb.plugin import Message, Tokens, hookimpl, setting

VERSION = 1
# Characters and their pairs are counted without it, and its dictionary takes 26 MB.
ON_BY_DEFAULT = False

_CHINESE = re.compile("[\u3400-\u9fff]+")


@dataclass(frozen=True)
class Options:
    shortest: int = setting(2, "Characters in the shortest word that counts.", least=1)


@hookimpl
def mailnb_tokens(message: Message, options: Options) -> dict[str, Tokens] | None:
    runs = _CHINESE.findall(f"{message.subject} {message.text}")
    if not runs:
        return None
    try:
        import rjieba
    except ImportError:
        raise ImportError("install mailnb with its `chinese` extra") from None
    words = [word for run in runs for word in rjieba.cut(run)]
    return {"words": [word for word in words if len(word) >= options.shortest]}
