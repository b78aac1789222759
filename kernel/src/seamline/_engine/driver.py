"""A root run: holding its session, reading its inbox, and deciding whether it starts, resumes or is over."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import anyio

from seamline._engine.attempt import attempt, begin, check_policy, take_up
from seamline._engine.execution import Execution, Tree
from seamline._engine.state import FINAL, SessionState, closing_entries, fold
from seamline._engine.tasks import uninterrupted
from seamline._journals.store import Journal, Letter
from seamline._journals.stored_runs import abandon, answer_run, family, inspect_run, locate, summarise
from seamline._plugins.lifespans import opened
from seamline._values.errors import ConfigError, SessionBusy, SessionPaused
from seamline._values.messages import Message, Prompt
from seamline._values.records import digest
from seamline._values.result import RunResult
from seamline._values.verdicts import AnswerLike

if TYPE_CHECKING:
    from seamline._agent import Agent

OnPaused = Literal["raise", "queue", "deny"]


@dataclass
class Order:
    """What the caller asked for. Without a prompt it is a resume."""

    prompt: Prompt | None = None
    answers: Mapping[str, AnswerLike] = field(default_factory=dict)
    deps: Any = None
    output_type: Any = None
    max_turns: int | None = None
    on_paused: OnPaused = "raise"
    metadata: Mapping[str, Any] | None = None
    executor: str = ""


def _check(tree: Tree, order: Order) -> None:
    for name, value in (
        ("run_id", tree.run_id),
        ("session_id", tree.session_id or "-"),
        ("tenant", tree.tenant or "-"),
    ):
        if not (isinstance(value, str) and 0 < len(value) <= 200 and value.isprintable()):
            raise ConfigError(f"{name} must be 1 to 200 printable characters, not {value!r:.80}.")
    if not isinstance(order.answers, Mapping):
        raise ConfigError(f"Give answers by question id, as in {{question.id: True}}, not {order.answers!r:.80}.")
    if order.max_turns is not None and order.max_turns < 1:
        raise ConfigError(f"max_turns must be at least 1, not {order.max_turns}.")


async def drive(agent: Agent[Any], tree: Tree, order: Order) -> RunResult[Any]:
    """Raises for what refuses the run before it has begun. Afterwards, a failure is a result."""
    _check(tree, order)
    message = None if order.prompt is None else Message.user(order.prompt)
    tree.thread, tree.one_prompt, tree.replaying = threading.get_ident(), anyio.Lock(), tree.recording is not None
    with agent._in_progress(tree):
        if order.output_type is not None:
            agent = agent._with_output(order.output_type)
        async with opened(agent, unless=tree.replaying):
            tree.journal = tree.recording.journal if tree.recording else await agent.journal()
            return await _catch_up(agent, tree, order, await _hold(agent, tree, order, message))


async def enqueue_run(
    journal: Journal,
    agent: Agent[Any],
    prompt: Prompt,
    *,
    executor: str,
    run_id: str | None = None,
    session_id: str | None = None,
    tenant: str = "",
    max_turns: int | None = None,
    on_paused: OnPaused = "raise",
    metadata: Mapping[str, Any] | None = None,
    by: str = "caller",
) -> str:
    """Store a run for another process to `resume`, and give its id. It opens nothing of the agent, and calls no hook.

    Repeating an id with the same input writes nothing. A message that is queued for a paused run gives that run's id.
    """
    tree = Tree(os.urandom(8).hex() if run_id is None else run_id, session_id or "", tenant, by=by, replaying=True)
    order, message = Order(max_turns=max_turns, on_paused=on_paused, executor=executor), Message.user(prompt)
    _check(tree, order)
    tree.journal = journal
    if await _place(tree, message):
        _check_input(tree, message, fold(await journal.read(tenant, tree.session_id)))
        return tree.run_id
    tree.lease = await journal.acquire(tenant, tree.session_id)
    try:
        if tree.run_id in (state := fold(await journal.read(tenant, tree.session_id))).runs:
            _check_input(tree, message, state)
        elif isinstance(made := await _start(agent, tree, order, message, state), Execution):
            await made.commit(sync=True)
            if metadata:
                await journal.annotate(tenant, tree.session_id, metadata)
        else:
            return made.run_id
        return tree.run_id
    finally:
        await uninterrupted(tree.lease.release)


async def _catch_up(agent: Agent[Any], tree: Tree, order: Order, result: RunResult[Any]) -> RunResult[Any]:
    """Whoever answered or cancelled just before the lease was released found the session busy, and left it to us."""
    tried: set[str] = set()
    while result.questions and result.run_id == tree.run_id:
        letters, waiting = await tree.journal.inbox(tree.tenant, tree.session_id), {q.id for q in result.questions}
        late = {m.key for m in letters if m.key in waiting or (m.kind, m.run_id) == ("cancel", tree.run_id)}
        result = result.replace(questions=tuple(question for question in result.questions if question.id not in late))
        if late <= tried or result.status != "paused" or tree.shutdown_at < math.inf:
            break
        tried |= late
        try:
            result = await _hold(agent, tree, Order(deps=order.deps, output_type=order.output_type), None)
        except SessionBusy:
            break
    return result


async def _place(tree: Tree, message: Message | None) -> bool:
    """Settle which session the run is in. True if the run exists."""
    journal, tenant = tree.journal, tree.tenant
    info = await (journal.find_run(tenant, tree.run_id) if message else locate(journal, tenant, tree.run_id))
    if info and (info.parent_run_id or tree.session_id not in ("", info.session_id)):
        raise ConfigError(f"Run '{tree.run_id}' exists in session '{info.session_id}'. Choose another run id.")
    # Derived, so that two processes that start one run id meet at one lease.
    tree.session_id = info.session_id if info else tree.session_id or digest("session", tree.run_id)
    return info is not None


def _check_input(tree: Tree, message: Message | None, state: SessionState) -> None:
    if message and digest(message) != state.runs[tree.run_id].started.input:
        raise ConfigError(f"Run '{tree.run_id}' exists with other input. Choose another run id.")


async def _hold(agent: Agent[Any], tree: Tree, order: Order, message: Message | None) -> RunResult[Any]:
    journal, tenant, exists = tree.journal, tree.tenant, await _place(tree, message)
    try:
        tree.lease = await journal.acquire(tenant, tree.session_id)
    except SessionBusy:
        if not exists:
            raise
        state = fold(await journal.read(tenant, tree.session_id))
        if finished := await _check_known(agent, tree, order, message, state):
            return finished
        if not order.answers:
            raise
        await answer_run(journal, tree.run_id, order.answers, tenant=tenant, by=tree.by)  # for the holder to use
        tree.lease = await journal.acquire(tenant, tree.session_id)  # unless it has just left
    try:
        state = fold(await journal.read(tenant, tree.session_id))
        if resumed := tree.run_id in state.runs:
            if finished := await _check_known(agent, tree, order, message, state):
                return finished
            ex = Execution(agent, tree, tree.run_id, tree.session_id, state, order.deps)
            await take_up(ex, order.max_turns)
        elif message is None:
            raise ConfigError(f"Run '{tree.run_id}' was deleted.")
        elif isinstance(made := await _start(agent, tree, order, message, state), Execution):
            ex = made
        else:
            return made
        loops = all("call_next" in hook.parameters for hook in agent._seams["wrap_run"].hooks)
        if agent.model and loops and not tree.replaying:
            await ex.provider(agent.model)
        if order.answers:
            await answer_run(journal, tree.run_id, order.answers, tenant=tenant, by=tree.by)
        return await _attend(ex, order, resumed)
    finally:
        tree.root = None
        await uninterrupted(tree.lease.release)


async def _check_known(
    agent: Agent[Any], tree: Tree, order: Order, message: Message | None, state: SessionState
) -> RunResult[Any] | None:
    """The result of a run that is over, None for one that may be resumed, or the reason why it may not."""
    run = state.runs[tree.run_id]
    _check_input(tree, message, state)
    if run.status in FINAL:
        if order.answers:
            await answer_run(tree.journal, tree.run_id, order.answers, tenant=tree.tenant, by=tree.by)
        result = summarise(tree.session_id, state, await family(tree.journal, tree.tenant, run))
        return result.replace(_output=agent._parse(result.output)) if run.status == "completed" else result
    if run is not state.run:
        raise ConfigError(f"Run {tree.run_id} cannot be resumed, since run {state.run.started.run_id} has followed it.")
    for name in run.started.needs:
        if getattr(order, name) is None:
            raise ConfigError(f"Run {tree.run_id} was started with {name}=, which is never stored. Pass it again.")
    check_policy(state, agent, tree.allow_changed)
    return None


async def _start(
    agent: Agent[Any], tree: Tree, order: Order, message: Message, state: SessionState
) -> Execution | RunResult[Any]:
    """Close what the session's last run left open, and begin a new one."""
    journal, tenant, session_id, last = tree.journal, tree.tenant, tree.session_id, state.run
    why, key = "a new message came first.", digest("queued", tree.run_id, message)
    for letter in await journal.inbox(tenant, session_id) if order.on_paused == "queue" else ():
        if letter.key == key:  # this call is a repeat
            return await inspect_run(journal, letter.run_id, tenant=tenant)
    if last.started.parent_run_id:
        raise ConfigError(f"Session '{session_id}' belongs to a child of run {last.started.parent_run_id}. Fork it.")
    if state.runs and last.status not in FINAL:
        standing = await inspect_run(journal, last.started.run_id, tenant=tenant)
        going_on = last.status in ("running", "paused") or standing.stop_reason == "shutdown"
        if last.started.executor and going_on and not standing.questions:
            raise SessionBusy(
                f"Session '{session_id}' has run {standing.run_id} waiting for a worker. Steer or cancel it."
            )
        if last.status == "paused" or (last.status == "running" and standing.questions):
            if order.on_paused == "queue":
                await journal.post(tenant, session_id, Letter("follow_up", standing.run_id, message, key=key))
                return standing
            if order.on_paused != "deny":
                raise SessionPaused(standing.run_id, standing.questions)
            why = "it was denied, since a new message came first."
            refusals = {question.id: False for question in standing.questions}
            await answer_run(journal, standing.run_id, refusals, tenant=tenant, by=tree.by)
        for ended in [session_id] if last.status in ("paused", "running") else last.children.values():
            await abandon(journal, tenant, tree.lease, ended, why)
        for entry in await journal.read(tenant, session_id, state.length):
            state.apply(entry)
    ex = Execution(agent, tree, tree.run_id, session_id, state, order.deps)
    for entry in closing_entries(state, why):
        ex.note(entry)
    needs = [name for name in ("deps", "output_type") if getattr(order, name) is not None]
    begin(ex, message, order.max_turns, needs, order.executor)
    return ex


