"""Children that continue a session of their own."""

import pytest

from seamline import Agent, Finish, Message, ModelError, RunFailed, tool
from seamline.journal import inspect_run
from seamline.testing import ScriptedModel, call
from support.kit import approve, plugin, texts

pytestmark = pytest.mark.anyio


def relay(child, **options):
    async def wrap_run(run):
        spawned = await run.spawn("ask", child, await run.accept_input(), session="expert", **options)
        return Finish((await spawned.wait()).status)

    return Agent(plugins=[plugin(wrap_run=wrap_run)])


async def test_the_session_goes_on_and_each_run_counts_only_its_own_child():
    model = ScriptedModel(lambda request: "Noted.")
    async with relay(Agent(model), history=[Message.user("News.")]) as agent:
        results = [await agent.run(text, session_id=session) for text, session in ("as", "bs", "ct")]
        journal = await agent.journal()
        assert [(await inspect_run(journal, each.run_id)).usage.requests for each in results] == [1, 1, 1]
    assert [each.usage.requests for each in results] == [1, 1, 1]
    assert texts(model.requests[1]) == ["News.", "a", "Noted.", "News.", "b"]
    assert texts(model.requests[2]) == ["News.", "c"]


async def test_a_run_reads_only_what_is_new(monkeypatch):
    async with relay(Agent(ScriptedModel(lambda request: "Noted."))) as agent:
        await agent.run("One.", session_id="s")
        journal, sizes = await agent.journal(), []
        read = journal.read

        async def counting(*place):
            sizes.append(len(entries := await read(*place)))
            return entries

        monkeypatch.setattr(journal, "read", counting)
        await agent.run("Two.", session_id="s")
    assert sizes == [1, 1]


async def test_what_another_process_added_is_seen():
    model = ScriptedModel(lambda request: "Noted.")
    async with relay(Agent(model)) as agent:
        cache = (await agent.journal()).cache
        await agent.run("a", session_id="s")
        stale = cache.take("", "s")
        await agent.run("b", session_id="s")
        cache.put("", "s", stale)
        await agent.run("c", session_id="s")
    assert texts(model.requests[-1])[::2] == ["a", "b", "c"]


async def test_a_paused_child_that_is_displaced_leaves_its_session_sound():
    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    model = ScriptedModel([call("pay"), call("pay"), "Paid."])
    async with relay(Agent(model, tools=[pay])) as agent:
        await agent.run("a", session_id="s")
        paused = await agent.run("b", session_id="s", on_paused="deny")
        assert len(paused.questions) == 1
        assert (await agent.resume(paused.run_id, approve(paused))).usage.requests == 2
    assert [m.result.outcome for m in model.requests[-1].messages if m.result] == ["not_run", "ok"]


async def test_a_resumed_parent_gets_the_same_result_of_a_child_that_was_followed():
    child, seen = Agent(ScriptedModel([ModelError("down"), "Fine."])), []

    async def wrap_run(run):
        for key in "ab":
            seen.append((await (await run.spawn(key, child, key, session="x", resume=True)).wait()).status)
        await run.ask("sure", "Sure?", approval=True)
        return Finish(texts(await run.child_session("x")))

    agent = Agent(plugins=[plugin(wrap_run=wrap_run)])
    paused = await agent.run("Go.")
    assert (await agent.resume(paused.run_id, approve(paused))).output == ["a", "b", "Fine."]
    assert seen == ["failed", "completed"] * 2


async def test_two_children_at_once_in_one_session_are_refused():
    async def wrap_run(run):
        for key in "ab":
            await run.spawn(key, Agent(ScriptedModel(["Hi."])), key, session="x")

    with pytest.raises(RunFailed, match="busy session"):
        await Agent(plugins=[plugin(wrap_run=wrap_run)]).run("Go.")


async def test_a_history_that_repeats_the_sessions_calls_is_refused():
    child = Agent(ScriptedModel([call("look"), "Seen."]), tools=[tool(lambda: "blue", name="look")])

    async def wrap_run(run):
        first = await (await run.spawn("a", child, "Look.", session="x")).wait()
        return Finish((await (await run.spawn("b", child, "More.", session="x", history=first.messages)).wait()).error)

    assert "already in the child" in (await Agent(plugins=[plugin(wrap_run=wrap_run)]).run("Go.")).output


async def test_a_failed_child_is_resumed_within_the_attempt():
    done = []
    model = ScriptedModel([call("ship"), ModelError("down"), "Shipped."])
    worker = Agent(model, tools=[tool(lambda: done.append(1), name="ship")])

    async def wrap_run(run):
        child = await run.spawn("work", worker, "Ship.", resume=True)
        assert (await child.wait()).status == "failed"
        child.resume()
        return Finish((await child.wait()).output)

    result = await Agent(plugins=[plugin(wrap_run=wrap_run)]).run("Go.")
    assert (result.output, result.usage.requests, done) == ("Shipped.", 3, [1])


async def test_a_child_can_be_an_act_in_its_session_behind_its_parents_gates():
    @tool(needs_approval=True)
    def forget() -> str:
        return "Forgotten."

    async def tidy(run):
        await run.call_tool("ask", "forget", {})
        run.replace_view([Message.user("A summary.")])
        return [run.is_act, len(run.messages)]

    async def in_its_session(run):
        child = await run.spawn_act("tidy", expert, tidy, session="expert", plugin="agent", title="Tidy")
        return (await child.wait()).output

    model = ScriptedModel(lambda request: "Noted.")
    expert = Agent(model, tools=[forget])
    agent = relay(expert)
    (relaying,) = agent.wiring.with_role("loop")
    await agent.run("One.", session_id="s")
    paused = await agent.act(in_its_session, plugin=relaying, session_id="s")
    done = await agent.act(in_its_session, plugin=relaying, run_id=paused.run_id, answers=approve(paused))
    assert done.output == [True, 2]
    await agent.run("Two.", session_id="s")
    assert texts(model.requests[-1]) == ["A summary.", "Two."]
