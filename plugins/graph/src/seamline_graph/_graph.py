"""`Graph`: how a workflow is written in Python."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from seamline import Agent, Provider
from seamline_graph._builder import Builder, S
from seamline_graph._plugin import Workflow


class Graph(Builder[S]):
    """A workflow. It starts at its first node, unless an edge leaves START, and a node without edges ends its branch.

    Args:
        state: A pydantic model, dataclass or TypedDict. `Annotated[list[str], operator.add]` gives a field a reducer.
        input: The field that gets a prompt of text. A dict or a model gives fields by name.
        output: The field that is the run's output. Without it, the whole state is.
        max_visits: How often one node may run, before the run stops and names the loop.
        keep: The fields that last from one message of a session to the next, or True for all.
        rounds: Go in lockstep: each round of nodes waits for the whole of the last, and sees all that it wrote.
    """

    @staticmethod
    def from_file(path: str | os.PathLike[str]) -> Graph[Any]:
        """The workflow of a YAML file, which is trusted like an agent file: it may name code to import."""
        from seamline_graph._file import load

        return load(Path(path), Graph)

    def as_agent(self, model: str | Provider | None = None, **arguments: Any) -> Agent[Any]:
        """An agent that is this workflow as it stands now. It takes `Agent`'s arguments.

        `model` serves the agent nodes that name none.
        """
        shape = self._shape
        usual = {"name": self.name, "output_type": shape.types[self._output] if self._output else shape.type}
        plugins = [*arguments.pop("plugins", ()), Workflow(graph=self)]
        made: Agent[Any] = Agent(model, **(usual | arguments), plugins=plugins)
        return made
