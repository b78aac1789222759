"""A run is stored by one process, for another to execute."""

from functools import partial

import pytest

from seamline import Agent, ConfigError, SessionBusy, tool
from seamline.journal import cancel_run, enqueue_run
from seamline.testing import ScriptedModel, call
from support.kit import approve, plugin, texts


async def test_an_enqueued_run_calls_nothing_until_it_is_resumed():
    seen = []
    agent = Agent(ScriptedModel(["done"]), plugins=[plugin(on_commit=lambda: seen.append("commit"))])
    journal = await agent.journal()
    assert [await enqueue_run(journal, agent, "go", executor="queue", run_id="r") for _ in range(2)] == ["r", "r"]
    with pytest.raises(ConfigError, match="other input"):
        await enqueue_run(journal, agent, "stop", executor="queue", run_id="r")
    assert not seen
    assert [message.text for message in (await agent.resume("r")).messages] == ["go", "done"]


async def test_a_new_message_does_not_drop_a_run_that_waits_for_a_worker():
    agent = Agent(ScriptedModel(["done"]))
    waiting = await enqueue_run(journal := await agent.journal(), agent, "go", executor="queue", session_id="s")
    with pytest.raises(SessionBusy, match=waiting):
        await agent.run("more", session_id="s")
    await cancel_run(journal, waiting)
    assert (await agent.run("more", session_id="s")).output == "done"


async def test_repeating_a_message_that_was_queued_for_a_paused_run_adds_nothing():
    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    agent = Agent(ScriptedModel([call("pay"), "paid", "noted"]), tools=[pay])
    paused = await agent.run("go", session_id="s")
    again = partial(agent.run, "more", session_id="s", run_id="next", on_paused="queue")
    assert [(await again()).run_id for _ in range(2)] == [paused.run_id] * 2
    await agent.resume(paused.run_id, approve(paused))
    assert texts(await again())[-3:] == ["paid", "more", "noted"]
