"""Fits a tool's schema to the JSON Schema that services take.

A fitted schema never forbids what the original allows. What it can no longer enforce is said in a description, and
the kernel checks each call against the original.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from seamline import ToolSpec
from seamline_http._adapting import Adjustment
from seamline_http._json import dump_json

MAX_SINGLY_BLAMED = 8  # a server names one schema in each refusal, and a call survives only so many

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_COMBINATORS, "enum", "const", "not", "if", "then", "else")
_TABLES_OF_SCHEMAS = ("properties", "$defs", "definitions", "patternProperties", "dependentSchemas")
_HOLDERS_OF_SCHEMAS = (
    *_COMBINATORS,
    *("items", "prefixItems", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"),
)
_UNPORTABLE_PATTERN = re.compile(r"\\[pPk][{<]|\(\?<?[=!]|\(\?P?<\w|\\u\{")  # Unicode classes, lookaround, named groups


def fit_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema as one object at the top, with no tuples, no array without `items`, and only portable patterns."""
    fitted: dict[str, Any] = _fit(_as_one_object(schema))
    return fitted


def schema_digest(schema: dict[str, Any]) -> str:
    return hashlib.sha256(dump_json(schema)).hexdigest()[:16]


def blame_schemas(said: str, tools: Sequence[ToolSpec], refused: Sequence[str], first: int = 0) -> Adjustment | None:
    """Answer a refusal of a tool's schema: add to the `refused` digests the one that the server means, or else all.

    `first` is the position of the first of `tools` in the request.
    """
    blamed = [tool for tool in tools if schema_digest(tool.schema) not in refused]
    named = [tool for tool in blamed if re.search(rf"""['"`]{re.escape(tool.name)}['"`]""", said)]
    position = re.search(r"(?:declarations\[|tools\W)(\d{1,4})(?!.*declarations\[)", said)
    if not named and position and 0 <= int(position[1]) - first < len(tools):
        named = [tool for tool in blamed if tool is tools[int(position[1]) - first]]
    if named and len(refused) < MAX_SINGLY_BLAMED:
        blamed = named
    if not blamed:
        return None
    names = ", ".join(tool.name for tool in blamed)
    notice = f"refuses the schema of {names}, so it reads it in the tool's description."
    return Adjustment("refused_schemas", (*refused, *(schema_digest(tool.schema) for tool in blamed)), notice)


def unless_refused(tool: ToolSpec, refused: Sequence[str]) -> ToolSpec:
    """The tool or, if its schema's digest is `refused`, one that takes any object and describes that schema."""
    if not refused or schema_digest(tool.schema) not in refused:
        return tool
    description = f"{tool.description}\n\nThe JSON Schema of its arguments: {dump_json(tool.schema).decode()}"
    anything = {"type": "object", "properties": {}, "additionalProperties": True}
    return tool.replace(description=description.lstrip(), schema=anything, strict=False)


def _as_one_object(schema: dict[str, Any]) -> dict[str, Any]:
    if "$ref" not in schema and not any(key in schema for key in _NOT_AT_THE_TOP):
        return {"properties": {}, **schema, "type": "object"}
    properties, required = _members(schema, schema, ())
    dropped = (*_NOT_AT_THE_TOP, "$ref", "required", "additionalProperties", "unevaluatedProperties")
    flat = {key: value for key, value in schema.items() if key not in dropped}
    flat.update(type="object", properties=properties)
    if required:
        flat["required"] = required
    rules = {key: schema[key] for key in _NOT_AT_THE_TOP if key in schema}
    if rules:
        _describe(flat, f"The arguments must also fit {json.dumps(rules, ensure_ascii=False)}")
    return flat


def _members(schema: Any, root: dict[str, Any], followed: tuple[str, ...]) -> tuple[dict[str, Any], list[str]]:
    """Each property that an object may have under any of a schema's branches, and those that all of them require."""
    if not isinstance(schema, dict):
        return {}, []
    own = schema.get("properties")
    properties = dict(own) if isinstance(own, dict) else {}
    required = [name for name in _listed(schema.get("required")) if isinstance(name, str)]
    parts = [_members(part, root, followed) for part in _listed(schema.get("allOf"))]
    reference = schema.get("$ref")
    if isinstance(reference, str) and reference not in followed:
        parts.append(_members(_target(reference, root), root, (*followed, reference)))
    for key in ("anyOf", "oneOf"):
        branches = [_members(branch, root, followed) for branch in _listed(schema.get(key))]
        if branches:
            parts.append(_either(branches))
    for more_properties, more_required in parts:
        properties |= {name: item for name, item in more_properties.items() if name not in properties}
        required += [name for name in more_required if name not in required]
    return properties, required


def _either(branches: list[tuple[dict[str, Any], list[str]]]) -> tuple[dict[str, Any], list[str]]:
    choices: dict[str, list[Any]] = {}
    for properties, _ in branches:
        for name, item in properties.items():
            choices.setdefault(name, []).append(item)
    always = [name for name in branches[0][1] if all(name in required for _, required in branches)]
    return {name: _any_of(items) for name, items in choices.items()}, always


def _target(reference: str, root: dict[str, Any]) -> Any:
    found: Any = root if reference.startswith("#") else None
    for step in reference.split("/")[1:]:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def _fit(schema: Any) -> Any:
    if isinstance(schema, list | tuple):
        return [_fit(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    fitted = dict(schema)
    for key, value in schema.items():
        if key in _TABLES_OF_SCHEMAS and isinstance(value, dict):
            fitted[key] = {name: _fit(item) for name, item in value.items()}
        elif key in _HOLDERS_OF_SCHEMAS:
            fitted[key] = _fit(value)
    _fit_array(fitted)
    pattern = fitted.get("pattern")
    if isinstance(pattern, str) and _UNPORTABLE_PATTERN.search(pattern):
        del fitted["pattern"]
        _describe(fitted, f"It must match {pattern}")
    by_pattern = fitted.get("patternProperties")
    if isinstance(by_pattern, dict) and any(map(_UNPORTABLE_PATTERN.search, by_pattern)):
        del fitted["patternProperties"]
        fitted.pop("additionalProperties", None)
        _describe(fitted, f"Its keys and values: {json.dumps(by_pattern, ensure_ascii=False)}")
    return fitted


def _fit_array(schema: dict[str, Any]) -> None:
    if isinstance(schema.get("items"), list):  # a tuple, as drafts before 2020 wrote it
        places, rest = schema.pop("items"), schema.pop("additionalItems", True)
    elif "prefixItems" in schema:
        places, rest = _listed(schema.pop("prefixItems")), schema.pop("items", True)
    else:
        if "array" in _listed(schema.get("type")):
            schema.setdefault("items", {})
        return
    limit = schema.get("maxItems")
    if rest is False or (isinstance(limit, int) and limit <= len(places)):
        schema.setdefault("maxItems", len(places))
        schema["items"] = _any_of(places)
    else:
        schema["items"] = {} if rest is True else _any_of([*places, rest])
    if any(place != schema["items"] for place in places):
        _describe(schema, f"Its first items, in order: {json.dumps(places, ensure_ascii=False)}")


def _any_of(schemas: list[Any]) -> Any:
    distinct = [schema for index, schema in enumerate(schemas) if schema not in schemas[:index]]
    if len(distinct) > 1:
        return {"anyOf": distinct}
    return distinct[0] if distinct else {}


def _describe(schema: dict[str, Any], rule: str) -> None:
    schema["description"] = f"{schema.get('description', '')} ({rule})".lstrip()


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
