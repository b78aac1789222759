"""A plugin's options as JSON Schema, with the docstrings of its fields."""

from __future__ import annotations

import ast
import inspect
import json
import textwrap
import warnings
from contextlib import suppress
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from seamline import BrokenPlugin, Plugin
from seamline_devkit._installed import reason


class _Generator(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {"not": {}}  # an object or a function, which only Python can give

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        made, cls = super().model_schema(schema), schema["cls"]
        for name, text in _docstrings(cls).items():
            if name in cls.model_fields and (key := cls.model_fields[name].alias or name) in made.get("properties", {}):
                made["properties"][key].setdefault("description", text)
        for node in made.get("properties", {}).values():
            if node.get("default") and '"format": "password"' in json.dumps(node):
                node["default"] = None
        validated = cls.__pydantic_decorators__.field_validators.values()
        for name in {name for each in validated if each.info.mode != "after" for name in each.info.fields}:
            if name in made.get("properties", {}):  # its validator may take more than its type says
                made["properties"][name]["x-converted"] = True
        return made


def option_schema(name: str, cls: type[Plugin], references: str = "#/$defs/{model}") -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about defaults that JSON cannot hold
            schema = cls.model_json_schema(ref_template=references, schema_generator=_Generator)
    except Exception as error:
        raise BrokenPlugin(name, f"has options that cannot be described: {reason(error)}") from error
    if "$ref" in schema:  # a plugin that holds its own kind
        schema |= schema["$defs"][schema.pop("$ref").removeprefix(references.format(model=""))]
    return schema


def _docstrings(cls: type) -> dict[str, str]:
    found = {}
    for base in reversed([base for base in cls.__mro__ if base not in Plugin.__mro__]):
        with suppress(OSError, TypeError, SyntaxError):  # there may be no source
            definition = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
            for pair in pairwise(getattr(definition, "body", ())):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[name] = " ".join(text.split())
    return found
