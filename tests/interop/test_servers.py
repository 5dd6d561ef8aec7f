"""The harnesses themselves: a failure here is no fault of mailnb's."""

from tests.interop.servers import Dovecot, Postfix

SIEVE = 'require "fileinto"; if header :is "Subject" "junk" { fileinto "Junk"; }'


def test_mail_goes_through_postfix_and_sieve_into_a_folder():
    with Dovecot(sieve=SIEVE) as dovecot, Postfix(dovecot.transport) as postfix:
        postfix.send(b"Subject: junk\r\n\r\nHello\r\n")
        [stored] = dovecot.wait_for("Junk")
        assert stored.endswith(b"\nHello\n")
        with dovecot.imap("user@example.org") as client:
            assert client.select("Junk") == ("OK", [b"1"])
