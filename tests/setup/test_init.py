import os
import socket

import pytest

from mailnb.cli.main import build_parser
from mailnb.config.load import load_settings
from mailnb.errors import ConfigError, SourceError
from mailnb.frontends.smtp import check_exposure
from mailnb.setup import host, init
from mailnb.setup.placements import PLACEMENTS, read

pytestmark = pytest.mark.usefixtures("answers")


def run(folder, placement=None, maildirs=(), database=None):
    return "\n".join(init.initialise(folder / "mailnb.toml", placement, maildirs, database))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_placement_gives_settings_and_a_socket_unit_that_agree(tmp_path, placement):
    run(tmp_path, placement)
    settings = load_settings(tmp_path / "mailnb.toml")
    check_exposure(settings)
    address = settings.serve.milter or settings.serve.spamd or settings.serve.listen
    unit = (tmp_path / "snippets/mailnb.socket").read_text()
    assert f"ListenStream={address.removeprefix('lmtp://')}\n" in unit
    assert f"--config {tmp_path}/mailnb.toml" in (tmp_path / "snippets/mailnb.service").read_text()


@pytest.mark.parametrize(("version", "series"), [("2.3.19.1 (9b5)", "2.3"), ("2.4.1-4", "2.4")])
def test_it_prints_the_shipped_files(tmp_path, answers, monkeypatch, version, series):
    answers["dovecot --version"] = version
    monkeypatch.setattr(init._Ports, "_is_free", lambda self, port: True)
    printed = run(tmp_path)
    for name in ("content-filter.main.cf", "content-filter.master.cf"):
        assert read(f"postfix/{name}").strip() in printed
    for name in (f"junk-{series}.conf", "junk.sieve"):
        assert read(f"dovecot/{name}").strip() in printed


def test_ports_in_use_are_avoided_everywhere(tmp_path, answers):
    answers["postconf -Mx"] = "127.0.0.1:10025 inet n - n - - smtpd"
    run(tmp_path)
    port = load_settings(tmp_path / "mailnb.toml").serve.listen.partition(":")[2]
    assert port != "10025"
    assert f"mailnb:[127.0.0.1]:{port}" in (tmp_path / "snippets/main.cf").read_text()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert not init._Ports()._is_free(taken.getsockname()[1])


def test_the_admins_own_rules_are_kept(tmp_path, answers):
    answers["postconf -xh smtpd_end_of_data_restrictions"] = "check_policy_service unix:quota"
    answers["postconf -xh smtpd_milters"] = "unix:dkim"
    answers["postconf -xh content_filter"] = "amavis:[127.0.0.1]:10024"
    answers["dovecot --version"] = "2.3.19"
    answers["doveconf -n"] = "plugin {\n  sieve_before = /etc/first.sieve\n}"
    printed = run(tmp_path / "a")
    assert "=\n    check_policy_service unix:quota,\n    permit_mynetworks" in printed
    assert "  sieve_before2 = /etc/dovecot/sieve/junk.sieve" in printed
    assert "past your content filter, amavis" in printed
    assert "inbound_milters = unix:dkim, $mailnb_milter" in run(tmp_path / "b", "milter")


def test_nothing_is_overwritten(tmp_path):
    run(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match=r"mailnb\.toml exists"):
        run(tmp_path, "milter")
    assert contents(tmp_path) == before

    (tmp_path / "mailnb.toml").unlink()
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match="snippets away"):
        run(tmp_path, "milter")
    assert contents(tmp_path) == before


def test_a_password_is_not_left_for_all_to_read(tmp_path):
    assert "secret" not in run(tmp_path, database="postgresql://mailnb:secret@db.example/mailnb")
    assert (tmp_path / "mailnb.toml").stat().st_mode & 0o007 == 0


@pytest.mark.parametrize("scheme", ["", "sqlite:///"])
def test_a_database_that_the_units_cannot_write_is_pointed_out(tmp_path, scheme):
    printed = run(tmp_path, database=f"{scheme}{tmp_path}/data/model.db")
    assert f"ReadWritePaths={tmp_path}/data " in printed


def test_mailboxes_are_found_and_a_wrong_pattern_is_an_error(tmp_path, answers):
    (tmp_path / "mail/example.org/user/cur").mkdir(parents=True)
    with pytest.raises(SourceError):
        run(tmp_path, maildirs=[f"{tmp_path}/post/{{user}}"])
    answers["doveconf -n"] = f"mail_location = maildir:{tmp_path}/mail/%d/%n"
    assert "Mailboxes  1 in" in run(tmp_path)
    learning = load_settings(tmp_path / "mailnb.toml").learning
    assert learning.maildirs == (f"{tmp_path}/mail/{{domain}}/{{local}}",)


@pytest.mark.parametrize(
    ("doveconf", "pattern"),
    [
        ("mail_location = maildir:/srv/%d/%n:LAYOUT=fs", "/srv/{domain}/{local}"),
        ("mail_home = /srv/%Lu\nmail_location = maildir:~/mail", "/srv/{user}/mail"),
        (
            "mail_location = maildir:~/Maildir\nuserdb {\n  driver = passwd\n}",
            "/home/{user}/Maildir",
        ),
        (
            "mail_driver = maildir\nmail_home = /srv/%{user | domain}/%{user | username}\n"
            "mail_path = %{home}/Maildir",
            "/srv/{domain}/{local}/Maildir",
        ),
        ("mail_location = maildir:~/Maildir\nuserdb {\n  driver = sql\n}", None),
        ("mail_location = maildir:/srv/%1n/%n", None),
        ("mail_location = mbox:~/mail:INBOX=/var/mail/%u", None),
    ],
)
def test_dovecots_mail_location_becomes_a_pattern(doveconf, pattern):
    assert host.pattern_in(doveconf) == pattern


def test_the_service_can_reach_its_files_whatever_the_umask(tmp_path):
    umask = os.umask(0o077)
    try:
        run(tmp_path / "etc/mailnb")
    finally:
        os.umask(umask)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o755), (False, 0o644)}


def test_the_database_may_come_from_its_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("MAILNB_DB", database := str(tmp_path / "model.db"))
    args = build_parser().parse_args(["init", "--config", str(tmp_path / "mailnb.toml")])
    args.handler(args, None)
    assert f'database = "{database}"' in (tmp_path / "mailnb.toml").read_text()
