"""Made-up mail for the demonstration and for tests. It says nothing about accuracy on real mail.

The same arguments always give the same bytes. In a template, {a|b} stands for one of its choices.
"""

import random
import re
from collections.abc import Iterator
from email.utils import formatdate
from textwrap import fill
from typing import NamedTuple

from mailnb.mail.labels import Label

RECIPIENT = "user@example.org"
_FIRST_DATE = 1_700_000_000
_CHOICE = re.compile(r"\{([^{}]*)\}")
_DAY = "{Monday|Tuesday|Wednesday|Thursday|Friday}"


class _Template(NamedTuple):
    sender: str
    subject: str
    sentences: str  # one a line; a message leaves one out


_HAM = (
    _Template(
        "{Planning|Facilities|Design} team <{planning|office|projects}@example.org>",
        f"{{Agenda|Notes|Room change}} for {_DAY}'s {{meeting|review|workshop}}",
        f"""Hello all, we meet on {_DAY} at {{nine|ten|two|half past three}} in the small room.
        The {{draft|agenda|budget sheet|schedule}} is in the shared folder, with my comments.
        Could you {{read|check|finish}} the {{second section|open questions|figures}} before then?
        We agreed last week to {{postpone|shorten|repeat}} the {{survey|migration|training}}.
        {{Thanks|Many thanks|See you there}}, and tell me if the time does not suit you.""",
    ),
    _Template(
        "{Developers|Maintainers} list <{dev|patches}@lists.example.net>",
        "Re: {[PATCH]|[dev]} {fix|simplify|document} the {parser|scheduler|cache|build script}",
        """I {tried|reviewed|rebased} the patch on the {stable|main|release} branch.
        The {timeout|leak|warning} only appears when the {queue|buffer|directory} is empty.
        Perhaps we should {add a test|split the function|keep the old name} first.
        It {builds|passes|still fails} on my {laptop|server} with the {older|newer} compiler.
        I will send a second version {tonight|tomorrow|after the release}.""",
    ),
    _Template(
        "{Book club|Choir|Allotment society} <{secretary|members}@club.example.net>",
        "{Plans|Lifts|Photos} for {Saturday|Sunday|the weekend|the summer outing}",
        """It was lovely to see everyone {last night|on Sunday|at the rehearsal}.
        Shall we {walk by the river|meet at the station|have lunch} if the weather holds?
        I can bring {soup|a cake|folding chairs|the spare keys}, and have room for two in the car.
        The {library|hall|garden} closes at {five|six|seven}, so let us not be late.
        Let me know what you think, {there is no hurry|by the weekend if you can}.""",
    ),
    _Template(
        "{Accounts|Orders|Workshop} <{accounts|orders}@supplier.example.com>",
        "{Receipt|Delivery note|Statement} for order {10|27|43|68}{14|35|52|89}",
        f"""Thank you for your order of {{paper|cables|shelving|printer toner}}.
        The parcel left our warehouse today and should reach you on {_DAY}.
        We have {{received your payment|noted the new address|corrected the quantity}}.
        The {{receipt|statement}} is for your records, and there is nothing you need to do.
        If anything is {{missing|damaged}}, reply to this message and we will put it right.""",
    ),
)

