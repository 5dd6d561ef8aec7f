import re

from mailnb.mail.message import Message
from mailnb.setup.samples import quiet_spam, sample, samples
from tests.interop.servers import run_mailnb


def test_the_demo_catches_the_twin_and_leaves_nothing_behind(tmp_path):
    variables = {"TMPDIR": str(tmp_path), "MAILNB_DB": f"{tmp_path}/own.db"}
    printed = run_mailnb("demo", env=variables).stdout
    assert re.findall(r"(?m)^ +(Inbox|Junk) ", printed) == [
        "Inbox",
        "Junk",
        "Inbox",
        "Junk",
        "Inbox",
    ]
    assert list(tmp_path.iterdir()) == []


def test_samples_are_repeatable_and_distinct():
    mails = [raw for _, raw in samples(500)] + [quiet_spam(number) for number in range(20)]
    assert len({Message(raw).identity for raw in mails}) == len(mails)
    assert mails[:2] == [sample("ham", 0), sample("spam", 0)]
    assert not any(re.search(rb"[{|}]", raw) for raw in mails)
