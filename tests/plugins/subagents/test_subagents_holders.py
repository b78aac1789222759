"""A holder has one session for the whole conversation, and to people it is all one conversation."""

import json
import shutil
from pathlib import Path
from typing import TypedDict

import pytest

from seamline import Agent, Answer, ModelError, RunFailed, events, tool
from seamline.testing import ScriptedModel
from seamline_evals import RecordedRun, replay
from seamline_graph import Graph
from seamline_permissions import Permissions
from seamline_sessions import Sessions, Tail
from seamline_sqlite import Sqlite
from seamline_subagents import Subagents, Team
from support import old_desk
from support.kit import approve, plugin, texts
from support.old_desk import model
from support.windowed import Windowed

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def forget():
    old_desk.requests.clear()
    old_desk.refunds.clear()


def desk(*plugins, **more):
    handoffs = {"billing": Agent(model("billing"), tools=[old_desk.refund]), "tech": Agent(model("tech")), **more}
    return Agent(model("desk"), name="desk", plugins=[*plugins, Subagents(handoffs=handoffs)])


async def say(agent, *messages, session="s"):
    for text in messages:
        result = await agent.run(text, session_id=session)
        if result.questions:
            result = await agent.resume(result.run_id, approve(result), by="maria")
    return result


def seen_by(name):
    return texts(next(request for who, request in reversed(old_desk.requests) if who == name))


async def test_a_holder_keeps_its_state_its_grants_and_its_calls_across_a_hand_back():
    def count(run):
        run.session_state["runs"] = run.session_state.get("runs", 0) + 1
        counts.append(run.session_state["runs"])

    counts, refund = [], tool(lambda order: f"Paid {order}.", name="refund")
    billing = Agent(
        model("billing"), tools=[refund], plugins=[Permissions(allow=["transfer_*"]), plugin(instructions=count)]
    )
    async with desk(billing=billing) as agent:
        paused = await agent.run("desk: to billing; billing: refund A1", session_id="s")
        await agent.resume(paused.run_id, {paused.questions[0].id: Answer(True, always=True)})
        await say(agent, "billing: back", "A word to the desk.", "desk: to tech", "It is slow.", "tech: to billing")
        result = await agent.run("billing: refund B2", session_id="s")
        assert len(await (await agent.journal()).sessions("")) == 3
    assert (result.status, counts) == ("completed", [1, 2, 3, 4])
    seen = seen_by("billing")
    assert [seen.count(text) for text in ("Paid A1.", "A word to the desk.", "It is slow.", "Paid B2.")] == [1] * 4
    asked = [request for who, request in old_desk.requests if who == "billing"]
    assert all(asked[-1].messages[: len(request.messages)] == list(request.messages) for request in asked)


async def test_a_holder_is_compacted_and_a_new_process_reads_only_what_is_new(tmp_path, monkeypatch):
    holder = Windowed(lambda request: "Noted.", window=3000)

    def fresh():
        return desk(Sqlite(path=tmp_path / "j.db"), "compaction", billing=Agent(holder))

    async with fresh() as agent:
        await say(agent, "desk: to billing", *(f"Message {n}. " + "word " * 300 for n in range(14)))
    assert holder.side_calls and not holder.overflows
    async with fresh() as agent:
        journal, starts = await agent.journal(), []
        read = journal.read
        monkeypatch.setattr(journal, "read", lambda *place: starts.append(place[2:]) or read(*place))
        monkeypatch.setattr(journal, "read_blocking", lambda *place: starts.append(()))
        assert (await say(agent, "Thanks.", "Bye.")).output == "Noted."
    assert starts and all(start and start[0] > 50 for start in starts)


