"""The client's side of the spamd protocol, as raw bytes."""

import contextlib
import socket

from tests.frontends.milter_client import connect


def spamd_request(command, raw, *headers, version="1.5"):
    lines = [f"{command} SPAMC/{version}", *headers, f"Content-length: {len(raw)}", "", ""]
    return "\r\n".join(lines).encode() + raw


def read_to_end(sock):
    with sock.makefile("rb") as incoming:
        return incoming.read()


def exchange(address, request, *, half_close=True):
    with connect(address) as sock:
        sock.sendall(request)
        if half_close:
            with contextlib.suppress(OSError):  # the server may have answered and gone already
                sock.shutdown(socket.SHUT_WR)
        return read_to_end(sock)
