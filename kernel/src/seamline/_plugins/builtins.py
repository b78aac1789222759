"""`Agent`'s own `instructions=`, `tools=`, `output_type=` and model object, as plugins like any other."""

from __future__ import annotations

import inspect
import json
import re
from typing import Any

from pydantic import Field, PydanticUserError, TypeAdapter, ValidationError

from seamline._plugins.plugin import Plugin, hookimpl
from seamline._run import Run
from seamline._schemas import Untitled, problems, type_of
from seamline._values.errors import ConfigError, ModelError
from seamline._values.models import Provider, Request
from seamline._values.records import plain
from seamline._values.verdicts import Continue, Finish, Turn


class AgentParts(Plugin):
    """The agent's own instructions, tools and provider."""

    prompt: tuple[Any, ...]
    functions: tuple[Any, ...] = Field(exclude=True)
    providers: dict[str, Any] = Field(exclude=True)

    @hookimpl(when=lambda self: self.providers)
    def models(self) -> dict[str, Provider]:
        return self.providers

    @hookimpl(when=lambda self: self.prompt)
    async def instructions(self, run: Run) -> str:
        texts = []
        for part in self.prompt:
            text = part if isinstance(part, str) else part(run) if inspect.signature(part).parameters else part()
            texts.append(await text if inspect.isawaitable(text) else text)
        return "\n\n".join(text for text in texts if text)

    @hookimpl(when=lambda self: self.functions)
    def tools(self) -> tuple[Any, ...]:
        return self.functions


class TypedOutput(Plugin):
    """Asks for JSON, checks it, and has the model repair it."""

    shape: dict[str, Any]
    repairs: int
    adapter: Any = Field(exclude=True)
    wrapped: bool = Field(exclude=True)  # providers want an object at the top, so anything else goes under "value"
    untyped: bool = Field(exclude=True)

    @classmethod
    def of(cls, output_type: Any, repairs: int) -> TypedOutput:
        untyped = isinstance(output_type, dict)
        try:
            adapter = TypeAdapter(type_of(output_type, output_type) if untyped else output_type)
            shape = plain(output_type) if untyped else adapter.json_schema(schema_generator=Untitled)
        except (PydanticUserError, TypeError, AttributeError) as error:
            raise ConfigError(f"output_type {output_type!r:.80} has no JSON form: {error}") from error
        if (top := shape.get("$ref", "").removeprefix("#/$defs/")) in shape.get("$defs", ()):  # a recursive type
            shape = {**shape["$defs"][top], "$defs": shape["$defs"]}
        if wrapped := shape.get("type") != "object" or "properties" not in shape:
            shared = {key: shape.pop(key) for key in ("$defs", "definitions") if key in shape}
            shape = {"type": "object", "properties": {"value": shape}, "required": ["value"], **shared}
        return cls.model_construct(shape=shape, repairs=repairs, adapter=adapter, wrapped=wrapped, untyped=untyped)

    def parse(self, output: Any) -> Any:
        value = self.adapter.validate_json(json.dumps(output))
        return (
            self.adapter.dump_python(value, mode="json", by_alias=True, exclude_unset=True) if self.untyped else value
        )

    @hookimpl
    def instructions(self) -> str:
        schema = json.dumps(self.shape)
        return f"Give your final answer as one JSON object, and nothing else, that fits this schema:\n{schema}"

    @hookimpl
    def transform_context(self, request: Request) -> Request:
        return request.replace(output_schema=self.shape)

    @hookimpl
    def turn_end(self, run: Run, turn: Turn) -> Finish | Continue | None:
        if turn.results:
            return None
        text = turn.message.text.strip()
        fenced = None if text.startswith("{") else re.search(r"```(?:json)?(.*)```", text, re.S)
        try:
            output = json.loads(fenced[1] if fenced else text, strict=False)
            if self.wrapped and isinstance(output, dict) and output.keys() == {"value"}:
                output = output["value"]
            self.parse(output := plain(output))
            return Finish(output)
        except (ValueError, RecursionError) as error:
            problem = problems(error) if isinstance(error, ValidationError) else f"it is not JSON ({error})"
        run.state["repairs"] = run.state.get("repairs", 0) + 1
        if run.state["repairs"] > self.repairs:
            run.state["repairs"] = -1  # so that resuming tries again
            raise ModelError(f"The answer does not fit the output type: {problem}. Resume to try again.", "protocol")
        return Continue(f"Your answer does not fit the schema: {problem}. Answer again, with only the JSON object.")
