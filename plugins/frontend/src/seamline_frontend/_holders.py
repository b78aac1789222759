"""The agent that a conversation was handed to, and the `chat` that its plugins get."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

from seamline import Agent, Image, Plugin, Run, Usage
from seamline.journal import child_session_id
from seamline_frontend._content import Block, Content
from seamline_frontend._handle import Handle, called, output_of
from seamline_frontend._panels import Panel
from seamline_frontend._variant import ChatJournal


@dataclass(frozen=True)
class Holder:
    """The agent that answers the user in another's place, and the `session=` that the plugin spawns it with."""

    agent: Agent[Any]
    session: str


def _of_outer(name: str) -> Any:
    return property(lambda self: getattr(self._outer, name))


class HolderHandle(Handle):
    """The same conversation, except that `agent` is the holder, and `session_state` and `act` reach its session."""

    session_id = _of_outer("session_id")
    tenant = _of_outer("tenant")
    user = _of_outer("user")
    owner = _of_outer("owner")
    staff = _of_outer("staff")
    may_approve = _of_outer("may_approve")
    model = _of_outer("model")
    settings = _of_outer("settings")
    busy = _of_outer("busy")

    def __init__(self, outer: Handle, spawner: str, holder: Holder, agent: Agent[Any]) -> None:
        self._outer = outer
        self._spawner = spawner  # the name of the outer agent's plugin that spawns the holder
        self._holder = holder
        self.agent = agent

    @classmethod
    async def of(cls, outer: Handle, spawner: str, holder: Holder) -> Self:
        """The holder as it is in a run: with its parent's journal and, if it has none, its parent's compaction."""
        agent, parent = holder.agent, outer.agent.wiring
        if not agent.wiring.hooks("compact"):
            inherited = [parent.plugins[hook.plugin] for hook in parent.hooks("compact") if not hook.info.inherit]
            agent = agent.with_plugins(*inherited)
        journals = agent.wiring.filling("journal")
        plugins = [plugin for name, plugin in agent.wiring.listed.items() if name not in journals]
        in_view = agent.clone(plugins=[*plugins, ChatJournal(kept=await outer.agent.journal())])
        return cls(outer, spawner, Holder(agent, holder.session), in_view)

    @property
    def first(self) -> Handle:
        return self._outer.first

    @property
    def _speakers_session_id(self) -> str:
        return child_session_id(self._outer._speakers_session_id, f"{self._spawner}/{self._holder.session}")

    async def act(self, function: Callable[[Run], Any], *, plugin: Plugin | None = None, title: str = "") -> Any:
        """As the child of an act of the outer agent, which holds the session's lease and brings its gates."""
        agent, session = self._holder.agent, self._holder.session
        actor = plugin or getattr(function, "__self__", None)
        name = agent.wiring.name_of(actor) if isinstance(actor, Plugin) else "agent"
        title = title or getattr(function, "__name__", "act")

        async def in_its_session(run: Run) -> Any:
            child = await run.spawn_act("act", agent, function, session=session, plugin=name, title=title)
            return output_of(await child.wait())

        return await self._outer.act(in_its_session, plugin=self._outer.agent.plugins[self._spawner], title=title)

    # The rest is the conversation's, whoever holds it.

    async def send(self, text: str, images: Sequence[Image] = ()) -> None:
        await self._outer.send(text, images)

    def show(self, content: Content) -> None:
        self._outer.show(content)

    async def ask(self, text: str, choices: Sequence[str] = (), *, default: str = "") -> str | None:
        return await self._outer.ask(text, choices, default=default)

    def draft(self, text: str) -> None:
        self._outer.draft(text)

    def refresh(self) -> None:
        self._outer.refresh()

    def count(self, usage: Usage) -> None:
        self._outer.count(usage)

    async def open_session(self, session_id: str | None = None) -> None:
        await self._outer.open_session(session_id)

    async def reconfigure(self, **changes: Any) -> None:
        await self._outer.reconfigure(**changes)


def held_command(function: Callable[..., Any], held: HolderHandle) -> Callable[..., Any]:
    """A holder's command, which gets the holder's handle in place of the front end's."""

    async def command(chat: Handle, text: str) -> Any:
        async with held.agent:
            return await called(function, held, text)

    choices = getattr(function, "choices", None)
    if choices:
        vars(command)["choices"] = lambda chat: choices(held)
    return command


@dataclass(frozen=True, kw_only=True)
class HeldPanel(Panel):
    """A holder's panel, likewise."""

    panel: Panel
    held: HolderHandle

    @classmethod
    def of(cls, panel: Panel, held: HolderHandle) -> Self:
        looks = {"pinned": panel.pinned, "searchable": panel.searchable}
        return cls(panel.name, panel.title, panel.read, **looks, panel=panel, held=held)

    async def content(self, chat: Handle, phrase: str = "") -> list[Block]:
        # A pinned panel is read all the time, which must not start and stop the holder's servers.
        async with nullcontext() if self.pinned else self.held.agent:
            return await self.panel.content(self.held, phrase)

    async def perform(
        self, chat: Handle, action: str, row_id: str = "", values: Mapping[str, str] | None = None, phrase: str = ""
    ) -> list[Block]:
        async with self.held.agent:
            return await self.panel.perform(self.held, action, row_id, values, phrase)
