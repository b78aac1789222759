"""`Sessions` and `ask_human`, on the journal in memory and on SQLite."""

import json
import time
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from seamline import Agent, Ask, ConfigError, Deny, Message, ModelError, Run, RunFailed, SessionBusy, tool
from seamline import entries as e
from seamline.journal import MemoryJournal, RunInfo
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
            await sessions.answer("run-1", "no")
        assert (await sessions.approve("run-1", by="first")).by == "first"
        assert (await sessions.approve("run-1", by="second")).by == "first"
        with pytest.raises(ConfigError, match="already approved by first"):
            await sessions.deny("run-1")
        assert (await agent.resume("run-1")).output == "done"
        assert texts(model.requests[1])[-1] == "refunded A1"
        assert [m.text.partition(" ")[2] for m in await sessions.timeline("run-1") if m.kind == "approved"] == [
            "by first"
        ]


async def test_an_exact_id_wins_and_an_ambiguous_prefix_lists_candidates(make):
    agent, _ = make(lambda request: "ok")
    async with Sessions.of(agent) as sessions:
        for name in ("ab", "abc", "a%"):
            await agent.run("Go.", run_id=name, session_id=name)
        assert ((await sessions.run("ab")).run_id, (await sessions.session("ab")).session_id) == ("ab", "ab")
        for find in (sessions.expand_run, sessions.expand_session):
            assert await find("ab") == "ab"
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
        await sessions.approve(question.run_id)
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
        assert (await sessions.messages(fork.session_id))[-1].text.endswith("A summary of it:\nWritten.")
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
        await sessions.rename("<b>*s*", "<img src=x> [t](u) `c` #")
        tokens = MarkdownIt().parse(markdown := await sessions.export("<b>*s*"))
        assert [token.tag for token in tokens if token.type == "heading_open"] == ["h1", *["h2"] * 4]
        assert {child.type for token in tokens for child in token.children or ()} == {"text", "em_open", "em_close"}
        assert tokens[1].children[0].content == "<img src=x> [t](u) `c` #"
        assert "html_block" not in {token.type for token in tokens}
        text = await sessions.export("<b>*s*", "text")
        assert [line[:2] for line in text.splitlines() if line[:1].strip()] == ["Se", "1.", "2.", "3.", "4."]
        assert not set("\x1b\x00") & set(text + markdown)
        assert json.loads(await sessions.export("<b>*s*", "json"))["messages"][0]["text"] == said[:-1] + "\ufffd"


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
    fixture = json.loads(Path(__file__).with_name("export-2.json").read_text())
    assert (exported["format"], shape(exported)) == (fixture["format"], shape(fixture))


def test_the_messages_of_each_export_format_still_load():
    for name in ("export-1.json", "export-2.json"):
        for data in json.loads(Path(__file__).with_name(name).read_text())["messages"]:
            text = data.pop("text")
            data.pop("speaker", None)
            assert Message.from_json(json.dumps(data)).text == text


async def test_the_start_of_an_id_finds_nothing(make):
    agent, _ = make([call("refund", order="A1"), "ok"])
    async with Sessions.of(agent) as sessions:
        (question,) = (await agent.run("Go.", run_id="ticket-123", session_id="customer-12")).questions
        generated = await agent.run("Go.")
        for start in ("ticket-12", generated.run_id[:15], question.id[:11]):
            for act in (sessions.approve, sessions.deny, sessions.cancel, sessions.inspect, sessions.read):
                with pytest.raises(NotFound):
                    await act(start)
        for start in ("customer-1", generated.session_id[:15]):
            for act in (sessions.delete, sessions.export, sessions.fork, sessions.rewind):
                with pytest.raises(NotFound):
                    await act(start)
        for attempt in (
            lambda: sessions.approve("ticket-123", question=question.id[:11]),
            lambda: sessions.rewind("customer-12", before="ticket-12"),
            lambda: sessions.copy(MemoryJournal(), ["customer-1"], move=True),
            lambda: sessions.runs(session="customer-1"),
            lambda: sessions.expand_run("ticket-12", to_change=True),
            lambda: sessions.expand_session(generated.session_id[:1], to_change=True),
        ):
            with pytest.raises(NotFound):
                await attempt()
        assert (await sessions.inspect("ticket-123")).questions == (question,)


async def test_a_run_without_a_writer_is_interrupted_and_looking_takes_no_lease(make, monkeypatch):
    agent, _ = make([])
    async with Sessions.of(agent) as sessions:
        lease = await sessions.journal.acquire("", "s")
        await lease.append("s", 0, [e.RunStarted("r", "agent", "")], run=RunInfo("r", "s", "running"))
        child = RunInfo("c", "c", "running", parent_run_id="r")
        await lease.append("c", 0, [e.RunStarted("c", "clerk", "", "r")], run=child)
        monkeypatch.setattr(sessions.journal, "acquire", None)
        assert [row.status for row in await sessions.runs(children=True)] == ["running"] * 2
        await lease.release()
        assert [row.status for row in await sessions.runs(children=True)] == ["interrupted"] * 2
        assert (len(await sessions.runs(status="interrupted")), await sessions.runs(status="running")) == (1, [])


