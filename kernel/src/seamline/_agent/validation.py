"""Checking a model's JSON against a Python type or a JSON Schema, and forgiving its harmless slips."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

Path = tuple[str | int, ...]


class Problem(NamedTuple):
    path: Path
    message: str
    is_wrong_type: bool = False


class Misfit(ValueError):
    """A value does not fit its type or schema. The text lists the problems."""

    def __init__(self, problems: list[Problem]) -> None:
        listed = [f"{'.'.join(map(str, problem.path)) or 'value'}: {problem.message}" for problem in problems]
        text = "; ".join(listed[:10])[:2000]
        if len(listed) > 10:
            text += f"; and {len(listed) - 10} more"
        super().__init__(text)
        self.problems = problems

    @classmethod
    def of(cls, error: ValidationError) -> Misfit:
        """pydantic's own text quotes a shortened value, and a part of a secret cannot be masked."""
        return cls([Problem(item["loc"], item["msg"], item["type"].endswith("_type")) for item in error.errors()])


class Untitled(GenerateJsonSchema):
    """Makes schemas without fields' titles, which only repeat the names and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Validator(ABC):
    @abstractmethod
    def check(self, data: Any) -> Any:
        """The value for this JSON, or raise Misfit."""

    def forgiving(self, data: Any) -> tuple[Any, Any]:
        """The value, and the JSON that gave it. A slip is corrected only where the JSON does not fit as it is."""
        for _ in range(3):  # decoding a string may show further slips inside it
            try:
                return self.check(data), data
            except Misfit as misfit:
                data = json.loads(json.dumps(data))
                for path in {problem.path: None for problem in misfit.problems}:
                    is_wrong_type = any(each.is_wrong_type for each in misfit.problems if each.path == path)
                    data = _corrected(data, path, is_wrong_type)
        return self.check(data), data


def _corrected(value: Any, path: Path, is_wrong_type: bool) -> Any:
    """The value, with the usual slips undone at a path: null for "left out", JSON in a string, a number for text."""
    for index, step in enumerate(path):
        is_key = isinstance(value, dict) and step in value
        is_position = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if is_key and value[step] is None:
            del value[step]
            return value
        if is_key or is_position:  # pydantic's paths also name the members of a union
            value[step] = _corrected(value[step], path[index + 1 :], is_wrong_type)
            return value
    if not is_wrong_type:
        return value
    if type(value) is int:  # not a float, since 3.10 would become "3.1"
        return str(value)
    if type(value) is float and value.is_integer():
        return int(value)
    if isinstance(value, str):
        for read in (int, json.loads, lambda text: json.loads(text.lower())):  # "007", "[1]" and "True"
            with suppress(ValueError, RecursionError):
                return json.loads(json.dumps(read(value), allow_nan=False))
    return value


class TypeValidator(Validator):
    def __init__(self, hint: Any) -> None:
        self.adapter = TypeAdapter(hint)

    def check(self, data: Any) -> Any:
        try:
            return self.adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            raise Misfit.of(error) from None
