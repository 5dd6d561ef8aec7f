"""HTML and SVG built so that text stays text: only what `tag` returns is left unescaped."""

from html import escape

from mailnb.text import printable


class Markup(str):
    """Safe to put in a page as it is."""


def tag(name: str, *children: str, **attributes: str | float) -> Markup:
    """An element. In an attribute's name, a last `_` is dropped and any other stands for `-`."""
    opening = name + "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_value(value)}"'
        for key, value in attributes.items()
    )
    content = "".join(
        child if isinstance(child, Markup) else escape(printable(child)) for child in children
    )
    return Markup(f"<{opening}>{content}</{name}>")


def _value(value: str | float) -> str:
    return escape(printable(value)) if isinstance(value, str) else f"{value:.1f}"
