"""systemd's side of the service: notices and inherited sockets. Elsewhere, both do nothing."""

import contextlib
import os
import socket

_FIRST_DESCRIPTOR = 3


def notify(state: str) -> None:
    """Send a notice such as "READY=1", as sd_notify(3) does. Never blocks and never raises."""
    if not (path := os.environ.get("NOTIFY_SOCKET")):
        return
    if path.startswith("@"):
        path = "\0" + path[1:]
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        sock.sendto(state.encode(errors="replace"), socket.MSG_DONTWAIT, path)


def activated_sockets() -> list[socket.socket]:
    """Take the sockets that a socket unit opened for us, as sd_listen_fds(3) does."""
    count = os.environ.pop("LISTEN_FDS", "0")
    if os.environ.pop("LISTEN_PID", "") != str(os.getpid()):
        return []
    sockets = [socket.socket(fileno=_FIRST_DESCRIPTOR + index) for index in range(int(count))]
    for sock in sockets:
        sock.set_inheritable(False)
        sock.setblocking(False)
    return sockets
