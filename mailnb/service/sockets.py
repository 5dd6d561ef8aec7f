"""The listening sockets. The supervisor holds them, so they stay open while workers come and go.

An address that is malformed, used twice or not free raises ConfigError.
"""

import contextlib
import logging
import os
import socket
from dataclasses import replace

from mailnb.config.serve import ServeSettings
from mailnb.errors import ConfigError
from mailnb.frontends.address import Address
from mailnb.service.systemd import activated_sockets

_logger = logging.getLogger(__name__)

NO_NEXT_HOP = "The proxy needs a next hop. Give --relay ADDR, or set serve.relay."

Endpoints = dict[str, tuple[Address, socket.socket]]
"""By role: "smtp", "milter", "spamd" or "metrics"."""


def wanted_addresses(serve: ServeSettings) -> dict[str, Address]:
    """Where each role that is switched on should listen."""
    if not serve.relay and (serve.listen != ServeSettings.listen or serve.domains):
        raise ConfigError(NO_NEXT_HOP)
    if not (serve.relay or serve.milter or serve.spamd):
        raise ConfigError("There is nothing to serve. Give --relay, --milter or --spamd.")
    texts = {"smtp": serve.listen} if serve.relay else {}
    others = {"milter": serve.milter, "spamd": serve.spamd, "metrics": serve.metrics}
    texts |= {role: text for role, text in others.items() if text}
    wanted = {role: Address.parse(text) for role, text in texts.items()}
    taken = {_place(Address.parse(serve.relay)): "the next hop"} if serve.relay else {}
    for role, address in wanted.items():
        if address.lmtp and role != "smtp":
            raise ConfigError(
                f"The {role} socket does not speak LMTP. Remove lmtp: from {address}."
            )
        if other := taken.get(_place(address)):
            raise ConfigError(
                f"{address} is the address of both the {role} socket and {other}. "
                "Give each its own."
            )
        taken[_place(address)] = f"the {role} socket"
    return wanted


class Sockets:
    def __init__(self) -> None:
        # Matched by address and not by name, so the open-relay check judges the real socket.
        self._activated = {_place(Address.of(sock)): sock for sock in activated_sockets()}
        self._ours: dict[Address, socket.socket] = {}

    def open(self, serve: ServeSettings) -> Endpoints:
        """A socket for each role. One that is already open at the right address is used again."""
        wanted = wanted_addresses(serve)
        for place in self._activated.keys() - set(map(_place, wanted.values())):
            _logger.warning("systemd listens on %s, but no setting names that address", place)
        mode = int(serve.socket_mode, 8)
        endpoints = {}
        for role, address in wanted.items():
            place = _place(address)
            if place not in self._activated and place not in self._ours:
                self._ours[place] = address.listen(mode)
            endpoints[role] = address, self._activated.get(place) or self._ours[place]
        return endpoints

    def set_mode(self, serve: ServeSettings) -> None:
        """Apply a reloaded `socket_mode` to the sockets that have stayed open."""
        for place in self._ours:
            if place.path:
                with contextlib.suppress(OSError):
                    os.chmod(place.path, int(serve.socket_mode, 8))

    def close_all_but(self, endpoints: Endpoints) -> None:
        needed = {_place(address) for address, _ in endpoints.values()}
        for place in self._ours.keys() - needed:
            self._ours.pop(place).close()
            if place.path:
                with contextlib.suppress(OSError):
                    os.unlink(place.path)


def _place(address: Address) -> Address:
    """One spelling for each socket, whatever is spoken on it."""
    host = address.host.lower()
    return replace(
        address,
        host="127.0.0.1" if host == "localhost" else host,
        path=address.path and os.path.realpath(address.path),
        lmtp=False,
    )
