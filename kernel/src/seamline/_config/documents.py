"""Agent files and presets, as layers of plain data."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from seamline._config.files import read_text
from seamline._seams import discovery
from seamline._seams.plugin import option_problems
from seamline._values.errors import ConfigError
from seamline._values.json_values import map_text
from seamline._values.models import Settings

Table = dict[str, Any]

# In a preset, `${PRESET_DIR}` becomes `${PRESET_DIR:NAME}`. Runs record that, and not where the preset is installed.
_PRESET_DIR = "${PRESET_DIR:"
_COMMAND_LINES = ("command", "args")  # lists that mean nothing when two are joined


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
    preset: str | list[str] | None = None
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
        raise ConfigError(f"{path} is not valid TOML: {error}. {_toml_remedy(path, str(error))}".strip()) from None
    return checked(document, path)


def _toml_remedy(path: str, problem: str) -> str:
    """Advice for the commonest slips. The line itself is not shown, since it may hold a key."""
    if path.endswith(".py"):
        return 'An agent file is TOML. It names Python code by import path, as in tools = ["shop:refund"].'
    if problem.startswith("Invalid value"):
        return 'Text needs quotes, as in model = "PREFIX:NAME".'
    if problem.startswith("Expected ']'"):
        return 'A name with a colon or a slash needs quotes, as in [plugins."shop:RefundLimit"].'
    return ""


def checked(document: Table, place: str) -> Table:
    """A copy of the document, if it has only an agent file's keys. Those that it leaves out stay out."""
    _refuse_misplaced(document, place)
    try:
        return _Document.model_validate(document).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise ConfigError(f"{place}: {option_problems(error, _Document)}") from None


def _refuse_misplaced(document: Table, place: str) -> None:
    """Refuse what is right in Python, or under another table, and say where it belongs."""
    if isinstance(document.get("plugins"), list):
        raise ConfigError(f"{place}: 'plugins' is not a list. Give each plugin a table, as in [plugins.sqlite].")
    for key in document:
        if key in Settings.model_fields:
            raise ConfigError(f"{place}: '{key}' is a setting of the model. Put it under [settings].")


def stray_agent_keys(table: Table, known: Container[str]) -> list[str]:
    """The agent's own keys in a table that has no use for them. TOML puts a key there if it follows the heading."""
    return [key for key in table if key in _Document.model_fields and key not in known]


def preset_layers(names: str | Sequence[str] | None, within: Sequence[str] = ()) -> list[Layer]:
    """The presets' layers, each after those of the presets that it builds on.

    A preset overrides those that it builds on, and adds to the lists and instructions of those named before it.
    """
    layers: list[Layer] = []
    for name in _as_list(names):
        chain = [*within, name]
        if name in within:
            raise ConfigError(f"Presets include each other: {' -> '.join(chain)}.")
        document = _read_preset(name)
        own = preset_layers(document.pop("preset", None), chain)
        own.append(Layer(f"preset {name}", document, is_preset=True))
        # A base that two presets share applies once. Repeating it would undo the first one's changes.
        applied = {layer.source for layer in layers}
        needed = {layer.source for layer in own}
        beside = merge(*[layer.document for layer in layers if layer.source not in needed])
        for layer in own:
            if layer.source not in applied:
                layers.append(layer._replace(document=_added_to(beside, layer.document)))
    return layers


def _read_preset(name: str) -> Table:
    def name_the_folder(text: str) -> str:
        return re.sub(r"(?<!\$)\$\{PRESET_DIR\}", _PRESET_DIR + name + "}", text)

    document = read_document(_preset_path(name))
    for table in [document, *document.get("profiles", {}).values()]:
        table["plugins"] = map_text(table.get("plugins", {}), name_the_folder)
    return document


def _preset_path(name: str) -> str:
    path = discovery.load("presets", name)
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"The entry point of preset '{name}' is not the path of an agent file.")
    return os.path.abspath(path)


def _added_to(earlier: Table, later: Table) -> Table:
    """The later table, with what the earlier one has at the start of its lists and instructions."""
    added = dict(later)
    for key in earlier.keys() & later.keys():
        old, new = earlier[key], later[key]
        if key == "instructions" and "plugins" in later:  # the agent's, and not a plugin's option
            old, new = _as_list(old), _as_list(new)
        if isinstance(old, dict) and isinstance(new, dict):
            added[key] = _added_to(old, new)
        elif isinstance(old, list) and isinstance(new, list) and key not in _COMMAND_LINES:
            added[key] = old + [item for item in new if item not in old]
    return added


def _as_list(value: str | Sequence[str] | None) -> list[str]:
    if isinstance(value, str):
        return [value]
    return list(value or ())


def merge(*tables: Mapping[str, Any]) -> Table:
    """One table from several. Inner tables merge too, and any other value replaces an earlier one.

    The exception is a list's items from a preset's own folder, which only an empty list drops. So naming a folder of
    your own does not lose the preset's.
    """
    merged: Table = {}
    for table in tables:
        for key, value in table.items():
            old = merged.get(key)
            if isinstance(value, dict) and isinstance(old, dict):
                value = merge(old, value)
            elif value and isinstance(value, list) and isinstance(old, list) and key not in _COMMAND_LINES:
                value = value + [item for item in old if _PRESET_DIR in str(item) and item not in value]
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
    """The plugins that any of these layers names."""
    return {name for layer in layers for name in layer.document.get("plugins", ())}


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
    """The text with `${NAME}` and `${NAME:-DEFAULT}` read from the environment. `$${` stands for `${`.

    `${SEAMLINE_PYTHON}` is this interpreter, and `${PRESET_DIR:NAME}` the folder of a preset's file.
    """
    if "${" not in text:
        return text
    expanded = _Expanded(re.sub(r"(\$)?\$\{(?:(\w+)(?::-([^}]*))?|PRESET_DIR:([^}]+))\}", _variable_value, text))
    expanded.written = text
    return expanded


def _variable_value(match: re.Match[str]) -> str:
    escape, name, default, preset = match.groups()
    if escape:
        return match[0][1:]
    if preset:
        return os.path.dirname(_preset_path(preset))
    if name == "SEAMLINE_PYTHON":
        return sys.executable
    if name not in os.environ and default is None:
        problem = f"The environment variable {name} is not set. Set it, or write ${{{name}:-DEFAULT}}."
        raise ConfigError(problem) from KeyError(name)  # the cause gives a program the name
    return os.environ.get(name) or default or ""
