"""A run while it executes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, NoReturn

import anyio
from anyio.abc import TaskGroup

from seamline import entries as e
from seamline._engine.blueprint import BaseTool, Blueprint
from seamline._engine.broadcast import Broadcast, Listener
from seamline._engine.control import Control, StopCause, inside_effect
from seamline._engine.request import RunRequest
from seamline._engine.source import Source
from seamline._journal.session import HeldSession
from seamline._journal.state import SessionState
from seamline._journal.writer import Writer
from seamline._seams.dispatch import Clock, Hook, notify
from seamline._seams.wiring import hooks_through, mask_through
from seamline._values.errors import Paused, Stopped
from seamline._values.messages import Citation, Message, masked
from seamline._values.models import Provider, ToolSpec
from seamline._values.records import Record
from seamline._values.usage import Spending, Usage
from seamline.events import UsageCounted

Offer = tuple[BaseTool, ToolSpec]
"""A tool, and its declaration with the name of the plugin that offers it."""


class Shared(Record):
    """What a root run shares with its descendants."""

    request: RunRequest
    session: HeldSession
    source: Source
    listener: Listener | None
    make_run: Callable[..., Any]  # the class `Run`, which is built on the rest of the engine
    controls: dict[str, Control] = field(default_factory=dict)  # by run id
    approver_lock: anyio.Lock = field(default_factory=anyio.Lock)
    thread: int = field(default_factory=threading.get_ident)


class Act(Record):
    """A function that a child executes in place of the loop, with the `Run` of one of its plugins."""

    function: Callable[..., Any]
    plugin: str
    title: str


class Placement(Record):
    """Where a child stands: its parent, its session, the call that started it, and whether it has the conversation."""

    parent: Execution | None = None
    session_id: str = ""
    call_id: str | None = None
    foreground: bool = False
    act: Act | None = None


class Execution:
    """One attempt at one run: its agent, its place among its ancestors, and the objects that work for it.

    `writer` has its state and stores its entries, `control` ends it early, and `broadcast` sends its events.
    """

    child_tasks: TaskGroup  # set while the attempt lasts

    def __init__(
        self,
        blueprint: Blueprint,
        shared: Shared,
        run_id: str,
        state: SessionState,
        control: Control,
        deps: Any = None,
        placement: Placement | None = None,
    ) -> None:
        placement = placement or Placement()
        parent = placement.parent
        self.blueprint = blueprint
        self.shared = shared
        self.id = run_id
        self.deps = deps
        self.parent = parent
        self.placement = placement
        self.foreground = placement.foreground
        self.lineage: tuple[Execution, ...] = (*parent.lineage, self) if parent else (self,)
        self.path = tuple(member.blueprint.name for member in self.lineage[1:])
        self.depth = len(self.path)
        self.session_id = placement.session_id or shared.session.id
        self.user: str = parent.user if parent else state.user or shared.request.user
        self.mask = mask_through([member.blueprint.wiring for member in self.lineage])
        self.state = state
        self.writer = Writer(shared.session, self.session_id, state, self._report_commit)
        self.control = control
        self.broadcast = Broadcast(
            shared.listener, run_id=run_id, path=self.path, agent=blueprint.name, parent_call_id=placement.call_id
        )
        self.spending = Spending()  # with its descendants'
        self.clock = Clock()
        self.must_wait = False  # set while hooks are called ahead of the attempt, where nothing may act yet
        # Each of the rest belongs to one module, and lasts for this attempt.
        self.offers: dict[str, Offer] | None = None  # preparation
        self.children: dict[str, Any] = {}  # children
        self.cited: dict[str, tuple[Citation, ...]] = {}  # children: the sources of each one's answer, by its text
        self.key_locks: dict[str, anyio.Lock] = {}  # steps
        self.key_inputs: dict[str, object] = {}  # steps
        self.hosted_tools: dict[str, bool] = {}  # external
        self.cleared_output: str | None = None  # guardrails
        self._hooks: dict[str, list[Hook]] = {}
        self._runs: dict[tuple[str, int], Any] = {}  # by plugin, and the depth of the run that enabled it

    def hooks(self, seam: str) -> list[Hook]:
        """A seam's hooks for this run, inherited ones included, each bound to its plugin's `Run`."""
        if seam not in self._hooks:
            wirings = [member.blueprint.wiring for member in self.lineage]
            found = [] if seam in self.shared.source.silent_seams else hooks_through(wirings, seam)
            self._hooks[seam] = [
                Hook(hook.plugin, hook.info, hook.function, self.run_for(hook.plugin, depth), depth, self.clock)
                for depth, hook in found
            ]
        return self._hooks[seam]

    def run_for(self, plugin: str, owner_depth: int = -1, **more: Any) -> Any:
        """The `Run` for a plugin of this run's agent, or of the ancestor at that depth."""
        owner = self.lineage[owner_depth]
        if more:
            return self.shared.make_run(self, plugin, owner, **more)
        if (plugin, owner.depth) not in self._runs:
            self._runs[plugin, owner.depth] = self.shared.make_run(self, plugin, owner)
        return self._runs[plugin, owner.depth]

    def hide(self, text: str) -> str:
        """The text as the `mask_text` hooks leave it."""
        return self.mask(text) if self.mask else text

    def masked(self, message: Message) -> Message:
        return message.replace(parts=masked(message.parts, self.mask)) if self.mask else message

    async def _report_commit(self, entries: Sequence[e.Entry]) -> None:
        await notify(self.hooks("on_commit"), {"entries": entries})

    async def provider(self, model: str, key: str | None = None) -> Provider:
        agents = [member.blueprint for member in self.lineage]
        return await self.shared.source.provider(agents, model, self.run_for("kernel"), key)

    def spend(self, usage: Usage, model: str, purpose: str, seconds: float = 0) -> None:
        self.writer.note(e.Spent(usage, model, purpose, seconds))
        for member in self.lineage:
            member.spending.add(usage, model)
        self.broadcast.emit(UsageCounted(usage, model))

    def stop(self, cause: StopCause) -> NoReturn:
        self.on_loop(self.control.stop, cause)
        raise Stopped((self.control.cause or cause).reason)

    async def checkpoint(self) -> None:
        """Comes before anything that costs or acts, so that no hook can swallow a stop or a cancel."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        if self.must_wait:
            raise Paused
        cause = self.control.cause
        # A tool that has started gets its grace for all its steps, or a shutdown would leave it half done.
        if cause and not (cause.kind == "shutdown" and inside_effect.get()):
            raise Stopped(cause.reason)

    def on_loop(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function on the event loop, also from a sync tool's thread. One that outlives the run gets None."""
        if threading.get_ident() == self.shared.thread:
            return function(*args)
        if self.writer.closed:
            return None
        return anyio.from_thread.run_sync(function, *args)
