"""Regenerate the parts of the manual that are made from the code. `make docs` runs this."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from mailnb.cli.main import build_parser
from mailnb.config.reference import reference_page

MARK = "<!-- `make docs` generates the rest of this page from the code. -->\n\n"
_COMMON = ("help", "config", "database")


def commands_page() -> str:
    # argparse offers no public view of its arguments, and lays out --help anew in each release.
    [commands] = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    lines = []
    for name, parser in commands.choices.items():
        summary = parser.description
        lines += [f"## `mailnb {name}`", "", f"{summary[0].upper()}{summary[1:]}.", ""]
        if arguments := [action for action in parser._actions if action.dest not in _COMMON]:
            lines += ["| Argument | Meaning |", "|---|---|", *map(_row, arguments), ""]
    return "\n".join(lines)


def _row(action: argparse.Action) -> str:
    choices = "{" + ",".join(map(str, action.choices)) + "}" if action.choices else ""
    value = "" if action.nargs == 0 else str(action.metavar or choices or action.dest.upper())
    usage = " ".join([*action.option_strings[-1:], value]).strip()
    meaning = (action.help or "") % vars(action)
    return f"| `{usage}{'...' * (action.nargs in ('+', '*'))}` | {meaning} |"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--check", action="store_true", help="change nothing; fail if stale")
    args = parser.parse_args(arguments)
    for name, generate in (("commands.md", commands_page), ("configuration.md", reference_page)):
        page = args.folder / name
        if not page.is_file():
            print(f"There is no {page}. Name the folder of the manual: docs.", file=sys.stderr)
            return 1
        old = page.read_text(encoding="utf-8")
        new = old.partition(MARK)[0] + MARK + generate()
        if not args.check:
            page.write_text(new, encoding="utf-8")
        elif new != old:
            print(f"{page} is stale. Run `make docs`.", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
