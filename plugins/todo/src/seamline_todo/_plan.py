"""Reading a session's list and goal from outside a run."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from seamline import Agent
from seamline.entries import Entry, Recorded
from seamline_todo._goal import Goal
from seamline_todo._items import Item


@dataclass(frozen=True)
class Plan:
    """A session's todo list, and every revision of its goal, oldest first."""

    items: tuple[Item, ...]
    revisions: tuple[Goal, ...]

    @property
    def goal(self) -> Goal | None:
        return self.revisions[-1] if self.revisions else None

    @classmethod
    def of(cls, entries: Iterable[Entry], plugin: str = "todo") -> Self:
        """`plugin` is the name that the session's agent has for the plugin."""
        own = [entry for entry in entries if isinstance(entry, Recorded) and entry.plugin == plugin]
        items: Any = next((entry.data for entry in reversed(own) if entry.name == "list"), ())
        goals = (Goal(**entry.data) for entry in own if entry.name == "goal")
        return cls(tuple(Item(**item) for item in items), tuple(goals))

    @classmethod
    async def read(cls, agent: Agent[Any], session_id: str, *, tenant: str = "") -> Self:
        name = next(iter(agent.wiring.with_role("todo")), "todo")
        async with agent:
            return cls.of(await (await agent.journal()).read(tenant, session_id), name)
