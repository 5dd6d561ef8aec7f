"""The sockets that mail arrives on: bytes in, the `Gate` asked, bytes out.

Each front end package exports `async def start(gate, sock, address) -> Listener`.
"""

from typing import Protocol


class Listener(Protocol):
    """A running front end."""

    async def drain(self) -> None:
        """Stop accepting, close idle sessions, and return once messages in flight are answered."""
