"""A model call: through the wrappers to the provider, streamed and counted."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

from seamline._engine.execution import Execution
from seamline._engine.prefix import Edits, check_prefix, edited
from seamline._journals.recording import Recording
from seamline._plugins.dispatch import Hook, Values, around
from seamline._values.errors import PluginError
from seamline._values.messages import Call, Message, Part, Reasoning, Text
from seamline._values.models import Request, Response, Usage
from seamline._values.records import scrub
from seamline.events import ArgumentsDelta, Discard, Event, ReasoningDelta, TextDelta, UsageCounted

Watchers = tuple[Callable[[Any], object], ...]
_NOTHING = Usage()
_CUT = "The reply reached the output limit, so none of its calls ran. Make them again, with less in each."


class _Relay:
    """One attempt's deltas, on their way to the wrappers' watchers and, if they are `shown`, to the run's readers."""

    def __init__(self, ex: Execution, watchers: Watchers, shown: bool) -> None:
        self.ex, self.watchers, self.shown = ex, watchers, shown
        self.spent = _NOTHING
        self.heard = bool(watchers or (shown and (ex.tree.listener or ex.observe)))

    def _pass_on(self, event: Event, piece: str) -> None:
        for watcher in self.watchers:
            watcher(event)
        if self.shown:
            self.ex.draft.append(piece)
            self.ex.emit(event)

    def text(self, piece: str) -> None:
        if self.heard:
            self._pass_on(TextDelta(scrub(piece)), piece)
        elif self.shown:
            self.ex.draft.append(piece)

    def reasoning(self, piece: str) -> None:
        if self.heard:
            self._pass_on(ReasoningDelta(scrub(piece)), "")

    def arguments(self, piece: str) -> None:
        for watcher in self.watchers:
            watcher(ArgumentsDelta(piece))

    def usage(self, usage: Usage) -> None:
        self.spent = usage


def discard(ex: Execution) -> None:
    if ex.draft:
        ex.draft.clear()
        ex.emit(Discard())


async def call_model(
    ex: Execution,
    request: Request,
    base: Request | None = None,
    edits: Edits = (),
    shown: bool = False,
    key: str | None = None,
) -> Response:
    """`base` is a turn's request before plugins changed it. A side call has none, but its step's `key`."""

    async def send(values: Values) -> Response:
        await ex.checkpoint()
        request: Request = values["request"]
        source = ex.tree.recording or await ex.provider(request.model)
        if base and (values["edits"] or ex.state.marks):
            request = check_prefix(ex, base, values["edits"], request)
        if shown:
            discard(ex)
        relay, began = _Relay(ex, values["watchers"], shown), time.monotonic()
        try:
            if isinstance(source, Recording):
                from seamline._run import Run

                response = await source.reply(Run(ex, "kernel", ex), request, key)
            else:
                response = await source.complete(request, relay)
            relay.spent = relay.spent if response.usage == _NOTHING else response.usage
        finally:
            usage = Usage(**{**relay.spent.__dict__, "requests": 1})
            ex.spend(usage, request.model, request.purpose, round(time.monotonic() - began, 3))
            for watcher in relay.watchers:
                watcher(UsageCounted(usage, request.model))
        return Response(Message("assistant", response.message.parts, request.model), usage, response.finish)

    await ex.checkpoint()
    if ex.tree.describing:
        raise PluginError("describe calls no model")
    values = {"request": request, "edits": edits, "watchers": ()}
    response: Response = await around(ex.hooks("wrap_model_call"), values, send, _descend, Response)
    parts = [_own(ex, part, response.finish) for part in response.message.parts]
    kept = tuple([part for part in parts if part is not None])
    return Response(
        Message("assistant", kept, response.message.author or request.model), response.usage, response.finish
    )


def _descend(hook: Hook, values: Values, request: Request | None = None, *, on_delta: Any = None) -> Values:
    if request is not None and request is not values["request"]:
        values = {
            **values,
            "request": request,
            "edits": edited(values["edits"], hook.plugin, values["request"], request),
        }
    return {**values, "watchers": (on_delta, *values["watchers"])} if on_delta else values


def _own(ex: Execution, part: Part, finish: str) -> Part | None:
    """Servers reuse call ids, so each call gets one of ours: nine letters and digits, which every service accepts."""
    if not isinstance(part, Call):
        return None if part.type == "tool_result" or (type(part) is Text and not (part.text or part.opaque)) else part
    call_id = part.id if ex.tree.recording else ""
    while not call_id or call_id in ex.state.call_ids:
        call_id = os.urandom(5).hex()[:9]
    error = part.error if finish == "stop" else _CUT if finish == "length" else "Not run: the reply was refused."
    return Call(part.name or "unnamed", part.arguments, call_id, error, part.opaque)


def show(ex: Execution, message: Message) -> None:
    """See that readers get the reply's text, though it was held back, never streamed, or changed by a wrapper."""
    if scrub("".join(ex.draft)) != message.text or not ex.draft:
        discard(ex)
        for part in message.parts:
            if isinstance(part, Text | Reasoning) and part.text:
                ex.emit(TextDelta(part.text) if isinstance(part, Text) else ReasoningDelta(part.text))
    ex.draft.clear()
