"""What a front end gets from `Conversation`, `Sessions.read` and `Tail`."""

import sys
from pathlib import Path

import anyio
import pytest

from seamline import Agent, Answer, Plugin, Run, RunResult, SessionBusy, events, hookimpl, tool
from seamline import entries as e
from seamline.journal import enqueue_run
from seamline.testing import ScriptedModel, call
from seamline_sessions import CannotResume, Conversation, Sessions, StoredRun, Tail
from support.chat_screen import write_agent

pytestmark = pytest.mark.anyio


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"


@tool
async def delegate(run: Run) -> str:
    """Have a clerk refund an order, and refund another."""
    await run.call_tool("own", "refund", {"order": "B2"})
    clerk = Agent(ScriptedModel([call("refund", order="C3"), "Clerk done."]), name="clerk", tools=[refund])
    return (await (await run.spawn("clerk", clerk, "Refund C3")).wait()).output


def shop(*plugins):
    return Agent(ScriptedModel([call("refund", order="A1"), "Done."]), tools=[refund], plugins=plugins)


def logging_ends(log):
    class Log(Plugin):
        @hookimpl
        def on_commit(self, entries):
            log.extend(entry.status for entry in entries if isinstance(entry, e.RunEnded))

    return Log()


async def test_a_question_comes_after_the_events_before_it_however_slow_the_screen_is():
    seen = []

    async def show(event):
        await anyio.sleep(0.03)
        seen.append(event.type)

    async def ask(question):
        seen.append("ask")
        return Answer(True)

    async with shop() as agent:
        result = await Conversation(agent, show=show, ask=ask).send("Refund A1")
    assert result.output == "Done."
    assert seen[seen.index("ask") - 1] == "question_asked"
    assert seen.count("finished") == 1 and seen[-1] == "finished"


@pytest.mark.parametrize(("how", "status"), [("leave", "paused"), ("interrupt", "cancelled")])
async def test_leaving_a_question_pauses_and_interrupting_cancels(how, status):
    async def ask(question):
        getattr(conversation, how)()
        await anyio.sleep_forever()

    async with shop() as agent:
        conversation = Conversation(agent, ask=ask)
        assert (await conversation.send("Refund A1")).status == status
        assert (await conversation.last_run()).status == status


async def test_a_paused_run_is_answered_steered_and_resumed():
    async with shop() as agent:
        paused = await Conversation(agent, "s").send("Refund A1")
        conversation = Conversation(agent, "s", by="ann")
        (question,) = (await conversation.unfinished()).questions
        result = await conversation.resume(paused.run_id, {question.id: Answer(True)}, steer="Be brief.")
        assert result.output == "Done." and "Be brief." in [message.text for message in result.messages]
        assert await conversation.unfinished() is None


@pytest.mark.parametrize("way", ["conversation", "sessions"])
async def test_a_cancel_reaches_the_agents_log(way):
    log = []
    async with shop(logging_ends(log)) as agent:
        paused = await agent.run("Refund A1", session_id="s", tenant="acme")
        if way == "conversation":
            await Conversation(agent, "s", tenant="acme").cancel()
        else:
            async with Sessions.of(agent, "acme") as sessions:
                await sessions.cancel(paused.run_id)
    assert log == ["paused", "cancelled"]


async def test_a_run_that_needs_deps_is_refused_and_can_still_be_answered():
    async def ask(question):
        return Answer(True)

    async with shop() as agent:
        paused = await agent.run("Refund A1", deps=object())
        conversation = Conversation(agent, ask=ask)
        assert isinstance((await conversation.resume(paused.run_id)).exception, CannotResume)
        assert len(await conversation.answer_for_another(paused.run_id)) == 1
        assert (await Conversation(agent, deps=object()).resume(paused.run_id)).output == "Done."


