"""Tool schemas in the forms that Ollama can use."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from seamline import ToolSpec
from seamline_http import dump_json, fit_schema

MAX_REFERENCES = 500
MAX_DEPTH = 32
_UNSAID = ("title", "$defs", "definitions", "$schema", "$id", "$comment", "discriminator")


def parameters(schema: dict[str, Any]) -> dict[str, Any]:
    """Ollama parses a schema into a fixed structure: it drops the keywords that do not fit, or refuses the request."""
    if schema.keys() & {"anyOf", "oneOf", "allOf"}:  # at the top, that structure has only properties
        schema = fit_schema(schema)
    plain = _Simplifier(schema).simplify(schema, ("#",), 0)
    return {"properties": {}, **plain, "type": "object"}


class _Simplifier:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root, self._references = root, 0

    def simplify(self, schema: Any, within: tuple[str, ...], depth: int) -> dict[str, Any]:
        if not isinstance(schema, dict) or depth > MAX_DEPTH:
            return {}
        rest = {key: value for key, value in schema.items() if key not in _UNSAID}
        if isinstance(only := rest.get("allOf"), list | tuple) and len(only) == 1 and isinstance(only[0], dict):
            del rest["allOf"]
            return self.simplify({**only[0], **rest}, within, depth + 1)
        if isinstance(reference := rest.pop("$ref", None), str):
            target = self._find(reference)
            self._references += 1
            if reference in within or self._references > MAX_REFERENCES:
                name = reference.rpartition("/")[2] if "/" in reference else "set of parameters"
                target = {"type": target.get("type", "object"), "description": f"Another {name}."}
            return self.simplify({**target, **rest}, (*within, reference), depth + 1)

        def take(key: str, *kinds: type) -> Any:
            return rest.pop(key) if isinstance(rest.get(key), kinds) else None

        def inner(child: Any) -> dict[str, Any]:
            return self.simplify(child, within, depth + 1)

        kept = {"type": take("type", str, list, tuple), "required": take("required", list, tuple)}
        kept["enum"] = [rest.pop("const")] if "const" in rest else take("enum", list, tuple)
        if choices := take("anyOf", list, tuple) or take("oneOf", list, tuple):
            kept["anyOf"] = [inner(choice) for choice in choices]
        if (properties := take("properties", dict)) is not None:
            kept["properties"] = {name: inner(child) for name, child in properties.items()}
        if (items := take("items", dict)) is not None:
            kept["items"] = inner(items)
        if values := take("additionalProperties", dict, bool):
            rest.update({} if values is True else {"additionalProperties": inner(values)})
        if positions := take("prefixItems", list, tuple):
            rest["prefixItems"] = [inner(position) for position in positions]
        words = take("description", str) or ""
        kept["description"] = f"{words} {dump_json(rest).decode() if rest else ''}".strip() or None
        return {key: value for key, value in kept.items() if value is not None}

    def _find(self, reference: str) -> dict[str, Any]:
        found: Any = self._root if reference.startswith("#") else None
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            if isinstance(found, list | tuple):
                found = {str(index): item for index, item in enumerate(found)}
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}


def one_call(tools: Sequence[ToolSpec]) -> dict[str, Any]:
    """A `format` that admits only a call to one of these tools. Unlike a tool's, this schema is read in full."""
    homes = {f"tool{index}": tool for index, tool in enumerate(tools)}
    calls = [
        {
            "type": "object",
            "properties": {"name": {"const": tool.name}, "arguments": {"$ref": f"#/$defs/{home}"}},
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for home, tool in homes.items()
    ]
    schemas = {home: _moved({"type": "object", "properties": {}, **tool.schema}, home) for home, tool in homes.items()}
    return {"anyOf": calls, "$defs": schemas}


def _moved(value: Any, home: str) -> Any:
    if isinstance(value, list | tuple):
        return [_moved(item, home) for item in value]
    if not isinstance(value, dict):
        return value
    moved = {key: _moved(item, home) for key, item in value.items()}
    if isinstance(reference := value.get("$ref"), str) and reference.startswith("#"):
        moved["$ref"] = f"#/$defs/{home}{reference[1:]}"
    return moved
