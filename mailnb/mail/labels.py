"""What a message can be taught as."""

from typing import Literal

Label = Literal["ham", "spam"]
