"""/metrics and /health, served from the supervisor's loop without ever blocking it.

Each connection gets one answer. A client that is slow, or says too much, is dropped.
"""

import contextlib
import selectors
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from http import HTTPStatus

from mailnb.filter import Filter
from mailnb.frontends.counters import Counters, describe
from mailnb.service.child import Child

Page = Callable[[], tuple[HTTPStatus, str]]

_MOST_CLIENTS = 32
_LONGEST_REQUEST = 8192
_CLIENT_SECONDS = 5.0
_STALLED_SECONDS = 5.0
_GAUGES = {
    "database_up": "1 if the database answered when last asked.",
    "model_ready": "1 if the model has had lessons enough to give verdicts.",
    "lessons": "Messages now taught with each label.",
    "recent_verdicts": "Verdicts in the last 30 days, on every host.",
    "recent_corrections": "Users' corrections in the last 30 days.",
    "problems": "Broken plugins and sources, as `mailnb status` lists them.",
    "workers": "Workers that are taking mail.",
}


def model_gauges(model: Filter) -> dict[str, float]:
    """Asks the database, so call it off the event loop."""
    try:
        status = model.status()
    except Exception:  # however a damaged database fails, the worker has mail to see to
        return {"database_up": 0}
    return {
        "database_up": 1,
        "model_ready": int(status.missing is None),
        **{f'lessons{{label="{label}"}}': count for label, count in status.lessons.items()},
        "recent_verdicts": sum(day.spam + day.ham + day.unsure for day in status.days),
        'recent_corrections{to="spam"}': sum(day.to_spam for day in status.days),
        'recent_corrections{to="ham"}': sum(day.to_ham for day in status.days),
        "problems": len(status.problems),
    }


def metrics_page(
    counters: Iterable[Counters], ready: Sequence[Child], restarts: int
) -> tuple[HTTPStatus, str]:
    """`ready` holds the workers that are taking mail."""
    gauges = {"database_up": 0, "workers": len(ready), **(ready[0].report.gauges if ready else {})}
    lines = [
        *Counters.exposition(counters),
        *describe("restarts_total", "counter", "Times that a hung or dead process was replaced."),
        f"mailnb_restarts_total {restarts}",
        *_gauge_lines(gauges),
    ]
    return HTTPStatus.OK, "\n".join(lines) + "\n"


def health_page(ready: Sequence[Child]) -> tuple[HTTPStatus, str]:
    if not any(child.silent_seconds < _STALLED_SECONDS for child in ready):
        return HTTPStatus.SERVICE_UNAVAILABLE, "No worker is taking mail.\n"
    if any(child.report.database_fault for child in ready):
        return HTTPStatus.SERVICE_UNAVAILABLE, "Mail passes unscored: see the log.\n"
    return HTTPStatus.OK, "ok\n"


def _gauge_lines(gauges: Mapping[str, float]) -> Iterator[str]:
    for name, meaning in _GAUGES.items():
        if series := [key for key in gauges if key.partition("{")[0] == name]:
            yield from describe(name, "gauge", meaning)
            yield from (f"mailnb_{key} {gauges[key]}" for key in series)


class MetricsServer:
    """Each socket that it registers with `selector` has, as data, what to call when readable."""

    def __init__(self, selector: selectors.BaseSelector, pages: Mapping[str, Page]) -> None:
        self._selector, self._pages = selector, pages
        self._listener: socket.socket | None = None
        self._clients: dict[socket.socket, tuple[float, bytearray]] = {}

    def listen_on(self, listener: socket.socket | None) -> None:
        if self._listener:
            self._selector.unregister(self._listener)
        self._listener = listener
        if listener:
            self._selector.register(listener, selectors.EVENT_READ, self._accept)

    def drop_slow_clients(self) -> None:
        for client, (deadline, _) in list(self._clients.items()):
            if time.monotonic() > deadline:
                self._drop(client)

    def _accept(self, listener: socket.socket) -> None:
        try:
            client, _ = listener.accept()
        except OSError:
            return
        if len(self._clients) == _MOST_CLIENTS:
            self._drop(next(iter(self._clients)))
        client.setblocking(False)
        self._clients[client] = time.monotonic() + _CLIENT_SECONDS, bytearray()
        self._selector.register(client, selectors.EVENT_READ, self._read)

    def _read(self, client: socket.socket) -> None:
        if client not in self._clients:
            return
        _, request = self._clients[client]
        with contextlib.suppress(OSError):
            request += (received := client.recv(_LONGEST_REQUEST))
            if b"\n\n" in request.replace(b"\r", b""):
                # The answer is far smaller than a socket's buffer, so this does not fall short.
                client.send(self._answer(request.decode("latin-1")))
            elif received and len(request) < _LONGEST_REQUEST:
                return
        self._drop(client)

    def _answer(self, request: str) -> bytes:
        method, _, rest = request.partition(" ")  # RFC 9112 section 3
        page = self._pages.get(rest.partition(" ")[0].partition("?")[0])
        if method not in ("GET", "HEAD"):
            status, text = HTTPStatus.NOT_IMPLEMENTED, "Use GET.\n"
        elif page is None:
            status, text = HTTPStatus.NOT_FOUND, f"Try {' or '.join(self._pages)}.\n"
        else:
            status, text = page()
        body = text.encode()
        head = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\n"
            "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
            f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        )
        return head.encode() + (body if method != "HEAD" else b"")

    def _drop(self, client: socket.socket) -> None:
        del self._clients[client]
        self._selector.unregister(client)
        client.close()
