"""The kernel's seams. Each docstring is a contract.

A hook is sync or async, and takes only the arguments that it wants. Sync hooks run on the event loop, so they must not
block. Hooks run in the agent's plugin order, and the first wrapper is the outermost. Unless a seam says otherwise, a
hook that raises fails the run, which can then be resumed.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from seamline._journal.store import Journal
from seamline._seams.markers import hookspec
from seamline._values.messages import Call, Message, Prompt, ToolResult
from seamline._values.models import Provider, Request, Response, ToolCall
from seamline._values.result import RunResult
from seamline._values.session_change import SessionChange
from seamline._values.verdicts import AnswerLike, Ask, Continue, Deny, Finish, Question, Stop, Turn
from seamline.entries import Entry
from seamline.events import Event

if TYPE_CHECKING:  # a spec only names what the layers above will pass to its hooks
    from seamline._agent.agent import Agent
    from seamline._agent.tools import Tool
    from seamline._engine.run import Run

CallNext = Callable[..., Awaitable[Any]]


class KernelSeams(Protocol):
    """The seams that the kernel calls."""

    @hookspec("collect")
    def models(self, agent: Agent[Any]) -> Mapping[str, Provider] | None:
        """Offer providers, by model prefix.

        Runs once per agent, perhaps before any lifespan is open, so a provider looks up `agent.resource(...)` when it
        is called. Two plugins that offer one prefix are an error.
        """

    @hookspec("exclusive")
    def journal(self, agent: Agent[Any]) -> Journal | None:
        """Give the store of sessions. Runs for each run, inside the lifespans. With None, the journal is in memory."""

    @hookspec("around")
    async def lifespan(self, agent: Agent[Any], call_next: CallNext) -> None:
        """Open resources, `await call_next(resource)`, and close them.

        It lasts while any run or `async with` uses this plugin instance on this event loop, so clones share it, and
        another loop or a forked process opens its own. It has a task of its own. `agent.resource(name)` and
        `run.resource` give the resource. Required plugins open first and close last. An error on opening reaches the
        caller; one on closing is logged.
        """

    @hookspec("around")
    async def wrap_run(self, run: Run, call_next: CallNext) -> RunResult[Any] | Finish:
        """Surround the loop, or replace it. Entered again on each resume.

        `await call_next()` gives a result that is completed, paused or stopped, and raises on failure. Return that
        result, or `Finish(output)`. A hook that never calls on needs no model, and gets its input, guarded, from
        `await run.accept_input()`. It has the role "loop", which only one of an agent's plugins may have. Whatever is
        returned passes the output guardrails. When `run.is_act`, there is no input, and `call_next` runs a command's
        function: a hook that forwards or archives conversations should then just call on.
        """

    @hookspec("collect")
    def instructions(self, run: Run) -> str | None:
        """Give a part of the system prompt.

        Collected once per run and recorded; a resumed run keeps what it had. Give the same text to each run of a
        session, or the provider's cache is lost: send what changes with `run.add_message`.
        """

    @hookspec("collect")
    def tools(self, run: Run) -> Iterable[Tool[..., Any] | Callable[..., Any]] | None:
        """Offer tools.

        Collected once per run and recorded, and again on resume, when a difference is a changed policy. Two tools of
        one name are an error. To forbid a tool for a while, deny its calls.
        """

    @hookspec("pipeline")
    def transform_input(self, run: Run, message: Message) -> Prompt | None:
        """Give a changed input, steering message or follow-up, or None. Each hook gets what the one before it gave.

        Runs once for each message, before the guardrails see it and before it is stored or titles the run. Only the
        result is kept, with the plugin's name. Text that has to wait first, for a worker or across a pause, is held in
        the inbox until then. Each message has keys of its own. `run.stop` denies the message. If the hook raises, an
        input fails the run, and any other message is dropped.
        """

    @hookspec("gate")
    def input_guardrail(self, run: Run, message: Message) -> Deny | Ask | None:
        """Decide whether the model may see the input, a steering message or a follow-up.

        Denied input stops the run; any other denied message is dropped and the run goes on. The verdict is stored, and
        the denied text is not, so do not quote it in the reason. The rules of `before_tool_call` apply.
        """

    @hookspec("exclusive")
    def compact(self, run: Run, request: Request, overflow: bool) -> Sequence[Message] | None:
        """Give a shorter view of `request.messages`, or None to keep it.

        Runs before each turn's request, and with `overflow` when the provider refused one as too long (at most three
        times a turn). The view is recorded and lasts. Pass on the messages that you keep as they are, and keep calls
        with their results.
        """

    @hookspec("pipeline")
    def transform_context(self, run: Run, request: Request) -> Request | None:
        """Give a changed request, `request.replace(...)`, or None. Each hook gets what the one before it gave.

        The change is for this turn only. A malformed request names its plugin, and is not sent. A change to what was
        already sent is recorded with the plugin's name, and costs the cache and earlier reasoning.
        """

    @hookspec("around")
    async def wrap_model_call(self, run: Run, request: Request, call_next: CallNext) -> Response:
        """Surround each model call, side calls too.

        `await call_next(request, on_delta=watcher, price=function)` takes any of its arguments, and may be called again
        to retry or reroute. Each attempt is counted, and readers are told to discard the text of the last. The watcher
        is a sync function that gets each delta and the attempt's `UsageCounted`; by raising at a delta it aborts the
        call. `price(model, usage)` gives an attempt's cost in dollars, or None; the innermost that knows it counts.
        A hook that returns a reply of its own, or a changed one, is recorded as its author.
        """

    @hookspec("pipeline")
    def transform_call(self, run: Run, call: Call) -> Mapping[str, Any] | Call | None:
        """Give a call other arguments, or None. Each hook gets the call as the one before it left it.

        Runs before validation and the gates, for nested calls too. The change is recorded with the plugin's name, and
        a resumed run uses that record. The model's message stays as it was. If the hook raises, the call is not run.
        A call whose JSON was broken has that text in `call.unparsed`. Only a whole call repairs it, such as
        `Call.parse(call.name, fixed_text)`.
        """

    @hookspec("gate")
    def before_tool_call(self, run: Run, call: ToolCall) -> Deny | Ask | None:
        """Decide whether a call may run: the model's, a nested one or a descendant's.

        Runs after validation, one call at a time in call order, and again for the same `call.id` on resume. Every gate
        is asked and recorded. Deny beats Ask, and the model gets its reason as the result. Several Asks make one
        question. A gate that raises, or returns anything else, denies.
        """

    @hookspec("collect")
    def answer(self, run: Run, question: Question) -> AnswerLike | None:
        """Answer a question, or pass with None.

        The first answer wins, and is recorded with the plugin's name. With none the `approver` is asked, else the run
        pauses. A child's plugin is never asked what an ancestor's gate is asking.
        """

    @hookspec("around")
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> ToolResult:
        """Surround a call that has passed the gates. It cannot change the call.

        `await call_next()` gives a result, also when the tool fails, and may be repeated only for an idempotent tool.
        With `call_next(fill={placeholder: value})` the tool gets the values, and they are masked in all that it gives
        back or stores through any handle on a run. `mask=function` is applied, before any wrapper sees the text, to the
        result and to all that the tool says through `run`; the tool's own state and steps keep their true values. A
        hook that returns another result is recorded as its author. If the hook raises, the model gets an error.
        """

    @hookspec("gate")
    def output_guardrail(self, run: Run, text: str) -> Deny | Ask | None:
        """Decide whether a reply's text, or the run's output as JSON, may be shown.

        While one is active, text is held back until it passes. Deny erases the reply, whose calls never run, and stops
        the run. A reply's reasoning and a tool's progress are judged too, each on its own, and any objection just drops
        them. Calls and tool results are not judged here. The rules of `before_tool_call` apply.
        """

    @hookspec("collect")
    def turn_end(self, run: Run, turn: Turn) -> Stop | Continue | Finish | None:
        """Decide what follows a turn, once all its calls have results.

        Stop beats Continue, which beats Finish. With none, a reply without calls completes the run. It may see the
        same turn again on resume.
        """

    @hookspec("collect")
    def on_session(self, agent: Agent[Any], change: SessionChange) -> None:
        """Hear that a session was created, forked or deleted. On "deleted", erase all that you keep about it.

        Runs inside the lifespans. Every hook is called, and the change is reported as done only if none raises: a new
        session's run is refused, and a deletion can be repeated. So the same change may come twice.
        """

    @hookspec("notify")
    def on_commit(self, run: Run, entries: Sequence[Entry]) -> None:
        """Watch the entries that the run has just stored: in order, and before any effect that depends on them.

        It delays the run, and must not act durably. A failure is logged. It misses a commit that a crash follows at
        once, and what is written without the agent, by `enqueue_run` and `cancel_run`.
        """

    @hookspec("notify")
    def on_event(self, run: Run, event: Event) -> None:
        """Watch the run's events, in order. A failure is logged and the run goes on.

        An async hook never delays a turn. When the run ends it has ten seconds to catch up.
        """
