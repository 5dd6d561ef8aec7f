"""Ask the local Postfix and Dovecot how they are set up. It only reads, and never raises."""

import os
import re
import shutil
import subprocess

from mailnb.frontends.address import Address

USUAL_MAILDIRS = (
    "/var/vmail/{domain}/{local}/Maildir",
    "/var/vmail/{domain}/{local}",
    "/var/mail/vhosts/{domain}/{local}",
    "/home/{user}/Maildir",
)
# Dovecot 2.3's variables, then 2.4's.
_VARIABLES = {
    r"%L?d|%\{(user *\| *)?domain[^}]*\}": "{domain}",
    r"%L?n|%\{(user *\| *)?username[^}]*\}": "{local}",
    r"%L?u|%\{user[^}]*\}": "{user}",
}


def find_program(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")


def _ask(program: str, *arguments: str) -> str:
    """What a program prints, or "" if it is absent or fails."""
    if not (path := find_program(program)):
        return ""
    try:
        done = subprocess.run([path, *arguments], capture_output=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()


def postfix_setting(name: str) -> str:
    return _ask("postconf", "-xh", name)


def postfix_configuration() -> str:
    """The settings of main.cf and the services of master.cf, one a line."""
    return f"{_ask('postconf', '-nx')}\n{_ask('postconf', '-Mx')}".strip()


def postfix_filters_at(listener: Address) -> dict[str, str]:
    """The filters in force for mail that Postfix takes at `listener`, if it listens there."""
    names = ("25", "smtp") if listener.port == 25 else (str(listener.port),)
    for service in _ask("postconf", "-Mx").splitlines():
        name, kind = service.split()[:2]
        if kind == "inet" and name.rpartition(":")[2] in names:
            options = dict(re.findall(r"-o\s*\{?\s*(\w+)\s*=[ \t]*(?!-o)([^\s}]*)", service))
            keys = ("content_filter", "smtpd_proxy_filter")
            return {key: options[key] if key in options else postfix_setting(key) for key in keys}
    return {}


def dovecot_series() -> str:
    """Which of the two configuration languages applies: "2.3", "2.4", or "" without Dovecot."""
    version = _ask("dovecot", "--version")
    return version and ("2.3" if re.match(r"2\.[0-3]\.", version) else "2.4")


def dovecot_scripts_before() -> int:
    """How many of Dovecot 2.3's numbered `sieve_before` settings are taken."""
    return len(re.findall(r"^ *sieve_before\d* = ", _ask("doveconf", "-n"), re.MULTILINE))


def dovecot_maildirs() -> str | None:
    return pattern_in(_ask("doveconf", "-n"))


def pattern_in(doveconf: str) -> str | None:
    """The Maildirs that the output of `doveconf -n` describes, unless they are known per user."""
    location = re.search(r"^mail_location = maildir:([^:\n]+)", doveconf, re.MULTILINE)
    if re.search(r"^mail_driver = maildir", doveconf, re.MULTILINE):
        location = re.search(r"^mail_path = (.+)", doveconf, re.MULTILINE)
    if not location:
        return None
    home = "%h"
    if found := re.search(r"\b(?:mail_)?home ?= ?((?:%\{[^}]*\}|\S)+)", doveconf):
        home = found[1]
    elif re.search(r"driver = passwd$|^userdb passwd \{", doveconf, re.MULTILINE):
        home = "/home/%u"
    pattern = re.sub(r"^(~|%h|%\{home\})", lambda _: home, location[1])
    for variable, placeholder in _VARIABLES.items():
        pattern = re.sub(variable, placeholder, pattern)
    return None if "%" in pattern else pattern