async def test_a_fork_is_told_what_tools_did_after_it_nested_calls_and_childrens_too(make):
    pay = tool(lambda order: "paid", name="pay")
    look = tool(lambda: "blue", name="look", effects=["read"])
    clerk = Agent(ScriptedModel([call("pay", order="C3"), "done"]), tools=[pay], name="clerk")

    @tool(effects=())
    async def delegate(run: Run) -> str:
        await run.call_tool("own", "pay", {"order": "B2"})
        return (await (await run.spawn("child", clerk, "Pay.")).wait()).output

    def no_d4(call):
        return Deny("no") if call.arguments == {"order": "D4"} else None

    turns = [call("pay", order="A1"), [call("look"), call("delegate"), call("pay", order="D4")]]
    script = ["Hello.", *turns, "Paid.", "It was paid."]
    agent, model = make(script, [pay, look, delegate], [plugin(before_tool_call=no_d4)])
    paid = ['pay {"order": "A1"} (done)', 'pay {"order": "B2"} (done)', 'clerk > pay {"order": "C3"} (done)']
    async with Sessions.of(agent, "acme") as sessions:
        for prompt in ("Hi.", "Pay."):
            await agent.run(prompt, session_id="talk", tenant="acme")
        rewound = await sessions.rewind("talk")
        assert rewound.metadata["left_behind"] == paid
        await agent.run("Pay.", session_id=rewound.session_id, tenant="acme")
        assert texts(model.requests[-1])[-2].endswith("".join(f"\n- {line}" for line in paid))

        assert (await sessions.fork("talk", keep=5)).metadata["left_behind"] == paid[1:]
        assert (await sessions.rewind(rewound.session_id, 2)).metadata["left_behind"] == paid
        whole = await sessions.fork("talk")
        assert "left_behind" not in whole.metadata
        assert (await sessions.rewind(whole.session_id)).metadata["left_behind"] == paid


@pytest.mark.parametrize("seam", ["input_guardrail", "output_guardrail"])
async def test_a_denied_text_is_in_no_export_search_timeline_or_copy(make, seam):
    guards = {
        "input_guardrail": lambda message: Ask("A card?") if "4242" in message.text else None,
        "output_guardrail": lambda text: Ask("A card?") if "4242" in text else None,
    }
    agent, _ = make(lambda request: "Card 4242.", plugins=[plugin(**{seam: guards[seam]})])
    target = MemoryJournal()
    async with Sessions.of(agent) as sessions:

        async def all_that_is_served():
            exports = [await sessions.export("talk", form) for form in ("json", "text", "markdown")]
            return repr([exports, await sessions.timeline("r"), await sessions.search("Card 4")])

        await agent.run("Card 4242." if seam == "input_guardrail" else "Go.", run_id="r", session_id="talk")
        assert "Card 4242" not in await all_that_is_served()
        await sessions.copy(target)
        assert "Card 4242" in (await Sessions(target).question("r")).detail
        await sessions.deny("r")
        await agent.resume("r")
        assert "Card 4242" not in await all_that_is_served()
        assert [copied.outcome for copied in await sessions.copy(target)] == ["copied"]
    assert "Card 4242" not in repr([await target.read("", "talk"), await target.inbox("", "talk")])


async def test_a_denied_text_that_format_1_stored_is_not_in_the_timeline():
    journal = MemoryJournal()
    entries = [
        e.RunStarted("r", "agent", ""),
        e.MessageQueued("input", Message.user("Card 4242."), "input"),
        e.Judged("input", objections=(e.Objection("guard", "deny", "a card"),), about="input"),
        e.MessageDecided("input", False),
        e.RunEnded("stopped"),
    ]
    await (await journal.acquire("", "s")).append("s", 0, entries, run=RunInfo("r", "s", "stopped"))
    told = [moment.text for moment in await Sessions(journal).timeline("r")]
    assert "guard says deny to the input: a card" in told and "Card 4242" not in repr(told)


async def test_one_talkative_session_does_not_crowd_the_others_out_of_a_search(make):
    agent, _ = make(lambda request: "Tea it is.")
    async with Sessions.of(agent) as sessions:
        for name in ("quiet", "loud", "loud", "loud"):
            await agent.run("Tea?", session_id=name)
        assert [hit.session_id for hit in await sessions.search("tea", limit=3)] == ["loud", "loud", "quiet"]
        found = await sessions.search_sessions("tea")
        assert [(each.session.session_id, len(each.hits)) for each in found] == [("loud", 6), ("quiet", 2)]


async def test_a_search_reads_only_the_sessions_that_the_index_names(monkeypatch):
    agent = Agent(ScriptedModel(lambda request: "ok"), plugins=["sqlite"])
    async with Sessions.of(agent) as sessions:
        for word in ("tea", "coffee", "milk"):
            await agent.run(word, session_id=word)
        read, names = sessions.journal.read, []
        monkeypatch.setattr(sessions.journal, "read", lambda *place: names.append(place[1]) or read(*place))
        assert (len(await sessions.search("OFFE")), names) == (1, ["coffee"])


async def test_a_sessions_cost_is_unknown_once_a_run_has_no_price(make):
    prices = [2.0, None]

    async def price(request, call_next):
        usd = prices.pop(0)
        return await call_next(request, price=lambda model, usage: usd)

    agent, _ = make(["a", "b"], plugins=[plugin(wrap_model_call=price)])
    async with Sessions.of(agent) as sessions:
        for expected in (2.0, None):
            await agent.run("Go.", session_id="talk")
            assert (await sessions.usage("talk")).cost_usd == expected
