import anyio
import pytest

from seamline import Agent, ModelError, events, tool
from seamline.testing import ScriptedModel, call, say
from support.kit import drain, plugin, results, texts


async def hang():
    await anyio.sleep_forever()


async def ping():
    return "pong"


async def test_the_events_of_a_run():
    model = ScriptedModel([call("ping"), say("It said pong", reasoning="hmm")])
    stream = Agent(model, tools=[ping]).stream("go")
    seen = await drain(stream)
    assert [event.type for event in seen if event.type != "usage_counted"] == [
        *["started", "reply", "tool_started", "tool_finished", "reasoning_delta"],
        *["text_delta"] * 3,
        *["reply", "finished"],
    ]
    assert {event.run_id for event in seen} == {stream.run_id}
    assert (await stream.wait()).output == "It said pong"
    assert stream.steer("late") is False


@pytest.mark.parametrize(("prompt", "error"), [("go", "down"), ("", "empty")])
async def test_a_stream_never_raises(prompt, error):
    *others, last = await drain(Agent(ScriptedModel([ModelError("down")])).stream(prompt))
    assert last.result.status == "failed" and error in last.result.error
    assert not any(isinstance(event, events.Finished) for event in others)


async def test_cancelling_a_call_leaves_a_session_that_a_strict_server_accepts():
    model = ScriptedModel([[call("ping"), call("hang"), call("ping")], "fine"])
    agent = Agent(model, tools=[ping, hang], max_parallel_calls=1)
    async with agent.stream("go", session_id="s") as stream:
        async for event in stream:
            if isinstance(event, events.ToolStarted) and event.name == "hang":
                stream.cancel()
    assert (await agent.resume(stream.run_id)).status == "cancelled"
    done, interrupted, skipped = results(await agent.run("again", session_id="s"))
    assert done.text == "pong" and "may have had effects" in interrupted.text and skipped.text.startswith("Not run")


async def test_text_streamed_before_a_cancel_is_kept_as_a_draft():
    async with Agent(ScriptedModel(["word " * 500])).stream("go") as stream:
        async for event in stream:
            if isinstance(event, events.TextDelta):
                stream.cancel()
    draft = stream.result.messages[-1]
    assert stream.result.status == "cancelled" and stream.result.usage.output_tokens == 5
    assert draft.draft and draft.text.startswith("word") and len(draft.text) < 2000


async def test_the_callers_own_cancellation_passes_through_and_is_recorded():
    seen = []
    watcher = plugin(on_event=lambda event: seen.append(event))
    agent = Agent(ScriptedModel([call("hang"), "done"]), tools=[hang], plugins=[watcher], shutdown_grace=0.05)
    with anyio.move_on_after(0.3) as scope:
        await agent.run("go", run_id="r")
    assert scope.cancelled_caught
    left = seen[-1].result
    assert (left.status, left.stop_kind, left.stopped_by) == ("stopped", "shutdown", "caller")
    assert (await agent.resume("r")).output == "done"


async def test_steering_arrives_at_the_next_turn_and_follow_ups_at_the_end_one_by_one():
    async def work():
        stream.follow_up("then this")
        stream.follow_up("and that")
        stream.steer("use metres")

    stream = Agent(ScriptedModel([call("work"), "a", "b", "c"]), tools=[work]).stream("go")
    assert texts(await stream.wait())[3:] == ["use metres", "a", "then this", "b", "and that", "c"]


async def test_leaving_a_stream_stops_its_run_and_leaves_no_task():
    before = len(anyio.get_running_tasks())
    async with Agent(ScriptedModel([call("hang")]), tools=[hang], shutdown_grace=0.05).stream("go") as stream:
        async for event in stream:
            if isinstance(event, events.ToolStarted):
                break
    await anyio.wait_all_tasks_blocked()
    assert stream.result.status == "stopped"
    assert len(anyio.get_running_tasks()) == before


async def test_a_failing_or_slow_observer_does_not_touch_the_run(caplog):
    seen, finished = [], anyio.Event()

    async def slow(event):
        await finished.wait()
        seen.append(event.type)

    plugins = [plugin("Bad", on_event=lambda: 1 / 0), plugin("Slow", on_event=slow, turn_end=lambda: finished.set())]
    assert (await Agent(ScriptedModel(["ok"]), plugins=plugins).run("go")).output == "ok"
    assert (seen[0], seen[-1], seen.count("finished")) == ("started", "finished", 1)
    assert "plugin 'Bad'" in caplog.text


async def test_on_commit_sees_each_entry_once_and_a_start_before_its_effect():
    seen = []
    watcher = plugin(on_commit=lambda entries: seen.extend(entries))
    act = tool(lambda: seen[-1].type, name="act")
    agent = Agent(ScriptedModel([call("act"), "done"]), tools=[act], plugins=[watcher])
    result = await agent.run("go")
    assert seen == list(await (await agent.journal()).read("", result.session_id))
    assert result.messages[2].text == "step_started"