async def _attend(ex: Execution, order: Order, resumed: bool) -> RunResult[Any]:
    """Make the attempt while watching the inbox, which also keeps the lease."""
    tree, lost = ex.tree, None
    journal, place = tree.journal, (tree.tenant, tree.session_id)

    async def watch(seen: int) -> None:
        nonlocal lost
        try:
            while True:
                await tree.lease.wait(seen)
                seen += _receive(ex, await journal.inbox(*place, seen))
        except Exception as error:
            lost = error
            tree.shut_down(0)

    with anyio.CancelScope(shield=True):  # once the run is stored as running, the attempt must record its end
        await ex.commit()
        if order.metadata:
            await journal.annotate(*place, order.metadata)
        seen = _receive(ex, await journal.inbox(*place))
    tree.root, tree.over = ex, False
    if tree.cancelled:
        ex.cancel()
    if tree.shutdown_at < math.inf:
        tree.shut_down(0)
    async with anyio.create_task_group() as background:
        background.start_soon(watch, seen)
        result = await attempt(ex, resumed)
        background.cancel_scope.cancel()
    if lost and result.status not in FINAL:
        return result.replace(status="failed", stop_reason=None, error=str(lost), exception=lost)
    while tree.letters and result.status != "cancelled":  # too late for this attempt: keep them for the next
        await journal.post(*place, tree.letters.pop(0))
    tree.over = True
    return result


def _receive(ex: Execution, letters: Sequence[Letter]) -> int:
    tree = ex.tree
    for letter in letters:
        if letter.answer is not None:
            tree.answers[letter.key] = letter.answer
            if letter.key in tree.prompts:
                tree.prompts[letter.key][1].cancel()
        elif letter.kind == "cancel":
            tree.unwanted.add(letter.run_id)
            if letter.run_id == ex.id:
                tree.cancel()
            elif child := tree.descendants.get(letter.run_id):
                child.cancel()
        elif (addressee := ex.state.runs.get(letter.run_id)) is None or addressee.status != "cancelled":
            tree.letters.append(letter)
    return len(letters)
