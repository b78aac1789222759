"""`Run`: all that a hook or a tool may touch."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from time import time
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import quote
from uuid import uuid4

from seamline import entries as e
from seamline._engine import guardrails, model_calls, questions, steps
from seamline._engine.execution import Execution
from seamline._plugins import dispatch
from seamline._values.errors import ConfigError, PluginError, suggest
from seamline._values.messages import Call, Message, Prompt, Text, ToolResult, Transcript, malformation
from seamline._values.models import ModelInfo, Replay, Request, Response, Settings, ToolSpec, Usage
from seamline._values.records import digest, map_text, plain, scrub
from seamline._values.verdicts import Answer, Deny, Question
from seamline.events import Notice, ToolProgress

if TYPE_CHECKING:
    from seamline._agent import Agent
    from seamline._engine.children import Child
    from seamline._tools import Tool


class Run:
    """A run, as one plugin sees it: what it says is recorded under its name, and its state and keys are its own.

    In a tool, keys belong to the call. A pause re-enters a hook or tool from the top, so an effect that comes before
    an `ask`, a `call_tool` or a child's `wait` belongs in a `step`. The sync methods work from a tool's thread too.
    """

    def __init__(
        self,
        ex: Execution,
        plugin: str,
        owner: Execution,
        call_id: str | None = None,
        mask: Callable[[str], str] | None = None,
    ) -> None:
        self._ex, self._plugin, self._owner, self._mask = ex, plugin, owner, mask or scrub
        self._name = plugin + "^" * (len(ex.path) - len(owner.path))
        self.id, self.session_id, self.tenant = ex.id, ex.session_id, ex.tree.tenant
        self.agent: Agent[Any] = ex.agent
        self.deps: Any = ex.deps
        self.call_id, self._scope = call_id, call_id or self._name
        self.replaying = ex.tree.replaying
        """True when nothing is real, as in a replay and under `describe`: leave the outside world alone."""
        self.attended = ex.tree.approver is not None
        """Whether an approver is there to answer questions."""

    # Look

    @property
    def parent(self) -> Run | None:
        return self._at(self._ex.parent) if self._ex.parent else None

    @property
    def owner(self) -> Run:
        """The run whose agent enabled this plugin: an ancestor, in a gate or hook that was inherited."""
        return self if self._owner is self._ex else self._at(self._owner)

    def _at(self, ex: Execution) -> Run:
        return Run(ex, self._plugin, self._owner if self._owner in ex.lineage else ex)

    @property
    def usage(self) -> Usage:
        """So far: retries, side calls, descendants and earlier attempts included."""
        return self._ex.usage

    @property
    def turns(self) -> int:
        return self._ex.state.run.turns

    @property
    def messages(self) -> Transcript:
        """The whole session, uncompacted."""
        return self._ex.state.messages

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        """What the model is offered. In a run without a loop, what `call_tool` has found."""
        if self._ex.tools and not self._ex.state.run.prepared:
            return tuple(spec for _, spec in self._ex.tools.values())
        return self._ex.state.tools

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this tool call, and for no other call."""
        return f"{digest(self.tenant, self.session_id, self.id)}-{digest(self._key(''))}"

    @property
    def resource(self) -> Any:
        """What this plugin's `lifespan` holds open, or None."""
        return None if self.replaying else self._ex.on_loop(self._owner.agent.resource, self._plugin)

    @property
    def timings(self) -> Mapping[str, float]:
        """Seconds that this attempt has spent in each plugin's hooks. The clock starts when this is first read."""
        self._ex.clock.running = True
        return dict(self._ex.clock.seconds)

    def answers(self, call_id: str) -> list[tuple[Question, Answer]]:
        """The questions about a call that have been answered, with their answers."""
        run = self._ex.state.run
        return [(run.questions[k], answer) for k, answer in run.answers.items() if run.questions[k].subject == call_id]

    async def model_info(self, model: str | None = None) -> ModelInfo:
        model = model or self.agent.model or ""
        if recording := self._ex.tree.recording:
            return await recording.model_info(model)
        return await (await self._ex.provider(model)).info(model.partition(":")[2])

    async def entries(self, session_id: str | None = None) -> Sequence[e.Entry]:
        """The committed entries of this session, or of another of the tenant's. The open turn's may be missing."""
        return await self._ex.tree.journal.read(self.tenant, session_id or self.session_id)

    # Remember

    @property
    def state(self) -> dict[str, Any]:
        """JSON for this run. Change it in place; it is stored with the next commit."""
        return self._ex.plugin_state(self._name, "run")

    @property
    def session_state(self) -> dict[str, Any]:
        """The same, for the session and its forks."""
        return self._ex.plugin_state(self._name, "session")

    # Speak

    def emit(self, name: str, data: Any = None) -> None:
        """Send a `Notice` to streams and `on_event` hooks. It is not stored."""
        self._ex.on_loop(self._ex.emit, Notice(self._plugin, name, self._json(data)))

    def progress(self, text: str, fraction: float | None = None) -> None:
        self._ex.on_loop(self._ex.emit, ToolProgress(self.call_id or "", self._mask(text), fraction))

    def record(self, name: str, data: Any = None) -> None:
        self._ex.on_loop(self._ex.note, e.Recorded(self._plugin, name, self._json(data)))

    def count(self, usage: Usage, model: str = "") -> None:
        """Add usage that the kernel cannot see, such as an embedding's tokens or a call's price."""
        self._ex.on_loop(self._ex.spend, usage, model, self._plugin)

    def add_message(self, message: Prompt) -> None:
        """Show the model a message at the session's next turn. It causes no turn, and passes no guardrail."""
        self._ex.on_loop(self._ex.note, e.MessageQueued(uuid4().hex, self._message(message), "note"))

    def steer(self, message: Prompt) -> None:
        """Like `add_message`, but it passes the input guardrails, and the run does not finish before it is read."""
        self._ex.on_loop(self._ex.note, e.MessageQueued(uuid4().hex, self._message(message), "steer"))

    def stop(self, reason: str) -> NoReturn:
        """End the run as `stopped`, with its descendants. Calls that are running finish, and nothing else starts."""
        self._ex.stop(self._mask(reason), self._plugin)

    @property
    def seams(self) -> Any:
        """Call a seam that a plugin declared: `await run.seams.NAME(argument=...)`."""
        return Seams(self._owner.agent, self._owner.hooks)

    # Act durably

    async def accept_input(self) -> Message:
        """The run's input, once it has passed the guardrails. For a `wrap_run` that does the work itself."""
        await guardrails.admit(self._ex, ("input",))
        assert self._ex.state.run.input
        return self._ex.state.run.input

    async def step(self, key: str, function: Callable[[], Any], *, replay: Replay = "never", pure: bool = False) -> Any:
        """Run a function once and give its result, as JSON; repeating the key gives the record.

        After an attempt that raised or never finished, "never" raises UnknownOutcome, "idempotent" runs it again, and
        "ask" lets an operator decide. A sync function runs in a thread. A replay takes the value from its recording,
        unless the function is `pure`: it acts only through `run`.
        """
        if (recording := self._ex.tree.recording) and not pure:
            function = partial(recording.value, self, self._key(key))
        return await steps.step(self._ex, self._key(key), function, replay)

    async def ask(
        self, key: str, text: str, *, approval: bool = False, detail: str = "", expires_in: float | None = None
    ) -> Answer:
        """Ask a person for text, or with `approval` for a yes or no. The run pauses if nobody is there."""
        text, detail = self._mask(text), self._mask(detail)
        question = Question(
            "",
            "approval" if approval else "input",
            text,
            detail=detail,
            asked_by=(self._name,),
            expires_at=None if expires_in is None else time() + expires_in,
            subject=self._key(key, "ask"),
            binding=digest(text, detail),
        )
        return await questions.ask(self._ex, question, len(self._owner.path))

    async def call_model(
        self,
        key: str,
        prompt: Prompt | Sequence[Message],
        *,
        instructions: str = "",
        model: str | None = None,
        settings: Settings | None = None,
        output_schema: dict[str, Any] | None = None,
    ) -> Response:
        """A side call, as a step: wrapped and counted, but neither streamed nor added to the conversation."""
        whole = isinstance(prompt, Sequence) and all(isinstance(item, Message) for item in prompt)
        messages = Transcript(map(self._masked, prompt) if whole and prompt else [self._message(prompt)])  # type: ignore[arg-type]
        if problem := malformation(messages):
            raise PluginError(f"Plugin '{self._plugin}' made a malformed request, so nothing was sent: {problem}.")
        model, settings = model or self.agent.model or "", settings or Settings.model_construct()
        request = Request(
            model, self._mask(instructions), messages, (), settings, output_schema, self.session_id, self._plugin
        )

        async def work() -> str:
            return (await model_calls.call_model(self._ex, request, key=self._key(key))).to_json()

        return Response.from_json(await self.step(key, work, replay="idempotent", pure=True))

    async def call_tool(self, key: str, tool: str | Tool[..., Any], arguments: Mapping[str, Any]) -> ToolResult:
        """Call one of the run's tools by name, or any `Tool`, through the gates. A denial is an error result."""
        from seamline._engine.preparation import collect_tools, offer
        from seamline._engine.tool_calls import nested_call

        await collect_tools(self._ex)
        offered = (self._ex.tools or {}).get(tool) if isinstance(tool, str) else offer(tool, self._plugin)
        call = Call(tool if isinstance(tool, str) else tool.name, self._json(dict(arguments)), self._key(key, "call"))
        return await nested_call(self._ex, call, offered)

    async def spawn(
        self,
        key: str,
        agent: Agent[Any],
        prompt: Prompt,
        *,
        history: Sequence[Message] = (),
        deps: Any = None,
        max_turns: int | None = None,
        foreground: bool = False,
        resume: bool = False,
    ) -> Child:
        """Start a child, or rejoin it. It passes this run's gates, and has its `deps` and model unless it has others.

        In the `foreground`, it gets the user's steering and follow-ups in this run's place. There, and if it was always
        spawned with `resume`, one that failed or stopped is resumed with this run. Otherwise what `wait` gave stands.
        """
        from seamline._engine.children import spawn

        key, deps, message = self._key(key, "child"), self.deps if deps is None else deps, self._message(prompt)
        if foreground and isinstance(prompt, Message):
            message = message.replace(author=prompt.author or self._plugin)
        return await spawn(self._ex, key, self._plugin, agent, message, history, deps, max_turns, foreground, resume)

    def within(self, name: str) -> Run:
        """The same run, with keys and an idempotency key of its own: for code that is entered many times."""
        inner = object.__new__(Run)
        inner.__dict__.update(self.__dict__, _scope=f"{self._scope}/{quote(scrub(name), safe=' #:@')}")
        return inner

    def _key(self, key: str, kind: str = "step") -> str:
        return f"{self._scope}/{kind}/{scrub(key)}"

    def _json(self, data: Any) -> Any:
        return map_text(plain(data), self._mask)

    def _message(self, content: Any) -> Message:
        return self._masked(Message.user(content, self._plugin))

    def _masked(self, message: Message) -> Message:
        parts = [part.replace(text=self._mask(part.text)) if isinstance(part, Text) else part for part in message.parts]
        return message.replace(parts=tuple(parts))


