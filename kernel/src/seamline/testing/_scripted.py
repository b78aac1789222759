"""A provider that follows a script."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, Literal, cast

import anyio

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
    return Response(
        Message("assistant", (Reasoning(reasoning), Text(text)) if reasoning else (Text(text),)), usage, finish
    )


class ScriptedModel(Provider):
    """Gives the script's replies in order, streamed word by word, and keeps every request in `requests`.

    A reply is text, `say(...)`, `call(...)`, a list of texts and parts, a `Response`, an exception to raise, or a
    function (sync or async) from the request to one of these. A function in place of the script gives every reply.
    Like a strict server, it rejects a malformed request. A reply with no usage of its own costs `usage`.
    """

    def __init__(
        self,
        script: Iterable[Any] | Callable[[Request], Any],
        *,
        usage: Usage = Usage(10, 5),
        info: ModelInfo = ModelInfo(),
    ) -> None:
        self.requests: list[Request] = []
        self._script = script if callable(script) else iter([script] if isinstance(script, str) else script)
        self._usage, self._info = usage, info

    def is_local(self, name: str) -> bool:
        return True

    async def info(self, name: str) -> ModelInfo:
        return self._info

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        self.requests.append(request)
        if problem := malformation(request.messages):
            raise ModelError(f"The request is malformed: {problem}.", "rejected")
        await anyio.lowlevel.checkpoint()
        reply: Any = self._script if callable(self._script) else next(self._script, None)
        reply = reply(request) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if reply is None:
            raise ModelError(f"The script has no reply for request {len(self.requests)}.", "rejected")
        if isinstance(reply, BaseException):
            raise reply
        if not isinstance(reply, Response):
            parts: list[Any] = []
            for item in reply if isinstance(reply, list | tuple) else [reply]:
                parts += (
                    item.message.parts
                    if isinstance(item, Response)
                    else [Text(item) if isinstance(item, str) else item]
                )
            reply = Response(Message("assistant", tuple(parts)))
        deltas.usage(self._usage if reply.usage == Usage() else reply.usage)
        for part in reply.message.parts:
            for piece in re.findall(r"\s*\S+|\s+", part.text) if isinstance(part, Text | Reasoning) else ():
                (deltas.text if isinstance(part, Text) else deltas.reasoning)(piece)
                await anyio.lowlevel.checkpoint()
        return cast(Response, reply)
