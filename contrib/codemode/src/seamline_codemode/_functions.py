"""Tools as Python functions: their names, their signatures, and the way back from a call to a tool's arguments."""

from __future__ import annotations

import json
import keyword
import re
import textwrap
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from seamline import ToolSpec

MODULES = ("asyncio", "json", "re", "math", "datetime", "time", "random", "collections", "itertools", "csv")

# A tool of one of these names would hide what scripts commonly use. The list is fixed, and not read from `builtins`,
# so that the names are the same in every process that may resume the run.
_BUILT_IN = """abs all any bool bytes dict enumerate filter float format hash id int isinstance iter len list map max
min next open print range repr reversed round set sorted str sum tuple type zip"""
_RESERVED = frozenset([*MODULES, *_BUILT_IN.split()])

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None", "object": "dict"}


@dataclass(frozen=True)
class Function:
    """A tool as a script sees it. `parameters` maps Python's names to the schema's, the required ones first."""

    name: str
    spec: ToolSpec
    parameters: dict[str, str]

    def arguments(self, positional: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        """The tool's arguments. The kernel validates them, so only what Python itself refuses is a TypeError here."""
        if len(positional) > len(self.parameters):
            raise TypeError(f"{self.name}() takes {len(self.parameters)} arguments, but {len(positional)} were given")
        arguments = dict(zip(self.parameters.values(), positional, strict=False))
        for name, value in keywords.items():
            in_schema = self.parameters.get(name, name)
            if in_schema in arguments:
                raise TypeError(f"{self.name}() got multiple values for argument '{name}'")
            arguments[in_schema] = value
        return arguments

    def stub(self) -> str:
        """The signature, and a docstring with all that the schema says and the signature cannot."""
        schema = self.spec.schema
        declared = []
        notes = [self.spec.description.strip()]
        for name, in_schema in self.parameters.items():
            annotation, rest = _annotate(schema["properties"][in_schema])
            if in_schema not in schema.get("required", ()):
                default = repr(rest.pop("default")) if "default" in rest else "..."
                annotation += f" = {default}"
            declared.append(f"{name}: {annotation}")
            note = f"{rest.pop('description', '')} {_compact(rest)}".strip()
            if note:
                notes.append(f"{name}: {note}")
        rest = _without(schema, "type", "properties", "required", "title", "$schema")
        if rest.get("additionalProperties") is False:
            del rest["additionalProperties"]
        notes.append(_compact(rest))

        signature = f"async def {self.name}({', '.join(declared)}) -> str:"
        docstring = "\n".join(filter(None, notes))
        if not docstring:
            return f"{signature} ..."
        return signature + "\n" + textwrap.indent(f'"""{docstring}"""', "    ")


def as_functions(specs: Sequence[ToolSpec]) -> dict[str, Function]:
    """The tools by the names that they have in a script."""
    by_name = {spec.name: spec for spec in specs}
    functions = {}
    for name, tool_name in _identifiers(by_name, _RESERVED).items():
        spec = by_name[tool_name]
        required = spec.schema.get("required", ())
        in_order = sorted(spec.schema["properties"], key=lambda parameter: parameter not in required)
        functions[name] = Function(name, spec, _identifiers(in_order))
    return functions


def _identifiers(names: Collection[str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """A different identifier for each name, mapped to that name. A name that will do as it is stays as it is."""
    taken = {*reserved, *keyword.kwlist}
    found = {}
    for name in names:
        identifier = re.sub(r"[^A-Za-z0-9_]", "_", name)
        if not re.match(r"[A-Za-z]", identifier):  # names that start with _ are kept for the sandbox's own use
            identifier = f"x{identifier}"
        while identifier in taken or (identifier != name and identifier in names):
            identifier += "_"
        taken.add(identifier)
        found[identifier] = name
    return found


def _annotate(schema: Any) -> tuple[str, dict[str, Any]]:
    """A Python type for a schema, and the part of the schema that this type does not express."""
    if not isinstance(schema, dict):
        return "Any", {}
    schema = _without(schema, "title")
    kind = schema.get("type")
    if "enum" in schema:
        return f"Literal{list(schema['enum'])!r}", _without(schema, "enum", "type")
    if "anyOf" in schema:
        members = [_annotate(member) for member in schema["anyOf"]]
        if not any(rest for _, rest in members):
            schema = _without(schema, "anyOf")
        return " | ".join(dict.fromkeys(annotation for annotation, _ in members)), schema
    if kind == "array":
        item, rest = _annotate(schema.get("items"))
        if not rest:
            schema = _without(schema, "items")
        return f"list[{item}]", _without(schema, "type")
    if isinstance(kind, str) and kind in _TYPES:
        return _TYPES[kind], _without(schema, "type")
    return "Any", schema


def _without(schema: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in keys}


def _compact(schema: dict[str, Any]) -> str:
    if not schema:
        return ""
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
