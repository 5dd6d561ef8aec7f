"""One connection to the next hop: bytes out, replies in.

Silence past the timeout, a closed connection, and a reply that is malformed or that nobody asked
for all end the connection for good. Whoever waits on it then gets a LinkError.
"""

import asyncio
import re
import ssl
import time
from collections import deque
from typing import cast

from mailnb.errors import MailnbError
from mailnb.frontends.smtp.deadline import Deadline
from mailnb.text import printable

_REPLY_LINE = re.compile(rb"[2-5]\d\d(?:[ -][^\r\0]*)?")  # RFC 5321 4.2
_LONGEST_REPLY = 64 * 1024


class LinkError(MailnbError):
    """The next hop gave no usable answer. The text completes "The next hop ..."."""

    def __init__(self, problem: str, *, timed_out: bool = False) -> None:
        super().__init__(problem)
        self.timed_out = timed_out


def quote(reply: bytes) -> str:
    """A reply's last line, for a log or an error."""
    return printable(reply.rstrip().rpartition(b"\n")[2], 200)


class Hop(asyncio.Protocol):
    """Replies are returned as they came, each line ending in CRLF."""

    _transport: asyncio.Transport

    def __init__(self, timeout: float) -> None:
        self.extensions: dict[str, str] = {}
        """Each keyword of the last EHLO reply, with its arguments."""
        self.failure: LinkError | None = None
        self.has_refused = False
        """Servers count refusals against a connection, so the next client must not inherit it."""
        self.has_delivered = False
        self.opened = time.monotonic()
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._deadline = Deadline(self._expire)
        self._waiter: asyncio.Future[None] | None = None
        self._replies: deque[bytes] = deque()
        self._owed = 1  # the greeting
        self._lines = self._partial_line = b""
        self._congested = False

    def send(self, data: bytes, replies: int = 1) -> None:
        """Write `data`, to which so many `replies` are due."""
        if self._transport.is_closing():
            self.abort("closed the connection")
        if self.failure:
            raise self.failure
        self._owed += replies
        self._transport.write(data)

    async def reply(self) -> bytes:
        while not self._replies:
            await self._news()
        self._deadline.suspend()
        return self._replies.popleft()

    async def ask(self, command: bytes) -> bytes:
        self.send(command)
        return await self.reply()

    async def drain(self) -> None:
        """Wait until the next hop is ready for more, and in any case let other sessions run."""
        await asyncio.sleep(0)
        while self._congested:
            await self._news()
        self._deadline.suspend()

    async def start_tls(self, context: ssl.SSLContext, name: str) -> None:
        # RFC 3207 4.2: nothing sent in the clear may be taken for a reply under TLS.
        if self.failure or self._lines or self._partial_line:
            raise self.abort("sent more than its reply to STARTTLS")
        secured = await self._loop.start_tls(self._transport, self, context, server_hostname=name)
        self._transport = cast(asyncio.Transport, secured)

    def park(self, seconds: float) -> None:
        """Quit unless `resume` is called within so many seconds."""
        self._deadline.set(time.monotonic() + seconds)

    def resume(self) -> None:
        self._deadline.suspend()

    def quit(self) -> None:
        """Leave politely. Only for a connection that is waiting for a command."""
        if not self.failure and not self._transport.is_closing():
            self._transport.write(b"QUIT\r\n")
            self._transport.close()
        self._fail(LinkError("was sent QUIT"))

    def abort(self, problem: str, *, timed_out: bool = False) -> LinkError:
        """Drop the connection. A message whose final dot has not gone out is discarded with it."""
        if not self.failure:
            self._transport.abort()
        return self._fail(LinkError(problem, timed_out=timed_out))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(LinkError("closed the connection"))

    def data_received(self, data: bytes) -> None:
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            line = line.rstrip(b"\r")
            # RFC 5321 4.2.1. Otherwise we and our client could each go by a different line.
            changes_code = self._lines and not self._lines.startswith(line[:3])
            if not self._owed or changes_code or not _REPLY_LINE.fullmatch(line):
                self.abort(f"said, out of turn or out of form: {quote(line)}")
                return
            self._lines += line + b"\r\n"
            if line[3:4] != b"-":
                self._replies.append(self._lines)
                self._lines = b""
                self._owed -= 1
                if line >= b"4":
                    self.has_refused = True
                    if line.startswith(b"421"):  # RFC 5321 3.8
                        self.abort(f"is closing: {quote(line)}")
                        return
                self._wake()
            elif len(self._lines) > _LONGEST_REPLY:
                break
        if len(self._lines) + len(self._partial_line) > _LONGEST_REPLY:
            self.abort("sent a reply that does not end")

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self._wake()

    def _news(self) -> asyncio.Future[None]:
        """A future for the next reply, relief of congestion, or failure."""
        if self.failure:
            raise self.failure
        self._deadline.set(time.monotonic() + self._timeout)
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def _expire(self) -> None:
        if self._waiter:
            self.abort(f"was silent for {self._timeout:g} seconds", timed_out=True)
        else:
            self.quit()

    def _fail(self, error: LinkError) -> LinkError:
        self.failure = self.failure or error
        self._deadline.cancel()
        self._wake()
        return self.failure
