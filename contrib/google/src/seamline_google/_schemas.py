"""Fits a schema to the keywords that Gemini takes. The kernel still checks the whole of it."""

import json
from typing import Any

_PLAIN = ("type", "description", "required", "minItems", "maxItems", "minimum", "maximum")
_UNSAID = ("title", "$schema", "$id", "$comment", "discriminator")
_TYPES = {str: "string", int: "integer", float: "number"}
Json = dict[str, Any]


def for_gemini(schema: Any) -> Json:
    """A rule that has no keyword there moves to the description, where the model reads it."""
    if not isinstance(schema, dict):
        return {}
    rest = _in_usual_words(schema)
    fitted = {key: rest.pop(key) for key in _PLAIN if key in rest}
    for key in ("properties", "$defs"):
        if isinstance(rest.get(key), dict):
            fitted[key] = {name: for_gemini(item) for name, item in rest.pop(key).items()}
    for key in ("anyOf", "prefixItems"):
        if isinstance(rest.get(key), list | tuple):
            fitted[key] = [for_gemini(item) for item in rest.pop(key)]
    if isinstance(rest.get("items"), dict | bool):
        fitted["items"] = for_gemini(rest.pop("items"))
    if "additionalProperties" in rest and "patternProperties" not in rest:
        more = rest.pop("additionalProperties")
        fitted["additionalProperties"] = more if isinstance(more, bool) else for_gemini(more)
    choices = rest.get("enum")
    if isinstance(choices, list | tuple) and choices and all(type(choice) in _TYPES for choice in choices):
        fitted["enum"] = rest.pop("enum")
        if len(set(map(type, choices))) == 1:
            fitted.setdefault("type", _TYPES[type(choices[0])])
    _require_only_properties(fitted, rest)
    reference = rest.pop("$ref", None)
    _describe(fitted, rest)
    if reference is None:
        return fitted
    link = {"$ref": str(reference).replace("#/definitions/", "#/$defs/")}
    return {**fitted, "anyOf": [link]} if fitted else link  # a reference may have no keyword beside it


def _in_usual_words(schema: Json) -> Json:
    rest = {key: value for key, value in schema.items() if key not in _UNSAID}
    parts = rest.get("allOf")
    if isinstance(parts, list | tuple) and len(parts) == 1 and isinstance(parts[0], dict):
        del rest["allOf"]
        rest = {**_in_usual_words(parts[0]), **rest}
    if "const" in rest:
        rest["enum"] = [rest.pop("const")]
    for old, usual in (("oneOf", "anyOf"), ("definitions", "$defs")):
        if old in rest and usual not in rest:
            rest[usual] = rest.pop(old)
    return rest


def _require_only_properties(fitted: Json, rest: Json) -> None:
    """The service refuses a required name that is not among the properties."""
    required = fitted.get("required", ())
    if not isinstance(required, list | tuple) or any(name not in fitted.get("properties", {}) for name in required):
        rest["required"] = fitted.pop("required")


def _describe(schema: Json, rules: Json) -> None:
    if rules:
        words = f"{schema.get('description', '')} Also: {json.dumps(rules, ensure_ascii=False)}"
        schema["description"] = words.lstrip()


def loosened(schema: Json) -> Json:
    """An object's schema with only the names and plain types of its properties, and the whole of it in words."""
    properties: Json = {}
    for name, item in schema.get("properties", {}).items():
        kind = item.get("type") if isinstance(item, dict) else None
        properties[name] = {"type": kind} if kind in ("string", "integer", "number", "boolean") else {}
    loose = {"type": "object", "properties": properties}
    _describe(loose, schema)
    return loose
