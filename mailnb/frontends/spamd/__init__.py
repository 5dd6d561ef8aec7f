"""The spamd front end, for spamc, Exim and anything else that speaks to SpamAssassin."""

import socket

from mailnb.frontends import Listener
from mailnb.frontends.address import Address
from mailnb.frontends.gate import Gate
from mailnb.frontends.session import SessionListener
from mailnb.frontends.spamd.server import SpamdSession


async def start(gate: Gate, sock: socket.socket, address: Address) -> Listener:
    listener = SessionListener(gate, sock)
    await listener.serve(SpamdSession)
    return listener
