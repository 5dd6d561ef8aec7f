"""Settings of the SMTP proxy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SmtpSettings:
    """Settings of the SMTP proxy."""
