"""Agent files and presets, as layers of plain data."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from seamline._config.files import read_text
from seamline._seams import discovery
from seamline._seams.plugin import option_problems
from seamline._values.errors import ConfigError
from seamline._values.models import Settings

Layer = tuple[str, dict[str, Any]]  # where it came from, and what it says


class _Profile(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True, hide_input_in_errors=True)

    name: str | None = None
    model: str | None = None
    instructions: str | list[str] | None = None
    max_turns: int | None = None
    max_parallel_calls: int | None = None
    shutdown_grace: float | None = None
    output_type: str | dict[str, Any] | None = None
    output_repairs: int | None = None
    settings: dict[str, Any] = {}
    tools: list[str] = []
    plugins: dict[str, dict[str, Any]] = {}


class _Document(_Profile):
    preset: str | None = None
    profiles: dict[str, _Profile] = {}


def agent_file_schema() -> dict[str, Any]:
    """The JSON Schema of an agent file's own keys. It says nothing about the plugins' options."""
    schema, settings = _Document.model_json_schema(), Settings.model_json_schema()
    schema["properties"]["settings"] = schema["$defs"]["_Profile"]["properties"]["settings"] = settings
    return {**schema, "title": "Seamline agent file"}


def read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return checked(tomllib.loads(read_text(path)), str(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None


def checked(document: Mapping[str, Any], place: str) -> dict[str, Any]:
    try:
        return _Document.model_validate(document).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise ConfigError(f"{place}: {option_problems(error, _Document)}") from None


def preset_layers(name: str | None, within: Sequence[str] = ()) -> list[Layer]:
    """A preset's entry point gives the path of its agent file, which may name a preset in turn."""
    if name is None:
        return []
    if name in within:
        raise ConfigError(f"Presets include each other: {' -> '.join([*within, name])}.")
    document = read(Path(discovery.load("presets", name)))
    return [*preset_layers(document.pop("preset", None), [*within, name]), (f"preset {name}", document)]


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge, and anything else is replaced."""
    tables = {key for key, value in over.items() if isinstance(value, dict) and isinstance(base.get(key), dict)}
    return {**base, **over, **{key: merge(base[key], over[key]) for key in tables}}


class _Expanded(str):
    """Keeps what was written, so that an agent's table among a plugin's options is recorded unexpanded too."""

    written: str


def expand(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        escape, name, default = match.groups()
        if escape:
            return match[0][1:]
        if name not in os.environ and default is None:
            raise ConfigError(f"The environment variable {name} is not set. Set it, or write ${{{name}:-DEFAULT}}.")
        return os.environ.get(name) or default or ""

    if "${" not in text:
        return text
    expanded = _Expanded(re.sub(r"(\$)?\$\{(\w+)(?::-([^}]*))?\}", value, text))
    expanded.written = text
    return expanded
