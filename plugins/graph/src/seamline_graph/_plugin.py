"""The plugin, whose `wrap_run` takes the place of the loop."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import anyio
from pydantic import Field, model_validator

from seamline import Agent, ConfigError, Finish, Plugin, Run, SessionChange, agent_folder, home, hookimpl, import_object
from seamline_graph._builder import Builder
from seamline_graph._cache import Cache
from seamline_graph._marks import Marks
from seamline_graph._plan import Plan
from seamline_graph._state import Data
from seamline_graph._threads import Threads
from seamline_graph._visit import Context
from seamline_graph._walk import Walk, begin


class Workflow(Plugin):
    """Run a workflow in place of the model's loop."""

    file: Path | None = None
    """A YAML workflow, relative to the agent file."""
    graph: Any = None
    """A `Graph`, or its import path."""
    max_visits: int | None = Field(default=None, ge=1)
    """In place of each graph's own limit on the visits to one node."""
    max_parallel: int = Field(default=16, ge=1)
    """How many nodes of a round, or items of a node, run at once."""
    cache_path: Path | None = None
    """The file of cached results, relative to the agent's folder. By default, graph-cache.sqlite in SEAMLINE_HOME."""

    @model_validator(mode="after")
    def _load(self) -> Workflow:
        """At once, so that a faulty graph is refused before any run, and a run records the graph as its policy."""
        graph = self.graph
        if isinstance(graph, Plan) or (graph is None and self.file is None):
            return self
        if self.file and graph is not None:
            raise ValueError("give file or graph, not both")
        if self.file:
            from seamline_graph._file import load

            graph = load(agent_folder() / self.file.expanduser(), Builder)
        elif isinstance(graph, str):
            graph = import_object(graph, agent_folder())
        if not isinstance(graph, Builder):
            raise ValueError(f"graph must be a Graph or the import path of one, not {graph!r:.80}")
        self.__dict__["graph"] = graph._plan()
        return self

    @classmethod
    def storage_options(cls) -> tuple[str, ...]:
        return ("cache_path",)

    def _cache(self, agent: Agent[Any]) -> Cache:
        return Cache(agent.folder / self.cache_path.expanduser() if self.cache_path else home() / "graph-cache.sqlite")

    @hookimpl
    async def on_session(self, agent: Agent[Any], change: SessionChange) -> None:
        if change.kind == "deleted":
            session_ids = [change.session_id, *change.children]
            await anyio.to_thread.run_sync(self._cache(agent).erase, change.tenant, session_ids)

    @hookimpl(trylast=True, when=lambda self: self.graph is not None)
    async def wrap_run(self, run: Run) -> Finish:
        plan: Plan = self.graph
        text = (await run.accept_input()).text
        context = Context(run, Marks(run), self._cache(run.agent), Threads(), self.max_visits, self.max_parallel)
        try:
            data = await begin(context, plan, _given(plan, text))
        except ValueError as error:
            raise ConfigError(f"The input does not fit the state of '{plan.name}': {error}.") from None
        await context.threads.during((walk := Walk(context, plan, data)).finish)
        return Finish(plan.shape.output(walk.data, plan.output))


def _given(plan: Plan, text: str) -> Data:
    if plan.input:
        return {plan.input: plan.shape.from_text(plan.shape.defaults, plan.input, text)}
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        fields = ", ".join(plan.shape.types)
        raise ValueError(
            f"give a JSON object of its fields ({fields}), or name the field for text as the graph's input"
        )
    return given
