"""The plugin, whose `wrap_run` takes the place of the loop."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from pydantic import Field, model_validator

from seamline import (
    Agent,
    ConfigError,
    Finish,
    Message,
    Plugin,
    Run,
    SessionChange,
    Text,
    Turn,
    agent_folder,
    events,
    home,
    hookimpl,
    import_object,
)
from seamline_graph._builder import Builder
from seamline_graph._cache import Cache
from seamline_graph._context import Context, Place, Seed
from seamline_graph._conversation import Conversation, instructions_of, is_node, pass_on_steering
from seamline_graph._late_messages import answers_to_late_messages
from seamline_graph._marks import Marks
from seamline_graph._parts import WorkflowError
from seamline_graph._plan import Plan
from seamline_graph._state import Data
from seamline_graph._threads import Threads
from seamline_graph._walk import Walk, begin

_KEPT = "kept "  # each field has a key of its own in the session's state, so that only those that change are stored
log = logging.getLogger("seamline.graph")


class Workflow(Plugin):
    """Run a workflow in place of the model's loop."""

    file: Path | None = None
    """A YAML workflow, relative to the agent file."""
    graph: Any = None
    """A `Graph`, or its import path."""
    max_visits: int | None = Field(default=None, ge=1)
    """In place of each graph's own limit on the visits to one node."""
    max_parallel: int = Field(default=16, ge=1)
    """How many nodes of a graph, or items of a node, run at once."""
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

    def check_agent(self, agent: Agent[Any]) -> None:
        """Refuse what the agent was given for a model, if no node could get it."""
        if self.graph is None:
            return
        nodes = list(self.graph.all_nodes())
        if any("run" in node.takes for node in nodes):  # such a function may call tools and models, and spawn
            return
        agents = [node.work for node in nodes if node.kind == "agent"]
        problem = None
        if agent.tools:
            problem = "tools, which only a function that takes run can call. Give them to a node's own Agent"
        elif any(agent.instructions) and not agents:
            problem = "instructions, and no agent node to give them to. Remove them"
        elif agent.settings.model_fields_set and all(each.model for each in agents):
            problem = "settings, which only an agent node without a model gets. Give them to a node's own Agent"
        # `kernel graph run FLOW` lays a workflow over the folder's agent, whose file was written for another job.
        is_laid_over = agent.wiring.name_of(self) in (agent.origin or {}).get("plugins", ())
        if problem is None and not is_laid_over:
            problem = _unused_plugins(agent, agents)
        if problem is None:
            return
        message = f"The workflow '{self.graph.name}' has {problem}."
        if not is_laid_over:
            raise ConfigError(message)
        log.warning(message)

    # The cache

    def cache(self, agent: Agent[Any]) -> Cache:
        """The cache of nodes' results, to list or clear."""
        return Cache(agent.folder / self.cache_path.expanduser() if self.cache_path else home() / "graph-cache.sqlite")

    @hookimpl
    async def on_session(self, agent: Agent[Any], change: SessionChange) -> None:
        if change.kind == "deleted":
            session_ids = [change.session_id, *change.children]
            await anyio.to_thread.run_sync(self.cache(agent).erase, change.tenant, session_ids)

    @hookimpl(optional=True)
    async def erase_user(self, agent: Agent[Any], tenant: str, user: str | None) -> None:
        await anyio.to_thread.run_sync(partial(self.cache(agent).clear, tenant=tenant, user=user))

    @hookimpl(optional=True)
    async def export_user(self, agent: Agent[Any], tenant: str, user: str) -> Any:
        results = await anyio.to_thread.run_sync(partial(self.cache(agent).results, tenant=tenant, user=user))
        return {"cached": [asdict(result) for result in results]} if results else None

    # Agent nodes

    @hookimpl(inherit=True, when=lambda self: self.graph is not None)
    async def instructions(self, run: Run) -> str | None:
        if not is_node(run):
            return None
        await pass_on_steering(run, "at the start", follow_ups=False)
        return await instructions_of(run.owner) or None

    @hookimpl(inherit=True, when=lambda self: self.graph is not None)
    async def turn_end(self, run: Run, turn: Turn) -> None:
        if is_node(run):
            await pass_on_steering(run, f"after turn {turn.number}", follow_ups=not turn.results)

    # The walk

    @hookimpl(optional=True)
    def render_notice(self, notice: events.Notice) -> str | None:
        if notice.name != "state":
            return None
        updates = notice.data.get("updates")
        if not updates or notice.data["node"].endswith("START"):
            return ""
        text = ", ".join(json.dumps(update, ensure_ascii=False) for update in updates)
        return f"{notice.data['node']} wrote {text:.200}{'...' if len(text) > 200 else ''}"

    @hookimpl(trylast=True, when=lambda self: self.graph is not None)
    async def wrap_run(self, run: Run) -> Finish:
        plan: Plan = self.graph
        conversation = Conversation(run, await run.accept_input())
        context = Context(
            run=run,
            marks=Marks(run),
            cache=self.cache(run.agent),
            threads=Threads(),
            conversation=conversation,
            seed=_seed(run),
            max_visits=self.max_visits,
            max_parallel=self.max_parallel,
            is_guarded=_is_guarded(run),
        )
        _require_a_reader(plan, run, conversation)
        walk = await begin(context, plan, _first_state(plan, run, conversation.message), Place())
        try:
            await context.threads.during(walk.finish)
        except BaseException:
            with suppress(WorkflowError):  # branches that conflict have no state between them
                _publish(walk, walk.view().data)
            raise
        data = walk.view().data
        _publish(walk, data)
        if context.is_guarded:  # the output may yet be denied, and the state holds it
            del run.state["details"]["state"]
        output = plan.shape.output(data, plan.output)
        speaker = context.speakers.last
        if speaker:
            output = _with_late_answers(context, output, await answers_to_late_messages(run, conversation, speaker))
        if run.parent is None:  # else it is left for the parent
            _report_unread(run, await conversation.unread())
        return Finish(output)


