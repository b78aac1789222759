"""`Sessions` and `ask_human`, on the journal in memory and on SQLite."""

import json
import time
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from seamline import Agent, ConfigError, ModelError, Run, RunFailed, SessionBusy, tool
from seamline.testing import ScriptedModel, call
from seamline_sessions import Ambiguous, AskHuman, NotFound, Sessions
from support.kit import plugin, results, texts


@tool(needs_approval=True)
def refund(order: str) -> str:
    return f"refunded {order}"


def note(run: Run, text: str) -> list[str]:
    run.session_state.setdefault("notes", []).append(text)
    return run.session_state["notes"]


@pytest.fixture(params=["memory", "sqlite"])
def make(request):
    def agent(script, tools=(refund, note), plugins=()):
        model = ScriptedModel(script)
        return Agent(model, tools=tools, plugins=[*plugins, *["sqlite"] * (request.param == "sqlite")]), model

    return agent


async def test_an_answer_is_stored_once_with_its_author(make):
    agent, model = make([call("refund", order="A1"), "done"])
    async with Sessions.of(agent) as sessions:
        await agent.run("Go.", run_id="run-1")
        with pytest.raises(ConfigError, match="kernel approve"):
            await sessions.answer("run", "no")
        assert (await sessions.approve("run", by="first")).by == "first"
        assert (await sessions.approve("run", by="second")).by == "first"
        with pytest.raises(ConfigError, match="already approved by first"):
            await sessions.deny("run")
        assert (await agent.resume("run-1")).output == "done"
        assert texts(model.requests[1])[-1] == "refunded A1"
        assert [m.text.partition(" ")[2] for m in await sessions.timeline("run") if m.kind == "approved"] == [
            "by first"
        ]


async def test_an_exact_id_wins_and_an_ambiguous_prefix_lists_candidates(make):
    agent, _ = make(lambda request: "ok")
    async with Sessions.of(agent) as sessions:
        for name in ("ab", "abc", "a%"):
            await agent.run("Go.", run_id=name, session_id=name)
        assert ((await sessions.run("ab")).run_id, (await sessions.session("ab")).session_id) == ("ab", "ab")
        for find in (sessions.run, sessions.session):
            with pytest.raises(Ambiguous, match="abc") as caught:
                await find("a")
            assert set(caught.value.candidates) == {"ab", "abc", "a%"}
            for bad in ("", "\udc9f", "x" * 201, "_"):
                with pytest.raises(ConfigError):
                    await find(bad)
        with pytest.raises(NotFound, match="completed, and has no question"):
            await sessions.approve("ab")


async def test_a_childs_id_or_question_leads_to_its_root(make):
    child = Agent(ScriptedModel([call("refund", order="A1"), "child done"]), tools=[refund], name="helper")

    async def delegate(run: Run) -> str:
        return (await (await run.spawn("child", child, "Refund.")).wait()).output

    agent, _ = make([call("delegate"), "done"], tools=[delegate])
    async with Sessions.of(agent) as sessions:
        (question,) = (await agent.run("Go.", run_id="root", session_id="talk")).questions
        assert (await sessions.root(question.run_id)).run_id == "root"
        assert [await sessions.question(name) for name in ("root", question.run_id, question.id)] == [question] * 3
        assert [info.run_id for info in await sessions.runs(limit=1)] == ["root"]
        assert [info.session_id for info in await sessions.list()] == ["talk"]
        await sessions.approve(question.run_id[:10])
        assert (await sessions.inspect(question.run_id)).questions == ()
        assert (await agent.resume("root")).output == "done"
        assert [(m.path, m.text) for m in await sessions.timeline("root") if m.kind == "result"] == [
            (("helper",), "refund: refunded A1"),
            ((), "delegate: child done"),
        ]
        with pytest.raises(ConfigError, match="goes with session talk"):
            await sessions.delete(question.run_id)
        await sessions.delete("talk")
        assert (await sessions.runs(children=True), await sessions.list(children=True)) == ([], [])


async def test_tenants_never_cross(make):
    agent, _ = make([call("refund", order="A1")])
    async with Sessions.of(agent, "other") as other:
        (question,) = (await agent.run("Secret.", run_id="r", session_id="r", tenant="acme")).questions
        assert [await other.runs(), await other.list(), await other.search("secret")] == [[], [], []]
        reads = (other.inspect, other.timeline, other.messages, other.export)
        for act in (*reads, other.approve, other.deny, other.cancel, other.fork, other.rewind, other.delete):
            with pytest.raises(NotFound):
                await act("r")
        for act in (other.answer, other.steer, other.rename):
            with pytest.raises(NotFound):
                await act("r", "text")
        with pytest.raises(NotFound):
            await other.approve(question.id)
        assert (await Sessions(other.journal, "acme").inspect("r")).questions == (question,)


