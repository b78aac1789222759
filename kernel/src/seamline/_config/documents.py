"""Agent files and presets, as layers of plain data."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from seamline._config.files import read_text
from seamline._seams import discovery
from seamline._seams.plugin import option_problems
from seamline._values.errors import ConfigError
from seamline._values.models import Settings

Table = dict[str, Any]


class Layer(NamedTuple):
    """What one source says about an agent: a preset, a file, a profile or a flag."""

    source: str
    document: Table
    is_preset: bool = False


class _Profile(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True, hide_input_in_errors=True)

    name: str | None = None
    model: str | None = None
    instructions: str | list[str] | None = None
    max_turns: int | None = None
    max_parallel_calls: int | None = None
    shutdown_grace: float | None = None
    output_type: str | Table | None = None
    output_repairs: int | None = None
    settings: Table = {}
    tools: list[str] = []
    plugins: dict[str, Table] = {}


class _Document(_Profile):
    preset: str | None = None
    profiles: dict[str, _Profile] = {}


def agent_file_schema() -> dict[str, Any]:
    """The JSON Schema of an agent file's own keys. It says nothing about the plugins' options."""
    schema = _Document.model_json_schema()
    for table in (schema, schema["$defs"]["_Profile"]):
        table["properties"]["settings"] = Settings.model_json_schema()
    schema["title"] = "Seamline agent file"
    return schema


def read_document(path: str) -> Table:
    import tomllib

    try:
        document = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    return checked(document, path)


def checked(document: Table, place: str) -> Table:
    """A copy of the document, if it has only an agent file's keys. Those that it leaves out stay out."""
    try:
        return _Document.model_validate(document).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise ConfigError(f"{place}: {option_problems(error, _Document)}") from None


def preset_layers(name: str | None, within: Sequence[str] = ()) -> list[Layer]:
    """A preset's layer, after those of the presets that it builds on. Its entry point gives the path of its file."""
    if name is None:
        return []
    chain = [*within, name]
    if name in within:
        raise ConfigError(f"Presets include each other: {' -> '.join(chain)}.")
    document = read_document(discovery.load("presets", name))
    below = preset_layers(document.pop("preset", None), chain)
    return [*below, Layer(f"preset {name}", document, is_preset=True)]


def merge(*tables: Mapping[str, Any]) -> Table:
    """One table from several. Inner tables merge too, and any other value replaces an earlier one."""
    merged: Table = {}
    for table in tables:
        for key, value in table.items():
            if isinstance(value, dict) and isinstance(merged.get(key), dict):
                value = merge(merged[key], value)
            merged[key] = value
    return merged


def flatten(layers: Sequence[Layer]) -> Table:
    """The one document that the layers add up to, without the plugins that they disable."""
    document = merge(*[layer.document for layer in layers])
    enabled = {}
    for name, table in document["plugins"].items():
        options = dict(table)
        switch = options.pop("enabled", True)
        if not isinstance(switch, bool):
            raise ConfigError(f"Plugin '{name}': enabled is true or false, without quotes.")
        if switch:
            enabled[name] = options
    document["plugins"] = enabled
    return document


def listed_plugins(layers: Sequence[Layer]) -> set[str]:
    """The plugins that the user named, as opposed to those that only a preset brings."""
    return {name for layer in layers if not layer.is_preset for name in layer.document.get("plugins", ())}


def option_sources(plugin: str, layers: Sequence[Layer]) -> dict[str, str]:
    """For each option of a plugin, the layers that set it. Under "enabled", the layer that enabled the plugin."""
    sources: dict[str, str] = {}
    for source, document, _ in layers:
        table = document.get("plugins", {}).get(plugin)
        if table is None:
            continue
        sources.setdefault("enabled", source)
        for key, value in table.items():
            if key in sources and isinstance(value, dict):
                sources[key] += f" and {source}"
            elif key != "enabled":
                sources[key] = source
            elif not value:
                del sources["enabled"]
    return sources


class _Expanded(str):
    """Keeps what was written, so that an agent's table among a plugin's options is recorded unexpanded too."""

    written: str


def expand(text: str) -> str:
    """The text with `${NAME}` and `${NAME:-DEFAULT}` read from the environment. `$${` stands for `${`."""
    if "${" not in text:
        return text
    expanded = _Expanded(re.sub(r"(\$)?\$\{(\w+)(?::-([^}]*))?\}", _variable_value, text))
    expanded.written = text
    return expanded


def _variable_value(match: re.Match[str]) -> str:
    escape, name, default = match.groups()
    if escape:
        return match[0][1:]
    if name not in os.environ and default is None:
        problem = f"The environment variable {name} is not set. Set it, or write ${{{name}:-DEFAULT}}."
        raise ConfigError(problem) from KeyError(name)  # the cause gives a program the name
    return os.environ.get(name) or default or ""
