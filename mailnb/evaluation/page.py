"""The frame of a report, and saving it. A page loads nothing and runs nothing.

A page quotes mail, so its file is private. Saving is atomic, and replaces only another report:
any other file in the way is a MailnbError.
"""

import os
import tempfile
from importlib.resources import files
from pathlib import Path

from mailnb.errors import MailnbError
from mailnb.evaluation.markup import Markup, tag
from mailnb.evaluation.summary import Table

_OPENING = '<!DOCTYPE html>\n<html lang="en"><head><meta name="generator" content="mailnb">'
_HEAD = """
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


def page(title: str, *content: Markup) -> str:
    style = tag("style", Markup(files(__package__).joinpath("report.css").read_text("utf-8")))
    body = tag("body", tag("h1", title), *content)
    return f"{_OPENING}{_HEAD}{tag('title', title)}{style}</head>{body}</html>\n"


def table_section(table: Table) -> Markup:
    columns, *rows = table.rows
    head = tag("tr", *(tag("th", name, scope="col") for name in columns))
    body = (
        tag("tr", tag("th", name, scope="row"), *(tag("td", cell) for cell in cells))
        for name, *cells in rows
    )
    grid = tag("table", tag("thead", head), tag("tbody", *body))
    return tag("section", tag("h2", table.title), tag("div", grid, class_="scroll"))


def check_destination(path: Path) -> None:
    """Refuse now what `save` would refuse after the work."""
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise MailnbError(f"Cannot write in the folder {path.parent}. Choose another --output.")
    if os.path.lexists(path) and not _is_report(path):
        raise MailnbError(f"{path} exists and is not a mailnb report. Choose another --output.")


def save(path: Path, html: str) -> None:
    check_destination(path)
    descriptor, draft = tempfile.mkstemp(prefix=".mailnb-", dir=path.parent)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(html)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _OPENING.encode().startswith(file.read(len(_OPENING)))  # An empty file may go too.