async def test_show_export_and_search_give_one_conversation():
    async with desk() as agent, Sessions.of(agent) as sessions:
        await say(agent, "My zebra is late.", "desk: to billing", "billing: refund A1", *["More."] * 5, "billing: back")
        lines = [line for line in await sessions.transcript("s") if not line.aside]
        shown, data = await sessions.export("s", "text"), json.loads(await sessions.export("s", "json"))
        assert [(hit.session_id, hit.message) for hit in await sessions.search("zebra")] == [("s", 1)]
        assert [(hit.session_id, hit.speaker) for hit in await sessions.search("Refunded A1")] == [("s", "billing")]
        assert (await sessions.usage("s")).requests == len(old_desk.requests)
    assert [(line.speaker, line.message.text) for line in lines[:10]] == [
        ("", "My zebra is late."),
        ("desk", "desk here"),
        ("", "desk: to billing"),
        ("desk", ""),
        ("desk", "The conversation goes to billing."),
        ("billing", "billing here"),
        ("", "billing: refund A1"),
        ("billing", ""),
        ("billing", "Refunded A1."),
        ("billing", "billing here"),
    ]
    assert lines[7].questions[0].answer.by == "maria" and lines[-1].speaker == "desk"
    assert '8. billing: assistant (ScriptedModel)\n    [call] refund {"order": "A1"}' in shown
    assert "Approved by maria." in shown
    assert [message["speaker"] for message in data["messages"]] == [line.speaker for line in lines]


async def test_a_fork_at_any_message_goes_on_from_there_without_its_source():
    async with desk() as agent, Sessions.of(agent) as sessions:
        script = ["desk: to billing", "billing: refund A1", "billing: to tech", "tech: back", "desk: to billing"]
        await say(agent, *script)
        whole = [message.text for message in await sessions.messages("s")]
        forks = [await sessions.fork("s", keep=keep) for keep in range(len(whole) + 1)]
        await sessions.delete("s")
        answers = []
        for keep, fork in enumerate(forks):
            kept = [message.text for message in await sessions.messages(fork.session_id)]
            is_told = "left_behind" in fork.metadata
            assert kept[: len(kept) - is_told] in (whole[:keep], whole[: keep + 1])
            assert is_told == ("Refunded A1." not in kept)
            answers.append((await say(agent, "Hello?", session=fork.session_id)).output.split()[0])
            seen = seen_by(answers[-1])
            assert is_told == any("was not undone" in text for text in seen)
            assert answers[-1] != "billing" or seen.count("Refunded A1.") == (not is_told)
            await sessions.delete(fork.session_id)
        assert not await sessions.list(children=True)
    assert [who for who, last in zip(answers, ["", *answers], strict=False) if who != last] == [
        "desk", "billing", "tech", "desk", "billing"
    ]  # fmt: skip


@pytest.mark.parametrize("written", [False, True])
async def test_a_rewinds_summary_reaches_the_holder_once(written):
    async with desk() as agent, Sessions.of(agent) as sessions:
        await say(agent, "desk: to billing", "billing: refund A1")
        await sessions.rewind("s", summary=agent if written else "desk here", new_id="fork")
        assert not written or "Refunded A1." in seen_by("desk")[0]
        await say(agent, "Again.", "And again.", session="fork")
    told = "\n".join(seen_by("billing"))
    assert told.count("A summary of it:\ndesk here") == told.count('refund {"order": "A1"} (done)') == 1


async def test_a_note_for_the_model_reaches_whoever_answers():
    async with desk() as agent:
        await say(agent, "desk: to billing")
        await agent.act(lambda run: run.add_message("The files were restored."), session_id="s")
        await say(agent, "Go on.", "More.")
    assert seen_by("billing").count("The files were restored.") == 1


@pytest.mark.parametrize("is_guarded", [False, True])
async def test_a_message_that_never_reached_the_holder_goes_with_the_next_unless_it_needs_checking(is_guarded):
    def stop_early(run):
        if run.parent and run.parent.messages[-1].text == "Lost.":
            run.stop("no")

    async def wrap_run(run, call_next):
        stop_early(run)
        return await call_next()

    guards = [plugin("Guard", input_guardrail=lambda: None)] * is_guarded
    async with desk(plugin(inherit=True, wrap_run=wrap_run), billing=Agent(model("billing"), plugins=guards)) as agent:
        await say(agent, "desk: to billing", "Lost.", "Next.", "Last.")
    assert seen_by("billing").count("Lost.") == (not is_guarded)