def _unused_plugins(workflow: Agent[Any], nodes: list[Agent[Any]]) -> str | None:
    """The problem with plugins that offer a model tools or instructions, which no node's model would get."""
    wiring = workflow.wiring
    used = set(wiring.filling("compact"))  # nodes inherit it
    for name in wiring.filling("before_tool_call"):  # a gate has a use, if a node has the same plugin for its tools
        if any(node.wiring.with_role(name) for node in nodes):
            used.add(name)
    hooks = [hook for seam in ("tools", "instructions") for hook in wiring.hooks(seam) if not hook.info.inherit]
    unused = sorted({hook.plugin for hook in hooks if hook.plugin in wiring.enabled} - used)
    if not unused:
        return None
    return (
        f"plugins whose tools or instructions no node would get: {', '.join(unused)}. Give each to a node's own Agent "
        f"instead. To leave out a preset's, set enabled = false under [plugins.{unused[0]}]"
    )


def workflow_of(agent: Agent[Any]) -> Workflow:
    for plugin in agent.wiring.enabled.values():
        if isinstance(plugin, Workflow) and plugin.graph is not None:
            return plugin
    raise ConfigError(
        f"The agent '{agent.name}' is no workflow. Name one that is: see Graph.as_agent, or [plugins.graph]."
    )


def node_cache(agent: Agent[Any]) -> Cache:
    """The cache of a workflow's nodes, with `results` to list it and `clear` to empty it. Both block."""
    return workflow_of(agent).cache(agent)


def _seed(run: Run) -> Seed | None:
    """What `fork` left in the session for this run."""
    fork = run.session_state.get("fork")
    if fork and fork["run_id"] == run.id:
        return Seed(fork["visits"], fork["routes"], fork["edits"], fork["effects"])
    run.session_state.pop("fork", None)
    return None


def _is_guarded(run: Run | None) -> bool:
    while run and not run.agent.wiring.filling("output_guardrail"):
        run = run.parent
    return run is not None


def _require_a_reader(plan: Plan, run: Run, conversation: Conversation) -> None:
    readers = (node for node in plan.all_nodes() if (node.kind == "agent" and node.attachments) or "run" in node.takes)
    if not conversation.attachments or any(readers):
        return
    problem = f"No node of '{plan.name}' can read an attachment"
    if run.parent is None:
        raise ConfigError(f"{problem}. Send text alone, or add an agent node or a function that takes run.")
    # A child is given its parent's attachments unasked, and they may be meant for another.
    run.emit("unread", {"text": f"{problem}, so it gets the text alone."})


def _first_state(plan: Plan, run: Run, message: Message) -> Data:
    """A resumed walk has its first state from the journal, and takes only new fields' defaults from this."""
    stored = run.session_state
    kept = {name: stored[_KEPT + name] for name in plan.kept_fields if _KEPT + name in stored}
    try:
        given = _given(plan, message)
        if "details" in run.state:  # what is kept is by now this run's own, so the input is in it already
            return plan.shape.initial(given | kept)
        return plan.shape.initial(given, kept)
    except ValueError as error:
        what = "The input, with the fields that this session has kept," if kept else "The input"
        raise ConfigError(f"{what} does not fit the state of '{plan.name}': {error}.") from None


def _given(plan: Plan, message: Message) -> Data:
    """The fields that a prompt gives."""
    shape, text = plan.shape, message.text
    given = None
    if not plan.input or any(isinstance(part, Text) and part.is_json for part in message.parts):
        with suppress(ValueError, RecursionError):
            given = json.loads(text)
    if isinstance(given, dict):
        # One with other keys than the state's is the input field's own value, if that is no text.
        may_be_value = plan.input and shape.types[plan.input] is not str
        if given.keys() <= shape.types.keys() or not may_be_value:
            return given
    if plan.input:
        value = shape.from_text(shape.defaults, plan.input, text)
        if plan.input in shape.reducers and shape.holds_list(plan.input) and not isinstance(value, list):
            value = [shape.item_from(shape.defaults, plan.input, text)]
        return {plan.input: value}
    if not text or any(node.history for node in plan.all_nodes()):
        return {}
    fields = ", ".join(shape.types)
    raise ValueError(f"give a JSON object of its fields ({fields}), or name the field for text as the graph's input")


def _publish(walk: Walk, data: Data) -> None:
    """Put the state in the run's result, and in the session what is to last."""
    run = walk.context.run
    state = walk.plan.shape.as_json(data)
    run.state["details"] = {"state": state, "unfinished": dict(sorted(walk.context.unfinished.items()))}
    if walk.context.seed:
        run.state["details"]["effects"] = walk.context.seed.effects
    run.session_state.update({_KEPT + name: state[name] for name in walk.plan.kept_fields if name in state})


def _with_late_answers(context: Context, output: Any, answers: list[str]) -> Any:
    """They follow an output that is text. Any other is for a program to read, and stays as it is."""
    if not answers:
        return output
    run = context.run
    run.state["details"]["late_answers"] = answers
    if isinstance(output, str) and run.agent.output_type in (None, str):
        return "\n\n".join([output, *answers])
    run.emit("late_answer", {"text": "\n\n".join(answers)})
    return output


def _report_unread(run: Run, unread: list[Message]) -> None:
    if unread:
        run.state["details"]["unread"] = [message.text for message in unread]
        text = f"No agent node could answer {len(unread)} message(s) sent during the run. Send them again."
        log.warning(text)
        run.emit("unread", {"text": text})
