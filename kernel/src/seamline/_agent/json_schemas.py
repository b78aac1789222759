"""Checking JSON against a JSON Schema as servers really write them, with the `jsonschema` library."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from functools import cache, partial
from typing import Any

import jsonschema
import pydantic_core
import referencing

from seamline._agent.validation import Misfit, Problem, Validator
from seamline._values.errors import explain

_DIALECTS = (jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator)
_FORMATS = jsonschema.FormatChecker()


@_FORMATS.checks("date-time", raises=ValueError)
def _is_date_time(value: object) -> bool:
    """`jsonschema` checks this format only with a further library installed."""
    return not isinstance(value, str) or bool(datetime.fromisoformat(value))


class SchemaValidator(Validator):
    """Checks all of a JSON Schema. It fetches nothing that a `$ref` names."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        # Most schemas name no dialect, and many are written in an older one.
        fitting = (dialect for dialect in _DIALECTS if dialect(dialect.META_SCHEMA).is_valid(schema))
        dialect = jsonschema.validators.validator_for(schema, next(fitting, _DIALECTS[0]))
        schema = {key: value for key, value in schema.items() if key != "$schema"}  # or `$ref: "#"` leaves our class
        self._validator = _tolerant(dialect)(schema, registry=referencing.Registry(), format_checker=_FORMATS)

    def check(self, data: Any) -> Any:
        problems = [problem for error in self._validator.iter_errors(data) for problem in _problems_of(error)]
        if problems:
            raise Misfit(problems)
        return data


def _problems_of(error: Any) -> Iterator[Problem]:
    """For a value that fits none of several schemas, what each of them found."""
    for inner in error.context:
        yield from _problems_of(inner)
    if not error.context:
        yield Problem(tuple(error.absolute_path), error.message[-300:], error.validator in ("type", "enum"))


@cache
def _tolerant(dialect: Any) -> Any:
    keywords = {name: partial(_apply, name, check) for name, check in dialect.VALIDATORS.items()}
    types = dialect.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)  # a tool cannot use 5.0 as 5
    return jsonschema.validators.extend(dialect, keywords, type_checker=types)  # type: ignore[no-untyped-call]


def _apply(keyword: str, check: Callable[..., Any], validator: Any, rule: Any, value: Any, schema: Any) -> list[Any]:
    """The errors that one keyword finds."""
    if value is None and schema.get("nullable"):  # OpenAPI's way to allow null
        return []
    try:
        if keyword == "multipleOf" and type(value) is float:  # in binary, 19.99 is no multiple of 0.01
            value, rule = Decimal(str(value)), Decimal(str(rule))
        try:
            return list(check(validator, rule, value, schema) or ())
        except re.error:  # such as \p{L}, which Python's `re` lacks and pydantic's engine has
            text = pydantic_core.SchemaValidator(pydantic_core.core_schema.str_schema(pattern=rule))
            if text.isinstance_python(value):
                return []
            return [jsonschema.ValidationError(f"{value!r} does not match {rule!r}")]
    except Exception as error:
        # One faulty keyword in a server's schema must not make its tool unusable. The rest is still checked.
        logging.getLogger("seamline").warning("A schema's '%s' cannot be checked: %.200s", keyword, explain(error))
        return []
