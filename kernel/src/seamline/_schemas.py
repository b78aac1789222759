"""Between Python types and JSON Schema, and checking a model's JSON against either."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Union

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

_TYPES: dict[str, Any] = {"string": str, "integer": int, "number": int | float, "boolean": bool, "null": None}
_BOUNDS = {
    "integer": {"minimum": "ge", "maximum": "le"},
    "number": {"minimum": "ge", "maximum": "le"},
    "string": {"minLength": "min_length", "maxLength": "max_length"},
    "array": {"minItems": "min_length", "maxItems": "max_length"},
}


class Untitled(GenerateJsonSchema):
    """Titles repeat the names and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def object_model(fields: Mapping[str, tuple[Any, Any]], extra: Literal["allow", "forbid"]) -> type[BaseModel]:
    """A model from (type, default) by name. Aliases allow any name, even one that pydantic reserves."""
    aliased: dict[str, Any] = {
        f"field {index}": (Annotated[hint, Field(alias=name)], default)
        for index, (name, (hint, default)) in enumerate(fields.items())
    }
    return create_model("Arguments", __config__=ConfigDict(extra=extra, allow_inf_nan=False), **aliased)


def type_of(schema: Any, root: Mapping[str, Any], within: tuple[str, ...] = ()) -> Any:
    """A type that checks a schema's types, required and unknown keys, choices and bounds.

    Other keywords, such as `pattern`, and what lies below a recursive reference, are not checked.
    """
    if not isinstance(schema, dict):
        return Any
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return Any if reference in within or len(within) > 4 else type_of(target, root, (*within, reference))
    kind: Any = schema.get("type", "object" if "properties" in schema else None)
    if schema.get("nullable"):
        return Union[type_of({**schema, "nullable": False}, root, within), None]  # noqa: UP007
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if choices and not any(isinstance(choice, dict | list) for choice in choices):
        return Literal[tuple(choices)]
    options: Any = [{**schema, "type": each} for each in kind] if isinstance(kind, list) else None
    if options := options or (kind is None and (schema.get("anyOf") or schema.get("oneOf"))):
        return Union[tuple(type_of(option, root, within) for option in options)]  # noqa: UP007
    if kind == "object":
        required, properties = schema.get("required"), schema.get("properties") or {}
        fields: dict[str, Any] = {name: (type_of(item, root, within), None) for name, item in properties.items()}
        for name in required if isinstance(required, list) else ():
            fields[name] = (fields.get(name, (Any,))[0], ...)
        closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
        return object_model(fields, "forbid" if closed else "allow")
    items = None if "prefixItems" in schema else schema.get("items")
    hint = list[type_of(items, root, within)] if kind == "array" else _TYPES.get(kind, Any)  # type: ignore[misc]
    bounds = {name: schema[key] for key, name in _BOUNDS.get(kind, {}).items() if key in schema}
    return Annotated[hint, Field(**bounds)] if bounds else hint


def validate_arguments(model: type[BaseModel], arguments: Mapping[str, Any]) -> BaseModel:
    """Models send lists as strings of JSON, and null for "left out". Each is mended only where it will not do."""
    try:
        return model.model_validate_json(json.dumps(arguments))
    except ValidationError as error:
        decoded = dict(arguments)
        for name in {str(item["loc"][0]) for item in error.errors() if item["loc"]}:
            if (text := arguments.get(name)) is None:
                decoded.pop(name, None)
            elif isinstance(text, str) and text.lstrip().startswith(("[", "{", "null")):
                try:
                    decoded[name] = json.loads(text)
                except (ValueError, RecursionError):
                    continue
        return model.model_validate_json(json.dumps(decoded))


def problems(error: ValidationError) -> str:
    listed = [f"{'.'.join(map(str, item['loc'])) or 'value'}: {item['msg']}" for item in error.errors()]
    return "; ".join(listed[:10])[:2000] + (f"; and {len(listed) - 10} more" if len(listed) > 10 else "")