async def test_listing_reads_no_transcript(make, monkeypatch):
    agent, _ = make(["ok", call("refund", order="A1")])
    async with Sessions.of(agent) as sessions:
        await agent.run("First words.", session_id="talk")
        await agent.run("Later words.", session_id="talk", run_id="waiting")
        monkeypatch.setattr(sessions.journal, "read", None)
        assert [info.run_id for info in await sessions.runs(status="paused")] == ["waiting"]
        assert [info.metadata["title"] for info in await sessions.list()] == ["First words."]


async def test_steering_and_follow_ups_reach_a_paused_run_and_not_a_finished_one(make):
    agent, _ = make([call("refund", order="A1"), "one", "two"])
    async with Sessions.of(agent) as sessions:
        await agent.run("Go.", run_id="r")
        await sessions.steer("r", "Afterwards.", follow_up=True)
        await sessions.steer("r", "Now.")
        await sessions.approve("r")
        assert texts(await agent.resume("r"))[-4:] == ["Now.", "one", "Afterwards.", "two"]
        with pytest.raises(ConfigError, match="was completed"):
            await sessions.steer("r", "Too late.")
        assert (await sessions.cancel("r")).status == "completed"


async def test_a_cancelled_run_takes_no_approval(make):
    agent, _ = make([call("refund", order="A1")])
    async with Sessions.of(agent) as sessions:
        (question,) = (await agent.run("Go.", run_id="r")).questions
        assert (await sessions.cancel("r")).status == "cancelled"
        with pytest.raises(ConfigError, match="not waiting"):
            await sessions.approve("r", question=question.id)


async def test_a_fork_keeps_the_session_state_of_its_time_and_leaves_the_original_alone(make):
    def script(request):
        last = request.messages[-1]
        return call("note", text=last.text) if last.role == "user" else last.text

    agent, _ = make(script)
    async with Sessions.of(agent) as sessions:
        for word in "ab":
            await agent.run(word, session_id="talk", run_id=f"run-{word}", metadata={"owner": "x"})
        forks = [
            await sessions.fork("talk"),
            await sessions.fork("talk", keep=2),  # the call, which brings its result with it
            await sessions.fork("talk", keep=0),
            await sessions.rewind("talk"),
            await sessions.rewind("talk", before="run-a"),
        ]
        notes = ["".join(json.loads((await agent.run("c", session_id=f.session_id)).output)) for f in forks]
        assert notes == ["abc", "ac", "c", "ac", "c"]
        assert forks[0].metadata == {"owner": "x", "title": "a", "forked_from": "talk"}
        assert (len(await sessions.messages("talk")), (await sessions.run("run-a")).session_id) == (8, "talk")
        for bad in ({"keep": 9}, {"keep": -1}, {"new_id": "talk"}, {"title": " "}):
            with pytest.raises(ConfigError):
                await sessions.fork("talk", **bad)
        with pytest.raises(ConfigError, match="has 2 run"):
            await sessions.rewind("talk", 3)
        await sessions.delete("talk")
        assert len(await sessions.messages(forks[0].session_id)) == 12


async def test_a_fork_of_a_paused_session_never_runs_the_waiting_call(make):
    agent, model = make([call("refund", order="A1"), "ok"])
    async with Sessions.of(agent) as sessions:
        await agent.run("Go.", session_id="talk", run_id="r")
        await sessions.approve("r")
        await agent.run("Never mind.", session_id=(await sessions.fork("talk")).session_id)
        assert results(model.requests[1])[0].text.startswith("Not run")
        assert (await sessions.run("r")).status == "paused"


async def test_a_rewind_carries_a_summary_given_as_text_or_written_in_a_counted_call(make):
    purposes = []

    async def watch(request, call_next):
        purposes.append(request.purpose)
        return await call_next(request)

    script = ["kept reply", "lost reply", "ok", "Written.", ModelError("down")]
    agent, model = make(script, plugins=[plugin(wrap_model_call=watch)])
    async with Sessions.of(agent) as sessions:
        for prompt in ("kept", "lost"):
            await agent.run(prompt, session_id="talk")
        await agent.run("next", session_id=(await sessions.rewind("talk", summary="Given.")).session_id)
        *kept, summary, last = texts(model.requests[2])
        assert (kept, summary[-6:], last) == (["kept", "kept reply"], "Given.", "next")

        fork = await sessions.rewind("talk", summary=agent)
        (sent,) = texts(model.requests[3])
        assert ("lost reply" in sent, "kept" in sent, purposes[-1]) == (True, False, "BranchSummary")
        assert (await sessions.messages(fork.session_id))[-1].text == "Written."
        (run,) = await sessions.runs(session=fork.session_id)
        assert (await sessions.inspect(run.run_id)).usage.total_tokens == 15

        with pytest.raises(RunFailed, match="down"):
            await sessions.rewind("talk", summary=agent)
        with pytest.raises(ConfigError, match="must use this journal"):
            await sessions.rewind("talk", summary=Agent(ScriptedModel([])))
        assert len(await sessions.list()) == 3


