"""Cancels, stops and failing commits at awkward moments."""

import asyncio
import contextlib
import itertools
from uuid import UUID, uuid4

import anyio
import pytest
from pydantic import BaseModel, Field

from seamline import Agent, Ask, Deny, Finish, JournalError, Plugin, Run, RunFailed, hookimpl, tool
from seamline.journal import MemoryJournal
from seamline.testing import ScriptedModel, call
from support.kit import approve, plugin, results


class Eventful(MemoryJournal):
    """Calls `act` at the n-th moment before or after a commit."""

    def __init__(self, n, act):
        super().__init__()
        self.moments, self.n, self.act, self.acted = itertools.count(), n, act, False

    async def moment(self):
        if next(self.moments) == self.n:
            self.acted = True
            self.act()
        await anyio.lowlevel.checkpoint()

    async def acquire(self, *place):
        lease = await super().acquire(*place)
        append = lease.append

        async def eventful(*args, **kwargs):
            await self.moment()
            await append(*args, **kwargs)
            await self.moment()

        lease.append = eventful
        return lease


def shop(journal, paid):
    async def pay(n: int):
        paid.append(n)

    def reply(request):
        return ["Paying.", call("pay", n=1), call("pay", n=2)] if request.messages[-1].text == "go" else "done"

    return Agent(ScriptedModel(reply), tools=[pay], plugins=[plugin(journal=lambda: journal)])


@pytest.mark.parametrize("native", [False, True])
def test_a_cancel_at_any_commit_leaves_a_sound_session(native):
    async def trial(n):
        journal, paid, scope = Eventful(n, lambda: (task if native else scope).cancel()), [], anyio.CancelScope()
        agent = shop(journal, paid)

        async def run():
            with scope:
                await agent.run("go", session_id="s")

        await asyncio.wait([task := asyncio.create_task(run())])
        acted, journal.n = journal.acted, -1
        if n > 1:
            assert [run.status for run in await journal.runs("")] in (["stopped"], ["completed"])
        assert (await agent.run("after", session_id="s")).output == "done"
        assert len(paid) == len(set(paid))
        return acted

    assert next(n for n in itertools.count() if not asyncio.run(trial(n))) > 8


async def test_a_commit_that_fails_or_loses_its_reply_repeats_nothing_and_loses_nothing():
    def fail():
        raise JournalError("The disk is full.")

    for n in itertools.count():
        journal, paid = Eventful(n, fail), []
        agent = shop(journal, paid)
        with contextlib.suppress(RunFailed, JournalError):
            await agent.run("go", run_id="r")
        if not journal.acted:
            break
        assert (await agent.run("go", run_id="r")).output == "done"
        assert sorted(paid) == [1, 2]
    assert n > 8


class Order(BaseModel):
    force: bool = True
    id: UUID = Field(default_factory=uuid4)


async def test_gates_see_every_default_and_the_approved_ones_are_what_runs():
    ran = []

    @tool(needs_approval=True)
    def place(orders: list[Order]):
        ran.append(orders[0].model_dump(mode="json"))

    agent = Agent(ScriptedModel([call("place", orders=[{}]), "done"]), tools=[place])
    paused = await agent.run("go")
    await agent.resume(paused.run_id, approve(paused))
    assert ran == paused.questions[0].arguments["orders"]


async def test_two_gates_from_one_factory_both_run():
    def forbid(name):
        return hookimpl(specname="before_tool_call")(lambda self, call: Deny(name) if call.name == name else None)

    class Both(Plugin):
        a, b = forbid("a"), forbid("b")

    tools = [tool(lambda: "ran", name=name) for name in "ab"]
    result = await Agent(ScriptedModel([[call("a"), call("b")], "done"]), tools=tools, plugins=[Both()]).run("go")
    assert [r.is_error for r in results(result)] == [True, True]


async def test_a_denial_after_an_earlier_attempt_says_so():
    async def review(run, call_next):
        result = await call_next()
        return await run.ask("show", "Show it?", approval=True) and result

    verdicts = [Deny("closed"), None]
    hooks = plugin(wrap_tool_call=review, before_tool_call=lambda: verdicts.pop())
    agent = Agent(ScriptedModel([call("pay"), "done"]), tools=[tool(lambda: "paid", name="pay")], plugins=[hooks])
    paused = await agent.run("go")
    assert "may have had effects" in results(await agent.resume(paused.run_id, approve(paused)))[0].text


async def test_a_tools_hook_may_pause_a_resumed_run():
    versions = ["v2"] * 9 + ["v1"]

    async def tools(run):
        await run.ask("server", "Trust it?", approval=True, detail=versions.pop())

    agent = Agent(ScriptedModel(["done"]), plugins=[plugin(tools=tools, input_guardrail=lambda: Ask())])
    first = await agent.run("go", approver=lambda question: question.detail == "v1" or None)
    second = await agent.resume(first.run_id, approve(first))
    assert [question.detail for question in second.questions] == ["v2"]


def test_a_tools_own_cancelled_future_is_an_error_result():
    async def stray():
        (future := asyncio.Future()).cancel()
        await future

    assert results(Agent(ScriptedModel([call("stray"), "done"]), tools=[stray]).run_sync("go"))[0].is_error


async def test_a_stop_does_not_wait_for_a_childs_approver_and_resuming_rejoins_the_child():
    asked, stops = anyio.Event(), [True]
    child = Agent(ScriptedModel([call("pay"), "paid"]), tools=[tool(lambda: 1, name="pay", needs_approval=True)])

    async def delegate(run: Run):
        return Finish((await (await run.spawn("job", child, "go")).wait()).output)

    @tool(replay="idempotent")
    async def brake(run: Run):
        await asked.wait()
        if stops and stops.pop():
            run.stop("enough")

    async def approver(question):
        asked.set()
        await anyio.sleep_forever()

    agent = Agent(ScriptedModel([[call("delegate"), call("brake")]]), tools=[delegate, brake])
    stopped = await agent.run("go", approver=approver)
    assert stopped.stop_reason == "enough"
    assert (await agent.resume(stopped.run_id, approve(stopped))).output == "paid"