async def test_a_queued_run_goes_to_its_executor_and_is_not_interrupted():
    class Workers(Plugin):
        provides = ("workers",)

        async def go_on(self, journal, run_id, *, tenant, by, allow_changed, max_turns):
            return RunResult("completed", run_id, "", _output=f"asked by {by}")

    async with shop(Workers()) as agent:
        run_id = await enqueue_run(await agent.journal(), agent, "Refund A1", executor="workers:queue")
        conversation = Conversation(agent, by="ann")
        assert (await (await conversation.sessions()).run(run_id)).status == "running"
        assert (await conversation.resume(run_id)).output == "asked by ann"
        assert isinstance((await Conversation(agent.without("workers")).resume(run_id)).exception, CannotResume)


async def test_a_message_for_a_run_that_another_holds_is_stored():
    async with shop() as agent:
        paused = await agent.run("Refund A1", session_id="s")
        lease = await (await agent.journal()).acquire("", "s")
        held = await Conversation(agent).resume(paused.run_id, steer="Be brief.")
        await lease.release()
        assert isinstance(held.exception, SessionBusy)
        result = await agent.resume(paused.run_id, {paused.questions[0].id: True})
    assert [message.text for message in result.messages].count("Be brief.") == 1


async def test_the_reader_joins_each_call_with_its_questions_and_result_and_the_tail_tells_it_as_events():
    model = ScriptedModel([call("delegate"), "Done."])
    async with Agent(model, tools=[delegate, refund]) as agent, Sessions.of(agent) as sessions:
        tail = Tail(sessions.journal, "", "s", "r")
        assert await tail.read() == []
        await agent.run("Go", run_id="r", session_id="s")
        await sessions.approve("r", by="ann")
        (asked,) = (await sessions.read("r")).questions.values()
        assert (asked.answer.by, asked.taken) == ("ann", False)
        told = await tail.read()
        await agent.resume("r", approver=lambda question: True)
        told += await tail.read()
        run = await sessions.read("r")

    outer, nested = run.calls.values()
    assert (outer.attempts, outer.turn, outer.result.text) == (1, 1, "Clerk done.")
    assert (nested.caller_id, nested.arguments, nested.result.outcome) == (outer.call.id, {"order": "B2"}, "ok")
    assert nested.questions[0].taken and nested.verdicts[0].objections[0].verdict == "ask"
    (clerk,) = run.children
    assert (clerk.path, clerk.spawned.call_id, run.usage.requests) == (("clerk",), outer.call.id, 4)
    finished = [(event.path, event.result.text) for event in told if isinstance(event, events.ToolFinished)]
    assert finished == [((), "refunded B2"), (("clerk",), "refunded C3"), ((), "Clerk done.")]
    at_hand = {member.session_id: member.entries for member in run.family()}
    assert StoredRun.of(at_hand, "r", "s").usage == run.usage


async def test_a_server_refuses_a_run_that_began_in_another_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "puppet", raising=False)
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    async with Agent.from_file(write_agent(tmp_path)) as agent:
        del sys.modules["puppet"]
        paused = await agent.run('call refund {"order": "A"}')
        answers = {paused.questions[0].id: Answer(True)}
        monkeypatch.chdir("other")
        refused = await Conversation(agent).resume(paused.run_id, answers, allow_changed=True)
        assert isinstance(refused.exception, CannotResume) and str(tmp_path) in refused.error
        folders = set()
        conversation = Conversation(agent, change_folder=True, show=lambda event: folders.add((event.type, Path.cwd())))
        assert (await conversation.resume(paused.run_id, answers)).status == "completed"
        assert ("tool_started", tmp_path) in folders and Path.cwd() == tmp_path / "other"


async def test_a_programs_run_goes_on_in_another_folder_only_if_that_is_accepted(tmp_path, monkeypatch):
    async with shop() as agent:
        paused = await agent.run("Refund A1")
        answers = {paused.questions[0].id: Answer(True)}
        (tmp_path / "other").mkdir()
        monkeypatch.chdir(tmp_path / "other")
        assert isinstance((await Conversation(agent).resume(paused.run_id, answers)).exception, CannotResume)
        assert (await Conversation(agent).resume(paused.run_id, answers, allow_changed=True)).output == "Done."
