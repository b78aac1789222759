"""Rewrites a JSON schema in the subset that the service can enforce. The kernel still checks the whole of it."""

import json
from dataclasses import dataclass
from typing import Any

MAX_DEPTH = 32
MAX_NODES = 5000
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_UNSAID = ("title", "$defs", "definitions", "$schema", "$id", "discriminator")


@dataclass(frozen=True)
class Allowance:
    """What the enforced schemas of one request may still hold between them."""

    schemas: int = 20
    optional: int = 24
    unions: int = 16


class _Unfit(Exception):
    pass


def enforceable(schema: dict[str, Any], allowance: Allowance) -> tuple[dict[str, Any] | None, Allowance]:
    """The rewritten schema and what is left, or None if enforcing it would refuse valid values or cost too much."""
    rewriter = _Rewriter(schema)
    try:
        strict = rewriter.rewrite(schema, 0)
    except _Unfit:
        return None, allowance
    left = Allowance(allowance.schemas - 1, allowance.optional - rewriter.optional, allowance.unions - rewriter.unions)
    return (strict, left) if min(left.schemas, left.optional, left.unions) >= 0 else (None, allowance)


def described(schema: dict[str, Any], rules: dict[str, Any]) -> dict[str, Any]:
    """The schema, with rules that it cannot carry as keywords put where the model reads them."""
    if not rules:
        return schema
    words = f"{schema.get('description', '')} Also: {json.dumps(rules, ensure_ascii=False)}"
    return {**schema, "description": words.lstrip()}


class _Rewriter:
    """References are written out in place, so a recursive schema runs into the limit on depth."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._nodes = self.optional = self.unions = 0

    def rewrite(self, schema: Any, depth: int) -> dict[str, Any]:
        self._nodes += 1
        if not isinstance(schema, dict) or depth > MAX_DEPTH or self._nodes > MAX_NODES:
            raise _Unfit
        rest = {key: value for key, value in schema.items() if key not in _UNSAID}
        if "$ref" in rest:
            return self.rewrite({**self._target(rest.pop("$ref")), **rest}, depth + 1)
        if rest.pop("nullable", False):
            rest = {"anyOf": [rest, {"type": "null"}]}
        strict = {"description": rest.pop("description")} if "description" in rest else {}
        if "const" in rest or "enum" in rest:
            choices = rest.pop("enum", None)
            choices = [rest.pop("const")] if "const" in rest else choices
            if not choices or not isinstance(choices, list) or any(isinstance(c, dict | list) for c in choices):
                raise _Unfit
            rest.pop("type", None)
            strict["enum"] = choices
        elif isinstance(options := rest.pop("anyOf", None) or rest.pop("oneOf", None), list) and "type" not in rest:
            self.unions += 1
            strict["anyOf"] = [self.rewrite(option, depth + 1) for option in options]
        elif options or not rest.get("type") or rest.keys() & {"allOf", "patternProperties", "prefixItems"}:
            raise _Unfit
        else:
            strict |= self._typed(rest, depth)
        return described(strict, rest)

    def _typed(self, rest: dict[str, Any], depth: int) -> dict[str, Any]:
        """Takes out of `rest` the keywords that it keeps."""
        strict = {"type": (kind := rest.pop("type"))}
        kinds = kind if isinstance(kind, list) else [kind]
        self.unions += len(kinds) > 1
        if "object" in kinds:
            properties, more = rest.pop("properties", None), rest.pop("additionalProperties", None)
            required = rest.pop("required", [])
            if more not in (None, False) or not isinstance(properties := properties or {}, dict):
                raise _Unfit
            if depth and not properties and more is None:  # any object at all
                raise _Unfit
            if not isinstance(required, list) or any(name not in list(properties) for name in required):
                raise _Unfit
            self.optional += len(properties) - len(required)
            strict["properties"] = {name: self.rewrite(item, depth + 1) for name, item in properties.items()}
            strict |= {"required": required, "additionalProperties": False}
        if "array" in kinds:
            strict["items"] = self.rewrite(rest.pop("items", None), depth + 1)
            if rest.get("minItems") in (0, 1):
                strict["minItems"] = rest.pop("minItems")
        if "string" in kinds and rest.get("format") in _FORMATS:
            strict["format"] = rest.pop("format")
        return strict

    def _target(self, reference: Any) -> dict[str, Any]:
        target: Any = self._root if str(reference).startswith("#/") else None
        for key in str(reference).split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        if not isinstance(target, dict):
            raise _Unfit
        return target