_SPAM = (
    _Template(
        "{Prize|Claims|Awards} Department <{winner|claims|notice}@{lucky|jackpot}.example>",
        "{CONGRATULATIONS|FINAL NOTICE|You have WON}!!! {Claim|Collect} your {prize|cash}",
        """Your address has WON {$500,000|$1,000,000|$2,500,000} in our international lottery!
        To {claim|release} your {prize|winnings}, send your full name and bank details NOW.
        A small {processing|courier|insurance} fee is 100% refundable, GUARANTEED.
        Click http://{lucky|jackpot}.example/claim?id={731|904|268} within {24|48} hours!
        Keep this {notice|award} strictly confidential, dear lucky winner.""",
    ),
    _Template(
        "{Online|Discount|Express} Pharmacy <{sales|deals|promo}@{pills|meds}.example>",
        "{Save|Get} {70|80|90}% on {pills|miracle weight loss|best meds} - {ACT NOW|today only}",
        """{Cheap|Genuine|Powerful} pills with NO prescription and FREE worldwide shipping!
        Lose {10|20|30} pounds in {7|14} days with this {amazing|secret|miracle} formula.
        Buy now at http://{pills|meds}.example/{offer|buy|sale} and get a FREE bonus!
        Limited time offer, {lowest prices|satisfaction|instant results} guaranteed!!!
        To be removed from our special offers, click here.""",
    ),
    _Template(
        "{Security|Mailbox|Billing} Alert <{verify|alert|no-reply}@{secure|login}-check.example>",
        "{URGENT|Action required|Warning}: your {account|mailbox|card} is {suspended|locked}",
        """Dear valued customer, we detected {unusual|unauthorized} activity on your account!
        {Verify|Confirm} your password immediately or lose access PERMANENTLY.
        Click here: http://{secure|login}-check.example/{verify|unlock|signin} to restore it.
        Failure to act within {12|24} hours will result in {termination|deletion}.
        Enter your credit card number to {validate|confirm} your identity.""",
    ),
    _Template(
        "{Wealth|Crypto|Profit} {Insider|System} <{vip|earn|invest}@{riches|coins}.example>",
        "{Earn|Make} {$900|$3,000|$7,500} a {day|week} from home{!|!!!}",
        """Our {secret|automatic|proven} trading system turns $250 into {$10,000|$50,000} FAST!
        No experience needed, no risk, {huge|unlimited|instant} profits GUARANTEED.
        Only {3|7|12} VIP places left: http://{riches|coins}.example/{join|start|vip}
        Be your own boss and {get rich|quit your job|become a millionaire} this year!
        Act now, this exclusive offer expires at midnight!""",
    ),
)

# A pitch in the voice of ordinary mail, which a model taught only the templates above lets in.
_QUIET_SPAM = _Template(
    "Directory office <listings@trade-register.example>",
    "Draft of your entry in the trade register",
    """Hello, we have the draft of your entry in the regional trade register.
    Could you check the address and the figures before {Tuesday|Thursday}?
    The listing renews yearly for three editions, at the rate shown on the second sheet.
    Sign the form and return it, and we will send the statement after publication.
    Thanks, and let me know if anything is missing.""",
)


def sample(label: Label, number: int) -> bytes:
    """One message, with CRLF line ends. Each number gives a different one."""
    chance = random.Random(f"{label} {number}")
    templates = _HAM if label == "ham" else _SPAM
    template = templates[number % len(templates)]
    sentences = template.sentences.splitlines()
    del sentences[chance.randrange(len(sentences))]
    return _compose(template._replace(sentences="\n".join(sentences)), number, chance)


def samples(count: int, start: int = 0) -> Iterator[tuple[Label, bytes]]:
    """`count` messages of each label, in turn, numbered from `start`."""
    for number in range(start, start + count):
        yield "ham", sample("ham", number)
        yield "spam", sample("spam", number)


def quiet_spam(number: int) -> bytes:
    """A spam unlike any of `samples`. Those with other numbers are its near-twins."""
    return _compose(_QUIET_SPAM, number, random.Random(f"quiet {number}"))


def _compose(template: _Template, number: int, chance: random.Random) -> bytes:
    sender, subject, text = (
        _CHOICE.sub(lambda choices: chance.choice(choices[1].split("|")), part) for part in template
    )
    domain = sender.rpartition("@")[2].rstrip(">")
    message = (
        f"From: {sender}\nTo: {RECIPIENT}\nSubject: {subject}\n"
        f"Date: {formatdate(_FIRST_DATE + number * 3600 + chance.randrange(3600))}\n"
        f"Message-ID: <{chance.getrandbits(64):016x}@{domain}>\n"
        "MIME-Version: 1.0\nContent-Type: text/plain; charset=utf-8\n\n"
        f"{fill(' '.join(text.split()), break_on_hyphens=False)}\n\n"
        f"Reference {chance.randrange(10**6):06}\n"
    )
    return message.replace("\n", "\r\n").encode()
