"""A run while it executes: its fold, its uncommitted entries, its bound hooks and its listeners."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import anyio
from anyio.abc import TaskGroup

from seamline import entries as e
from seamline._engine.state import SessionState
from seamline._journals.store import Journal, Lease, Letter
from seamline._journals.stored_runs import index_row
from seamline._plugins.discovery import unknown_prefix
from seamline._plugins.dispatch import Clock, Hook, notify
from seamline._values.errors import PluginError, Stopped
from seamline._values.messages import Message
from seamline._values.models import Provider, ToolSpec, Usage
from seamline._values.records import plain, scrub
from seamline._values.verdicts import Answer
from seamline.events import Event, UsageCounted

if TYPE_CHECKING:
    from seamline._agent import Agent
    from seamline._engine.children import Child
    from seamline._journals.recording import Recording
    from seamline._tools import Tool


@dataclass(eq=False)
class Tree:
    """What a root run shares with its descendants. It exists before the run does, so that a handle can hold it."""

    run_id: str
    session_id: str = ""
    tenant: str = ""
    approver: Callable[..., Any] | None = None
    listener: Callable[[Event], None] | None = None
    allow_changed: bool = False
    by: str = "caller"
    recording: Recording | None = None
    replaying: bool = False
    describing: bool = False
    cancelled: bool = False
    over: bool = False  # too late for letters
    shutdown_at: float = math.inf
    thread: int = 0
    root: Execution | None = None
    letters: list[Letter] = field(default_factory=list)  # steering and follow-ups, not queued yet
    answers: dict[str, Answer] = field(default_factory=dict)
    unwanted: set[str] = field(default_factory=set)  # descendants that a letter cancelled, by run id
    descendants: dict[str, Child] = field(default_factory=dict)
    prompts: dict[str, tuple[Execution, anyio.CancelScope]] = field(default_factory=dict)  # before the approver
    journal: Journal = field(init=False)
    lease: Lease = field(init=False)
    one_prompt: anyio.Lock = field(init=False)

    def cancel(self) -> None:
        self.cancelled = True
        if self.root:
            self.root.cancel()

    def shut_down(self, grace: float) -> None:
        """Start nothing more, give what is running `grace` seconds, and leave the run resumable."""
        self.shutdown_at = min(self.shutdown_at, anyio.current_time() + grace)
        if self.root:
            self.root.halt("shutdown")
            self.root.scope.deadline = self.shutdown_at


class Execution:
    tasks: TaskGroup  # its children

    def __init__(
        self,
        agent: Agent[Any],
        tree: Tree,
        run_id: str,
        session_id: str,
        state: SessionState,
        deps: Any = None,
        parent: Execution | None = None,
    ) -> None:
        self.agent, self.tree, self.state, self.deps, self.parent = agent, tree, state, deps, parent
        self.id, self.session_id = run_id, session_id
        self.lineage: tuple[Execution, ...] = (*parent.lineage, self) if parent else (self,)
        self.path: tuple[str, ...] = (*parent.path, agent.name) if parent else ()
        self.usage = Usage()  # with its descendants'
        self.scope = anyio.CancelScope()
        self.cancelled = self.closed = False
        self.foreground = False  # whether it takes its parent's steering and follow-ups
        self.stop_reason: str | None = None
        self.stopped_by = "kernel"
        self._checked: set[str] = set()
        self.tools: dict[str, tuple[Tool[..., Any], ToolSpec]] | None = None
        self.system_prompt: str | None = None
        self.draft: list[str] = []
        self.finisher = ""  # the plugin whose Finish no message holds
        self.last_word: Message | None = None  # that output as a message, stored with the run's end
        self.passed_text: str | None = None
        self.children: dict[str, Child] = {}
        self.clock = Clock()
        self.locks: dict[str, anyio.Lock] = {}
        self.observe: Callable[[Event], None] | None = None
        self._hooks: dict[str, list[Hook]] = {}
        self._pending: list[e.Entry] = []
        self._writing = anyio.Lock(fast_acquire=True)
        self._indexed: object = None
        self._working: dict[tuple[str, Literal["run", "session"]], dict[str, Any]] = {}

    def hooks(self, seam: str) -> list[Hook]:
        """Ancestors' inherited hooks, outermost first, then its own. A plugin that both have runs for each."""
        if seam not in self._hooks:
            from seamline._run import Run

            outer, inner = list[Hook](), list[Hook]()
            for depth, owner in enumerate(self.lineage):
                side = outer
                for hook in owner.agent._seams[seam].hooks if seam in owner.agent._seams else ():
                    # Its own hooks keep their order, and an ancestor's other hooks stay outermost.
                    side = inner if hook.inherit == "innermost" else side if owner is self else outer
                    if owner is self or hook.inherit:
                        side.append(replace(hook, run=Run(self, hook.plugin, owner), depth=depth, clock=self.clock))
            self._hooks[seam] = outer + inner
        return self._hooks[seam]

    def note(self, entry: e.Entry) -> None:
        """Apply an entry now. It is stored by the next commit, which precedes any effect that depends on it."""
        if self.closed:
            raise PluginError(f"Run {self.id} has ended, so nothing more can be recorded in it.")
        self.state.apply(entry)
        self._pending.append(entry)

    async def commit(self, *, sync: bool = False) -> None:
        async with self._writing:
            if self._working:
                self._note_state()
            if entries := self._pending[:]:
                run = self.state.run
                row = (
                    None if (version := (run.started, run.status)) == self._indexed else index_row(self.session_id, run)
                )
                start = self.state.length - len(entries)
                await self.tree.lease.append(self.session_id, start, entries, run=row, sync=sync)
                del self._pending[: len(entries)]  # only now: a commit that fails or is cancelled is sent again
                self._indexed = version
                if (hooks := self.hooks("on_commit")) and not self.tree.replaying:
                    await notify(hooks, {"entries": entries})
            elif sync:  # a sibling's commit took this step's entry along, perhaps without syncing
                await self.tree.lease.append(self.session_id, self.state.length, [], sync=True)

    def plugin_state(self, plugin: str, scope: Literal["run", "session"]) -> dict[str, Any]:
        if (plugin, scope) not in self._working:
            self._working.setdefault((plugin, scope), plain(self._stored_state(plugin, scope)))
        return self._working[plugin, scope]

    def _stored_state(self, plugin: str, scope: str) -> dict[str, Any]:
        return (self.state.run if scope == "run" else self.state).plugin_state.get(plugin, {})

    def _note_state(self) -> None:
        for (plugin, scope), working in list(self._working.items()):
            if working != (stored := self._stored_state(plugin, scope)):
                try:
                    values = plain({k: v for k, v in working.items() if k not in stored or stored[k] != v})
                except (ValueError, RecursionError) as error:
                    del self._working[plugin, scope]
                    raise PluginError(f"The state of plugin '{plugin}' has no JSON form: {error}") from error
                changed = {key: value for key, value in values.items() if key not in stored or stored[key] != value}
                if (removed := tuple(stored.keys() - values.keys() - working.keys())) or changed:
                    self.note(e.StateChanged(plugin, scope, changed, removed))

    def emit(self, event: Event) -> None:
        if not self.closed:
            event.__dict__.update(run_id=self.id, path=self.path)
            if self.tree.listener:
                self.tree.listener(event)
            if self.observe:
                self.observe(event)

    def on_loop(self, function: Callable[..., Any], *args: Any) -> Any:
        """For what a sync tool may call from its thread."""
        if threading.get_ident() == self.tree.thread:
            return function(*args)
        return None if self.closed else anyio.from_thread.run_sync(function, *args)

    def spend(self, usage: Usage, model: str, purpose: str, seconds: float = 0) -> None:
        self.note(e.Spent(usage, model, purpose, seconds))
        for member in self.lineage:
            member.usage += usage
        if self.tree.listener or self.observe:
            self.emit(UsageCounted(usage, model))

    def cancel(self) -> None:
        self.cancelled = True
        self.scope.cancel()

    def halt(self, reason: str, by: str = "kernel") -> None:
        """Start nothing more here or below, and wait for no person."""
        if not self.stop_reason:
            self.stop_reason, self.stopped_by = scrub(str(reason)) or "stopped", by
        for asker, scope in list(self.tree.prompts.values()):
            if self in asker.lineage:
                scope.cancel()

    def stop(self, reason: str, by: str = "kernel") -> NoReturn:
        self.on_loop(self.halt, reason, by)
        raise Stopped(self.stop_reason)

    async def provider(self, model: str) -> Provider:
        """Its own agent's provider for a model, else an ancestor's, whose inherited hook may have chosen the model."""
        prefix, _, name = model.partition(":")
        for member in reversed(self.lineage):
            if provider := (await member.agent.providers()).get(prefix):
                if model not in self._checked:
                    provider.check(name)
                    self._checked.add(model)
                return provider
        raise unknown_prefix(model, list(await self.agent.providers()))

    async def checkpoint(self) -> None:
        """Comes before anything that costs or acts, so that no hook can swallow a stop or a cancel."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        for member in self.lineage:
            if member.stop_reason:
                self.stop(member.stop_reason)
