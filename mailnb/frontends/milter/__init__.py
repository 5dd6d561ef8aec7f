"""The milter front end, for Postfix and Sendmail."""

import socket

from mailnb.frontends import Listener
from mailnb.frontends.address import Address
from mailnb.frontends.gate import Gate
from mailnb.frontends.milter.server import MilterSession
from mailnb.frontends.session import SessionListener


async def start(gate: Gate, sock: socket.socket, address: Address) -> Listener:
    listener = SessionListener(gate, sock)
    await listener.serve(MilterSession)
    return listener
