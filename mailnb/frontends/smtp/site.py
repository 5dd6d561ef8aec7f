"""What the sessions of one listener share, worked out once from the settings.

A setting that cannot be used raises ConfigError.
"""

import logging

from mailnb.frontends.address import Address
from mailnb.frontends.gate import Gate
from mailnb.frontends.smtp.connector import Connector
from mailnb.frontends.smtp.envelope import Domains
from mailnb.frontends.smtp.hop import LinkError
from mailnb.frontends.smtp.peers import Peers
from mailnb.frontends.smtp.tls import Certificate

_logger = logging.getLogger(__name__)


class Site:
    def __init__(self, gate: Gate, address: Address) -> None:
        smtp = gate.settings.smtp
        self.gate = gate
        self.limits = gate.settings.limits
        self.lmtp = address.lmtp
        self.connector = Connector(gate.settings)
        self.domains = Domains(gate.settings.serve.domains)
        self.xforward_from = Peers(smtp.xforward_from)
        self.xclient_from = Peers(smtp.xclient_from)
        self.proxy_from = Peers(smtp.proxy_from)
        self.certificate = Certificate(smtp.certificate, smtp.key) if smtp.certificate else None
        # SMTP has one reply for a message. Were one of LMTP's a failure, any single reply would
        # either lose that copy or repeat the others, so the client is asked to send them apart.
        self.most_recipients = (
            1 if self.connector.address.lmtp and not self.lmtp else self.limits.recipients
        )

    def complain(self, error: LinkError) -> None:
        """Log an outage now and then, not for every client that meets it."""
        if self.gate.is_news("next hop"):
            _logger.warning("The next hop, %s, %s", self.connector.address, error)
