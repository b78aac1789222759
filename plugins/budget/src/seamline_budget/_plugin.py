"""The plugin: its options and hooks."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from seamline import (
    Agent,
    CallNext,
    Embeddings,
    Plugin,
    Provider,
    Request,
    Response,
    Run,
    RunResult,
    SessionChange,
    Stop,
    ToolCall,
    ToolResult,
    Turn,
    hookimpl,
)
from seamline.events import Event, QuestionAnswered, QuestionAsked
from seamline_budget._account import Account, stop
from seamline_budget._ledger import Ledger, LedgerSeams, user_key
from seamline_budget._meter import Meter
from seamline_budget._options import Options
from seamline_budget._prices import PriceBook
from seamline_budget._progress import Trail
from seamline_budget._sqlite import SqliteLedger

T = TypeVar("T")

WAITING_SECONDS = 1  # tools that took this long and did not fail were waiting for something, as a poll does
REPEATING = "You have repeated the same tool calls and got the same results"
STALLED = "Your recent tool calls have brought nothing new"
ADVICE = "Try something different, or say what blocks you. If this goes on, the run will be stopped."

_OUTER: ContextVar[tuple[str, tuple[Account, ...]]] = ContextVar("seamline_budget_outer", default=("", ()))


async def _providers(run: Run) -> Mapping[str, Provider]:
    """By prefix. A child may use its ancestors'."""
    own = await run.agent.providers()
    return {**await _providers(run.parent), **own} if run.parent else own


async def _ledger(agent: Agent[Any]) -> Ledger:
    return await agent.seams.spending_ledger(agent=agent) or SqliteLedger()


