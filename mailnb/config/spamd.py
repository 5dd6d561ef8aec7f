"""Settings of the spamd socket."""

from dataclasses import dataclass
from typing import Literal

from mailnb.config.schema import setting


@dataclass(frozen=True)
class SpamdSettings:
    """What spamd clients may do. `serve.spamd` says where they connect."""

    tell: Literal["unix", "anywhere", "off"] = setting(
        "unix",
        "Where TELL (`spamc -L`) may change the model. The protocol has no password, so "
        '"anywhere" lets whoever reaches a TCP port teach in any user\'s name.',
    )
    shared_users: tuple[str, ...] = setting(
        ("nobody", "root"),
        "User names that mean the shared model. spamc sends the caller's login name unless it "
        "is given -u, and Exim's examples send nobody.",
    )
