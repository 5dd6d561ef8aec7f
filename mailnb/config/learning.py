"""Settings of learning from folders."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LearningSettings:
    """Settings of learning from folders."""
