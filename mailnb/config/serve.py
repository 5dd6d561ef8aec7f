"""Settings of the running service."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServeSettings:
    """Where the service listens and relays."""


@dataclass(frozen=True)
class LimitSettings:
    """What the service refuses."""


@dataclass(frozen=True)
class PolicySettings:
    """What the service does beyond tagging."""
