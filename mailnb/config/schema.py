"""Declare settings as dataclass fields, and check raw values against those declarations.

A wrong key or value raises ConfigError, naming it and its nearest right spelling.
"""

import dataclasses
import math
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from mailnb.errors import ConfigError

T = TypeVar("T")

_TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "off": False, "0": False}


def setting(default: T, doc: str, *, least: float | None = None, most: float | None = None) -> T:
    """A documented field. Pass `dataclasses.MISSING` as the default of a required one."""
    metadata = {"doc": doc, "least": least, "most": most}
    if isinstance(default, dict):
        return typing.cast(T, dataclasses.field(default_factory=default.copy, metadata=metadata))
    return dataclasses.field(default=default, metadata=metadata)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or else all of them."""
    import difflib

    choices = sorted(choices)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.5):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."


def build(section: type[T], table: object, where: str = "") -> T:
    """Make the dataclass `section` from a table of raw values."""
    if not isinstance(table, Mapping):
        raise ConfigError(f"{where} must be a table, such as [{where}], not {table!r}.")
    fields = {field.name: field for field in dataclasses.fields(section)}  # type: ignore[arg-type]
    kinds = typing.get_type_hints(section) if table else {}
    prefix = f"{where}." if where else ""
    values = {}
    for key, raw in table.items():
        name = key.strip().lower()
        if name not in fields:
            choices = _dotted_names(section)
            raise ConfigError(f"Unknown setting {prefix + key!r}. {suggestion(key, choices)}")
        values[name] = value = _convert(kinds[name], raw, prefix + name)
        least, most = fields[name].metadata.get("least"), fields[name].metadata.get("most")
        if value is not None and least is not None and value < least:
            raise ConfigError(f"{prefix}{name} must be at least {least}, not {value}.")
        if value is not None and most is not None and value > most:
            raise ConfigError(f"{prefix}{name} must be at most {most}, not {value}.")
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise ConfigError(f"{prefix}{name} is missing. {field.metadata.get('doc', '')}")
    return section(**values)


def _dotted_names(section: type) -> list[str]:
    """Keys of inner sections count too, since a right key is often under the wrong heading."""
    names = []
    for name, kind in typing.get_type_hints(section).items():
        names.append(name)
        if dataclasses.is_dataclass(kind):
            names += [f"{name}.{inner.name}" for inner in dataclasses.fields(kind)]
    return names


def _convert(kind: Any, raw: object, name: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return raw
    if origin in (types.UnionType, typing.Union):
        return None if raw is None else _convert(arguments[0], raw, name)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return build(kind, raw, name)
    if origin is tuple:
        items = raw if isinstance(raw, list | tuple) else [raw]
        return tuple(_convert(arguments[0], item, name) for item in items)
    if origin in (Mapping, dict):
        if not isinstance(raw, Mapping):
            raise ConfigError(f"{name} must be a table, such as [{name}], not {raw!r}.")
        return {key: _convert(arguments[1], item, f"{name}.{key}") for key, item in raw.items()}
    if origin is Literal:
        word = str(raw).strip().lower()
        if word not in arguments:
            raise ConfigError(f"{name} cannot be {raw!r}. {suggestion(word, arguments)}")
        return word
    return _scalar(kind, raw, name)


def _scalar(kind: type, raw: object, name: str) -> object:
    """Variables and flags bring only text, so text that spells a number or a truth is one."""
    text = str(raw).strip()
    if kind is bool:
        if text.lower() not in _TRUTHS:
            raise ConfigError(f"{name} cannot be {raw!r}. {suggestion(text, ['true', 'false'])}")
        return _TRUTHS[text.lower()]
    if kind in (int, float):
        try:
            if math.isfinite(number := kind(text)):
                return number
        except ValueError:
            pass
        wanted = "a whole number" if kind is int else "a number"
        raise ConfigError(f"{name} must be {wanted}, not {raw!r}.")
    if not isinstance(raw, str | Path):
        raise ConfigError(f"{name} must be text in quotes, not {raw!r}.")
    return Path(text).expanduser() if kind is Path else text
