"""A provider that follows a script."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

import anyio

from seamline._seams.tasks import resolved
from seamline._values.errors import ModelError
from seamline._values.messages import Call, Message, Reasoning, Text
from seamline._values.models import Deltas, ModelInfo, Provider, Request, Response
from seamline._values.transcript import malformation
from seamline._values.usage import Usage


def call(name: str, /, **arguments: Any) -> Call:
    """A reply that calls a tool. Put several in a list for one reply with parallel calls."""
    return Call(name, arguments)


def say(
    text: str, *, reasoning: str = "", usage: Usage = Usage(), finish: Literal["stop", "length", "refusal"] = "stop"
) -> Response:
    """A reply of text."""
    parts: tuple[Reasoning | Text, ...] = (Text(text),)
    if reasoning:
        parts = (Reasoning(reasoning), *parts)
    return Response(Message("assistant", parts), usage, finish)


class ScriptedModel(Provider):
    """A provider that gives a script's replies in order, streamed word by word. It keeps each request in `requests`.

    A reply is text, `say(...)`, `call(...)`, a list of texts and parts, a `Response`, an exception to raise, or a
    function (sync or async) from the request to one of these. A function in place of the script gives every reply.
    Like a strict server, it rejects a malformed request. A reply with no usage of its own costs `usage`.
    With `stream_arguments`, the arguments of its calls are streamed too.
    """

    def __init__(
        self,
        script: Iterable[Any] | Callable[[Request], Any],
        *,
        usage: Usage = Usage(10, 5),
        info: ModelInfo = ModelInfo(),
        stream_arguments: bool = False,
    ) -> None:
        if callable(script):
            script = itertools.repeat(script)
        elif isinstance(script, str):
            script = [script]
        self.requests: list[Request] = []
        self._script = iter(script)
        self._usage = usage
        self._info = info
        self._stream_arguments = stream_arguments

    def is_local(self, name: str) -> bool:
        return True

    async def info(self, name: str) -> ModelInfo:
        return self._info

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        self.requests.append(request)
        problem = malformation(request.messages)
        if problem:
            raise ModelError(f"The request is malformed: {problem}.", "rejected")
        await anyio.lowlevel.checkpoint()
        reply = next(self._script, None)
        if callable(reply):
            reply = reply(request)
        reply = await resolved(reply)
        if reply is None:
            raise ModelError(f"The script has no reply for request {len(self.requests)}.", "rejected")
        if isinstance(reply, BaseException):
            raise reply
        response = _as_response(reply)
        has_own_usage = response.usage != Usage()
        deltas.usage(response.usage if has_own_usage else self._usage)
        for part in response.message.parts:
            if isinstance(part, Text):
                await _stream(part.text, deltas.text)
            elif isinstance(part, Reasoning):
                await _stream(part.text, deltas.reasoning)
        for index, part in enumerate(response.message.calls if self._stream_arguments else ()):
            await _stream(json.dumps(part.arguments), partial(deltas.arguments, index=index, name=part.name))
        return response


def _as_response(reply: Any) -> Response:
    if isinstance(reply, Response):
        return reply
    if not isinstance(reply, list | tuple):
        reply = [reply]
    parts: list[Any] = []
    for item in reply:
        if isinstance(item, Response):
            parts += item.message.parts
        elif isinstance(item, str):
            parts.append(Text(item))
        else:
            parts.append(item)
    return Response(Message("assistant", tuple(parts)))


async def _stream(text: str, send: Callable[[str], None]) -> None:
    """Send the text word by word, and let readers run in between, as a network would."""
    for piece in re.findall(r"\s*\S+|\s+", text):
        send(piece)
        await anyio.lowlevel.checkpoint()
