"""Refuse to be an open relay.

Mail servers relay for loopback, which is where our connections come from. So wherever outsiders
can reach us, the next hop must learn who they really are. Anything else raises ConfigError.
"""

from mailnb.config import Settings
from mailnb.errors import ConfigError
from mailnb.frontends.address import Address


def check_exposure(settings: Settings, listener: Address | None = None) -> None:
    """Check the proxy on `listener`, by default the configured one."""
    smtp = settings.smtp
    listener = listener or Address.parse(settings.serve.listen)
    if smtp.forward_client != "none":
        return
    if not listener.is_local:
        cause = f"Other hosts can reach {listener}"
    elif smtp.proxy_from or smtp.xclient_from:
        setting = "proxy_from" if smtp.proxy_from else "xclient_from"
        cause = f"smtp.{setting} lets outside clients reach {listener}"
    else:
        return
    raise ConfigError(
        f"{cause}, and the next hop would take them all for this host: an open relay. "
        'Listen on loopback behind your mail server, or set smtp.forward_client to "proxy" or '
        '"xclient" so that the next hop sees their real addresses.'
    )
