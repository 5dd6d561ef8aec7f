"""Which files of deploy/ make up each placement, and where their lines go."""

from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parent.parent
# The wheel has the folder inside the package; a checkout has it alongside.
DEPLOY = _PACKAGE / "deploy" if (_PACKAGE / "deploy").is_dir() else _PACKAGE.parent / "deploy"

PLACEMENTS = ("content-filter", "before-queue", "lmtp", "in-front", "milter", "exim")
SERVICE_FILES = (
    "mailnb.sysusers.conf",
    "mailnb.tmpfiles.conf",
    "mailnb.service",
    "mailnb.socket",
    "mailnb-watch.service",
)


class Snippet(NamedTuple):
    name: str
    purpose: str
    text: str


def read(name: str) -> str:
    return (DEPLOY / name).read_text(encoding="utf-8")


def settings_for(placement: str) -> str:
    """The placement's own settings, as TOML."""
    if placement == "milter":
        return '[serve]\nmilter = "127.0.0.1:10030"'
    if placement == "exim":
        return '[serve]\nspamd = "127.0.0.1:7830"'
    return read(f"postfix/{placement}.toml")


def server_snippets(placement: str, dovecot_series: str) -> list[Snippet]:
    dovecot = read(f"dovecot/junk-{dovecot_series}.conf")
    if placement == "lmtp":
        dovecot += read(f"dovecot/lmtp-{dovecot_series}.conf")
    snippets = [
        Snippet("junk.sieve", "Sieve: /etc/dovecot/sieve/junk.sieve", read("dovecot/junk.sieve")),
        Snippet("dovecot.conf", "Dovecot: /etc/dovecot/conf.d/95-mailnb.conf", dovecot),
    ]
    if placement == "exim":
        names = ("main.conf", "acl_check_data.conf")
        return snippets + [Snippet(name, f"Exim: {name}", read(f"exim/{name}")) for name in names]
    for name in ("master.cf", "main.cf"):
        # The empty line is for a file that lacks its last line end when this is appended.
        text = "\n" + read(f"postfix/{placement}.{name}")
        snippets.append(Snippet(name, f"Postfix: /etc/postfix/{name}", text))
    return snippets
