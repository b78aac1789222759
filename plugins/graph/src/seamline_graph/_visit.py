"""One visit to a node: its cache, its attempts and its time limit."""

from __future__ import annotations

import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import anyio
from pydantic_core import to_jsonable_python

from seamline import JournalError, PolicyChanged, Run, ToolError, UnknownOutcome, gather
from seamline_graph._cache import Cache
from seamline_graph._cache_keys import WatchedRun, address_of
from seamline_graph._contents import Incomparable
from seamline_graph._marks import Marks
from seamline_graph._parts import Node, Text, WorkflowError
from seamline_graph._plan import Plan
from seamline_graph._state import Data
from seamline_graph._templates import as_text, fill
from seamline_graph._threads import Threads, call_in_pool

MAX_ITEMS, MAX_BACKOFF, MAX_ASKS = 10_000, 60, 10
log = logging.getLogger("seamline.graph")


@dataclass(frozen=True, slots=True)
class Context:
    """What the walks of one run share."""

    run: Run
    marks: Marks
    cache: Cache
    threads: Threads
    max_visits: int | None
    max_parallel: int
    private_reads: tuple[set[str], ...] = ()
    """For each cached node around this point, what its functions have read that belongs to this session alone."""


class Outcome(NamedTuple):
    updates: Sequence[Data] = ()
    detour: str | None = None
    error: str | None = None