class Budget(Plugin, Options):
    """Limit a run's tokens, dollars, time and tool calls, price its requests, and stop it when it goes in circles."""

    seams = LedgerSeams
    after = ("routing", "retry")

    @classmethod
    def storage_options(cls) -> tuple[str, ...]:
        return ("ledger",)

    @hookimpl(when=lambda self: self.ledger)
    async def on_session(self, agent: Agent[Any], change: SessionChange) -> None:
        if change.kind == "deleted":  # children's charges are under their root's session
            ledger = await _ledger(agent)
            await ledger.forget_session(change.tenant, change.session_id)

    @hookimpl(optional=True, when=lambda self: self.ledger)
    async def erase_user(self, agent: Agent[Any], tenant: str, user: str | None) -> None:
        ledger = await _ledger(agent)
        await ledger.forget_user(tenant, user_key(tenant, user) if user else None)

    @hookimpl(optional=True, when=lambda self: self.ledger)
    async def export_user(self, agent: Agent[Any], tenant: str, user: str) -> dict[str, Any] | None:
        ledger = await _ledger(agent)
        spending = await ledger.user_spending(tenant, user_key(tenant, user))
        return {"usd_by_day": dict(spending)} if spending else None

    def _nearest(self, run: Run) -> bool:
        """Whether this is the innermost of the budgets that apply to the run."""
        member: Run | None = run
        while member:
            for plugin in reversed(list(member.agent.plugins.values())):
                if Budget in type(plugin).__mro__:  # isinstance is slow on pydantic models
                    return plugin is self and member.id == run.owner.id
            member = member.parent
        return True

    @hookimpl(inherit=True, tryfirst=True)
    async def wrap_run(self, run: Run, call_next: CallNext) -> RunResult[Any]:
        account = await Account.of(self, run)
        try:
            with account.member(run):
                result: RunResult[Any] = await call_next()
        finally:
            await account.write()
        if result.status == "completed":
            account.state.pop(f"calls of {run.id}", None)
        return result.replace(usage=run.usage)

    @hookimpl(inherit="innermost", trylast=True)
    async def wrap_model_call(self, run: Run, request: Request, call_next: CallNext) -> Response:
        return await self._metered(run, request.settings.extra, call_next, lambda meter: meter.call(request, call_next))

    @hookimpl(inherit="innermost", trylast=True, optional=True)
    async def wrap_embedding(self, run: Run, model: str, call_next: CallNext) -> Embeddings:
        return await self._metered(run, {}, call_next, lambda meter: meter.embed(model, call_next))

    async def _metered(
        self, run: Run, extra: Mapping[str, Any], call_next: CallNext, send: Callable[[Meter], Awaitable[T]]
    ) -> T:
        """The innermost budget acts for all, so a call is priced once, and as near to the provider as can be."""
        account, (run_id, outer) = await Account.of(self, run), _OUTER.get()
        accounts = outer if run_id == run.id else ()
        accounts = accounts if account in accounts else (*accounts, account)
        if self._nearest(run):
            book = PriceBook([account.budget.prices for account in accounts], await _providers(run), extra)
            return await send(Meter(run, accounts, book))
        token = _OUTER.set((run.id, accounts))
        try:
            answer: T = await call_next()
        finally:
            _OUTER.reset(token)
        return answer

    @hookimpl(inherit=True, when=lambda self: self.max_tool_calls is not None or self.max_seconds is not None)
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> ToolResult:
        account = await Account.of(self, run)

        async def count() -> None:
            account.count_call(run, call.name)

        if call.tool.plugin not in run.agent.wiring.with_role("output"):  # that call is the run's typed answer
            if account.seconds_left(run) <= 0:
                account.out_of_time()
            if account.limits.max_tool_calls is not None:  # a step counts it once, and durably before it runs
                await run.step(f"count {call.id}", count, replay="idempotent", pure=True)
        try:
            result: ToolResult = await call_next()
        finally:
            account.seconds_left(run)
        return result

    @hookimpl(specname="wrap_tool_call", tryfirst=True, when=lambda self: any(each.tool for each in self.stop_when))
    async def note_nested_call(self, run: Run, call: ToolCall, call_next: CallNext) -> ToolResult:
        """A turn's results lack the calls that its tools made, such as those of a script."""
        result: ToolResult = await call_next()
        if not result.is_error and any(condition.tool == call.name for condition in self.stop_when):
            reply = next((message for message in reversed(run.messages) if message.role == "assistant"), None)
            if reply and all(call.id != own.id for own in reply.calls):
                run.state["nested"] = {**run.state.get("nested", {}), call.name: run.turns}
        return result

    @hookimpl(inherit=True, when=lambda self: self.max_seconds is not None)
    async def on_event(self, run: Run, event: Event) -> None:
        if run.attended and isinstance(event, QuestionAsked | QuestionAnswered):
            account = await Account.of(self, run)
            account.waiting(run, event.question.id, isinstance(event, QuestionAsked))

    @hookimpl(inherit=True, when=lambda self: self.max_repeats or self.max_stalled_turns or self.stop_when)
    async def turn_end(self, run: Run, turn: Turn) -> Stop | None:
        if not turn.results or any(result.final for result in turn.results):
            return None
        if self.stop_when and run.owner.id == run.id and run.state.get("stopped") != turn.number:
            nested = [name for name, number in run.state.get("nested", {}).items() if number == turn.number]
            for condition in self.stop_when:
                if condition.holds(run, turn, nested):
                    run.state["stopped"] = turn.number
                    return Stop(f"stop_when was met: {condition}")
        if self.max_repeats or self.max_stalled_turns:
            await self._check_progress(run, turn)
        return None

    async def _check_progress(self, run: Run, turn: Turn) -> None:
        account = await Account.of(self, run)
        if run.id not in account.trails:
            account.trails[run.id] = Trail(run.messages, turn.number)
        repeats, stalled = account.trails[run.id].circling(run.messages, run.state.get("waited", 0), self.may_repeat)
        if not stalled or not self._nearest(run):
            return
        now = time.monotonic()
        took = now - account.replied.get(run.id, now)
        if took >= WAITING_SECONDS and not any(result.is_error for result in turn.results):
            run.state["waited"] = len(run.messages)
            return
        checks = (
            ("max_repeats", self.max_repeats, repeats, REPEATING, "the model kept repeating the same calls"),
            ("max_stalled_turns", self.max_stalled_turns, stalled, STALLED, "the calls brought nothing new"),
        )
        for option, limit, count, warning, detail in checks:
            warned = run.state.get(option, 0)  # the turn of the last warning
            if limit and count >= limit // 2 and warned <= turn.number - count:
                run.state[option] = turn.number
                run.add_message(f"{warning}. {ADVICE}")
                return
            if limit and count >= limit and warned < turn.number:
                stop(run, option, limit, detail)
