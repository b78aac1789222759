"""The values of `--set`."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from seamline._values.errors import ConfigError

_ASSIGNMENT = re.compile(r"(?P<plugin>(?:[\w.]+:)?[\w-]+)\.(?P<option>[^=]+)=(?P<value>.*)", re.DOTALL)


def parse_set(text: str) -> dict[str, Any]:
    """PLUGIN.OPTION=VALUE as nested tables. OPTION may have dots of its own."""
    match = _ASSIGNMENT.fullmatch(text)
    if not match:
        name = text.partition("=")[0]  # the value may be a secret
        raise ConfigError(f"--set takes PLUGIN.OPTION=VALUE, as in workspace.root=src, not '{name}'.")
    nested = _parse_value(match["value"])
    for key in reversed(match["option"].split(".")):
        nested = {key: nested}
    return {match["plugin"]: nested}


def _parse_value(text: str) -> Any:
    """TOML if it reads as such, and otherwise text."""
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except ValueError:
        return text
    if isinstance(value, str | bool | list | dict):
        return value
    return text  # a numeric option reads its number from text, and a text option keeps "1.10" as it was typed


def option_paths(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """The PLUGIN.OPTION of each value in nested tables."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from option_paths(value, f"{prefix}{key}.")
        else:
            yield prefix + key
