"""Comparing an answer, or a call's arguments, with what was expected."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from seamline import ConfigError
from seamline_evals._sample import Sample
from seamline_formats.yaml_files import Unquoted


def same(expected: Any, actual: Any) -> bool:
    if isinstance(expected, Mapping):
        keys = isinstance(actual, Mapping) and expected.keys() == actual.keys()
        return keys and all(same(value, actual[key]) for key, value in expected.items())
    if isinstance(expected, list | tuple):
        return isinstance(actual, list | tuple) and len(expected) == len(actual) and all(map(same, expected, actual))
    if isinstance(expected, Unquoted) and not isinstance(actual, str):
        expected = expected.value
    return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)


def _no_constant(name: str) -> Any:
    raise ValueError(f"{name} is no JSON number")


def answer_json(sample: Sample) -> Any:
    """A typed answer, or text that is JSON, perhaps in a code fence. Raises ValueError for any other."""
    if sample.result.status == "completed" and not isinstance(sample.output, str):
        return to_jsonable_python(sample.output)
    fenced = re.fullmatch(r"```(?:json)?(.*)```", text := sample.text.strip(), re.S)
    try:
        return json.loads(fenced[1] if fenced else text, parse_constant=_no_constant)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def misfit_finder(shape: Any) -> Callable[[Any], str | None]:
    """From a JSON schema or a type, a function that names the first misfit of a JSON value."""
    if isinstance(shape, Mapping):
        return _by_schema(dict(shape))
    try:
        adapter = TypeAdapter(shape)
    except (PydanticUserError, TypeError) as error:
        raise ConfigError(f"{shape!r:.80} is not a shape. Give a JSON schema or a type.") from error

    def misfit(value: Any) -> str | None:
        try:
            adapter.validate_json(json.dumps(value), strict=True)
        except ValidationError as error:
            first = error.errors()[0]
            return f"{'.'.join(map(str, ('$', *first['loc'])))}: {first['msg']}"
        return None

    return misfit


def _by_schema(schema: dict[str, Any]) -> Callable[[Any], str | None]:
    import jsonschema  # type: ignore[import-untyped,unused-ignore]
    import referencing

    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ConfigError(f"This is not a JSON schema: at {error.json_path}, {error.message:.200}.") from None
    if not schema.keys() & kind.VALIDATORS.keys():
        raise ConfigError(
            "This schema would accept anything. Write a JSON schema, as in {type: object, required: [id]}."
        )
    validator = kind(schema, registry=referencing.Registry())  # the default registry fetches a $ref that is a URL

    def misfit(value: Any) -> str | None:
        error = jsonschema.exceptions.best_match(validator.iter_errors(value))
        return None if error is None else f"{error.json_path}: {error.message:.200}"

    return misfit
