"""The built-in plugin "output": `output_type=`."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from pydantic import Field, PydanticUserError

from seamline._agent.builtins import after_reasoning, may_ask_again, why_no_answer
from seamline._agent.validation import Misfit, TypeValidator, Untitled, Validator
from seamline._engine.run import Run
from seamline._seams.markers import hookimpl
from seamline._seams.plugin import Plugin
from seamline._values.errors import ConfigError, ModelError, PluginError
from seamline._values.json_values import plain
from seamline._values.models import Request
from seamline._values.verdicts import Continue, Finish, Turn

MAX_CANDIDATES = 1_000  # places where a JSON value might begin, in one reply

_OPENING = re.compile(r"\{|\[(?!\d+\])|(?:(?<=: )|(?<=\n))\[")  # in the middle of a sentence, [1] is a footnote


class TypedOutput(Plugin):
    """Asks for JSON, checks it, and has the model repair it."""

    shape: dict[str, Any]
    repairs: int
    validator: Any = Field(exclude=True)
    wrapped: bool = Field(exclude=True)  # providers want an object at the top, so anything else goes under "value"

    @classmethod
    def of(cls, output_type: Any, repairs: int) -> TypedOutput:
        validator: Validator
        try:
            if isinstance(output_type, dict):
                from seamline._agent.json_schemas import SchemaValidator  # slow to import

                shape = plain(output_type)
                validator = SchemaValidator(plain(output_type))
            else:
                validator = TypeValidator(output_type)
                shape = validator.adapter.json_schema(schema_generator=Untitled)
        except (PydanticUserError, TypeError, AttributeError) as error:
            raise ConfigError(f"output_type {output_type!r:.80} has no JSON form: {error}") from error
        top = shape.get("$ref", "").removeprefix("#/$defs/")
        if top in shape.get("$defs", ()):  # a recursive type
            shape = {**shape["$defs"][top], "$defs": shape["$defs"]}
        wrapped = shape.get("type") != "object" or "properties" not in shape
        if wrapped:
            definitions = {key: shape.pop(key) for key in ("$defs", "definitions") if key in shape}
            shape = {"type": "object", "properties": {"value": shape}, "required": ["value"], **definitions}
        return cls.model_construct(shape=shape, repairs=repairs, validator=validator, wrapped=wrapped)

    def parse(self, output: Any) -> Any:
        """A run's output, from JSON to the output type."""
        try:
            return self.validator.forgiving(output)[0]
        except Misfit as misfit:
            raise PluginError(f"The run's output does not fit the output type: {misfit}.") from None

    @hookimpl
    def instructions(self) -> str:
        schema = json.dumps(self.shape)
        return f"Give your final answer as one JSON object, and nothing else, that fits this schema:\n{schema}"

    @hookimpl
    def transform_context(self, request: Request) -> Request:
        return request.replace(output_schema=self.shape)

    @hookimpl
    def turn_end(self, run: Run, turn: Turn) -> Finish | Continue | None:
        if turn.results or why_no_answer(run, turn.message.text):
            return None
        try:
            return Finish(self._answer_in(turn.message.text))
        except ValueError as problem:
            if not may_ask_again(run, "repairs", self.repairs):
                message = f"The answer does not fit the output type: {problem}. Resume to try again."
                raise ModelError(message, "protocol") from None
            return Continue(f"Your answer does not fit the schema: {problem}. Answer again, with only the JSON object.")

    def _answer_in(self, text: str) -> Any:
        """The one JSON value in a reply that fits. Raises ValueError if there is none, or if several differ."""
        problem = ValueError("it is not JSON")
        answers = []
        for value in _json_values(text):
            if self.wrapped and isinstance(value, dict) and value.keys() == {"value"}:
                value = value["value"]
            try:
                value = self.validator.forgiving(plain(value))[1]
            except ValueError as misfit:
                problem = misfit
                continue
            if value not in answers:
                answers.append(value)
        if len(answers) > 1:
            raise ValueError("it holds several JSON values that differ")
        if not answers:
            raise problem
        return answers[0]


def _json_values(text: str) -> list[Any]:
    """The whole reply as JSON, else its fenced block, else each object and list that stands in its prose."""
    decoder = json.JSONDecoder(strict=False)
    answer = after_reasoning(text)
    fenced = re.findall(r"```(?:json)?(.*)```", answer, re.DOTALL)
    for whole in [text, answer, *fenced]:
        with suppress(ValueError, RecursionError):
            return [decoder.decode(whole)]
    values = []
    position = 0
    for _ in range(MAX_CANDIDATES):
        opening = _OPENING.search(answer, position)
        if not opening:
            break
        try:
            value, position = decoder.raw_decode(answer, opening.start())
            values.append(value)
        except json.JSONDecodeError as error:
            # What is inside a broken value is only a part of the answer, so it must not pass for the whole.
            if answer[opening.end() :].lstrip().startswith(('"', "{", "[")):
                raise ValueError(f"it is not JSON ({error})") from None
            position = opening.end()
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
    return values
