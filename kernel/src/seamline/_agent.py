"""`Agent`: an immutable choice of model and plugins."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, TypeVar, Unpack, overload

import anyio
from pydantic import ValidationError
from pydantic_core import core_schema

from seamline._engine.driver import OnPaused, Order, drive
from seamline._engine.execution import Tree
from seamline._engine.tasks import block_on
from seamline._journals.memory import MemoryJournal
from seamline._journals.recording import Recording
from seamline._journals.store import Journal
from seamline._plugins import discovery, lifespans
from seamline._plugins.builtins import AgentParts, TypedOutput
from seamline._plugins.dispatch import collect
from seamline._plugins.plugin import Plugin, option_problems
from seamline._plugins.policy import HasPolicy, recordable
from seamline._plugins.wiring import PluginLike, Seam, resolve, wire
from seamline._run import Run, Seams
from seamline._schemas import problems
from seamline._stream import Stream
from seamline._tools import tool
from seamline._values.errors import ConfigError, PluginError, PolicyChanged, RunFailed, suggest
from seamline._values.messages import Prompt
from seamline._values.models import Provider, Settings
from seamline._values.result import RunResult
from seamline._values.verdicts import AnswerLike, Question

if TYPE_CHECKING:
    import typing_extensions
    from typing_extensions import TypeForm

    T = typing_extensions.TypeVar("T", default=str)
else:
    T = TypeVar("T")
U = TypeVar("U")
Model = str | Provider | None
Schema = dict[str, Any] | None
Answers = Mapping[str, AnswerLike] | None
Instructions = str | Callable[[Run], Any] | Callable[[], Any]


class _Arguments(TypedDict, total=False):
    instructions: Instructions | Iterable[Instructions]
    tools: Iterable[Callable[..., Any]]
    plugins: Iterable[PluginLike]
    settings: Settings | Mapping[str, Any] | None
    name: str
    max_turns: int
    max_parallel_calls: int
    output_repairs: int
    shutdown_grace: float
    folder: str | os.PathLike[str] | None


class CommonOptions(TypedDict, total=False):
    tenant: str | None
    deps: Any
    """Anything for hooks and tools, as `run.deps`. It is never stored, so `resume` takes it again."""
    max_turns: int | None
    approver: Callable[[Question], Any] | None
    """Answers questions on the spot, sync or async. With None for an answer, the run pauses."""
    allow_changed: bool
    by: str
    """Who is recorded as answering and resuming."""
    recording: Recording | None
    """Makes the run a replay."""


class RunOptions(CommonOptions, total=False):
    session_id: str | None
    run_id: str | None
    """Repeating a finished run's id gives its result, and an unfinished one's resumes it."""
    on_paused: OnPaused
    """If the session is waiting for answers: "raise", "queue" this message for the paused run, or "deny" them."""
    metadata: Mapping[str, Any] | None
    """Merged into the session's."""