class Seams:
    """Calls declared seams by their modes.

    collect gives a list; exclusive, the result or None; gate, the winning objection or None; pipeline, the last value.
    For around, pass the innermost function as `call_next`; hooks pass changed arguments to theirs by name.
    """

    def __init__(self, agent: Agent[Any], hooks: Callable[[str], Sequence[dispatch.Hook]]) -> None:
        self._declared = {name: seam for name, seam in agent._seams.items() if seam.plugin != "kernel"}
        self._hooks = hooks

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        if name not in self._declared:
            raise AttributeError(f"No enabled plugin declares a seam '{name}'. {suggest(name, self._declared)}")
        return partial(self._call, name)

    async def _call(self, name: str, /, **values: Any) -> Any:
        seam, hooks = self._declared[name], self._hooks(name)
        if values.keys() != (wanted := set(seam.parameters) - {"run"}):
            raise ConfigError(f"The seam '{name}' takes {sorted(wanted)}, not {sorted(values)}.")
        match seam.mode:
            case "collect":
                return [result for _, result in await dispatch.collect(hooks, values)]
            case "exclusive":
                return await hooks[-1].call(values) if hooks else None
            case "gate":
                verdicts = [verdict for _, verdict in await dispatch.gate(hooks, values)]
                return min(verdicts, key=lambda verdict: not isinstance(verdict, Deny), default=None)
            case "pipeline":
                await dispatch.pipeline(hooks, values, seam.parameters[-1])
                return values[seam.parameters[-1]]
            case "around":
                innermost = values.pop("call_next")
                return await dispatch.around(hooks, values, lambda last: innermost(**last), lambda _, v, **new: v | new)
        await dispatch.notify(hooks, values)
        return None
