"""The hosts that links and remote images point to."""

import re
from dataclasses import dataclass
from itertools import islice

from mailnb.plugin import Message, Tokens, hookimpl, setting

VERSION = 1

_HOST = re.compile(r"://(?:[^\s/@\"'<>]{1,100}+@)?([\w.-]{1,100})")


@dataclass(frozen=True)
class Options:
    most: int = setting(20, "Links to read.", least=1)


@hookimpl
def mailnb_tokens(message: Message, options: Options) -> dict[str, Tokens] | None:
    links = islice(_HOST.finditer(message.html or message.text), options.most)
    hosts = {link[1].lower().rstrip(".") for link in links}
    if not hosts:
        return None
    tokens = list(hosts)
    for host in hosts:
        labels = host.split(".")
        # Spam changes its hosts daily, but keeps to cheap domains and to bare addresses.
        tokens += (
            ["(address)"] if labels[-1].isdigit() else [".".join(labels[-2:]), f".{labels[-1]}"]
        )
    return {"hosts": tokens}
