import socket
import stat

import pytest

from mailnb.errors import ConfigError
from mailnb.frontends.address import Address


@pytest.mark.parametrize(
    ("text", "address", "local"),
    [
        ("127.0.0.1:25", Address("127.0.0.1", 25), True),
        ("localhost:25", Address("localhost", 25), True),
        ("[::1]:25", Address("::1", 25), True),
        ("[::]:25", Address("::", 25), False),
        ("0.0.0.0:25", Address("0.0.0.0", 25), False),
        ("localhost.example.org:25", Address("localhost.example.org", 25), False),
        ("lmtp://mail.example.org:24", Address("mail.example.org", 24, lmtp=True), False),
        ("unix:/run/a b:é", Address(path="/run/a b:é"), True),
        ("lmtp:unix:/run/lmtp", Address(path="/run/lmtp", lmtp=True), True),
    ],
)
def test_each_form_is_read_and_written(text, address, local):
    assert Address.parse(f" {text} ") == address
    assert str(address) == text
    assert address.is_local is local


@pytest.mark.parametrize(
    "text",
    [
        *("", "25", ":25", "host", "host:", "host:smtp", "host:65536", "host:-1", "::1:25"),
        *("[]:25", "unix:", "lmtp://", "smtp://host:25", "/run/lmtp", "unix:a\0b", "a b:25"),
    ],
)
def test_a_malformed_address_is_shown_the_right_forms(text):
    with pytest.raises(ConfigError, match="HOST:PORT"):
        Address.parse(text)


def test_a_busy_port_names_the_remedy():
    with Address("127.0.0.1", 0).listen() as first, pytest.raises(ConfigError, match="Stop the"):
        Address(*first.getsockname()).listen()


def test_a_unix_socket_is_taken_over_only_once_abandoned(tmp_path):
    path = tmp_path / "s"
    address = Address(path=str(path))
    with address.listen(0o600):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        with pytest.raises(ConfigError, match="Stop the"):
            address.listen()
    with address.listen(), socket.socket(socket.AF_UNIX) as client:
        client.connect(str(path))


def test_a_file_in_the_way_is_left_alone(tmp_path):
    (tmp_path / "s").write_text("precious")
    with pytest.raises(ConfigError):
        Address(path=str(tmp_path / "s")).listen()
    assert (tmp_path / "s").read_text() == "precious"
