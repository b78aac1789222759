"""`Run`: all that a hook or a tool may touch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from time import time
from typing import TYPE_CHECKING, Any, Generic, NoReturn, get_args
from uuid import uuid4

from typing_extensions import TypeVar

from seamline import entries as e
from seamline._engine import children, guardrails, loop, model_calls, preparation, questions, steps, tool_calls
from seamline._engine.blueprint import BaseTool
from seamline._engine.control import StopCause
from seamline._engine.execution import Act, Execution
from seamline._journal.state import SessionState
from seamline._journal.stored_runs import child_session_id
from seamline._seams import lifespans
from seamline._seams.declared import Seams
from seamline._seams.tasks import resolved
from seamline._values.errors import PluginError, require_known
from seamline._values.json_values import map_text, plain, scrub
from seamline._values.keys import KeyKind, scope_within
from seamline._values.messages import Call, Message, Prompt, Text, ToolResult, masked, without_reasoning
from seamline._values.models import ModelInfo, Replay, Request, Response, Settings, ToolSpec
from seamline._values.records import digest
from seamline._values.secrets import NO_SECRETS, Secrets, mask_json
from seamline._values.transcript import Transcript, malformation, without_open_turn
from seamline._values.usage import Usage
from seamline._values.verdicts import Answer, Question
from seamline.events import Notice, ToolProgress

if TYPE_CHECKING:  # only for those who use `run.agent`; the engine works from its blueprint
    from seamline._agent.agent import Agent


Deps = TypeVar("Deps", default=Any)


class Run(Generic[Deps]):
    """The current run, as one plugin or tool sees it. What you do through it is recorded under your plugin's name.

    Write `Run[Shop]` to tell type checkers the type of `deps`.

    `step`, `ask`, `call_model`, `call_tool` and `spawn` take an idempotency key, and happen once for each key. In a
    tool, each call has its own keys. In a hook, a key covers the whole run, so add `call.id` to get one step for each
    call.

    When a paused run resumes, the hook or tool starts again from its first line. So put any effect that comes before
    an `ask`, a `call_tool` or a child's `wait` in a `step`. The sync methods also work from a tool's thread.
    """

    def __init__(
        self,
        ex: Execution,
        plugin: str,
        owner: Execution,
        call_id: str | None = None,
        secrets: Secrets = NO_SECRETS,
    ) -> None:
        self.id = ex.id
        self.session_id = ex.session_id
        self.tenant = ex.shared.request.tenant
        self.user = ex.user
        """The session's owner, even if somebody else resumed the run. It is empty if there is no owner."""
        self.agent: Agent[Any] = ex.blueprint.agent
        self.deps: Deps = ex.deps
        self.call_id = call_id
        """In a tool, the id of its call."""
        self.replaying = ex.shared.source.replaying
        """True in a replay and under `describe`. The run is then not real, so do not write to the outside world."""
        self.attended = ex.shared.request.approver is not None
        """Whether an approver is there to answer questions."""
        self._ex = ex
        self._plugin = plugin
        self._owner = owner
        self._secrets = secrets
        # A plugin that parent and child both have keeps separate state for each.
        self._name = plugin + "^" * (ex.depth - owner.depth)
        self._scope = call_id or self._name

    # Look

    @property
    def parent(self) -> Run | None:
        """The run that spawned this one."""
        return self._ancestor(self._ex.parent) if self._ex.parent else None

    @property
    def owner(self) -> Run:
        """The run whose agent enabled this plugin. In an inherited hook that is an ancestor, and otherwise this run."""
        return self if self._owner is self._ex else self._ancestor(self._owner)

    def _ancestor(self, ex: Execution) -> Run:
        owner = ex.lineage[min(self._owner.depth, ex.depth)]
        return Run(ex, self._plugin, owner, secrets=self._secrets)

    @property
    def is_act(self) -> bool:
        """Whether this is an `Agent.act` without a prompt, such as a command: it has no input, and adds no reply."""
        return self._ex.state.run.started.is_act

    @property
    def usage(self) -> Usage:
        """The usage so far, with retries, side calls, descendants and earlier attempts."""
        return self._ex.spending.total

    @property
    def turns(self) -> int:
        """The number of replies that the run has had."""
        return self._ex.state.run.turns

    @property
    def max_turns(self) -> int | None:
        """The limit that was given for this run, in place of its agent's."""
        return self._ex.state.run.max_turns

    @property
    def allow_changed(self) -> bool:
        """Whether the caller accepts changes. If not, a `tools` hook may refuse a resume by raising PolicyChanged."""
        return self._ex.shared.request.allow_changed

    @property
    def messages(self) -> Transcript:
        """All the session's messages. Reading those from before a compaction may load them from the store."""
        return self._ex.state.messages

    @property
    def view(self) -> Transcript:
        """The session as the model sees it, after any compaction."""
        return self._ex.state.view

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        """The tools that the model is offered. In a run without a loop, those that `call_tool` has found."""
        if self._ex.offers and not self._ex.state.run.prepared:
            return tuple(spec for _, spec in self._ex.offers.values())
        return self._ex.state.tools

    @property
    def idempotency_key(self) -> str:
        """A key that is the same for every attempt at this tool call, and for no other call."""
        return f"{digest(self.tenant, self.session_id, self.id)}-{digest(self._key('step', ''))}"

    @property
    def resource(self) -> Any:
        """What this plugin's `lifespan` holds open, or None."""
        if self.replaying:
            return None
        return self._ex.on_loop(lifespans.resource, self._owner.blueprint.wiring, self._plugin)

    @property
    def timings(self) -> Mapping[str, float]:
        """The seconds that this attempt has spent in each plugin's hooks. The clock starts when this is first read."""
        self._ex.clock.running = True
        return dict(self._ex.clock.seconds)

    def answers(self, call_id: str) -> list[tuple[Question, Answer]]:
        """The gates' questions about a call that have been answered, with their answers."""
        run = self._ex.state.run
        answered = [(run.questions[question_id], answer) for question_id, answer in run.answers.items()]
        return [(question, answer) for question, answer in answered if question.subject == call_id]

    async def model_info(self, model: str | None = None) -> ModelInfo:
        """What a model can do. The default is the agent's."""
        model = model or self._ex.blueprint.model or ""
        provider = await self._ex.provider(model)
        return await provider.info(model.partition(":")[2])

    async def metadata(self) -> dict[str, Any]:
        """The session's metadata as it is now. A child gets that of its root's session."""
        session = self._ex.shared.session
        found = await session.journal.sessions(self.tenant, prefix=session.id)
        stored = next((info.metadata for info in found if info.session_id == session.id), {})
        merged = {**stored, **session.new_metadata}
        return {key: plain(value) for key, value in merged.items() if value is not None}

    async def evaluate(self, option: Any) -> Any:
        """Return an option's value for this run. If the option is a function, it is called with the run."""
        if not callable(option):
            return option
        return await resolved(option(self))

    async def entries(self, session_id: str | None = None) -> Sequence[e.Entry]:
        """The committed entries of this session, or of another of the tenant's. This turn's may be missing."""
        return await self._ex.shared.session.journal.read(self.tenant, session_id or self.session_id)

    # Remember

    @property
    def state(self) -> dict[str, Any]:
        """This plugin's JSON for this run. Change it in place; it is stored with the next commit."""
        return self._ex.writer.plugin_state(self._name, "run", self._secrets)

    @property
    def session_state(self) -> dict[str, Any]:
        """This plugin's JSON for the session and its forks."""
        return self._ex.writer.plugin_state(self._name, "session", self._secrets)

    async def commit(self) -> None:
        """Store the states and all that was recorded now, so that they survive a crash in what comes next."""
        await self._ex.writer.commit()

    # Speak

    def emit(self, name: str, data: Any = None) -> None:
        """Send a `Notice` to streams and `on_event` hooks. It is not stored."""
        if self._ex.broadcast.listeners:  # else copying the data would be all its cost
            self._ex.on_loop(self._ex.broadcast.emit, Notice(self._plugin, self._mask(name), self._json(data)))

    def progress(self, text: str, fraction: float | None = None) -> None:
        """Report progress to streams. If there is an output guardrail, the text is held back until the call ends."""
        event = ToolProgress(self.call_id or "", self._mask(text), fraction)
        self._ex.on_loop(guardrails.report_progress, self._ex, event)

    def record(self, name: str, data: Any = None) -> None:
        """Store an entry of this plugin's own in the journal."""
        self._ex.on_loop(self._ex.writer.note, e.Recorded(self._plugin, self._mask(name), self._json(data)))

    def count(self, usage: Usage, model: str = "") -> None:
        """Add usage that the kernel cannot see, such as an embedding's tokens or a fee.

        A `Usage` with only a cost is the price of an earlier request to that `model`, if one has no price yet.
        """
        self._ex.on_loop(self._ex.spend, usage, model, self._plugin)

    def add_message(self, message: Prompt) -> None:
        """Show the model a message at the session's next turn. It starts no turn, and no guardrail checks it."""
        self._ex.on_loop(guardrails.enqueue, self._ex, e.MessageQueued(uuid4().hex, self._message(message), "note"))

    def steer(self, message: Prompt) -> None:
        """Like `add_message`, but input guardrails check it, and the run does not finish until the model has it."""
        self._ex.on_loop(guardrails.enqueue, self._ex, e.MessageQueued(uuid4().hex, self._message(message), "steer"))

    def replace_view(self, messages: Sequence[Message]) -> None:
        """Replace the messages that the model sees, as a `compact` hook does. It works only if `is_act` is true."""
        if not self.is_act:
            raise PluginError("replace_view works only under Agent.act, without a prompt. Use the compact seam.")
        problem = malformation([*messages, Message.user("The next message.")])
        self._ex.on_loop(loop.replace_view, self._ex, self._plugin, messages, problem)

    def stop(self, reason: str) -> NoReturn:
        """End the run as `stopped`, with its descendants. Calls that are running finish, and nothing else starts."""
        self._ex.stop(StopCause(self._mask(reason), "plugin", self._plugin))

    @property
    def seams(self) -> Any:
        """The seams that plugins declare. Call one as `await run.seams.NAME(argument=...)`."""
        return Seams(self._owner.blueprint.wiring, self._owner.hooks)

    # Act durably

    async def accept_input(self) -> Message:
        """The run's input, once it has passed the guardrails. For a `wrap_run` that replaces the loop."""
        await guardrails.admit(self._ex, ("input",))
        run = self._ex.state.run
        return run.input or Message("user", (Text(run.started.title),), "kernel")

    async def accept_steering(self, *, follow_ups: bool = False) -> None:
        """Add new steering messages to `messages`, after the guardrails. For a `wrap_run` that replaces the loop."""
        async with steps.lock(self._ex, "accept_steering"):
            await guardrails.admit(self._ex, ("steer", "follow_up") if follow_ups else ("steer",))

    async def step(self, key: str, function: Callable[[], Any], *, replay: Replay = "never", pure: bool = False) -> Any:
        """Run a function once and return its result, as JSON. Repeating the key returns the recorded result.

        A sync function runs in a thread.

        Args:
            replay: What to do if an earlier attempt raised or never finished. "never" raises UnknownOutcome,
                "idempotent" runs the function again, and "ask" lets a person decide.
            pure: The function does all its work through `run`. A replay then runs it again, and ignores its recorded
                result.
        """
        require_known([replay], get_args(Replay), "A step's replay cannot be")
        key = self._key("step", key)
        if not pure:
            function = self._ex.shared.source.step(self, key, function)
        return await steps.step(self._ex, key, function, replay, pure, self._secrets)

    async def ask(
        self,
        key: str,
        text: str,
        *,
        approval: bool = False,
        choices: Sequence[str] = (),
        detail: str = "",
        arguments: Mapping[str, Any] | None = None,
        expires_in: float | None = None,
    ) -> Answer:
        """Ask a person for text, for one of the `choices`, or with `approval` for a yes or no.

        The run pauses if nobody is there. An approval's `arguments` are shown, and its answer may change them.
        """
        if isinstance(choices, str) or (choices and approval) or not all(isinstance(each, str) for each in choices):
            raise PluginError(
                f"choices must be a list of strings, and cannot be used with approval=True. Got {choices!r:.80}."
            )
        choices = tuple(map(self._mask, choices))
        text = self._mask(text)
        detail = self._mask(detail)
        shown = None if arguments is None else self._json(dict(arguments))
        question = Question(
            id="",
            kind="approval" if approval else "input",
            reason=text,
            detail=detail,
            arguments=shown,
            asked_by=(self._name,),
            expires_at=None if expires_in is None else time() + expires_in,
            subject=self._key("ask", key),
            binding=digest(text, detail, *choices, *([shown] if shown else [])),
            call_id=self.call_id,
            choices=choices,
        )
        return await questions.ask(self._ex, question, self._owner.depth)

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
        """Make a side call, as a step: wrapped and counted, but neither streamed nor added to the conversation."""
        model = model or self._ex.blueprint.model or ""
        settings = settings or Settings.model_construct()
        # Some models reason unless they are told not to, which is slow and can use up the whole reply.
        if model == self.agent.model and self.agent.settings.reasoning == "none" and settings.reasoning is None:
            settings = settings.replace(reasoning="none")
        request = Request(
            model=model,
            instructions=self._mask(instructions),
            messages=self._conversation(prompt),
            tools=(),
            settings=settings,
            output_schema=output_schema,
            session_id=self.session_id,
            purpose=self._plugin,
        )
        key = self._key("step", key)
        is_finished = self._ex.state.run.phase_of(key) == "finished"
        steps.check_reuse(self._ex, key, digest(request.instructions, list(request.messages)), is_finished)

        async def call() -> str:
            return (await model_calls.call_model(self._ex, request, key=key)).to_json()

        return Response.from_json(await steps.step(self._ex, key, call, "idempotent", True, NO_SECRETS))

    async def call_tool(self, key: str, tool: str | BaseTool, arguments: Mapping[str, Any]) -> ToolResult:
        """Call one of the run's tools by name, or any `Tool`, through the gates. A denial is an error result."""
        return (await self.call_tools({key: (tool, arguments)}))[0]

    async def call_tools(self, calls: Mapping[str, tuple[str | BaseTool, Mapping[str, Any]]]) -> list[ToolResult]:
        """Make several calls, each under its own key. The gates check them in order, and they run concurrently."""
        offers = await preparation.collect_tools(self._ex)
        offered = []
        for key, (tool, arguments) in calls.items():
            if isinstance(tool, str):
                name, offer = tool, offers.get(tool)
            else:
                name, offer = tool.name, preparation.offer(self._ex, tool, self._plugin)
            arguments = map_text(plain(dict(arguments)), self._secrets.to_placeholders)
            offered.append((Call(name, arguments, self._key("call", key)), offer))
        return await tool_calls.run_nested_calls(self._ex, offered, self._mask)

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
        session: str | None = None,
        call_id: str | None = None,
    ) -> children.Child:
        """Start a child run, or return the one that this key already started. This run's gates apply to it.

        The child uses this run's `deps`, model and compaction, unless it has its own.

        Args:
            foreground: The child receives the user's steering messages and follow-ups in place of this run. If this
                run has had no turn, it also receives the messages that plugins added. Implies `resume`.
            resume: If the child failed or stopped, it is resumed when this run is. Pass it every time that you use the
                key. Without it, `wait` keeps returning the same result.
            session: A name. All the children that this plugin spawns with that name, in any run of this session,
                continue one session, one at a time. Pass in `history` only messages that are new to that session.
            call_id: In a hook, the tool call that the child works for. In a tool, that is known already.
        """
        ex = self._ex
        message = self._message(prompt)
        if foreground and isinstance(prompt, Message) and prompt.author:  # the user's message stays the user's
            message = message.replace(author=prompt.author)
        request = children.ChildRequest(
            key=self._key("child", key),
            plugin=self._plugin,
            blueprint=agent.blueprint,
            message=message,
            # A tool that hands over `run.messages` is itself in the middle of a turn.
            history=without_open_turn([without_reasoning(self._masked(earlier)) for earlier in history]),
            deps=self.deps if deps is None else deps,
            max_turns=max_turns or children.turn_limit(ex, agent.blueprint, foreground),
            resumable=resume or foreground,
            session=self._session_name(session) if session else "",
            call_id=call_id or self.call_id,
            foreground=foreground,
        )
        return await children.spawn(ex, request)

    async def spawn_act(
        self, key: str, agent: Agent[Any], function: Callable[[Run], Any], *, session: str, plugin: str, title: str
    ) -> children.Child:
        """Like `spawn`, but the child is an act in that session: see `Agent.act`. `plugin` is one of the child's."""
        request = children.ChildRequest(
            key=self._key("child", key),
            plugin=self._plugin,
            blueprint=agent.blueprint,
            message=None,
            deps=self.deps,
            session=self._session_name(session),
            call_id=self.call_id,
            act=Act(function, plugin, self._mask(title)),
        )
        return await children.spawn(self._ex, request)

    async def child_session(self, name: str) -> SessionState:
        """Read the session that was named in `spawn(session=name)`. It is empty until such a child has started."""
        session_id = child_session_id(self.session_id, self._session_name(name))
        return await self._ex.shared.session.read(session_id, keep=True)

    def _session_name(self, name: str) -> str:
        return f"{self._name}/{scrub(self._secrets.to_placeholders(name))}"

    def within(self, name: str) -> Run[Deps]:
        """The same run, with a separate set of keys and its own `idempotency_key`. Use it in a loop or a helper."""
        inner = copy(self)
        inner._scope = scope_within(self._scope, scrub(self._secrets.to_placeholders(name)))
        return inner

    def _key(self, kind: KeyKind, name: str) -> str:
        return f"{self._scope}/{kind}/{scrub(self._secrets.to_placeholders(name))}"

    def _mask(self, text: str) -> str:
        return self._ex.hide(self._secrets.hide(text))

    def _json(self, data: Any) -> Any:
        if self._secrets is NO_SECRETS and not self._ex.mask:  # a workflow comes here several times for each node
            return plain(data)
        return mask_json(plain(data), self._mask)

    def _message(self, content: Any) -> Message:
        return self._masked(Message.user(content, self._plugin))

    def _masked(self, message: Message) -> Message:
        return message.replace(parts=masked(message.parts, self._mask))

    def _conversation(self, prompt: Any) -> Transcript:
        if prompt and isinstance(prompt, Sequence) and all(isinstance(item, Message) for item in prompt):
            messages = Transcript(map(self._masked, prompt))
        else:
            messages = Transcript([self._message(prompt)])
        problem = malformation(messages)
        if problem:
            raise PluginError(f"Plugin '{self._plugin}' made a malformed request, so nothing was sent: {problem}.")
        return messages
