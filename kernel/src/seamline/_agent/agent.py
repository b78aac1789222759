"""`Agent`: a model with its instructions, tools and plugins."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, get_args, overload

from pydantic_core import core_schema
from typing_extensions import TypeVar

from seamline._agent.builtins import AgentParts
from seamline._agent.callers import Holders, caller_left
from seamline._agent.options import AgentArguments, CommonOptions, Instructions, RunOptions
from seamline._agent.output import TypedOutput
from seamline._agent.partial_output import PartialReader
from seamline._agent.recording import RecordedSource
from seamline._agent.requests import checked_settings, run_request
from seamline._agent.stream import Stream
from seamline._agent.supplies import Supplies
from seamline._agent.tools import tool
from seamline._agent.variants import Variants
from seamline._engine.blueprint import DEFAULT_MAX_TURNS, Blueprint
from seamline._engine.driver import Driver
from seamline._engine.request import RunRequest
from seamline._engine.run import Deps, Run
from seamline._engine.source import Source
from seamline._journal.memory import MemoryJournal
from seamline._journal.store import Journal
from seamline._seams import discovery, lifespans
from seamline._seams.declared import Seams
from seamline._seams.dispatch import notify_all_or_raise
from seamline._seams.plugin import Plugin
from seamline._seams.policy import HasPolicy, Policy
from seamline._seams.resolution import PluginLike, Resolution
from seamline._seams.tasks import block_on, uninterrupted
from seamline._seams.wiring import Wiring
from seamline._values.errors import ConfigError, PolicyChanged, require_known, suggest
from seamline._values.messages import Prompt
from seamline._values.models import Provider, Settings
from seamline._values.result import RunFailed, RunResult
from seamline._values.session_change import SessionChange
from seamline._values.verdicts import AnswerLike

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T", default=str)
U = TypeVar("U")
Model = str | Provider | None
Schema = dict[str, Any] | None
Answers = Mapping[str, AnswerLike] | None
_ARGUMENTS = {"model", "output_type", "deps_type", *AgentArguments.__optional_keys__}


@dataclass(frozen=True)
class Provenance:
    """Where an agent comes from: a file or the command line, or the agent that it is a clone of."""

    origin: dict[str, Any] | None = None
    is_exact: bool = False  # whether `origin` builds this very agent, so that its runs may record it
    option_sources: Mapping[int, Mapping[str, str]] = field(default_factory=dict)  # by a plugin's id(), for `describe`
    memory: Journal = field(default_factory=MemoryJournal)
    made_plugins: Mapping[str, Plugin] = field(default_factory=dict)  # made from their names, for clones to share
    more_prefixes: tuple[str, ...] = ()  # of the models that a run has in place of the agent's


class Agent(HasPolicy, Generic[T, Deps]):
    """A model with its instructions, tools and plugins. It is immutable, so concurrent runs can share it.

    Its plugins' resources open and close with each run, unless `async with agent:` keeps them open.

    Args:
        model: "PREFIX:NAME", which enables the plugin that serves the prefix, or a provider.
        instructions: Text, a function of the run, or a list of both.
        plugins: Names, import paths or instances. Their hooks run in this order.
        output_type: A type, or a JSON schema. An answer that does not fit is sent back `output_repairs` times.
        deps_type: The type of `deps=`, for type checkers. A run then needs `deps=`, unless the type allows None.
        shutdown_grace: Seconds that running tools get to finish when a run is interrupted.
        folder: Where relative paths and import paths start. The default is the current folder.
    """

    @overload
    def __init__(
        self,
        model: Model = None,
        *,
        output_type: Schema = None,
        deps_type: TypeForm[Deps] = ...,
        **given: Unpack[AgentArguments],
    ) -> None: ...
    @overload
    def __init__(
        self,
        model: Model = None,
        *,
        output_type: TypeForm[T],
        deps_type: TypeForm[Deps] = ...,
        **given: Unpack[AgentArguments],
    ) -> None: ...
    def __init__(
        self,
        model: Model = None,
        *,
        instructions: Instructions | Iterable[Instructions] = (),
        tools: Iterable[Callable[..., Any]] = (),
        plugins: Iterable[PluginLike] = (),
        output_type: Any = None,
        deps_type: Any = None,
        settings: Settings | Mapping[str, Any] | None = None,
        name: str = "agent",
        max_turns: int = DEFAULT_MAX_TURNS,
        max_parallel_calls: int = 16,
        output_repairs: int = 1,
        shutdown_grace: float = 10,
        folder: str | os.PathLike[str] | None = None,
        _provenance: Provenance | None = None,
    ) -> None:
        if isinstance(plugins, str | Plugin) or callable(tools) or not isinstance(model, str | Provider | None):
            raise ConfigError(
                "Agent takes a model's name or a Provider as its model, and lists for tools= and plugins=."
            )
        if min(max_turns, max_parallel_calls) < 1 or min(output_repairs, shutdown_grace) < 0:
            raise ConfigError("max_turns and max_parallel_calls must be at least 1, and the other numbers at least 0.")
        if isinstance(instructions, str) or callable(instructions):
            instructions = [instructions]
        instructions = tuple(instructions)
        tools = tuple(map(tool, tools))
        plugins = tuple(plugins)
        folder = Path(folder or ".").resolve()
        self._arguments = {key: value for key, value in locals().items() if key in _ARGUMENTS}  # for `clone`
        provenance = _provenance or Provenance()

        self.name = name
        self.folder = folder
        self.settings = checked_settings(settings)
        self.instructions = instructions
        self.tools = tuple(map(tool, tools))
        """The agent's own tools, without those that its plugins offer."""
        self.output_type = output_type
        self.deps_type = deps_type
        self.max_turns = max_turns
        self.max_parallel_calls = max_parallel_calls
        self.shutdown_grace = shutdown_grace
        self.model: str | None = type(model).__name__ if isinstance(model, Provider) else model
        self.origin = provenance.origin
        """The file or command-line flags that built this agent, or the agent that it was cloned from. Else None."""

        own_provider = {self.model: model} if isinstance(model, Provider) else {}
        prompt = tuple(filter(None, instructions))
        built_in: dict[str, Plugin] = {}
        built_in["agent"] = AgentParts.model_construct(prompt=prompt, functions=tools, providers=own_provider)
        parse_output: Callable[[Any], Any] = _as_it_is
        if output_type not in (None, str):
            built_in["output"] = output = TypedOutput.of(output_type, output_repairs)
            parse_output = output.parse
        serving = [f"{model.partition(':')[0]}:"] if isinstance(model, str) else []
        serving += provenance.more_prefixes
        resolution = Resolution(plugins, serving, folder, provenance.made_plugins)
        self.wiring = Wiring(built_in, resolution.enabled, resolution.listed)
        """Which plugins were listed, which have a hook on each seam, and which have a role."""
        self.plugins: Mapping[str, Plugin] = self.wiring.plugins
        """All the plugins by name, the built-in "agent" and "output" included."""
        if self.model is not None and not self.wiring.hooks("models"):
            raise discovery.unknown_prefix(self.model, [])

        self._provenance = replace(provenance, made_plugins=resolution.made)
        self._supplies = Supplies(self, self.wiring, provenance.memory)
        self._holders = Holders()
        from_presets = [
            name
            for name, plugin in self.plugins.items()
            if provenance.option_sources.get(id(plugin), {}).get("enabled", "").startswith("preset ")
        ]
        self.blueprint = Blueprint(
            agent=self,
            name=name,
            folder=str(folder),
            model=self.model,
            settings=self.settings,
            max_turns=max_turns,
            max_parallel_calls=max_parallel_calls,
            wiring=self.wiring,
            policy=Policy(self.model, self.settings, self.wiring, from_presets),
            origin=provenance.origin if provenance.is_exact else None,
            journal=self.journal,
            providers=self.providers,
            as_tool=tool,
            parse_output=parse_output,
            variants=Variants(self),
        )
        """What the kernel's engine runs. It is set last, and the agent is immutable from then on."""
        for plugin in self.wiring.enabled.values():
            plugin.check_agent(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if "blueprint" in self.__dict__ and not name.startswith("_"):
            raise AttributeError(f"An agent is immutable. Use agent.clone({name}=...).")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Agent {self.name}: {self.model}, {', '.join(self.plugins)}>"

    @property
    def policy(self) -> dict[str, Any]:
        """What a run records of its agent, and compares on resume: JSON, with no secrets. Do not change it."""
        return self.blueprint.policy.recorded

    # Other agents

    @overload
    def clone(self, *, model: Model = ..., **changes: Unpack[AgentArguments]) -> Agent[T, Deps]: ...
    @overload
    def clone(
        self, *, model: Model = ..., output_type: TypeForm[U], **changes: Unpack[AgentArguments]
    ) -> Agent[U, Deps]: ...
    @overload
    def clone(
        self, *, model: Model = ..., deps_type: TypeForm[U], **changes: Unpack[AgentArguments]
    ) -> Agent[T, U]: ...
    @overload
    def clone(
        self, *, model: Model = ..., output_type: Any, deps_type: Any = ..., **changes: Unpack[AgentArguments]
    ) -> Agent[Any]: ...
    def clone(self, **changes: Any) -> Agent[Any]:
        """An agent with some arguments replaced. It shares this one's in-memory journal and open resources.

        `plugins=` replaces all the plugins, including the journal and the gates. To add some, use `with_plugins`.
        """
        require_known(changes, _ARGUMENTS, "Agent has no argument")
        return self._rebuilt(changes, replace(self._provenance, is_exact=False))

    def with_plugins(self, *plugins: PluginLike) -> Agent[T, Deps]:
        """A clone that has these plugins too, after its own."""
        return self.clone(plugins=[*self._arguments["plugins"], *plugins])

    def without(self, *names: str) -> Agent[T, Deps]:
        """A clone without the plugins that have these names or roles."""
        wiring = self.wiring
        unwanted = {plugin for name in names for plugin in wiring.with_role(name)}
        agent = self.clone(plugins=[plugin for name, plugin in wiring.listed.items() if name not in unwanted])
        for name in names:
            if not wiring.with_role(name):
                raise ConfigError(f"The agent has no plugin '{name}'. {suggest(name, wiring.enabled)}")
            if agent.wiring.with_role(name):
                raise ConfigError(f"The agent's model or another of its plugins requires '{name}'. Remove that too.")
        return agent

    def _rebuilt(self, changes: Mapping[str, Any], provenance: Provenance) -> Agent[Any]:
        return Agent(**{**self._arguments, **changes, "_provenance": provenance})

    def _serving(self, model: str) -> Agent[Any]:
        """This agent, with the plugin for the model's prefix enabled if it is not already."""
        prefix = f"{model.partition(':')[0]}:"
        agent = self._rebuilt({}, replace(self._provenance, more_prefixes=(prefix,)))
        return self if agent.plugins.keys() == self.plugins.keys() else agent

    # These three methods are the only imports from a higher layer.

    @staticmethod
    def from_file(path: str | os.PathLike[str], *, profile: str | None = None, **changes: Any) -> Agent[Any]:
        """Load an agent file. It can import code, so use only files that you trust. `changes` are as for `clone`."""
        from seamline._config.agent_file import Recipe

        agent = Recipe(str(Path(path).resolve()), profile=profile).build()
        return agent.clone(**changes) if changes else agent

    @staticmethod
    def load(source: object, folder: str | os.PathLike[str] | None = None) -> Agent[Any]:
        """Build an agent from the path of an agent file, from "module:name", or from a dict with an agent file's keys.

        In a dict, `file` names an agent file to start from. Paths start at `folder`, or else at `agent_folder()`. No
        default model is applied, so a child without a model uses its parent's. Plugin options of type `Agent` accept
        the same forms.
        """
        from seamline._config.agent_file import load

        return source if isinstance(source, Agent) else load(source, folder)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        written = core_schema.union_schema([core_schema.str_schema(), core_schema.dict_schema()])
        return core_schema.no_info_plain_validator_function(cls.load, json_schema_input_schema=written)

    def describe(self, *, connect: bool = False, unused: bool = True) -> dict[str, Any]:
        """What `kernel describe --json` prints. It calls no model, and opens resources only with `connect`.

        With `unused=False`, installed plugins that are not enabled are left out, and so are not imported.
        """
        from seamline._config.describe import describe

        return block_on(partial(describe, self, self._provenance.option_sources, connect, unused))

    # Running

    @overload
    async def run(
        self, prompt: Prompt, *, output_type: Schema = None, **options: Unpack[RunOptions[Deps]]
    ) -> RunResult[T]: ...
    @overload
    async def run(
        self, prompt: Prompt, *, output_type: TypeForm[U], **options: Unpack[RunOptions[Deps]]
    ) -> RunResult[U]: ...
    async def run(self, prompt: Prompt, *, output_type: Any = None, **options: Any) -> RunResult[Any]:
        """Run until it completes, pauses, stops or is cancelled. A failure raises RunFailed.

        If your task is cancelled, running tools get `shutdown_grace` seconds to finish, and the run can be resumed.
        """
        return await self._await(self._driver("" if prompt is None else prompt, output_type, options))

    @overload
    def run_sync(
        self, prompt: Prompt, *, output_type: Schema = None, **options: Unpack[RunOptions[Deps]]
    ) -> RunResult[T]: ...
    @overload
    def run_sync(
        self, prompt: Prompt, *, output_type: TypeForm[U], **options: Unpack[RunOptions[Deps]]
    ) -> RunResult[U]: ...
    def run_sync(self, prompt: Prompt, *, output_type: Any = None, **options: Any) -> RunResult[Any]:
        """`run` for sync code. It also works inside a running event loop, which it blocks."""
        return block_on(
            partial(self._await, self._driver("" if prompt is None else prompt, output_type, options), is_sync=True)
        )

    @overload
    def stream(
        self, prompt: Prompt, *, output_type: Schema = None, **options: Unpack[RunOptions[Deps]]
    ) -> Stream[T]: ...
    @overload
    def stream(self, prompt: Prompt, *, output_type: TypeForm[U], **options: Unpack[RunOptions[Deps]]) -> Stream[U]: ...
    def stream(self, prompt: Prompt, *, output_type: Any = None, **options: Any) -> Stream[Any]:
        """`run`, as a stream of events that can also steer and cancel it."""
        return self._stream("" if prompt is None else prompt, output_type, options)

    @overload
    async def resume(
        self,
        run_id: str,
        answers: Answers = None,
        *,
        output_type: Schema = None,
        **options: Unpack[CommonOptions[Deps]],
    ) -> RunResult[T]: ...
    @overload
    async def resume(
        self, run_id: str, answers: Answers = None, *, output_type: TypeForm[U], **options: Unpack[CommonOptions[Deps]]
    ) -> RunResult[U]: ...
    async def resume(
        self, run_id: str, answers: Answers = None, *, output_type: Any = None, **options: Any
    ) -> RunResult[Any]:
        """Resume a run that paused, stopped, failed or crashed. `answers` are by question id."""
        return await self._await(self._driver(None, output_type, options, run_id=run_id, answers=answers))

    @overload
    def resume_sync(
        self,
        run_id: str,
        answers: Answers = None,
        *,
        output_type: Schema = None,
        **options: Unpack[CommonOptions[Deps]],
    ) -> RunResult[T]: ...
    @overload
    def resume_sync(
        self, run_id: str, answers: Answers = None, *, output_type: TypeForm[U], **options: Unpack[CommonOptions[Deps]]
    ) -> RunResult[U]: ...
    def resume_sync(
        self, run_id: str, answers: Answers = None, *, output_type: Any = None, **options: Any
    ) -> RunResult[Any]:
        """`resume` for sync code."""
        driver = self._driver(None, output_type, options, run_id=run_id, answers=answers)
        return block_on(partial(self._await, driver, is_sync=True))

    @overload
    def resume_stream(
        self,
        run_id: str,
        answers: Answers = None,
        *,
        output_type: Schema = None,
        **options: Unpack[CommonOptions[Deps]],
    ) -> Stream[T]: ...
    @overload
    def resume_stream(
        self, run_id: str, answers: Answers = None, *, output_type: TypeForm[U], **options: Unpack[CommonOptions[Deps]]
    ) -> Stream[U]: ...
    def resume_stream(
        self, run_id: str, answers: Answers = None, *, output_type: Any = None, **options: Any
    ) -> Stream[Any]:
        """`resume`, as a stream."""
        return self._stream(None, output_type, options, run_id=run_id, answers=answers)

    async def act(
        self,
        function: Callable[[Run[Deps]], Any],
        prompt: Prompt | None = None,
        *,
        plugin: Plugin | str | None = None,
        title: str = "",
        answers: Answers = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> RunResult[Any]:
        """Run `async function(run)` in place of the agent loop. Its return value is the run's output.

        As in any run, tool calls go through the gates, everything is stored and counted, and the run can pause. To
        resume it, call `act` again with its `run_id` and any `answers`.

        Args:
            prompt: If given, it and the output are added to the conversation. Otherwise nothing is added.
            plugin: The plugin whose state, keys and resource the run uses. By default, the function's own plugin.
            title: The name to show in lists of runs, if there is no prompt.
        """
        return await self._await(self._driver(prompt, None, options, **self._act(function, plugin, title, answers)))

    def act_stream(
        self,
        function: Callable[[Run[Deps]], Any],
        prompt: Prompt | None = None,
        *,
        plugin: Plugin | str | None = None,
        title: str = "",
        answers: Answers = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Stream[Any]:
        """`act`, as a stream."""
        return self._stream(prompt, None, options, **self._act(function, plugin, title, answers))

    def _act(self, function: Any, plugin: Plugin | str | None, title: str, answers: Answers) -> dict[str, Any]:
        owner = getattr(function, "__self__", None)
        plugin = plugin or (owner if isinstance(owner, Plugin) else "agent")
        if isinstance(plugin, Plugin):
            plugin = self.wiring.name_of(plugin)
        title = title or getattr(function, "__name__", "act")
        return {"function": function, "plugin": plugin, "title": title, "answers": answers}

    async def report_session(self, change: SessionChange) -> None:
        """Call every `on_session` hook, then raise PluginError if any failed. The kernel reports "created" itself."""
        async with lifespans.opened(self.wiring, self):
            await notify_all_or_raise(self.wiring.hooks("on_session"), {"agent": self, "change": change})

    async def cancel(self, run_id: str, *, tenant: str = "") -> None:
        """Cancel a stored run, or one child, permanently. Unlike `journal.cancel_run`, this calls `on_commit` hooks."""
        driver = Driver(self.blueprint, RunRequest(run_id=run_id, tenant=tenant), Source())
        async with lifespans.opened(self.wiring, self):
            await driver.cancel(await self.journal())

    def _driver(self, prompt: Prompt | None, output_type: Any, options: Mapping[str, Any], **fields: Any) -> Driver:
        known = CommonOptions if "run_id" in fields else RunOptions  # `resume` has the run id as a field
        require_known(options, known.__optional_keys__, "A run has no option")
        given = {**options, **fields}
        recording = given.pop("recording", None)
        request = run_request(prompt, output_type=output_type, **given)
        needs_deps = self.deps_type not in (None, Any, NoneType) and NoneType not in get_args(self.deps_type)
        if needs_deps and request.message and request.deps is None and not recording:
            raise ConfigError(f"Agent '{self.name}' has a deps_type, so pass deps= to each run.")
        agent: Agent[Any] = self
        if output_type is not None:  # the run records that it needs this, so the agent's origin still holds
            agent = self._rebuilt({"output_type": output_type}, self._provenance)
        return Driver(agent.blueprint, request, RecordedSource(recording) if recording else Source())

    async def _execute(self, driver: Driver) -> RunResult[Any]:
        with self._holders.running(driver.control):
            return await driver.execute()

    async def _await(self, driver: Driver, is_sync: bool = False) -> RunResult[Any]:
        def on_interruption(error: BaseException) -> None:
            # On the loop that `run_sync` makes for itself, only Ctrl-C can be the cause.
            caller_left(driver.control, self.shutdown_grace, KeyboardInterrupt() if is_sync else error)

        result = await uninterrupted(partial(self._execute, driver), on_interruption)
        error = result.exception
        # Once a run has acted, the caller needs its id, and so gets RunFailed even for a mistake in the configuration.
        if isinstance(error, PolicyChanged) or (isinstance(error, ConfigError) and not driver.has_acted):
            raise error
        if result.status == "failed":
            raise RunFailed(result) from error
        return result

    def _stream(
        self, prompt: Prompt | None, output_type: Any, options: Mapping[str, Any], **fields: Any
    ) -> Stream[Any]:
        require_known(options, RunOptions.__optional_keys__, "A run has no option")
        try:
            driver = self._driver(prompt, output_type, options, **fields)
        except ConfigError as error:  # a stream never raises, so its one event says what is wrong
            driver = Driver(self.blueprint, RunRequest(), Source())
            return Stream(driver, partial(_raise, error), self.shutdown_grace)
        output = driver.blueprint.wiring.plugins.get("output")
        reader = PartialReader(output.wrapped) if isinstance(output, TypedOutput) else None
        return Stream(driver, partial(self._execute, driver), self.shutdown_grace, reader)

    # Resources

    async def __aenter__(self) -> Self:
        await self._holders.enter(lifespans.opened(self.wiring, self))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._holders.leave(self.shutdown_grace)

    def resource(self, plugin: Plugin | str) -> Any:
        """What a plugin's `lifespan` holds open on this event loop, or None. Give the plugin, its name or a role."""
        if isinstance(plugin, Plugin):
            plugin = self.wiring.name_of(plugin)
        return lifespans.resource(self.wiring, plugin)

    async def journal(self) -> Journal:
        """The agent's store. Use it inside `async with agent`."""
        return await self._supplies.journal()

    async def providers(self) -> Mapping[str, Provider]:
        """The agent's providers, by model prefix. Call them inside `async with agent`."""
        return await self._supplies.providers()

    @property
    def seams(self) -> Any:
        """Like `run.seams`, for use outside any run. Hooks that take `run` receive None."""
        return Seams(self.wiring, self.wiring.hooks)


def _as_it_is(output: Any) -> Any:
    return output


async def _raise(error: Exception) -> Any:
    raise error