@dataclass(slots=True)
class Visit:
    context: Context
    plan: Plan
    node: Node
    key: str
    data: Data
    seen: dict[str, int]
    error: str | None
    deadline: float  # of the subgraphs around it
    descend: Callable[[Visit, str, Data, float], Awaitable[Any]]
    tried: tuple[Data, Data] | None = None  # an update, and the state that it gave when it was checked

    async def make(self) -> Outcome:
        node, marks = self.node, self.context.marks
        if node.on_error and (failure := marks.earlier.get(f"{self.key} failed")):
            return Outcome((), node.on_error, failure)
        try:
            if node.kind == "approval":
                return await self._ask()
            value = await (self._each(node.each) if node.each else self._result(self.key, {}))
        except (JournalError, PolicyChanged):
            raise
        except Exception as error:
            ours = isinstance(error, WorkflowError | ToolError | UnknownOutcome)
            failure = f"Node '{node.name}' failed: {error if ours else f'{type(error).__name__}: {error}'}"
            if not node.on_error:
                raise WorkflowError(failure) from error
            # As a step, since a replay runs no function and so would not know the error.
            failure = await self.context.run.step(f"{self.key}/failure", partial(str, failure), replay="idempotent")
            marks.set(f"{self.key} failed", failure)
            self._tell("failed", failure)
            return Outcome((), node.on_error, failure)
        if node.into:
            return Outcome([{node.into: value}])
        updates: Any = value if node.kind == "graph" else [value]
        return Outcome(updates if value else ())

    def _tell(self, name: str, text: str) -> None:
        self.context.run.emit(name, {"text": text})

    async def _each(self, name: str) -> list[Any]:
        if not isinstance(items := self.data.get(name), list) or len(items) > MAX_ITEMS:
            raise WorkflowError(f"each needs '{name}' to be a list of at most {MAX_ITEMS:,} items.")
        jobs = [partial(self._result, f"{self.key}/{n}", {"item": item, "index": n}) for n, item in enumerate(items)]
        return await gather(jobs, self.context.max_parallel)

    def _result(self, key: str, each: Data) -> Awaitable[Any]:
        return self._cached(key, each) if self.node.cache else self._work(key, each)

    def _work(self, key: str, each: Data) -> Awaitable[Any]:
        if self.node.kind == "function":
            return self._function(key, each)
        return self._agent(key, each) if self.node.kind == "agent" else self._graph(key, each)

    async def _cached(self, key: str, each: Data) -> Any:
        node, run, cache, lifetime = self.node, self.context.run, self.context.cache, self.node.cache or 0
        inputs = self._inputs(each)
        # It stays None when a resumed run has looked before. What the node read back then is unknown, and so
        # its result is not kept.
        address = None

        def look_up() -> list[Any]:
            nonlocal address
            try:
                address = address_of(self.plan, node, run, inputs)
            except Incomparable as error:
                self._not_cached(
                    f"its deps or context variables hold {error}, so they cannot be told from another user's"
                )
                return []
            return cache.get(run.tenant, address, lifetime)

        def keep() -> None:
            if reads:
                self._not_cached(f"it used run.{min(reads)}, which is this session's own")
            elif address:
                cache.put(run.tenant, address, value, lifetime, run.session_id)

        found = await run.step(f"{key}/cached", look_up, replay="idempotent")
        if found:
            self._announce(key, "cached", f"{node.name} (cached)")
            return found[0]
        reads: set[str] = set()
        context = replace(self.context, private_reads=(*self.context.private_reads, reads))
        value = await replace(self, context=context)._work(key, each)
        await run.step(f"{key}/keep", keep, replay="idempotent")
        return value

    def _inputs(self, each: Data) -> list[Any]:
        node = self.node
        inputs = [self.error, self._prompt(each) if node.prompt or node.kind == "agent" else each.get("item")]
        if node.kind != "agent":
            given = self._given(each) if node.kind == "graph" else self.data
            names = given if node.cache_by is None else node.cache_by
            inputs.append({name: given.get(name) for name in names})
        return inputs

    def _not_cached(self, reason: str) -> None:
        log.warning(
            "Node '%s' is not cached: %s. Put what it needs in the state, or remove cache.", self.node.name, reason
        )

    def _announce(self, key: str, name: str, text: str) -> None:
        """Once in a run, though each attempt comes by."""
        if f"{key} began" not in self.context.marks.earlier:
            self.context.marks.set(f"{key} began")
            self._tell(name, text)

    def _limit(self) -> float:
        return min(self.deadline, anyio.current_time() + self.node.timeout) if self.node.timeout else self.deadline

    def _may_retry(self, attempt: int, timed_out: bool) -> bool:
        allowed = attempt < self.node.retries and (not timed_out or self.node.replay == "idempotent")
        return allowed and anyio.current_time() < self.deadline

    async def _back_off(self, attempt: int, cause: object) -> None:
        self._tell("retry", f"{self.node.name}, again after: {cause}")
        if not self.context.run.replaying:
            await anyio.sleep(min(self.node.backoff * 2**attempt, MAX_BACKOFF))

    # Functions

    async def _function(self, key: str, each: Data) -> Any:
        async def attempts() -> Any:
            self._tell("node", self.node.name)
            for attempt in count():
                state = self.plan.shape.typed(self.data)
                try:
                    value = await self._call(key, state, each)
                except Exception as error:
                    final = isinstance(error, ToolError | JournalError | PolicyChanged)
                    if final or not self._may_retry(attempt, isinstance(error, UnknownOutcome)):
                        raise
                    await self._back_off(attempt, error)
                else:
                    return self._checked(value, state)
            raise AssertionError

        return await self.context.run.step(key, attempts, replay=self.node.replay)

    async def _call(self, key: str, state: Any, each: Data) -> Any:
        function, given = self.node.work, dict[str, Any]()
        for name in self.node.takes:
            if name == "item":
                given[name] = self._item(state, each)
            elif name == "error":
                given[name] = self.error
            elif self.context.private_reads:
                given[name] = WatchedRun(self.context.run.within(key), self.context.private_reads)
            else:
                given[name] = self.context.run.within(key)
        call, is_async = partial(function, state, **given), self.node.is_async
        if (limit := self._limit()) == math.inf:
            return await (call() if is_async else self.context.threads.call(call))
        if limit > anyio.current_time():
            with anyio.CancelScope(deadline=limit):
                return await (call() if is_async else call_in_pool(call))
        raise UnknownOutcome("it ran out of time, so its outcome is unknown: it may have had effects.")

    def _item(self, state: Any, each: Data) -> Any:
        items = state[self.node.each] if isinstance(state, dict) else getattr(state, self.node.each or "")
        return items[each["index"]] if isinstance(items, Sequence) else each["item"]

    def _checked(self, value: Any, state: Any) -> Any:
        """Inside the step, so that a result that cannot be used is not kept, and a mended function gets its turn."""
        into = self.node.into
        if not into and value is None:
            return None
        if not into and (value is state or not isinstance(value, dict)):
            what = "the state itself" if value is state else f"a {type(value).__name__}"
            raise WorkflowError(f"it returned {what}. Return a dict of the fields to change, or set into.")
        try:
            value = to_jsonable_python(value)
            if self.node.each:
                self.plan.shape.check_item(self.data, into or "", value)
            else:
                update = {into: value} if into else value
                self.tried = update, self.plan.shape.updated(self.data, update)
        except ValueError as error:
            raise WorkflowError(f"what it returned does not fit the state: {error}.") from error
        return value

    # Agents, subgraphs and people

    def _text(self, text: Text, each: Data) -> str:
        if isinstance(text, str):
            return fill(text, {"error": self.error or ""} | self.data | ({"item": each["item"]} if each else {}))
        state = self.plan.shape.typed(self.data)
        return text(state, self._item(state, each)) if each else text(state)

    def _prompt(self, each: Data) -> str:
        if self.node.prompt:
            return self._text(self.node.prompt, each)
        return as_text(each["item"] if each else self.data[self.plan.input] if self.plan.input else self.data)

    async def _agent(self, key: str, each: Data) -> Any:
        node, run, marks = self.node, self.context.run, self.context.marks
        self._announce(key, "node", node.name)
        for attempt in count():
            if f"{(this := f'{key}/try {attempt + 1}')} replaced" in marks.earlier:
                continue
            child = await run.spawn(this, node.work, self._prompt(each), resume=True)
            with anyio.CancelScope(deadline=self._limit()) as scope:
                result = await child.wait()
            if scope.cancelled_caught:
                child.cancel()
                result = await child.wait()
            cause = result.error or result.stop_reason or "it was cancelled or ran out of time: its outcome is unknown."
            if result.status == "completed":
                try:
                    return self._answer(to_jsonable_python(result.output))
                except ValueError as error:
                    cause = f"its answer {result.output!r:.80} does not fit the state: {error}."
            failed = result.status in ("failed", "completed") or scope.cancelled_caught
            if failed and self._may_retry(attempt, result.status == "cancelled"):
                await self._back_off(attempt, cause)
            elif not (f"{this} spent" in marks.earlier and await self._may_restart(this, cause)):
                if result.status in ("cancelled", "completed"):  # one that failed or stopped goes on at a resume
                    marks.set(f"{this} spent")
                raise WorkflowError(cause) from result.exception
            marks.set(f"{this} replaced")
        raise AssertionError

    async def _may_restart(self, key: str, cause: str) -> bool:
        """On resuming after an agent gave no answer to use. A new one does not know what the last one's tools did."""
        if self.node.replay != "ask":
            return self.node.replay == "idempotent"
        question = f"Node '{self.node.name}' gave no answer to use, and its tools may have acted. Start it again?"
        return bool(await self.context.run.ask(key, question, approval=True, detail=cause))

    def _answer(self, output: Any) -> Any:
        """An agent's or a person's answer, as the value to write. Raises ValueError."""
        into, shape = self.node.into or "", self.plan.shape
        if self.node.each:
            return shape.item_from(self.data, into, output)
        if into in shape.reducers and shape.holds_list(into):
            value = output if isinstance(output, list) else [shape.item_from(self.data, into, output)]
        else:
            value = shape.from_text(self.data, into, output) if isinstance(output, str) else output
        shape.updated(self.data, {into: value})
        return value

    def _given(self, each: Data) -> Data:
        inner: Plan = self.node.work
        given = {name: value for name, value in self.data.items() if name in inner.shape.types}
        if inner.input and self.node.prompt:
            given[inner.input] = inner.shape.from_text(given, inner.input, self._prompt(each))
        elif inner.input and each:
            given[inner.input] = each["item"]
        return given

    async def _graph(self, key: str, each: Data) -> Any:
        self._announce(key, "node", self.node.name)
        return await self.descend(self, key, self._given(each), self._limit())

    async def _ask(self) -> Outcome:
        node, run = self.node, self.context.run
        question, detail = self._text(node.work.question, {}), self._text(node.work.detail, {})
        key, shown = self.key, detail
        for number in count(1):
            answer = await run.ask(key, question, approval=not node.work.text, detail=shown, expires_in=node.timeout)
            if not answer:
                break
            try:
                return Outcome([{node.into: self._answer(answer.value)}] if node.into else [])
            except ValueError as error:
                problem = f"the answer {answer.value!r:.80} does not fit the state: {error}."
                if not node.work.text or number == MAX_ASKS:
                    raise WorkflowError(problem) from error
                key, shown = f"{self.key}/again {number}", f"Asked again, since {problem}\n{detail}".strip()
        refusal = f"'{node.name}' was denied by {answer.by}" + (f": {answer.reason}" if answer.reason else ".")
        if not node.on_denied:
            run.stop(refusal)
        return Outcome([{node.into: False}] if node.into and not node.work.text else [], node.on_denied, refusal)