class Agent(HasPolicy, Generic[T]):
    """Concurrent runs may share one. `async with agent:` keeps its plugins' resources open across runs.

    Args:
        model: "PREFIX:NAME", which enables the plugin that serves the prefix, or a provider.
        instructions: Text, a function of the run, or a list of both.
        plugins: Names, import paths or instances, outermost first.
        output_type: A type, or a JSON schema. A misfit answer is sent back `output_repairs` times.
        shutdown_grace: Seconds that running tools get when the last `async with` is left.
        folder: Where relative paths and import paths start. The default is the current folder.
    """

    @overload
    def __init__(self, model: Model = None, *, output_type: Schema = None, **given: Unpack[_Arguments]) -> None: ...
    @overload
    def __init__(self, model: Model = None, *, output_type: TypeForm[T], **given: Unpack[_Arguments]) -> None: ...
    def __init__(
        self,
        model: Model = None,
        *,
        instructions: Instructions | Iterable[Instructions] = (),
        tools: Iterable[Callable[..., Any]] = (),
        plugins: Iterable[PluginLike] = (),
        output_type: Any = None,
        settings: Settings | Mapping[str, Any] | None = None,
        name: str = "agent",
        max_turns: int = 50,
        max_parallel_calls: int = 16,
        output_repairs: int = 1,
        shutdown_grace: float = 10,
        folder: str | os.PathLike[str] | None = None,
        _source: Agent[Any] | None = None,
    ) -> None:
        if isinstance(plugins, str | Plugin) or callable(tools) or not isinstance(model, str | Provider | None):
            raise ConfigError("Agent takes a model's name or a Provider, and lists for tools= and plugins=.")
        if min(max_turns, max_parallel_calls) < 1 or min(output_repairs, shutdown_grace) < 0:
            raise ConfigError("max_turns and max_parallel_calls must be at least 1, and the other numbers at least 0.")
        parts = (instructions,) if isinstance(instructions, str) or callable(instructions) else tuple(instructions)
        tools, plugins, folder = tuple(tool(item) for item in tools), tuple(plugins), Path(folder or ".").resolve()
        try:
            settings = (
                settings if isinstance(settings, Settings) else Settings.model_validate(settings) if settings else None
            )
        except ValidationError as error:
            raise ConfigError(f"Model settings: {option_problems(error, Settings)}") from None
        self._given = {key: value for key, value in locals().items() if key in _ARGUMENTS} | {"instructions": parts}
        self.name, self.folder, self.settings = name, folder, settings or Settings.model_construct()
        self.instructions, self.output_type = parts, output_type
        self.max_turns, self.max_parallel_calls, self.shutdown_grace = max_turns, max_parallel_calls, shutdown_grace
        self.model: str | None = type(model).__name__ if isinstance(model, Provider) else model
        self.origin: dict[str, Any] | None = _source.origin if _source else None
        """What built the agent, or the one it was cloned from, if a file or the command line did."""
        self._sources: dict[int, dict[str, str]] = {}  # by plugin, where its options came from
        self._rebuildable = False  # whether `origin` gives this very agent, so that its runs record it

        own = {self.model: model} if isinstance(model, Provider) else {}
        builtin: dict[str, Plugin] = {
            "agent": AgentParts.model_construct(prompt=tuple(filter(None, parts)), functions=tools, providers=own)
        }
        self._output = None if output_type in (None, str) else TypedOutput.of(output_type, output_repairs)
        builtin |= {"output": self._output} if self._output else {}
        serving = [f"{model.partition(':')[0]}:"] if isinstance(model, str) else []
        enabled = resolve([*plugins, *serving], folder, _source._unconfigured if _source else {})
        for taken in enabled.keys() & {"agent", "output", "kernel", "user"}:
            raise ConfigError(f"A plugin cannot be named '{taken}'. Rename its class or its entry point.")
        self._unconfigured: dict[str, Plugin] = {k: p for k, p in enabled.items() if id(p) not in map(id, plugins)}
        self.plugins: Mapping[str, Plugin] = MappingProxyType(builtin | enabled)
        self._seams: dict[str, Seam] = wire(self.plugins)
        if self.model is not None and not self._seams["models"].hooks:
            raise discovery.unknown_prefix(self.model, [])
        self._memory: Journal = _source._memory if _source else MemoryJournal()
        self._providers: dict[str, Provider] | None = None
        self._holds: dict[int, list[AbstractAsyncContextManager[None]]] = {}
        self._running: dict[Tree, anyio.Event] = {}
        self._frozen = True

    def __setattr__(self, name: str, value: Any) -> None:
        if "_frozen" in self.__dict__ and not name.startswith("_"):
            raise AttributeError(f"An agent is immutable. Use agent.clone({name}=...).")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Agent {self.name}: {self.model}, {', '.join(self.plugins)}>"

    def clone(self, **changes: Any) -> Agent[Any]:
        """Another agent, which shares this one's in-memory journal and its unchanged plugins' open resources."""
        for key in changes.keys() - _ARGUMENTS:
            raise ConfigError(f"Agent has no argument '{key}'. {suggest(key, _ARGUMENTS)}")
        return Agent(**{**self._given, **changes, "_source": self})

    @staticmethod
    def from_file(path: str | os.PathLike[str], *, profile: str | None = None, **changes: Any) -> Agent[Any]:
        """The agent of a TOML file, which is trusted: it may import code. `changes` are as for `clone`."""
        from seamline._setup.agent_file import Recipe

        agent = Recipe(str(Path(path).resolve()), profile=profile).build()
        return agent.clone(**changes) if changes else agent

    @staticmethod
    def load(source: object, folder: str | os.PathLike[str] | None = None) -> Agent[Any]:
        """An agent to spawn: from an agent file's path, "module:name", or a table of an agent file's keys.

        A table's `file` names a file that its other keys override. Paths start at `folder`, else at `agent_folder()`.
        There is no default model, so a child without one has its parent's. Options of type `Agent` are read this way.
        """
        from seamline._setup.agent_file import load

        return source if isinstance(source, Agent) else load(source, folder)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        written = core_schema.union_schema([core_schema.str_schema(), core_schema.dict_schema()])
        return core_schema.no_info_plain_validator_function(cls.load, json_schema_input_schema=written)

    def describe(self, *, connect: bool = False, unused: bool = True) -> dict[str, Any]:
        """What `kernel describe --json` prints. It calls no model, and opens resources only with `connect`.

        Without `unused`, installed plugins that are not enabled are left out, and so are not imported.
        """
        from seamline._setup.describe import describe

        return block_on(partial(describe, self, connect, unused))

    # Running

    @overload
    async def run(
        self, prompt: Prompt, *, output_type: Schema = None, **options: Unpack[RunOptions]
    ) -> RunResult[T]: ...
    @overload
    async def run(self, prompt: Prompt, *, output_type: TypeForm[U], **options: Unpack[RunOptions]) -> RunResult[U]: ...
    async def run(self, prompt: Prompt, *, output_type: Any = None, **options: Any) -> RunResult[Any]:
        """Run until it completes, pauses, stops or is cancelled. A failure raises RunFailed."""
        return _unless_failed(await drive(self, *_order(Order(prompt or "", output_type=output_type), options)))

    @overload
    def run_sync(
        self, prompt: Prompt, *, output_type: Schema = None, **options: Unpack[RunOptions]
    ) -> RunResult[T]: ...
    @overload
    def run_sync(self, prompt: Prompt, *, output_type: TypeForm[U], **options: Unpack[RunOptions]) -> RunResult[U]: ...
    def run_sync(self, prompt: Prompt, *, output_type: Any = None, **options: Any) -> RunResult[Any]:
        """`run` for sync code. It also works inside a running event loop, which it blocks."""
        return block_on(partial(self.run, prompt, output_type=output_type, **options))

    @overload
    def stream(self, prompt: Prompt, *, output_type: Schema = None, **options: Unpack[RunOptions]) -> Stream[T]: ...
    @overload
    def stream(self, prompt: Prompt, *, output_type: TypeForm[U], **options: Unpack[RunOptions]) -> Stream[U]: ...
    def stream(self, prompt: Prompt, *, output_type: Any = None, **options: Any) -> Stream[Any]:
        tree, order = _order(Order(prompt or "", output_type=output_type), options)
        return Stream(tree, partial(drive, self, tree, order))

    @overload
    async def resume(
        self, run_id: str, answers: Answers = None, *, output_type: Schema = None, **options: Unpack[CommonOptions]
    ) -> RunResult[T]: ...
    @overload
    async def resume(
        self, run_id: str, answers: Answers = None, *, output_type: TypeForm[U], **options: Unpack[CommonOptions]
    ) -> RunResult[U]: ...
    async def resume(
        self, run_id: str, answers: Answers = None, *, output_type: Any = None, **options: Any
    ) -> RunResult[Any]:
        """Go on with a run that paused, stopped, failed or crashed. `answers` are by question id."""
        order = Order(None, answers or {}, output_type=output_type)
        return _unless_failed(await drive(self, *_order(order, options, run_id)))

    @overload
    def resume_sync(
        self, run_id: str, answers: Answers = None, *, output_type: Schema = None, **options: Unpack[CommonOptions]
    ) -> RunResult[T]: ...
    @overload
    def resume_sync(
        self, run_id: str, answers: Answers = None, *, output_type: TypeForm[U], **options: Unpack[CommonOptions]
    ) -> RunResult[U]: ...
    def resume_sync(
        self, run_id: str, answers: Answers = None, *, output_type: Any = None, **options: Any
    ) -> RunResult[Any]:
        return block_on(partial(self.resume, run_id, answers, output_type=output_type, **options))

    @overload
    def resume_stream(
        self, run_id: str, answers: Answers = None, *, output_type: Schema = None, **options: Unpack[CommonOptions]
    ) -> Stream[T]: ...
    @overload
    def resume_stream(
        self, run_id: str, answers: Answers = None, *, output_type: TypeForm[U], **options: Unpack[CommonOptions]
    ) -> Stream[U]: ...
    def resume_stream(
        self, run_id: str, answers: Answers = None, *, output_type: Any = None, **options: Any
    ) -> Stream[Any]:
        tree, order = _order(Order(None, answers or {}, output_type=output_type), options, run_id)
        return Stream(tree, partial(drive, self, tree, order))

    # Resources

    async def __aenter__(self) -> Self:
        await (hold := lifespans.opened(self)).__aenter__()
        self._holds.setdefault(threading.get_ident(), []).append(hold)
        return self

    async def __aexit__(self, *_: object) -> None:
        hold = (holds := self._holds[thread := threading.get_ident()]).pop()
        with anyio.CancelScope(shield=True):
            running = {} if holds else {t: done for t, done in self._running.copy().items() if t.thread == thread}
            for tree in running:
                tree.shut_down(self.shutdown_grace)
            with anyio.move_on_after(self.shutdown_grace + 5):
                for done in running.values():
                    await done.wait()
            await hold.__aexit__(None, None, None)

    def resource(self, plugin: str) -> Any:
        """What a plugin's `lifespan` holds open on this event loop, or None."""
        return lifespans.resource(self, plugin)

    async def journal(self) -> Journal:
        """The agent's store. Use it inside `async with agent`."""
        found = await collect(self._seams["journal"].hooks, {"agent": self}, Journal)
        return found[0][1] if found else self._memory

    async def providers(self) -> Mapping[str, Provider]:
        """By model prefix. Call them inside `async with agent`."""
        if self._providers is None:
            providers, authors = {}, dict[str, str]()
            for hook, offered in await collect(self._seams["models"].hooks, {"agent": self}, Mapping):
                for prefix in offered:
                    if authors.setdefault(prefix, hook.plugin) != hook.plugin:
                        rivals = f"Plugins '{authors[prefix]}' and '{hook.plugin}'"
                        raise ConfigError(f"{rivals} both serve the model prefix '{prefix}'. Disable one of them.")
                providers.update(offered)
            self._providers = providers
        return self._providers

    @property
    def seams(self) -> Any:
        """Like `run.seams`, outside any run: hooks that take `run` get None."""
        return Seams(self, lambda name: self._seams[name].hooks)

    # For the rest of the kernel

    @cached_property
    def policy(self) -> dict[str, Any]:
        """What a run records of its agent, and compares on resume: JSON, with no secrets. Do not change it."""
        plugins = {name: recordable(plugin) for name, plugin in self.plugins.items()}
        own = {"instructions": plugins.pop("agent")["prompt"], "settings": recordable(self.settings)}
        return {"model": self.model, **own, "plugins": plugins}

    @cached_property
    def _versions(self) -> dict[str, Any]:
        points = {name: discovery.published_as(type(plugin)) for name, plugin in self.plugins.items()}
        return {name: discovery.version(point) for name, point in points.items() if point}

    def _with_output(self, output_type: Any) -> Agent[Any]:
        agent = self.clone(output_type=output_type)
        agent._rebuildable = self._rebuildable
        return agent

    def _under(self, parent: Agent[Any]) -> Agent[Any]:
        """As a child: with the parent's model if it has none. The provider is then found among the ancestors'."""
        if self.model or not parent.model:
            return self
        agent = object.__new__(Agent)
        agent.__dict__.update(self.__dict__, model=parent.model, policy={**self.policy, "model": parent.model})
        agent.__dict__["_versions"] = self._versions
        return agent

    def _parse(self, output: Any) -> Any:
        try:
            return self._output.parse(output) if self._output else output
        except ValidationError as error:
            raise PluginError(f"The run's output does not fit the output type: {problems(error)}.") from None

    @contextmanager
    def _in_progress(self, tree: Tree) -> Iterator[None]:
        """Only a run that begins inside an `async with` ends with it."""
        done = anyio.Event()
        if self._holds.get(tree.thread):
            self._running[tree] = done
        try:
            yield
        finally:
            self._running.pop(tree, done).set()


_ARGUMENTS = {"model", "output_type", *_Arguments.__optional_keys__}


def _order(order: Order, options: Mapping[str, Any], run_id: str | None = None) -> tuple[Tree, Order]:
    known = (RunOptions if run_id is None else CommonOptions).__optional_keys__
    for key in options.keys() - known:
        raise ConfigError(f"A run has no option '{key}'. {suggest(key, known)}")
    tree = Tree(os.urandom(8).hex() if run_id is None else run_id)
    for key, value in options.items():
        if value is not None:
            setattr(order if hasattr(order, key) else tree, key, value)
    return tree, order


def _unless_failed(result: RunResult[U]) -> RunResult[U]:
    error = result.exception
    if isinstance(error, PolicyChanged) or (isinstance(error, ConfigError) and not result.usage.requests):
        raise error
    if result.status == "failed":
        raise RunFailed(result) from result.exception
    return result
