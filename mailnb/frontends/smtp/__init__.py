"""The SMTP and LMTP proxy. It has no queue: 250 after the final dot is the next hop's own reply.

    listener   accepts connections, and drains them
    session    one client's commands, on `overrides`, our changes to aiosmtpd
    delivery   one message, from DATA to the final reply
    relay      one client's transaction at the next hop, over a `hop` made by the `connector`

Any failure of ours, or of the link to the next hop, is a 4xx reply.
"""

from mailnb.frontends.smtp.connector import probe
from mailnb.frontends.smtp.exposure import check_exposure
from mailnb.frontends.smtp.listener import start

__all__ = ["check_exposure", "probe", "start"]
