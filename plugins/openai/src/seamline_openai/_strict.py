"""Narrows a JSON schema to the subset that services can enforce while decoding.

No property gains a value that it could not have had, such as null, so answers need no converting back.
"""

import json
from typing import Any

MAX_DEPTH, MAX_PROPERTIES, MAX_CHOICES = 10, 5000, 1000
_KEPT = {
    *("type", "description", "title", "enum", "const", "pattern", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_DESCRIBED = ("default", "format", "minLength", "maxLength", "uniqueItems", "examples")
_DROPPED = {"$schema", "$comment", "discriminator", "deprecated", "readOnly", "writeOnly"}


class _Inexpressible(Exception):
    pass


def strict_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The schema with every object closed and every property required, or None if that would change its meaning."""
    if schema.get("type") != "object" or "anyOf" in schema or "oneOf" in schema:
        return None
    try:
        return _Narrowing(schema).narrow({"properties": {}, **schema}, 0)
    except (_Inexpressible, RecursionError):
        return None


class _Narrowing:
    def __init__(self, root: dict[str, Any]) -> None:
        definitions = root.get("$defs")
        self._targets = {"#", *(f"#/$defs/{name}" for name in (definitions if isinstance(definitions, dict) else ()))}
        self._properties = self._choices = 0

    def narrow(self, schema: Any, depth: int) -> dict[str, Any]:
        _need(isinstance(schema, dict) and depth <= MAX_DEPTH and schema.keys() & {"type", "$ref", "anyOf", "oneOf"})
        narrowed: dict[str, Any] = {}
        notes = []
        for key, value in schema.items():
            if key in _KEPT or (key == "format" and value in _FORMATS):
                narrowed[key] = value
            elif key in _DESCRIBED:  # the model is told, and the kernel checks the answer
                if value is not None:
                    notes.append(f"{key}: {json.dumps(value, ensure_ascii=False)}")
            elif key in ("anyOf", "oneOf"):
                _need(isinstance(value, list | tuple) and "anyOf" not in narrowed)
                narrowed["anyOf"] = [self.narrow(option, depth) for option in value]
            elif key in ("properties", "$defs"):
                _need(isinstance(value, dict))
                narrowed[key] = {name: self.narrow(item, depth + 1) for name, item in value.items()}
            elif key == "items":
                narrowed[key] = self.narrow(value, depth + 1)
            elif key == "$ref":
                _need(isinstance(value, str) and value in self._targets)
            else:
                _need(key in _DROPPED or key == "required" or (key == "additionalProperties" and value is False))
        if notes:
            narrowed["description"] = f"{narrowed.get('description', '')} ({', '.join(notes)})".lstrip()
        if "$ref" in schema:  # which may have no neighbours
            _need(narrowed.keys() <= {"description", "title"})
            return {**narrowed, "anyOf": [{"$ref": schema["$ref"]}]} if narrowed else {"$ref": schema["$ref"]}
        _need("items" in schema or not _allows(schema, "array"))
        if _allows(schema, "object"):
            _need("properties" in schema and isinstance(required := schema.get("required", ()), list | tuple))
            properties = schema["properties"]
            _need(all(isinstance(name, str) and name in properties for name in required))
            _need(all(name in required or _can_say_nothing(item) for name, item in properties.items()))
            narrowed.update(required=list(properties), additionalProperties=False)
            self._properties += len(properties)
        self._choices += len(choices) if isinstance(choices := schema.get("enum"), list | tuple) else 0
        _need(self._properties <= MAX_PROPERTIES and self._choices <= MAX_CHOICES)
        return narrowed


def _can_say_nothing(schema: dict[str, Any]) -> bool:
    """Whether an optional property has a value that stands for leaving it out."""
    if schema.get("default") is not None or _allows(schema, "null"):
        return True
    return (_allows(schema, "array") and not schema.get("minItems")) or any(
        _allows(option, "null") for option in schema.get("anyOf", ())
    )


def _allows(schema: dict[str, Any], kind: str) -> bool:
    declared = schema.get("type")
    return kind in declared if isinstance(declared, list | tuple) else declared == kind


def _need(condition: object) -> None:
    if not condition:
        raise _Inexpressible
