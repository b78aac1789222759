"""A new session's first request, as the engine builds it, without sending it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from seamline import entries as e
from seamline._engine.blueprint import Blueprint
from seamline._engine.driver import Driver
from seamline._engine.request import RunRequest
from seamline._engine.source import Source
from seamline._journal.memory import MemoryJournal
from seamline._journal.state import fold
from seamline._journal.store import Journal
from seamline._seams.dispatch import Hook
from seamline._seams.tasks import resolved
from seamline._values.errors import PluginError, explain
from seamline._values.messages import Message
from seamline._values.models import Deltas, ModelInfo, Provider, Request, Response, ToolSpec


@dataclass
class Preview:
    """`changes` has each `transform_context` hook's plugin, with the request before and after it."""

    instructions: Sequence[e.Instruction] = ()
    tools: Sequence[ToolSpec] = ()
    request: Request | None = None
    changes: list[tuple[str, Request, Request]] = field(default_factory=list)
    errors: dict[str, list[tuple[str, str]]] = field(default_factory=dict)  # by seam: a plugin, and what it raised


async def preview(blueprint: Blueprint, connect: bool) -> Preview:
    """Run the agent as far as its first request. Guardrails, wrappers and observers are left out."""
    found = Preview()
    wiring = copy(blueprint.wiring)
    wiring.seams = dict(wiring.seams)
    for name in ("instructions", "transform_context"):
        hooks = [replace(hook, function=partial(_watched, found, hook)) for hook in wiring.hooks(name)]
        wiring.seams[name] = replace(wiring.seams[name], hooks=hooks)
    source = _Previewing(found, connect)
    request = RunRequest(Message.user("(the prompt)"), run_id="describe", session_id="describe")
    result = await Driver(replace(blueprint, wiring=wiring, model=blueprint.model or ""), request, source).execute()
    if found.request is None and result.exception:
        raise result.exception
    state = fold(await source.scratch.read("", "describe"))
    found.instructions, found.tools = state.instructions, state.tools
    return found


async def _watched(found: Preview, hook: Hook, **arguments: Any) -> Any:
    """A hook may need the `deps` of a real run. What it raises is then listed, and the rest is still shown."""
    try:
        given = await resolved(hook.function(**arguments))
    except Exception as error:
        found.errors.setdefault(hook.info.seam, []).append((hook.plugin, explain(error)))
        return None
    if isinstance(given, Request):
        found.changes.append((hook.plugin, arguments.get("request", given), given))
    return given


class _Previewing(Source):
    silent_seams = (
        *("wrap_run", "input_guardrail", "compact", "wrap_model_call", "answer"),
        *("on_session", "on_commit", "on_event"),
    )

    def __init__(self, found: Preview, connect: bool) -> None:
        super().__init__()
        self.replaying = not connect
        self.scratch = MemoryJournal()
        self._found = found

    def open(self, blueprint: Blueprint) -> AbstractAsyncContextManager[None]:
        return nullcontext() if self.replaying else super().open(blueprint)

    async def journal(self, blueprint: Blueprint) -> Journal:
        return self.scratch

    async def provider(self, agents: Sequence[Blueprint], model: str, run: Any, key: str | None) -> Provider:
        offered = await agents[-1].providers()
        prefix = model.partition(":")[0]
        if model and prefix not in offered:
            return await super().provider(agents, model, run, key)  # which says what is wrong
        return _NoModel(self._found, offered.get(prefix))


class _NoModel(Provider):
    def __init__(self, found: Preview, real: Provider | None) -> None:
        self._found = found
        self._real = real

    async def info(self, name: str) -> ModelInfo:
        return await self._real.info(name) if self._real else ModelInfo()

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        if request.purpose == "turn":
            self._found.request = request
        raise PluginError("describe calls no model")
