"""`kernel schema`: the JSON Schema of an agent file, for the installed plugins."""

from __future__ import annotations

import copy
import json
from typing import Any

import click

import seamline
from seamline import ConfigError
from seamline.cli import installed, say, write
from seamline_devkit._installed import plugin_class, reason
from seamline_devkit._option_schema import option_schema

_ENABLED = {"type": "boolean", "default": True, "description": "With false, the plugin is left out."}
_ANY_PLUGIN = {"type": "object", "properties": {"enabled": _ENABLED}}
_VARIABLE = {"type": "string", "pattern": r"\$\{\w+(:-[^}]*)?\}", "description": "Reads an environment variable."}
_NOTES = ("description", "default", "title")


@click.command()
@click.option("--json", "as_json", is_flag=True, expose_value=False, help="Print a failure as JSON too.")
@click.option("--debug", is_flag=True, expose_value=False, help="Add the traceback to an error.")
def schema() -> None:
    """Print the JSON Schema of an agent file, so that an editor completes it.

    Save it as agent.schema.json, and start the agent file with the line: #:schema ./agent.schema.json
    """
    whole = copy.deepcopy(seamline.agent_file_schema())
    whole.setdefault("$schema", "https://json-schema.org/draft/2020-12/schema")
    own = [whole, *whole.setdefault("$defs", {}).values()]  # the file's keys, and a profile's
    tables: dict[str, dict[str, Any]] = {}
    for number, name in enumerate(installed("plugins")):
        try:
            options = option_schema(name, plugin_class(name), f"#/$defs/plugin{number}.{{model}}")
        except ConfigError as error:
            say(f"Warning: {reason(error)}")
            tables[name] = _ANY_PLUGIN
            continue
        for key, definition in options.pop("$defs", {}).items():
            whole["$defs"][f"plugin{number}.{key}"] = _as_written(definition)
        tables[name] = _as_written(options)
        tables[name].setdefault("properties", {})["enabled"] = _ENABLED
    dropped = {**_ANY_PLUGIN, "properties": {"enabled": {"const": False}}, "required": ["enabled"]}
    whole["$defs"]["variable"] = _VARIABLE
    whole["$defs"]["plugins"] = {
        "type": "object",
        "description": "Each table enables a plugin, by its name or as module:Class, and holds its options.",
        "properties": tables,
        "patternProperties": {":": _ANY_PLUGIN},
        "additionalProperties": dropped,  # one that is not installed can still be left out
    }
    for keys in (part.get("properties", {}) for part in own):
        if "plugins" in keys:
            keys["plugins"] = {"$ref": "#/$defs/plugins"}
        if "preset" in keys:
            keys["preset"]["examples"] = list(installed("presets"))
    write(json.dumps(whole, indent=2))


def _as_written(node: Any) -> Any:
    """As a file may have it: a preset may give the required options, and "${NAME}" may stand for any one value."""
    if not isinstance(node, dict):
        return node
    node = {key: value for key, value in node.items() if key not in ("required", "discriminator")}
    if node.get("default", ...) is None:
        del node["default"]  # TOML has no null
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    for key in node.keys() & {"properties", "patternProperties"}:
        node[key] = {name: _as_written(inner) for name, inner in node[key].items()}
    for key in node.keys() & {"anyOf", "allOf", "prefixItems"}:
        node[key] = [_as_written(inner) for inner in node[key]]
    for key in node.keys() & {"items", "additionalProperties"}:
        node[key] = _as_written(node[key])
    node.pop("format", None)  # pydantic's own, such as "path", mean nothing to an editor
    others: list[Any] = [{}] if node.pop("x-converted", False) else []
    narrow = node.keys() & {"enum", "const", "pattern", "minLength", "maxLength"}
    if narrow or node.get("type") in ("integer", "number", "boolean"):
        others.append({"$ref": "#/$defs/variable"})
    if not others:
        return node
    notes = {key: node.pop(key) for key in _NOTES if key in node}
    return {**notes, "anyOf": [node, *others]}
