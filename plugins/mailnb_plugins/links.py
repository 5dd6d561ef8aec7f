"""The hosts that links and remote images point to."""

import re
from dataclasses import dataclass

from mailnb.plugin import Message, Tokens, hookimpl, setting

VERSION = 1

_AUTHORITY = re.compile(r"://([^ \t\r\n/?#\"'<>]{1,100})")
_SEARCHED = 1 << 18


@dataclass(frozen=True)
class Options:
    most: int = setting(20, "Links to read.", least=1)


@hookimpl
def mailnb_tokens(message: Message, options: Options) -> dict[str, Tokens] | None:
    tokens: list[str] = []
    links = _AUTHORITY.findall(message.html or message.text, 0, _SEARCHED)
    for authority in set(links[: options.most]):
        host = authority.rpartition("@")[2].lower().rstrip(".,;)")
        name, _, ending = host.rpartition(".")
        # Spam changes its hosts daily, but keeps to cheap domains and to bare addresses.
        if ending.isdigit():
            tokens += host, "(address)"
        else:
            tokens += host, f"{name.rpartition('.')[2]}.{ending}", f".{ending}"
    return {"hosts": tokens} if tokens else None
