"""Connections to the next hop that are ready for MAIL: made, greeted, secured, and kept for reuse.

It fails closed. If TLS or the hand-over of the client's address is configured and the next hop
declines it, there is no connection, only a LinkError.
"""

import asyncio
import socket
import time
from functools import partial

from mailnb.config import Settings
from mailnb.errors import ConfigError, MailnbError
from mailnb.frontends.address import Address
from mailnb.frontends.smtp.hop import Hop, LinkError, quote
from mailnb.frontends.smtp.peers import Client
from mailnb.frontends.smtp.tls import verifying_context
from mailnb.text import printable

# As short as Postfix's own connection cache, because an idle connection occupies a server process.
_SPARE_SECONDS = 2.0
# A server may take up a new configuration only with a new connection.
_OLDEST_SPARE_SECONDS = 60.0
_PROBE_CLIENT = Client("192.0.2.1", 1025)  # RFC 5737: an address that nobody has


class Connector:
    def __init__(self, settings: Settings) -> None:
        self.address = Address.parse(settings.serve.relay)
        self.hostname = settings.smtp.hostname or socket.gethostname()
        self.hands_over = settings.smtp.forward_client != "none"
        """Whether a connection stands for one client, so that no other may use it."""
        self._smtp = smtp = settings.smtp
        self._tls = verifying_context(smtp.relay_ca) if smtp.relay_tls else None
        self._tls_name = smtp.relay_tls_name or self.address.host
        if self._tls and not self._tls_name:
            raise ConfigError("TLS over a Unix socket needs a name: set smtp.relay_tls_name.")
        self._spare: list[Hop] = []
        self._keeps_spares = not self.hands_over

    def take_spare(self) -> Hop | None:
        while self._spare:
            hop = self._spare.pop()
            if not hop.failure:
                hop.resume()
                return hop
        return None

    def give_back(self, hop: Hop) -> None:
        """Take a connection that is between transactions."""
        is_young = time.monotonic() - hop.opened < _OLDEST_SPARE_SECONDS
        if self._keeps_spares and is_young and not hop.has_refused and not hop.failure:
            hop.park(_SPARE_SECONDS)
            self._spare.append(hop)
        else:
            hop.quit()

    def close(self) -> None:
        self._keeps_spares = False
        while hop := self.take_spare():
            hop.quit()

    async def connect(self, client: Client, helo: str) -> Hop:
        """Open a new connection on behalf of a client that calls itself `helo`."""
        if not self.hands_over:
            helo = self.hostname
        elif not client.address:
            raise LinkError("must be told the client's address, which is unknown")
        loop, address = asyncio.get_running_loop(), self.address
        make = partial(Hop, self._smtp.relay_reply_seconds)
        try:
            async with asyncio.timeout(self._smtp.relay_connect_seconds):
                if address.path:
                    _, hop = await loop.create_unix_connection(make, address.path)
                else:
                    _, hop = await loop.create_connection(make, address.host, address.port)
                try:
                    await self._introduce(hop, client, helo)
                except BaseException:
                    hop.abort("was given up on")
                    raise
        except TimeoutError:
            raise LinkError("did not answer in time", timed_out=True) from None
        except (OSError, UnicodeError) as error:
            raise LinkError(f"cannot be reached: {printable(str(error))}") from error
        return hop

    async def _introduce(self, hop: Hop, client: Client, helo: str) -> None:
        if self._smtp.forward_client == "proxy":
            hop.send(client.proxy_header(), replies=0)
        _expect(b"220", await hop.reply(), "the connection")
        await self._hello(hop, helo)
        if self._tls:
            if "STARTTLS" not in hop.extensions:
                raise LinkError("does not offer STARTTLS, which smtp.relay_tls requires")
            _expect(b"220", await hop.ask(b"STARTTLS\r\n"), "STARTTLS")
            await hop.start_tls(self._tls, self._tls_name)
            await self._hello(hop, helo)  # RFC 3207 4.2
        if self._smtp.forward_client == "xclient":
            offered = hop.extensions.get("XCLIENT", "").split()
            if "ADDR" not in offered:
                raise LinkError(
                    "does not offer XCLIENT ADDR, which smtp.forward_client requires "
                    "(in Postfix, see smtpd_authorized_xclient_hosts)"
                )
            for command in client.xclient_commands(offered):
                _expect(b"220", await hop.ask(command), "XCLIENT")
            await self._hello(hop, helo)

    async def _hello(self, hop: Hop, name: str) -> None:
        verb = "LHLO" if self.address.lmtp else "EHLO"
        argument = f" {name}\r\n".encode(errors="surrogateescape")
        reply = await hop.ask(verb.encode() + argument)
        # RFC 5321 3.2. But after a PROXY header, this may be the refusal of that header.
        if reply.startswith(b"50") and not self.address.lmtp and not self.hands_over:
            reply = await hop.ask(b"HELO" + argument)
        _expect(b"250", reply, f"{verb} (or what came before it)" if self.hands_over else verb)
        lines = reply.upper().decode("ascii", "replace").split("\r\n")[1:-1]
        hop.extensions = dict(line[4:].strip().partition(" ")[::2] for line in lines)


def _expect(code: bytes, reply: bytes, what: str) -> None:
    if not reply.startswith(code):
        raise LinkError(f"refused {what}: {quote(reply)}")


async def probe(settings: Settings) -> dict[str, str]:
    """Connect as the proxy would, send no mail, and return the next hop's extensions.

    Raises MailnbError, naming the step that failed.
    """
    connector = Connector(settings)
    try:
        hop = await connector.connect(_PROBE_CLIENT, connector.hostname)
    except LinkError as error:
        raise MailnbError(f"The next hop, {connector.address}, {error}.") from error
    hop.quit()
    return hop.extensions
