"""The hosts that links and remote images point to."""

import re
from dataclasses import dataclass
from functools import lru_cache

import stringzilla

from mailnb.plugin import Message, Tokens, hookimpl, setting

VERSION = 2

_AUTHORITY = re.compile(rb"[^ \t\r\n/?#\"'<>]{1,100}")


@dataclass(frozen=True)
class Options:
    most: int = setting(20, "Links to read.", least=1)


@hookimpl
def mailnb_tokens(message: Message, options: Options) -> dict[str, Tokens] | None:
    source = message.html or message.text.encode(errors="replace")
    tokens: list[str] = []
    for rest in stringzilla.split(source, b"://", options.most)[1:]:
        if authority := _AUTHORITY.match(rest):
            tokens += _tokens_of(authority[0])
    return {"hosts": set(tokens)} if tokens else None


@lru_cache(maxsize=1024)
def _tokens_of(authority: bytes) -> tuple[str, ...]:
    """Spam changes its hosts daily, but keeps to cheap domains and to bare addresses."""
    host = authority.decode(errors="replace").rpartition("@")[2].lower().rstrip(".,;)")
    name, _, ending = host.rpartition(".")
    if ending.isdigit():
        return host, "(address)"
    return host, f"{name.rpartition('.')[2]}.{ending}", f".{ending}"
