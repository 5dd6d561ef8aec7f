"""Settings of the spamd socket."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SpamdSettings:
    """Settings of the spamd socket."""
