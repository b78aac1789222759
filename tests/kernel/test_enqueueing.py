"""A run is stored by one process, for another to execute."""

import pytest

from seamline import Agent, ConfigError, SessionBusy
from seamline.journal import cancel_run, enqueue_run
from seamline.testing import ScriptedModel
from support.kit import plugin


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
