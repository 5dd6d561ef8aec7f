"""Trained on half of a public corpus, the proxy relays the other half to Postfix's smtp-sink."""

import os
import re
import smtplib

from tests.frontends.smtp.rig import unstamped
from tests.interop.servers import (
    free_port,
    is_listening,
    public_folder,
    require,
    run_mailnb,
    running_mailnb,
)
from tests.interop.servers.support import Child


def without_spam_headers(raw):
    head, blank, body = (b"\r\n" + raw).partition(b"\r\n\r\n")
    fields = re.split(rb"(?=\r\n[^ \t])", head)
    kept = [field for field in fields if not re.match(rb"(?i)\r\nx-spam[^ :]*\s*:", field)]
    return (b"".join(kept) + blank + body)[2:]


def test_half_the_corpus_arrives_byte_for_byte(public_corpus):
    corpus = public_corpus("spamassassin")
    index = [line.split(maxsplit=1) for line in (corpus / "index").read_text().splitlines()]
    sink, proxy = free_port(), free_port()
    with public_folder() as folder:
        known, dump, db = folder / "index", folder / "sink" / "dump", folder / "model.db"
        known.write_text("".join(f"{label} {corpus / path}\n" for label, path in index[0::2]))
        run_mailnb("train", "--db", db, "--index", known)
        labels, paths = zip(*index[1::2], strict=True)
        sent = [re.sub(rb"\r\n|\r|\n", b"\r\n", (corpus / path).read_bytes()) for path in paths]

        dump.parent.mkdir()
        dump.parent.chmod(0o777)
        as_nobody = ["-u", "nobody"] if os.geteuid() == 0 else []
        command = [require("smtp-sink"), *as_nobody, "-D", dump, f"127.0.0.1:{sink}", 10]
        server = Child(command, folder / "log")
        addresses = ["--listen", f"127.0.0.1:{proxy}", "--relay", f"127.0.0.1:{sink}"]
        try:
            server.wait_until(lambda: is_listening(sink), "smtp-sink")
            with (
                running_mailnb("serve", "--db", db, *addresses, ready=[proxy]),
                smtplib.SMTP("127.0.0.1", proxy, "client.example.net", 60) as client,
            ):
                for raw in sent:
                    client.sendmail("sender@example.net", ["user@example.org"], raw)
        finally:
            server.stop()
        # smtp-sink writes LF for CRLF, headers of its own above a message and an empty line below.
        entries = re.split(rb"(?m)^X-Client-Addr: (?s:.*?)^(?=X-Spam: )", dump.read_bytes())[1:]
    received = [entry[:-1].replace(b"\n", b"\r\n") for entry in entries]

    for raw, arrived in zip(sent, received, strict=True):
        ended = raw if raw.endswith(b"\r\n") else raw + b"\r\n"
        assert unstamped(arrived) == without_spam_headers(ended)
    filed = [label for label, raw in zip(labels, received, strict=True) if raw[8:11] == b"Yes"]
    assert filed.count("spam") > 0.9 * labels.count("spam")
    assert filed.count("ham") < 0.005 * labels.count("ham")
