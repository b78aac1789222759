"""Reading a session bit by bit, searching it by words, and the costs in its timeline."""

import pytest

from seamline import Agent, Plugin, Usage, hookimpl, tool
from seamline.entries import Spent
from seamline.testing import ScriptedModel, call
from seamline_sessions import Sessions, StoredSession
from seamline_subagents import Subagent, Subagents

pytestmark = pytest.mark.anyio


def told(stored):
    lines = [(line.number, line.speaker, line.aside, line.call_id, line.message) for line in stored.lines()]
    return lines, [(run.run_id, run.usage) for run in stored.own_runs]


async def test_catching_up_gives_what_reading_afresh_does():
    kept, checked = {}, []

    async def compare(session):
        journal = await agent.journal()
        await kept.setdefault(session, StoredSession(session, {})).catch_up(journal)
        checked.append(told(kept[session]) == told(await StoredSession.read(journal, session)))

    class Comparing(Plugin):
        @hookimpl(inherit=True)
        async def transform_context(self, request):
            await compare("s")

    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    billing = Agent(ScriptedModel([call("pay"), "Not paid.", "Bye."]), tools=[pay])
    clerk = Subagent(agent=Agent(ScriptedModel(lambda request: "Counted.")), description="Counts.")
    model = ScriptedModel([call("clerk", task="Count"), "One.", call("transfer_to_billing"), "Anew."])
    agent = Agent(model, plugins=[Subagents(agents={"clerk": clerk}, handoffs={"billing": billing}), Comparing()])
    async with agent, Sessions.of(agent) as sessions:
        for prompt in ("Count", "Pay", "No"):  # the last closes a call of the holder's earlier run
            await agent.run(prompt, session_id="s", on_paused="deny")
            await compare("s")
        await sessions.fork("s", new_id="f")
        await compare("f")
        assert (await agent.run("Thanks", session_id="f")).output == "Bye."
        await compare("f")
        await sessions.delete("s")
        await agent.run("Again", session_id="s")
        await compare("s")
    assert len(checked) > 10 and all(checked)
    assert [line.message.text for line in kept["s"].lines()] == ["Again", "Anew."]


async def test_a_search_finds_all_the_words_in_any_order():
    agent = Agent(ScriptedModel(["The boat is green.", "A kite."]))
    async with Sessions.of(agent) as sessions:
        await agent.run("Which boat?", session_id="s")
        await agent.run("And then?", session_id="s")
        found = {words: [hit.message for hit in await sessions.search(words)] for words in ("GREEN boat", "kite green")}
        assert found == {"GREEN boat": [2], "kite green": [2, 4]}
        assert await sessions.search("green plane") == []


async def test_a_price_that_comes_later_is_shown_with_its_request():
    agent = Agent(ScriptedModel(["Yes."]))
    async with Sessions.of(agent) as sessions:
        await agent.run("Go.", session_id="s", run_id="r")
        entries = await sessions.journal.read("", "s")
        lease = await sessions.journal.acquire("", "s")
        await lease.append("s", len(entries), [Spent(Usage(cost_usd=0.5), "ScriptedModel", "price")])
        await lease.release()
        requests = [moment.data for moment in await sessions.timeline("r") if moment.kind == "model"]
        assert requests == [{"cost_usd": 0.5, "turn": 1}]