async def test_text_stays_text_in_every_export(make):
    said = "```\n# Heading\n<script>x</script> [a](http://example.com)\n\n2. assistant\n\x1b[2J\x00 `````` end \udc9f"
    agent, _ = make([call("note", text=said), said])
    async with Sessions.of(agent) as sessions:
        await agent.run(said, session_id="<b>*s*")
        await sessions.rename("<b>", "<img src=x> [t](u) `c` #")
        tokens = MarkdownIt().parse(markdown := await sessions.export("<b>"))
        assert [token.tag for token in tokens if token.type == "heading_open"] == ["h1", *["h2"] * 4]
        assert {child.type for token in tokens for child in token.children or ()} == {"text", "em_open", "em_close"}
        assert tokens[1].children[0].content == "<img src=x> [t](u) `c` #"
        assert "html_block" not in {token.type for token in tokens}
        text = await sessions.export("<b>", "text")
        assert [line[:2] for line in text.splitlines() if line[:1].strip()] == ["Se", "1.", "2.", "3.", "4."]
        assert not set("\x1b\x00") & set(text + markdown)
        assert json.loads(await sessions.export("<b>", "json"))["messages"][0]["text"] == said[:-1] + "\ufffd"


async def test_search_takes_a_phrase_as_text_and_looks_in_calls_results_and_titles(make):
    agent, _ = make([call("note", text="Über (50%)"), "ok"])
    async with Sessions.of(agent) as sessions:
        await agent.run("Go.", session_id="talk")
        await sessions.rename("talk", "über (50%)")
        found = await sessions.search("ÜBER  (50%")
        assert [(hit.message, hit.role) for hit in found] == [(0, "title"), (2, "assistant"), (3, "tool")]
        assert (await sessions.search(".*"), len(await sessions.search("über", limit=1))) == ([], 1)


async def test_delete_refuses_a_busy_session(make):
    async def script(request):
        with pytest.raises(SessionBusy):
            await sessions.delete("talk")
        return "ok"

    agent, _ = make(script)
    async with Sessions.of(agent) as sessions:
        await agent.run("Go.", session_id="talk")
        assert len(await sessions.messages("talk")) == 2


async def test_opening_the_journal_of_a_running_agent_leaves_its_run_alone(make):
    async def peek() -> str:
        async with Sessions.of(agent) as sessions:
            return (await sessions.run("r")).status

    agent, _ = make([call("peek"), lambda request: request.messages[-1].text], tools=[peek])
    assert (await agent.run("Go.", run_id="r")).output == "running"


async def test_ask_human_is_found_by_name_and_gives_the_model_the_answer_or_the_refusal(make):
    asks = [call("ask_human", question=text) for text in ("Colour?", "Size?", " ")]
    agent, model = make([asks, "done"], tools=(), plugins=["sessions"])
    async with Sessions.of(agent) as sessions:
        questions = {q.reason: q.id for q in (await agent.run("Go.", run_id="r")).questions}
        with pytest.raises(Ambiguous, match="Colour"):
            await sessions.answer("r", "blue")
        await sessions.answer("r", "blue", question=questions["Colour?"])
        await sessions.deny("r", "Guess.")
        await agent.resume("r")
    (spec,) = model.requests[0].tools
    assert (spec.name, spec.effects, spec.schema["required"]) == ("ask_human", (), ["question"])
    assert texts(model.requests[1])[2:4] == ["blue", "No answer was given. Guess."]
    assert [result.is_error for result in results(model.requests[1])] == [False, True, True]


async def test_an_expired_question_is_refused_whatever_comes_later(make):
    agent, model = make([call("ask_human", question="Colour?"), "done"], plugins=[AskHuman(expires_in=3600)])
    async with Sessions.of(agent) as sessions:
        await agent.run("Go.", run_id="r")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda now=time.time: now() + 3601)
            assert (await sessions.answer("r", "blue")).by == "expiry"
        await agent.resume("r")
    assert "expired" in texts(model.requests[1])[-1]


async def test_a_json_export_has_the_shape_of_its_formats_fixture():
    def shape(value):
        if isinstance(value, dict):
            return {key: shape(item) for key, item in value.items()}
        return [shape(item) for item in value] if isinstance(value, list) else type(value)

    look = tool(lambda order: "blue", name="look")
    agent = Agent(ScriptedModel([call("look", order="A1"), "It is blue."]), tools=[look])
    await agent.run("Look into A1.", session_id="s")
    async with Sessions.of(agent) as sessions:
        exported = json.loads(await sessions.export("s", "json"))
    fixture = json.loads(Path(__file__).with_name("export-1.json").read_text())
    assert (exported["format"], shape(exported)) == (fixture["format"], shape(fixture))
