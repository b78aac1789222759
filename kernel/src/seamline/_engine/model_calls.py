"""A model call: through the wrappers to the provider, streamed and counted."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from seamline._engine.broadcast import Broadcast
from seamline._engine.execution import Execution
from seamline._engine.external import with_allowed_hosted_tools
from seamline._journal.prefix import Edits, check_prefix, with_edit
from seamline._seams.dispatch import Around, Hook, Values
from seamline._values.errors import ModelError
from seamline._values.json_values import scrub
from seamline._values.messages import Call, Message, Part
from seamline._values.models import Request, Response
from seamline._values.replies import tidy_reply
from seamline._values.usage import Usage
from seamline.events import ArgumentsDelta, Event, ReasoningDelta, TextDelta, UsageCounted

_NO_USAGE = Usage()
_SEAMS_AFTER_A_REPLY = ("wrap_model_call", "output_guardrail", "transform_call", "before_tool_call")


async def call_model(
    ex: Execution,
    request: Request,
    *,
    base: Request | None = None,
    edits: Edits = (),
    streamed: bool = False,
    key: str | None = None,
) -> Response:
    """Get one reply. `base` is a turn's request before any `edits`. A side call has none, but has its step's `key`."""
    await ex.checkpoint()
    wrappers = _ModelWrappers(ex, base, streamed, key)
    response = await wrappers.enter({"request": request, "edits": edits, "watchers": (), "prices": ()})
    return tidy_reply(response, wrappers.call_id)


class _ModelWrappers(Around):
    expected = Response

    def __init__(self, ex: Execution, base: Request | None, streamed: bool, key: str | None) -> None:
        super().__init__(ex.hooks("wrap_model_call"))
        self.ex = ex
        self.base = base
        self.streamed = streamed
        self.key = key
        self.streamed_ids: set[str] = set()

    def call_id(self, call: Call) -> str:
        """A call keeps the id that its arguments were streamed under."""
        if call.id in self.streamed_ids:
            self.streamed_ids.remove(call.id)
            return call.id
        return self.ex.shared.source.call_id(self.ex.state.call_ids, call)

    def inward(
        self, hook: Hook, values: Values, request: Request | None = None, *, on_delta: Any = None, price: Any = None
    ) -> Values:
        inner = dict(values)
        if request is not None and request is not values["request"]:
            inner["request"] = request
            inner["edits"] = with_edit(values["edits"], hook.plugin, values["request"], request)
        if on_delta:
            inner["watchers"] = (on_delta, *values["watchers"])
        if price:
            inner["prices"] = (price, *values["prices"])
        return inner

    def outward(self, hook: Hook, result: Response, received: list[Response]) -> Response:
        """Name the wrapper as the author of a reply that it did not get from further in."""
        message = result.message
        for inner in reversed(received):
            if inner.message.parts == message.parts:
                return result if inner is result else result.replace(message=inner.message)
        model = received[-1].message.model if received else message.model
        return result.replace(message=message.replace(author=hook.plugin, based_on=model))

    async def innermost(self, values: Values) -> Response:
        """One attempt."""
        ex = self.ex
        await ex.checkpoint()
        request: Request = values["request"]
        provider = await ex.provider(request.model, self.key)
        if request.settings.hosted_tools:  # here, since a wrapper or a side call may add one
            request = await with_allowed_hosted_tools(ex, request)
        if self.base and (values["edits"] or ex.state.marks):
            request = check_prefix(ex.writer, self.base, values["edits"], request)
        if self.streamed:
            ex.broadcast.discard_draft()
        relay = _Relay(ex.broadcast if self.streamed else None, values["watchers"], self.call_id)
        began = time.monotonic()
        try:
            response = await provider.complete(request, relay)
            if response.usage != _NO_USAGE:
                relay.usage(response.usage)
        except Exception as error:
            if isinstance(error, ModelError) and error.status and relay.reported == _NO_USAGE:
                relay.usage(Usage(cost_usd=0.0))  # a request that the server turned down costs nothing
            await self._count(request, values, relay.reported, began)
            raise
        except BaseException:  # a cancelled task cannot commit, so the end of the attempt does
            self._note(request, values, relay.reported, began)
            raise
        usage = await self._count(request, values, relay.reported, began)
        self.streamed_ids.update([call.id for call in relay.calls.values()])
        parts = relay.with_streamed_ids(response.message.parts)
        return Response(Message("assistant", parts, request.model), usage, response.finish, response.detail)

    async def _count(self, request: Request, values: Values, reported: Usage, began: float) -> Usage:
        usage = self._note(request, values, reported, began)
        # Plugins' code comes next, and a crash there must not lose what was paid for.
        has_hooks = any(map(self.ex.hooks, _SEAMS_AFTER_A_REPLY))
        if has_hooks or any(tool.needs_approval for tool in request.tools):
            await self.ex.writer.commit()
        return usage

    def _note(self, request: Request, values: Values, reported: Usage, began: float) -> Usage:
        usage = reported.replace(requests=1)
        try:
            for price in values["prices"]:
                if usage.cost_usd is None:
                    usage = usage.replace(cost_usd=price(request.model, usage))
        finally:
            self.ex.spend(usage, request.model, request.purpose, round(time.monotonic() - began, 3))
        for watcher in values["watchers"]:
            watcher(UsageCounted(usage, request.model))
        return usage


class _Relay:
    """One attempt's deltas, on their way to the wrappers' watchers and, if the reply is streamed, the run's readers."""

    def __init__(
        self, broadcast: Broadcast | None, watchers: tuple[Callable[[Any], object], ...], new_id: Callable[[Call], str]
    ) -> None:
        self.reported = _NO_USAGE
        self.calls: dict[int, Call] = {}  # those that have been streamed, by their position among the reply's calls
        self._new_id = new_id
        self._watchers = watchers
        self._draft = broadcast.draft if broadcast else []
        self._receivers = [*watchers, broadcast.emit] if broadcast and broadcast.listeners else watchers

    def _send(self, event: Event) -> None:
        for receiver in self._receivers:
            receiver(event)

    def text(self, piece: str) -> None:
        if self._receivers:
            self._send(TextDelta(scrub(piece)))
        self._draft.append(piece)

    def reasoning(self, piece: str) -> None:
        if self._receivers:
            self._send(ReasoningDelta(scrub(piece)))
            self._draft.append("")  # so that a retry discards the reasoning too

    def arguments(self, piece: str, *, index: int = 0, name: str = "") -> None:
        if not (name and self._receivers):
            for watcher in self._watchers:
                watcher(ArgumentsDelta(piece))
            return
        if index not in self.calls:
            self.calls[index] = Call(name, {}, self._new_id(Call(name, {})))
            self._draft.append("")  # so that a retry discards the call too
        call = self.calls[index]
        self._send(ArgumentsDelta(scrub(piece), call.id, call.name))

    def with_streamed_ids(self, parts: tuple[Part, ...]) -> tuple[Part, ...]:
        if not self.calls:
            return parts
        named = list(parts)
        calls = [(position, part) for position, part in enumerate(parts) if isinstance(part, Call)]
        for index, (position, call) in enumerate(calls):
            if index in self.calls:
                named[position] = call.replace(id=self.calls[index].id)
        return tuple(named)

    def usage(self, usage: Usage) -> None:
        self.reported = usage