def workflow(kind, done):
    if kind == "team":
        return Team(members={"a": Agent(ScriptedModel(lambda request: done.append(1) or "Done."))}).as_agent()
    flow = Graph(TypedDict("State", {"order": str}), input="order", output="order")
    flow.node("work", lambda state: done.append(1) or {"order": "Done."})
    return flow.as_agent()


@pytest.mark.parametrize("kind", ["graph", "team"])
@pytest.mark.parametrize("sender", ["desk", "billing"])
async def test_the_conversation_comes_back_when_a_workflow_ends(kind, sender):
    done = []
    async with desk(flow=workflow(kind, done)) as agent:
        await say(agent, "desk: to billing" if sender == "billing" else "Hello.")
        for _ in range(2):
            assert (await say(agent, f"{sender}: to flow")).output == "Done."
            assert (await say(agent, "Thanks, bye.")).output == f"{sender} here"
    assert len(done) == seen_by(sender).count("Done.") == 2


async def test_a_workflow_that_failed_does_not_keep_the_conversation():
    broken = Team(members={"a": Agent(ScriptedModel([ModelError("down")]))}).as_agent()
    async with desk(flow=broken) as agent:
        with pytest.raises(RunFailed):
            await say(agent, "desk: to flow")
        assert (await say(agent, "Never mind.")).output == "desk here"


async def test_each_run_is_replayed_and_followed_as_it_was():
    async with desk() as agent, Sessions.of(agent) as sessions:
        await say(agent, "desk: to billing", "billing: refund A1", "billing: to tech; tech: to billing;", "Bye.")
        for row in await sessions.runs():
            report = await replay(await RecordedRun.read(sessions.journal, row.run_id), agent)
            assert report.same, report
        seen = await Tail(sessions.journal, "", "s", (await sessions.runs())[2].run_id).read()
    assert [event.name for event in seen if isinstance(event, events.ToolStarted)] == ["refund"]
    assert [e.foreground for e in seen if isinstance(e, events.Started) and e.path] == [True, True]
    assert [e.result.status for e in seen if isinstance(e, events.ChildFinished)] == ["completed"]


async def test_sessions_that_the_first_release_handed_over_go_on(tmp_path, monkeypatch):
    monkeypatch.setenv("SEAMLINE_HOME", str(tmp_path))
    shutil.copy(Path(__file__).parent / "fixtures/handed-over-1.db", tmp_path / "journal.db")
    async with old_desk.desk() as agent, Sessions.of(agent) as sessions:
        shown = await sessions.export("held", "text")
        assert shown.count("Refunded A1.") == shown.count("Approved by maria") == 1 and shown.count("billing here") == 3
        await sessions.fork("held", new_id="copy")
        for session in ("held", "fork", "copy"):
            if session == "copy":
                await sessions.delete("held")
            assert (await say(agent, "One.", "Two.", session=session)).output == "billing here"
            assert [seen_by("billing").count(text) for text in ("Refunded A1.", "Thanks.", "One.")] == [1, 1, 1]

        assert (await say(agent, "One.", "Two.", session="nested")).output == "expert here"
        assert [seen_by("expert").count(text) for text in ("It is slow.", "One.")] == [1, 1]
        assert (await say(agent, "Thanks, bye.", session="flow")).output == "desk here"

        for run_id, order in (("paused-at-once-0", "B2"), ("paused-later-1", "C3")):
            result = await agent.resume(run_id, approve(await sessions.inspect(run_id)))
            await say(agent, "Thanks.", "billing: to tech", "tech: to billing", session=result.session_id)
            assert seen_by("billing").count(f"Refunded {order}.") == 1
    assert old_desk.refunds == ["B2", "C3"]
