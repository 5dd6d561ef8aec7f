"""What every command shares: --config, --db, flags that override settings, and whole numbers."""

import argparse
from collections.abc import Callable

from mailnb.config import Settings

Handler = Callable[[argparse.Namespace, Settings], int]

_LARGEST = 2**31 - 1  # what an SQL INTEGER holds


class Commands:
    """Each module of `cli` adds its commands to this."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.parser = parser
        self._commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")

    def add(
        self, name: str, handler: Handler, summary: str, *, reads_config: bool = True
    ) -> argparse.ArgumentParser:
        """`reads_config=False` is for a command that writes the file or must run without it."""
        parser = self._commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(handler=handler, reads_config=reads_config)
        parser.add_argument("--config", metavar="FILE", help="the TOML configuration")
        parser.add_argument(
            "--db", metavar="PATH_OR_URL", dest="database", help="a file or a SQLAlchemy URL"
        )
        return parser


def overrides(args: argparse.Namespace) -> dict[str, object]:
    """The settings given as flags: --db, and each flag whose `dest` is "section.key"."""
    return {
        name: value
        for name, value in vars(args).items()
        if ("." in name or name == "database") and value is not None
    }


def at_least(least: int) -> Callable[[str], int]:
    """The `type` of a flag that takes a whole number."""

    def number(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= _LARGEST:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {_LARGEST}")
        return int(text)

    return number
