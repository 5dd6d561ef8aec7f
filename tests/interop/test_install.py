"""The install page, command by command: from a built wheel to a spam in Dovecot's Junk folder.

Every system path is moved under a temporary prefix. systemd's own tools make the user and the
folders there. No systemd runs, so `systemctl` alone is stood in for, by starting each unit's
command with its user and its capabilities.
"""

import configparser
import contextlib
import os
import re
import shlex
import shutil
import smtplib
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from mailnb.setup.samples import sample, samples
from tests.interop.servers import (
    Dovecot,
    Postfix,
    public_folder,
    require,
    require_root,
    running_mailnb,
    wait_until,
)

ROOT = Path(__file__).parents[2]
ABSOLUTE_PATH = re.compile(r"(?<!\S)/")


def shell(script, **options):
    done = subprocess.run(["bash", "-euc", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The project's files as they are now, committed to a repository of their own."""
    git, copy = require("git"), tmp_path_factory.mktemp("repository")
    for name in ("mailnb", "plugins", "deploy"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    identity = "-c user.name=test -c user.email=test@example.org -c commit.gpgsign=false"
    shell(f"{git} init -q && {git} add . && {git} {identity} commit -qm Test", cwd=copy)
    return copy


def test_an_install_from_a_git_url_runs_the_demo_outside_the_checkout(repository, tmp_path):
    """The dependencies are borrowed from this environment: the wheel's test installs them."""
    venv.create(tmp_path / "venv")
    pip = f"{sys.executable} -m pip --python venv/bin/python"
    shell(f"{pip} install --no-deps git+{repository.as_uri()}", cwd=tmp_path)
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = shell("venv/bin/python -c 'import mailnb; print(mailnb.__file__)'", cwd=tmp_path)
    assert where.startswith(str(packages))
    assert "near-twin is caught" in shell("venv/bin/mailnb demo", cwd=tmp_path)


class Host:
    """Runs the page's commands with `prefix` in place of the root folder."""

    def __init__(self, prefix, dovecot, postfix, services):
        self.prefix, self.services, self.users = prefix, services, []
        for folder in ("usr/local/bin", "etc/systemd/system", "etc/dovecot/conf.d"):
            (prefix / folder).mkdir(parents=True, exist_ok=True)
        (prefix / "etc/postfix").symlink_to(postfix.config)
        self.variables = {
            # The system's Python, since an unprivileged user may not reach the one running now.
            "PATH": f"{prefix}/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "MAILNB_CONFIG": f"{prefix}/etc/mailnb/mailnb.toml",
            "MAILNB_DB": f"{prefix}/var/lib/mailnb/model.db",
            "MAIL_CONFIG": str(postfix.config),
            "CONFIG_FILE": str(dovecot.config),
        }

    def moved(self, text):
        return ABSOLUTE_PATH.sub(f"{self.prefix}/", text)

    def run(self, block):
        block, _, units = block.partition("systemctl enable --now ")
        script = re.sub(r"(?m)^systemd-\w+", rf"\g<0> --root={self.prefix}", self.moved(block))
        printed = shell(script, cwd=self.prefix, env=os.environ | self.variables)
        for unit in units.split():
            self.start(unit)
        return printed

    def start(self, name):
        unit = configparser.ConfigParser(strict=False, interpolation=None)
        unit.read(self.prefix / f"etc/systemd/system/{name}.service")
        service = unit["Service"]
        accounts = (self.prefix / "etc/passwd").read_text()
        uid, gid = re.search(rf"(?m)^{service['User']}:x:(\d+):(\d+):", accounts).groups()
        granted = service.get("AmbientCapabilities", "").lower().replace("cap_", ",+")
        command = [require("setpriv"), f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
        command += [f"--inh-caps=-all{granted}", f"--ambient-caps=-all{granted}"]
        command += shlex.split(service["ExecStart"])
        self.services.enter_context(running_mailnb(command=command, env=self.variables, cwd="/"))
        self.users.append(int(uid))


def test_the_install_page(repository):
    require_root()
    require("systemd-sysusers")
    install, services, sieve, hand_over, check = re.findall(
        r"(?s)```sh\n(.*?)```", (ROOT / "docs/install.md").read_text()
    )
    with (
        public_folder() as prefix,
        Dovecot(extra=f"!include_try {prefix}/etc/dovecot/conf.d/*.conf") as dovecot,
        Postfix(dovecot.transport) as postfix,
        contextlib.ExitStack() as running,
    ):
        with dovecot.imap() as client:
            for label, raw in samples(40):
                folder = "Junk" if label == "spam" else "INBOX"
                client.append(folder, r"\Seen", '"01-Jan-2024 12:00:00 +0000"', raw)
        shell(f"{sys.executable} -m pip wheel --no-deps {repository}", cwd=prefix)
        [wheel] = prefix.glob("*.whl")
        host = Host(prefix, dovecot, postfix, running)

        printed = host.run(install.replace("pip install .", f"pip install {wheel.name}"))
        assert f"Mailboxes  1 in {dovecot.pattern}" in printed
        assert services.partition("\n")[2] in printed
        snippet = prefix / "etc/mailnb/snippets/dovecot.conf"
        snippet.write_text(host.moved(snippet.read_text()))

        host.run(services)
        assert len(host.users) == 2 and 0 not in host.users
        wait_until(lambda: "40 ham, 40 spam" in host.run("mailnb status || true"), "the import")
        host.run(sieve)
        host.run(hand_over)
        wait_until(lambda: "FAIL" not in host.run("mailnb doctor || true"), "Postfix's reload")
        assert "warn" not in host.run(check)

        outside = ("127.0.0.2", 0)  # not in Postfix's own networks
        with smtplib.SMTP("127.0.0.1", postfix.port, "example.net", source_address=outside) as smtp:
            for label in ("spam", "ham"):
                smtp.sendmail("sender@example.net", ["user@example.org"], sample(label, 500))
        for folder, verdict in (("Junk", b"Yes"), ("INBOX", b"No")):
            stored = dovecot.wait_for(folder, count=41)
            assert sum(b"\nX-Spam: %b\n" % verdict in raw for raw in stored) == 1

        owners = {path.stat().st_uid for path in (prefix / "var/lib/mailnb").iterdir()}
        assert owners == set(host.users)
        assert "near-twin is caught" in host.run("mailnb demo")
