"""The kernel's seams. Each docstring is a contract.

A hook may be sync or async, and lists only the arguments that it needs. Sync hooks run on the event loop, so they must
not block. Hooks run in the order of the agent's plugins, and the first wrapper is the outermost. In a pipeline, each
hook receives the value as the previous one left it. Unless a seam says otherwise, a hook that raises fails the run,
which can then be resumed.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from seamline._journal.store import Journal
from seamline._seams.markers import hookspec
from seamline._values.messages import Call, File, Message, Prompt, ToolResult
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
        """Return the providers that this plugin offers, by model prefix.

        Runs once for each agent, possibly before any `lifespan` is open. So a provider should look up
        `agent.resource(...)` only when it is called. It is an error for two plugins to offer the same prefix.
        """

    @hookspec("exclusive")
    def journal(self, agent: Agent[Any]) -> Journal | None:
        """Return the journal, in which sessions are stored.

        Runs for each run, while the lifespans are open. If it returns None, the journal is kept in memory.
        """

    @hookspec("around")
    async def lifespan(self, agent: Agent[Any], call_next: CallNext) -> None:
        """Open resources such as connections, `await call_next(resource)`, and then close them.

        The resource stays open while any run or `async with` block uses this plugin instance on this event loop. So
        copies of an agent share it, and another event loop or a forked process opens its own. Read it with
        `run.resource` or `agent.resource(name)`.

        The hook runs in a task of its own. The plugins that it requires open before it and close after it. An error on
        opening is raised to the caller, and an error on closing is logged.
        """

    @hookspec("around")
    async def wrap_run(self, run: Run, call_next: CallNext) -> RunResult[Any] | Finish:
        """Act before and after the agent loop, or replace it.

        `await call_next()` runs the loop. It returns a result that is completed, paused or stopped, and raises if the
        run fails. Return that result, or `Finish(output)`. Either way the output guardrails check it. The hook is
        called again each time that the run resumes.

        A hook that never calls `call_next` replaces the loop, and needs no model. It gets the input, after the input
        guardrails, from `await run.accept_input()`, and accepts later messages with `await run.accept_steering()`. It
        has the role "loop", which only one of an agent's plugins may have.

        If `run.is_act`, there is no input, and `call_next` runs the function that was given to `agent.act`. A hook that
        forwards or archives conversations should then only call `call_next`.
        """

    @hookspec("collect")
    def instructions(self, run: Run) -> str | None:
        """Return a part of the system prompt.

        Runs once for each run. The text is recorded, and a resumed run keeps it. Return the same text for every run of
        a session, or the provider's prompt cache is lost. Send anything that changes with `run.add_message`.
        """

    @hookspec("collect")
    def tools(self, run: Run) -> Iterable[Tool[..., Any] | Callable[..., Any]] | None:
        """Return tools for the model to use.

        Runs when a run starts, and again when it resumes. The tools are recorded, and a difference on resume counts as
        a changed policy. It is an error for two tools to have the same name. To forbid a tool for a while, deny its
        calls.
        """

    @hookspec("pipeline")
    def transform_input(self, run: Run, message: Message) -> Prompt | None:
        """Change a message from the user: return the new content, or None to keep it.

        Runs once for the run's input, and once for each steering message or follow-up. That is before the guardrails
        see the message, and before it is stored or used as a title. Only the changed message is stored, with the
        plugin's name. A message that must first wait, for a worker or during a pause, is held in the session's inbox
        until then.

        Each message has its own idempotency keys for `run.step` and the like. Calling `run.stop` denies the message. If
        the hook raises on the run's input, the run fails. If it raises on a later message, that message is dropped.
        """

    @hookspec("gate")
    def input_guardrail(self, run: Run, message: Message) -> Deny | Ask | None:
        """Decide whether the model may see a message from the user.

        Runs for the run's input, and for each steering message or follow-up. If the input is denied, the run stops. If
        a later message is denied, it is dropped and the run continues. Your reason is stored and the denied text is
        not, so do not quote the text in it. Verdicts and exceptions are treated as in `before_tool_call`.

        `message.text` ends with the name and the text of each attached file, as `file_text` gives it. Each message has
        its own idempotency keys for `run.step` and the like.
        """

    @hookspec("collect")
    def file_text(self, run: Run, file: File) -> str | Deny | None:
        """Return an attached file's text for the input guardrails, `Deny` if it cannot all be read, or None to pass.

        Runs only if there are input guardrails. They get every text that is returned, so return "" for a file that
        holds none. If no hook returns a text, a `Deny` denies the message. With no `Deny` either, UTF-8 text is read as
        it is, sound and pictures count as having none, and any other file denies the message.
        """

    @hookspec("pipeline")
    def mask_text(self, text: str) -> str | None:
        """Hide secrets in a text before it is stored or shown: return the new text, or None to keep it.

        Runs for instructions, recorded options, `history=`, answers, gates' reasons, results that a wrapper changed,
        and all that plugins and tools say through `run` or `Continue`. It also covers child runs. The user's messages
        belong to `transform_input`, and tools' results to `wrap_tool_call`. State and steps are not masked.

        The hook must be sync, and may be called from a tool's thread. It may get a text that it has masked already.
        """

    @hookspec("exclusive")
    def compact(self, run: Run, request: Request, overflow: bool) -> Sequence[Message] | None:
        """Shorten the conversation: return a shorter version of `request.messages`, or None to keep them.

        Runs before each turn's request. If the provider refuses a request as too long, it runs again with `overflow`
        true, at most three times in a turn. What you return is recorded, and is what the model sees from then on. Do
        not modify the messages that you keep, and keep each tool call together with its result.
        """

    @hookspec("pipeline")
    def transform_context(self, run: Run, request: Request) -> Request | None:
        """Change a request to the model: return `request.replace(...)`, or None to keep it.

        The change applies to this turn only. If the new request is malformed, it is not sent, and the error names your
        plugin. If you change something that an earlier turn already sent, that is recorded with the plugin's name, and
        the prompt cache and the model's earlier reasoning are lost.
        """

    @hookspec("around")
    async def wrap_model_call(self, run: Run, request: Request, call_next: CallNext) -> Response:
        """Act before and after each model call, including those that plugins make.

        `await call_next()` makes the call. You may pass it another request, and you may call it again to retry or to
        use another model. Each attempt is counted, and streams are told to discard the previous attempt's text. If you
        return your own reply, or a changed one, your plugin is recorded as its author.

        `call_next(on_delta=watcher)` passes each streamed delta, and the attempt's `UsageCounted`, to a sync function.
        It can abort the call by raising at a delta.

        `call_next(price=function)` sets the cost. `function(model, usage)` returns an attempt's cost in dollars, or
        None if it does not know. The innermost wrapper that knows the cost decides it.
        """

    @hookspec("pipeline")
    def transform_call(self, run: Run, call: Call) -> Mapping[str, Any] | Call | None:
        """Change a tool call's arguments: return the new ones, or None to keep them.

        Runs before validation and the gates, also for calls that tools and plugins make. The change is recorded with
        the plugin's name, and a resumed run uses that record. The model's own message is not changed. If the hook
        raises, the tool does not run.

        If the model wrote invalid JSON, that text is in `call.unparsed`. To repair it you must return a whole call,
        such as `Call.parse(call.name, fixed_text)`.
        """

    @hookspec("gate")
    def before_tool_call(self, run: Run, call: ToolCall) -> Deny | Ask | None:
        """Decide whether a tool call may run: return `Deny`, `Ask`, or None to allow it.

        Runs for every call, whether it comes from the model, a tool, a plugin or a child run. Calls are checked one at
        a time, in order, after their arguments are validated. When a run resumes, a waiting call is checked again with
        the same `call.id`.

        Every gate is called, and its verdict is recorded. `Deny` wins over `Ask`, and the model receives its reason as
        the call's result. If several gates ask, they share one question. A gate that raises, or returns anything else,
        denies the call.
        """

    @hookspec("collect")
    def answer(self, run: Run, question: Question) -> AnswerLike | None:
        """Answer a question in a person's place, or return None to leave it.

        The first answer is used, and is recorded with the plugin's name. If no hook answers, the run's `approver` is
        asked, and without one the run pauses. A child's plugins cannot answer a question that an ancestor's gate asked.
        """

    @hookspec("around")
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> ToolResult:
        """Act before and after a tool call that has passed the gates.

        `await call_next()` runs the tool and returns its result, even if the tool fails. You cannot change the call,
        and may repeat it only if the tool is idempotent. If you return another result, your plugin is recorded as its
        author. If the hook raises, the model receives an error.

        `call_next(fill={placeholder: value})` gives the tool secret values in place of their placeholders. The values
        are masked in everything that the tool returns, or stores through any `run`.

        `call_next(mask=function)` applies a function to the result's text, and to everything that the tool reports
        through `run`, before any wrapper sees it. The tool's own state and steps are not masked.
        """

    @hookspec("gate")
    def output_guardrail(self, run: Run, text: str) -> Deny | Ask | None:
        """Decide whether the user may see a reply's text, or the run's output as JSON.

        While an agent has such a hook, text is held back until it has passed. `Deny` erases the reply and stops the
        run, and the reply's tool calls never run. Verdicts and exceptions are treated as in `before_tool_call`.

        A reply's reasoning, its citations, its uses of hosted tools and a tool's progress are checked separately. If
        you object to one of those, it is only dropped. Tool calls and their results are not checked here.
        """

    @hookspec("collect")
    def turn_end(self, run: Run, turn: Turn) -> Stop | Continue | Finish | None:
        """Decide what happens after a turn: return `Stop`, `Continue`, `Finish`, or None to leave it to the loop.

        Runs when all of the turn's tool calls have results. `Stop` wins over `Continue`, and `Continue` over `Finish`.
        If every hook returns None, a reply without tool calls completes the run. After a resume, the hook may be called
        again for the same turn.
        """

    @hookspec("collect")
    def on_session(self, agent: Agent[Any], change: SessionChange) -> None:
        """React when a session is created, forked or deleted.

        When `change.kind` is "deleted", erase everything that you keep about the session.

        Runs while the lifespans are open. Every hook is called. If one raises, the change is not reported as done: a
        new session's run is refused, and a deletion can be retried. So you may be told of the same change twice.
        """

    @hookspec("notify")
    def on_commit(self, run: Run, entries: Sequence[Entry]) -> None:
        """Watch the entries that the run has just stored in the journal.

        You get them in order, and before any effect that depends on them. The run waits for the hook, which must not
        use `run.step`, `run.ask` or the like. An exception is logged.

        The hook misses a commit if the process crashes right after it. It also misses what `enqueue_run` and
        `cancel_run` write, since they work without the agent's hooks.
        """

    @hookspec("notify")
    def on_event(self, run: Run, event: Event) -> None:
        """Watch the run's events, in order.

        An exception is logged, and the run continues. An async hook never delays a turn. When the run ends, it has ten
        seconds to catch up.
        """
