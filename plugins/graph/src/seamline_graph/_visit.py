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

from seamline import Child, JournalError, Message, PolicyChanged, RunResult, ToolError, UnknownOutcome, gather
from seamline import Text as TextPart
from seamline.journal import fold
from seamline_graph._cache_keys import WatchedRun, address_of
from seamline_graph._contents import Incomparable
from seamline_graph._context import Context, Place
from seamline_graph._late_messages import Speaker
from seamline_graph._node_sessions import NodeSession
from seamline_graph._parts import EDIT, Node, Text, WorkflowError
from seamline_graph._plan import Plan
from seamline_graph._state import Data
from seamline_graph._templates import as_text, fill, look_up
from seamline_graph._threads import call_in_pool

MAX_ITEMS, MAX_BACKOFF, MAX_ASKS, MAX_LISTED_FAILURES = 10_000, 60, 10, 20
ANOTHER_TRY = "That cannot be used: {cause}\nGive your answer again. Do not repeat what your tools have done already."
log = logging.getLogger("seamline.graph")


class _Failure(NamedTuple):
    text: str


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
    error: str | None
    place: Place  # that a subgraph would have
    descend: Callable[[Visit, Place, Data], Awaitable[Any]]
    tried: tuple[Data, Data] | None = None  # an update, and the state that it gave when it was checked

    async def make(self) -> Outcome:
        node = self.node
        if node.kind == "approval":
            work = self._ask
        elif node.each:
            work = self._each
        else:
            work = self._once
        outcome: Outcome | _Failure = await self._or_failure(self.key, work, node.on_error is not None)
        if isinstance(outcome, _Failure):
            return Outcome((), node.on_error, outcome.text)
        return outcome

    async def _or_failure(self, key: str, work: Callable[[], Awaitable[Any]], is_handled: bool, on: str = "") -> Any:
        """What the work gives. If it fails and the node has `on_error`, a `_Failure`, which a resumed run keeps."""
        marks = self.context.marks
        if is_handled and f"{key} failed" in marks.earlier:
            return _Failure(marks.earlier[f"{key} failed"])
        try:
            return await work()
        except (JournalError, PolicyChanged):
            raise
        except Exception as error:
            cause = str(error)
            if not isinstance(error, WorkflowError | ToolError | UnknownOutcome):
                cause = f"{type(error).__name__}: {error}"
            failure = f"Node '{self.node.name}' failed: {cause}{on}"
            if not is_handled:
                raise WorkflowError(failure) from error
        # As a step, since a replay runs no function and so would not know the error.
        failure = await self.context.run.step(f"{key}/failure", partial(str, failure), replay="idempotent")
        marks.set(f"{key} failed", failure)
        self._tell("failed", failure)
        return _Failure(failure)

    def _tell(self, name: str, text: str) -> None:
        self.context.run.emit(name, {"text": text})

    def _updates(self, value: Any) -> list[Data]:
        """What a node without `into` gave."""
        updates: list[Data] = value if self.node.kind == "graph" else [value]
        return updates if value else []

    async def _once(self) -> Outcome:
        value = await self._result(self.key, {})
        return Outcome([{self.node.into: value}] if self.node.into else self._updates(value))

    async def _each(self) -> Outcome:
        node = self.node
        items = look_up(self.data, node.each or "")
        if not isinstance(items, list) or len(items) > MAX_ITEMS:
            raise WorkflowError(f"each needs '{node.each}' to be a list of at most {MAX_ITEMS:,} items.")
        results = await gather(
            [partial(self._one_item, *numbered) for numbered in enumerate(items)], self.context.max_parallel
        )
        values = [result for result in results if not isinstance(result, _Failure)]
        updates = [{node.into: values}] if node.into else self._updates_of_items(values)
        failed = [
            (item, result.text) for item, result in zip(items, results, strict=True) if isinstance(result, _Failure)
        ]
        if node.failed_into:
            updates.append({node.failed_into: [item for item, _ in failed]})
        if not failed:
            return Outcome(updates)
        if not values and node.into and node.into not in self.plan.shape.reducers and not self._fits(updates[0]):
            del updates[0]  # the field takes no empty list
        lines = [text for _, text in failed[:MAX_LISTED_FAILURES]]
        if len(failed) > MAX_LISTED_FAILURES:
            lines.append(f"And {len(failed) - MAX_LISTED_FAILURES:,} more items.")
        return Outcome(updates, node.on_error, "\n".join(lines))

    def _fits(self, update: Data) -> bool:
        try:
            self.plan.shape.updated(self.data, update)
        except ValueError:
            return False
        return True

    async def _one_item(self, index: int, item: Any) -> Any:
        key = f"{self.key}/{index}"
        work = partial(self._result, key, {"item": item, "index": index})
        if not self.node.on_error:
            return await work()
        return await self._or_failure(key, work, is_handled=True, on=f" (item {index + 1}: {as_text(item):.80})")

    def _updates_of_items(self, values: list[Any]) -> list[Data]:
        """Items run side by side, so like branches they may differ only on a field that has a reducer."""
        updates = [update for value in values for update in self._updates(value)]
        written: Data = {}
        for update in updates:
            for field in update.keys() - self.plan.shape.reducers.keys() - {EDIT}:
                if written.setdefault(field, update[field]) != update[field]:
                    raise WorkflowError(
                        f"its items write different values to '{field}'. Give the field a reducer (in YAML, merge:)."
                    )
        return updates

    def _result(self, key: str, each: Data) -> Awaitable[Any]:
        if self.node.cache and not self.context.seed:  # a fork is made to run its nodes again
            return self._cached(key, each)
        return self._work(key, each)

    def _work(self, key: str, each: Data) -> Awaitable[Any]:
        if self.node.kind == "function":
            return self._function(key, each)
        return self._agent(key, each) if self.node.kind == "agent" else self._graph(key, each)

    async def _cached(self, key: str, each: Data) -> Any:
        node, run, cache, lifetime = self.node, self.context.run, self.context.cache, self.node.cache or 0
        inputs = self._inputs(each)
        is_steered = await self._is_steered()
        # It stays None when a resumed run has looked before. What the node read back then is unknown, and so
        # its result is not kept.
        address = None

        def look_up() -> list[Any]:
            nonlocal address
            if is_steered:
                return []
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
            elif address and not is_steered:
                cache.put(run, address, value, lifetime, self.plan.name, node.name)

        found = await run.step(f"{key}/cached", look_up, replay="idempotent")
        if found:
            self._announce(key, "cached", f"{node.name} (cached)")
            if node.kind == "agent":
                answer = Message("assistant", (TextPart(as_text(found[0])),))
                self._note_speaker(key, said=(Message.user(self._prompt(each) or "(An attachment.)"), answer))
            return found[0]
        reads: set[str] = set()
        context = replace(self.context, private_reads=(*self.context.private_reads, reads))
        value = await replace(self, context=context)._work(key, each)
        is_steered = await self._is_steered()
        await run.step(f"{key}/keep", keep, replay="idempotent")
        return value

    def _agent_nodes(self) -> list[Node]:
        nodes = self.node.work.all_nodes() if self.node.kind == "graph" else [self.node]
        return [node for node in nodes if node.kind == "agent"]

    async def _is_steered(self) -> bool:
        return bool(self._agent_nodes() and await self.context.conversation.steering())

    def _inputs(self, each: Data) -> list[Any]:
        node = self.node
        inputs = [self.error, self._prompt(each) if node.prompt or node.kind == "agent" else each.get("item")]
        if node.kind != "agent":
            given = self._given(each) if node.kind == "graph" else self.data
            names = given if node.cache_by is None else node.cache_by
            inputs.append({name: given.get(name) for name in names})
        conversation = self.context.conversation
        for agent_node in self._agent_nodes():
            if agent_node.attachments:
                inputs += [part.to_json() for part in conversation.attachments]
            if agent_node.history:
                inputs += [message.to_json() for message in [*conversation.earlier(True), conversation.message]]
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
        if self.node.timeout:
            return min(self.place.deadline, anyio.current_time() + self.node.timeout)
        return self.place.deadline

    def _may_retry(self, attempt: int, timed_out: bool) -> bool:
        allowed = attempt < self.node.retries and (not timed_out or self.node.replay == "idempotent")
        return allowed and anyio.current_time() < self.place.deadline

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
        items = state
        for part in (self.node.each or "").split("."):
            if isinstance(items, Sequence):
                items = items[int(part)]
            else:
                items = items.get(part) if isinstance(items, dict) else getattr(items, part, None)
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
            if self.node.each and into:
                self.plan.shape.check_item(self.data, into, value)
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
        if each:
            return as_text(each["item"])
        if self.node.history:
            return self.context.conversation.message.text
        return as_text(self.data.get(self.plan.input or "", self.data))

    async def _agent(self, key: str, each: Data) -> Any:
        """One child does the work, and is resumed after a failure. Another follows only one that is over for good."""
        marks = self.context.marks
        self._announce(key, "node", self.node.name)
        session = self._session(each)
        retried = 0
        replaced: Any = None
        for number in count(1):
            this = f"{key}/try {number}"
            if f"{this} replaced" in marks.earlier:
                replaced = marks.earlier[f"{this} replaced"]
                retried += 1
                continue
            child = await self._spawn(this, each, replaced, session)
            result, timed_out = await self._wait(child)
            while result.status == "failed" and self._may_retry(retried, timed_out=False):
                await self._back_off(retried, result.error)
                retried += 1
                child.resume()
                result, timed_out = await self._wait(child)

            cause = result.error or result.stop_reason or "it was cancelled or ran out of time: its outcome is unknown."
            if result.status == "completed":
                if session:
                    session.answered(result)
                    self._note_speaker(key, session_name=session.name, on_answer=session.answered)
                else:
                    self._note_speaker(key, session_id=result.session_id)
                try:
                    return self._answer(to_jsonable_python(result.output))
                except ValueError as error:
                    cause = f"its answer {result.output!r:.80} does not fit the state: {error}."
            if (result.status == "completed" or timed_out) and self._may_retry(retried, result.status == "cancelled"):
                await self._back_off(retried, cause)
                retried += 1
            elif not (f"{this} spent" in marks.earlier and await self._may_restart(this, cause)):
                if result.status in ("cancelled", "completed"):  # one that failed or stopped goes on at a resume
                    marks.set(f"{this} spent")
                raise WorkflowError(cause) from result.exception
            replaced = {"session_id": result.session_id, "cause": cause}
            marks.set(f"{this} replaced", replaced)
        raise AssertionError

    def _note_speaker(self, key: str, **where: Any) -> None:
        if not self.node.work.wiring.with_role("loop"):  # a team or a workflow would do all its work again
            self.context.speakers.by_rank[self.place.rank, key] = Speaker(self.node.name, self.node.work, **where)

    def _session(self, each: Data) -> NodeSession | None:
        """Items would share one at the same moment, and a cached result must not depend on what is in one."""
        if self.node.history is not True or each or self.place.is_item or self.context.private_reads:
            return None
        return NodeSession(self.context, self.place.path.removesuffix("/"))

    async def _spawn(self, key: str, each: Data, replaced: Any, session: NodeSession | None) -> Child:
        node, run, conversation = self.node, self.context.run, self.context.conversation
        spawn = partial(run.spawn, key, node.work, resume=True, session=session.name if session else None)
        if isinstance(replaced, dict):  # it goes on from the last one's conversation, and so knows what was done
            another_try = ANOTHER_TRY.format(cause=replaced["cause"])
            if session:
                return await spawn(another_try)
            messages = fold(await run.entries(replaced["session_id"])).view
            if messages and messages[-1].role != "user":
                return await spawn(another_try, history=messages)

        text = self._prompt(each)
        history: list[Message] = []
        input_is_new = True
        if session:
            history, input_is_new = session.missed(key)
        elif node.history:
            history = conversation.earlier(node.history)
        attachments = conversation.attachments if node.attachments and (input_is_new or not text) else []
        if node.history and (node.prompt or each) and input_is_new:  # the user's message then comes before the prompt
            history.append(Message.user([conversation.message.text or "(An attachment.)", *attachments]))
            attachments = []
        parts = [text, *attachments] if text or not attachments else attachments
        return await spawn(parts, history=history)

    async def _wait(self, child: Child) -> tuple[RunResult[Any], bool]:
        """Its result, and whether it ran out of time."""
        with anyio.CancelScope(deadline=self._limit()):
            return await child.wait(), False
        child.cancel()
        return await child.wait(), True

    async def _may_restart(self, key: str, cause: str) -> bool:
        """On resuming after an agent gave no answer to use. The next sees what its tools did, but may repeat it."""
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
        return await self.descend(
            self,
            replace(self.place, prefix=f"{key}/", deadline=self._limit(), is_item=self.place.is_item or bool(each)),
            self._given(each),
        )

    async def _ask(self) -> Outcome:
        node, run = self.node, self.context.run
        question, detail = self._text(node.work.question, {}), self._text(node.work.detail, {})
        key, shown = self.key, detail
        editable = {name: self.data.get(name) for name in node.edit} or None
        for number in count(1):
            answer = await run.ask(
                key, question, approval=not node.work.text, detail=shown, arguments=editable, expires_in=node.timeout
            )
            if not answer:
                break
            try:
                updates = self._edits(answer.arguments or {})
                return Outcome([*updates, {node.into: self._answer(answer.value)}] if node.into else updates)
            except ValueError as error:
                problem = f"the answer {answer.arguments or answer.value!r:.80} does not fit the state: {error}."
                if not (node.work.text or answer.arguments) or number == MAX_ASKS:
                    raise WorkflowError(problem) from error
                key, shown = f"{self.key}/again {number}", f"Asked again, since {problem}\n{detail}".strip()
        refusal = f"'{node.name}' was denied by {answer.by}" + (f": {answer.reason}" if answer.reason else ".")
        if not node.on_denied:
            run.stop(refusal)
        return Outcome([{node.into: False}] if node.into and not node.work.text else [], node.on_denied, refusal)

    def _edits(self, given: Data) -> list[Data]:
        """The changes that came with an approval. Raises ValueError."""
        changed = {name: value for name, value in given.items() if name not in self.data or self.data[name] != value}
        forbidden = sorted(changed.keys() - set(self.node.edit))
        if forbidden:
            raise ValueError(f"'{forbidden[0]}' cannot be edited here, only {', '.join(self.node.edit)}")
        self.plan.shape.updated(self.data, {EDIT: changed})
        return [{EDIT: changed}] if changed else []
