"""The provider behind `local:`."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from seamline import (
    Call,
    ConfigError,
    Deltas,
    Message,
    ModelError,
    ModelInfo,
    Provider,
    Request,
    Response,
    Text,
    ToolSpec,
    Usage,
)
from seamline_local._decode import Form, Reply, ReplyEnded
from seamline_local._encode import Json, constrained, encode, envelope
from seamline_local._engine import Engine, Engines
from seamline_local._header import Header, read_header
from seamline_local._store import Store
from seamline_local._worker import in_thread

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
NOTICE = (
    "The default local model is only a demonstration: for real work pass -m openai:MODEL, "
    "-m local:OWNER/REPOSITORY or -m local:FILE.gguf."
)
# A small model is at its most reliable without sampling, but may then repeat itself for ever.
_DEFAULT_SETTINGS = {"temperature": 0, "max_tokens": 1024}
# Shown tools, the default model calls one whatever the question. This one gives it a way to use none.
_NO_TOOL = ToolSpec(
    "answer_directly",
    "Answer a general knowledge question, do arithmetic, translate, explain, chat or write something creative.",
    {"type": "object", "properties": {}, "required": []},
)
_REMINDER = "Using the result above, briefly answer my request: "
_LONGEST_REMINDER = 1000
_SHORTEST_CUT = 500
logger = logging.getLogger("seamline.local")

Encode = Callable[[Request], Json]
Generate = Callable[[Json, Form, Usage], Awaitable[Response]]


class LocalProvider(Provider):
    def __init__(
        self, store: Store, engines: Callable[[], Engines | None], context_window: int | None, threads: int | None
    ) -> None:
        self._store, self._engines, self._context_window, self._threads = store, engines, context_window, threads
        self._told: set[str] = set()

    def is_local(self, name: str) -> bool:
        return self._store.find(name or DEFAULT_MODEL) is not None  # else it must be downloaded first

    def check(self, name: str) -> None:
        if path := self._store.find(name or DEFAULT_MODEL):
            read_header(path)

    async def info(self, name: str) -> ModelInfo:
        path = self._store.find(name or DEFAULT_MODEL)
        header = await in_thread(lambda _: read_header(path)) if path else None
        window = self._window(name, header) if header or not name else None
        reasons = True if header and header.reasons else None
        return ModelInfo(
            tools=True,
            images=False,
            reasoning=reasons,
            output_schema=True,
            forced_tool_choice=True,
            context_window=window,
        )

    async def list_models(self) -> Sequence[str]:
        return sorted({DEFAULT_MODEL, *self._store.names()})

    async def warm(self, name: str) -> None:
        engine, _ = await self._open(name)
        await engine.load()

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        name = request.model_name
        if request.settings.hosted_tools:
            raise ModelError("Local models have no hosted tools. Remove the setting hosted_tools.", "unsupported")
        small = name in ("", DEFAULT_MODEL)
        engine, header = await self._open(name)
        window = self._window(name, header)
        prompt_limit = window - min(request.settings.max_tokens or window, window // 8)

        async def generate(body: Json, form: Form, spent: Usage) -> Response:
            may_call = request.settings.tool_choice != "none" and "response_format" not in body
            tools = [tool.name for tool in request.tools] if may_call else []
            reply = Reply(deltas, form, prompt_limit, spent, tagged=header.tags_calls, tools=tools)
            progress = {"stream": True, "return_progress": True, "timings_per_token": True}
            defaults = _DEFAULT_SETTINGS if small else {}
            with suppress(ReplyEnded):
                await engine.stream({**defaults, **body, **request.settings.extra, **progress}, reply.receive)
            return reply.response()

        # The limit does not depend on the conversation until that overflows, so the prompt's prefix is stable.
        limit = window * 3 // 2
        longest = max((len(message.text) for message in request.messages if message.result), default=0)
        while True:
            if longest > limit:
                self._tell_once("A long tool result was cut to fit the model's context (option local.context_window).")
            try:
                answer = _answer_small if small else _answer
                return await answer(request, partial(encode, header=header, result_limit=limit), header, generate)
            except ModelError as error:
                if error.kind != "overflow" or min(limit, longest) <= _SHORTEST_CUT:
                    raise
            limit = max(min(limit, longest) * 2 // 3, _SHORTEST_CUT)

    async def _open(self, name: str) -> tuple[Engine, Header]:
        if (engines := self._engines()) is None:
            raise ConfigError("A local model needs an open agent. Call it inside `async with agent:`.")
        if not name:
            self._tell_once(NOTICE)
        path = await in_thread(partial(self._store.fetch, name or DEFAULT_MODEL))
        header = await in_thread(lambda _: read_header(path))
        return engines.get(path, self._window(name, header), self._threads), header

    def _window(self, name: str, header: Header | None) -> int:
        wanted = self._context_window or (16_384 if name else 8_192)
        return min(wanted, (header and header.context_window) or wanted)

    def _tell_once(self, line: str) -> None:
        if line not in self._told:
            self._told.add(line)
            logger.warning(line)


async def _answer_small(request: Request, encoded: Encode, header: Header, generate: Generate) -> Response:
    """The default model first picks a tool or `_NO_TOOL`, and in that case answers with no tools in sight."""
    if (
        not request.tools
        or request.settings.tool_choice != "auto"
        or any(t.name == _NO_TOOL.name for t in request.tools)
    ):
        return await _answer(request, encoded, header, generate)
    tools, asked = (*request.tools, _NO_TOOL), request.messages[-1].role == "user"
    question = next((message.text for message in reversed(request.messages) if message.role == "user"), "")
    if not asked and 0 < len(question) <= _LONGEST_REMINDER:  # or it loses the question and recites the result
        request = request.replace(messages=[*request.messages, Message.user(_REMINDER + question)])
    body = encoded(request.replace(tools=tools, output_schema=None))
    held = request.output_schema is not None
    if asked:  # left free, it may make up what a tool would have said
        first = await generate(constrained(body, envelope(tools, None)), "envelope", Usage())
    else:
        first = await generate(body, "held" if held else "text", Usage())
    previous = () if asked else next(m.calls for m in reversed(request.messages) if m.calls)
    repeats = [_gist(call, tools) for call in previous]
    calls = [call for call in first.message.calls if call.name != _NO_TOOL.name and _gist(call, tools) not in repeats]
    said = [] if held or not first.text.strip() else [Text(first.text)]
    if calls or said:
        return first.replace(message=Message("assistant", (*said, *calls)))
    if not asked and not held:  # the same prompt, so that a long result is not read again
        return await generate(body | {"logit_bias": [["<tool_call>", False]]}, "text", first.usage)
    body = encoded(request.replace(tools=()))
    schema = request.output_schema
    return await generate(body if schema is None else constrained(body, schema), "text", first.usage)


def _gist(call: Call, tools: Sequence[ToolSpec]) -> tuple[str, Json]:
    """A call without the arguments that only restate a default."""
    parameters: Json = next((tool.schema.get("properties", {}) for tool in tools if tool.name == call.name), {})
    defaults = {name: schema.get("default") for name, schema in parameters.items() if isinstance(schema, dict)}
    return call.name, {name: value for name, value in call.arguments.items() if value != defaults.get(name)}


async def _answer(request: Request, encoded: Encode, header: Header, generate: Generate) -> Response:
    """Generate under the constraint that the tool choice and the output schema call for."""
    body = encoded(request)
    choice, schema, spent = request.settings.tool_choice, request.output_schema, Usage()
    tools = [tool for tool in request.tools if choice != "none" and choice in ("auto", "required", tool.name)]
    if choice not in ("auto", "none"):
        if not tools:
            names = ", ".join(tool.name for tool in request.tools) or "none"
            raise ModelError(f"tool_choice is '{choice}', which no tool can meet. The tools are: {names}.")
        return await generate(constrained(body, envelope(tools, None)), "envelope", spent)
    if request.tools and not header.knows_tools:
        answer = {"type": "string"} if schema is None else schema
        return await generate(constrained(body, envelope(tools, answer)), "envelope", spent)
    if schema is None:
        if request.tools and not tools:
            body = encoded(request.replace(tools=()))  # a small model calls the tools that it sees, whatever it is told
        return await generate(body | {"parallel_tool_calls": True}, "text", spent)
    if tools:
        # A grammar for the output would rule out calls, so the model first gets the chance to make some.
        first = await generate(body | {"parallel_tool_calls": True}, "held", spent)
        if first.message.calls:
            return first
        spent = first.usage
    return await generate(constrained(body, schema), "text", spent)
