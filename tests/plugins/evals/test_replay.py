"""An unchanged agent replays as the same, and a changed one says how it differs."""

import sys
from pathlib import Path

import anyio
import pytest
from pydantic import BaseModel

from seamline import Agent, Answer, Ask, ConfigError, Deny, Message, ModelError, Run, RunFailed, Stop, ToolResult, tool
from seamline import entries as e
from seamline.testing import ScriptedModel, call, say
from seamline_budget import Budget
from seamline_compaction import Compaction
from seamline_evals import RecordedRun, assert_replays, replay
from seamline_graph import Approval, Graph
from seamline_guardrails import Guardrails
from seamline_mcp import Mcp
from seamline_memory import Memory
from seamline_permissions import Permissions
from seamline_retry import Retry
from seamline_routing import Routing
from seamline_secrets import Secrets
from seamline_sessions import Sessions
from seamline_skills import Skills
from seamline_subagents import Member, Subagents, Team
from seamline_todo import Todo
from seamline_workspace import Workspace
from support.kit import approve, plugin, results

FIXTURE = Path(__file__).with_name("replay-v1.json")
effects = []


@pytest.fixture
def anyio_backend():
    return "asyncio"


@tool(max_chars=40)
async def refund(cents: int) -> str:
    """Refund an order."""
    effects.append(cents)
    return f"refunded {cents}" + "!" * (cents == 77) * 99


def limit(verdict=Deny):
    def judge(call):
        return verdict("too much") if call.arguments.get("cents", 0) > 50 else None

    return plugin("Limit", before_tool_call=judge)


def shop(*script, plugins=(), tools=(refund,), **more):
    return Agent(ScriptedModel(script), tools=tools, plugins=plugins, **more)


def adding(agent, *plugins):
    return agent.with_plugins(*plugins)


async def again(agent, result, today=None, **options):
    journal = await agent.journal()
    recorded = await RecordedRun.read(journal, result.run_id)
    stored, done = list(await journal.read("", recorded.session_id)), len(effects)
    report = await replay(recorded, today or agent, **options)
    assert (list(await journal.read("", recorded.session_id)), len(effects)) == (stored, done)
    return report


async def same(agent, *runs):
    for result in runs:
        report = await again(agent, result)
        assert report.same and not report.unchecked, str(report)


async def blocked(agent, result):
    report = await again(agent, result, adding(agent, limit()))
    assert report.blocked == report.differences and not report.unchecked, str(report)
    return [(*x.path, x.arguments["cents"]) for x in report.blocked]


async def failing(work):
    with pytest.raises(RunFailed) as raised:
        await work
    return raised.value.result


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize(("verdict", "kind"), [(Deny, "denied"), (Ask, "asked")])
async def test_every_call_that_a_new_gate_blocks_is_listed(verdict, kind):
    agent = shop(call("refund", cents=60), [call("refund", cents=5), call("refund", cents=77)], call("refnd"), "done")
    await same(agent, result := await agent.run("go"))
    report = await again(agent, result, shop(plugins=[limit(verdict)], instructions="Be brief."))
    assert [(x.kind, x.turn, x.reason) for x in report.differences] == [
        ("instructions", 0, None),
        (kind, 1, "too much"),
        (kind, 2, "too much"),
    ]


async def test_a_gate_that_is_gone_runs_nothing():
    agent = shop(call("refund", cents=60), "done", plugins=[limit()])
    await same(agent, result := await agent.run("go"))
    assert [(x.kind, x.turn) for x in (await again(agent, result, shop())).differences] == [("allowed", 1)]


async def test_changed_tools_stops_and_wrappers():
    async def withhold():
        return ToolResult.of("withheld")

    agent = shop(call("refund", cents=1), call("refund", cents=2), "done")
    result = await agent.run("go")
    for today, kinds, unchecked in [
        (shop(tools=[tool(refund, description="Pay.")]), ["tools"], 0),
        (shop(tools=[]), ["tools", "result", "result"], 2),
        (shop(plugins=[plugin(wrap_tool_call=withhold)]), ["result", "result"], 0),
        (shop(plugins=[plugin(turn_end=lambda: Stop("enough"))]), ["ending"], 1),
        (shop(plugins=[plugin(input_guardrail=lambda: Deny("no"))]), ["denied"], 0),
        (shop(plugins=[Guardrails(output=[{"judge": "Be kind."}])]), ["undecided"], 0),
    ]:
        report = await again(agent, result, today)
        assert ([x.kind for x in report.differences], report.unchecked) == (kinds, unchecked), str(report)


async def test_a_wrapper_is_not_applied_twice():
    async def stamp(call_next):
        return ToolResult.of((await call_next()).text + " [seen]")

    agent = shop(call("refund", cents=1), "done", plugins=[plugin(wrap_tool_call=stamp)])
    await same(agent, await agent.run("go"))


async def test_later_runs_and_forks_have_their_history():
    first_only = plugin(before_tool_call=lambda run: Deny("once") if results(run) else None)
    script = [ModelError("down"), *[call("refund", cents=1), "done"] * 3]
    agent = shop(*script, plugins=[first_only])
    runs = [await failing(agent.run("go", session_id="s")), *[await agent.run("go", session_id="s") for _ in "12"]]
    fork = await Sessions(await agent.journal()).fork("s")
    await same(agent, *runs, await agent.run("go", session_id=fork.session_id))


async def test_pauses_and_answers():
    script = [call("refund", cents=60), call("ask_human", question="Why?"), *[call("refund", cents=70)] * 2, "done"]
    agent = shop(*script, plugins=[limit(Ask), "sessions"])
    result = await agent.run("go")
    for answer in True, "Because.", Deny("no"):
        await same(agent, result)
        result = await agent.resume(result.run_id, {result.questions[0].id: answer})
    await same(agent, result, await agent.run("never mind", session_id=result.session_id, on_paused="deny"))


async def test_a_grant_for_always():
    agent = shop([call("refund", cents=1)] * 2, call("refund", cents=1), "done", plugins=[Permissions(ask=["refund"])])
    result = await agent.run("go")
    await same(agent, done := await agent.resume(result.run_id, {result.questions[0].id: Answer(True, always=True)}))
    assert done.status == "completed"


async def test_resumes_after_a_failure_a_limit_and_a_cut_answer():
    script = [call("refund", cents=1), ModelError("down"), call("refund", cents=60), say("so", finish="length"), "done"]
    agent = shop(*script, max_turns=2)
    await same(agent, result := await failing(agent.run("go")))
    for options in {}, {"max_turns": 9}, {}:
        await same(agent, result := await agent.resume(result.run_id, **options))
    assert (result.output, await blocked(agent, result)) == ("done", [(60,)])


@pytest.mark.parametrize("how", ["cancel", "shut_down"])
@pytest.mark.parametrize("in_child", [False, True])
async def test_a_run_that_was_cut_off_in_a_tool(how, in_child):
    async def hang():
        stream.cancel() if how == "cancel" else stream.shut_down(0)
        await anyio.sleep_forever()

    agent = shop(call("refund", cents=60), call("hang"), "done", tools=[refund, hang])
    if in_child:
        agent = shop(call("clerk", task="Go."), "done", plugins=[Subagents(agents={"clerk": agent})])
    await same(agent, result := await (stream := agent.stream("go")).wait())
    assert len(await blocked(agent, result)) == 1
    await same(agent, await agent.resume(result.run_id))


async def test_a_crash_at_any_entry():
    agent = shop([call("refund", cents=1), call("refund", cents=60)], "done", plugins=[limit()])
    whole = await RecordedRun.read(await agent.journal(), (await agent.run("go")).run_id)
    entries = whole.sessions[whole.session_id]
    for length in range(3, len(entries)):
        report = await replay(RecordedRun(whole.run_id, "s", "", {"s": entries[:length]}), agent)
        assert report.same, (length, str(report))


async def test_steering_and_follow_ups():
    def steer(request):
        stream.steer("and hurry"), stream.follow_up("thanks"), stream.follow_up("rude")
        return "one"

    polite = plugin(input_guardrail=lambda message: Deny("rude") if message.text == "rude" else None)
    agent = shop(steer, "two", "three", plugins=[polite])
    await same(agent, result := await (stream := agent.stream("go")).wait())
    assert "1 text(s)" in (await again(agent, result)).notes[0]
    stricter = plugin(input_guardrail=lambda message: Deny("no") if message.text == "thanks" else None)
    assert [x.text for x in (await again(agent, result, shop(plugins=[stricter]))).differences] == [
        "Probe now denies a message: no"
    ]


class Total(BaseModel):
    cents: int


@pytest.mark.parametrize(("kind", "reply"), [(Total, '{"cents": 1}'), (list[Total], '{"value": [{"cents": 1}]}')])
async def test_typed_output_with_a_repair(kind, reply):
    agent = shop("no", reply)
    await same(agent, await agent.run("go", output_type=kind))


async def test_deps_must_be_given_again():
    agent = shop(call("refund", cents=1), "done", plugins=[plugin(before_tool_call=lambda run: run.deps["verdict"])])
    result = await agent.run("go", deps={"verdict": None})
    with pytest.raises(ConfigError, match="deps="):
        await again(agent, result)
    assert (await again(agent, result, deps={"verdict": None})).same


async def test_retries_and_fallbacks():
    busy = ModelError("busy", "transport")
    plugins = [Routing(fallbacks=["ScriptedModel:spare"]), Retry(attempts=2, delay=0.001), Budget(max_tokens=9000)]
    agent = shop(busy, call("refund", cents=1), busy, busy, "done", plugins=plugins)
    await same(agent, await agent.run("go"))


async def test_nested_calls_and_side_calls():
    async def settle(run: Run):
        await run.call_model("think", "Hm?")
        return (await run.within("a/b").call_tool("pay", "refund", {"cents": 60})).text

    for pure in False, True:
        agent = shop(call("settle"), "aside", "done", tools=[refund, tool(settle, pure=pure)])
        await same(agent, result := await agent.run("go"))
        assert await blocked(agent, result) == [(60,)]


async def test_the_child_of_a_tool_that_is_not_pure_is_said_to_be_unchecked():
    async def delegate(run: Run):
        return (await (await run.spawn("c", shop(call("refund", cents=60), "ok"), "Go.")).wait()).output

    agent = shop(call("delegate"), "done", tools=[delegate])
    report = await again(agent, await agent.run("go"))
    assert (report.calls, report.unchecked) == (2, 1) and "not pure" in str(report)


async def test_compaction():
    def model(request):
        return "Summary." if request.purpose != "turn" else next(script, "done")

    script = iter([["word " * 300, call("refund", cents=n)] for n in range(45, 55)])
    agent = Agent(ScriptedModel(model), tools=[refund], plugins=[Compaction(context_window=2000)])
    await same(agent, result := await agent.run("go"))
    assert result.usage.requests > 11 and len(await blocked(agent, result)) == 4


async def test_todo_skills_and_memory(tmp_path):
    (skill := tmp_path / "skills" / "tea").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tea\ndescription: Brew.\n---\nBoil water.")
    script = [
        [call("load_skill", name="tea"), call("remember", fact="Likes tea.")],
        call("goal_update", status="active", goal="Brew."),
        "not yet",
        call("goal_update", status="met"),
        "done",
        "again",
    ]
    agent = shop(*script, plugins=[Todo(goals=True), Skills(paths=[skill.parent]), Memory(folder=tmp_path / "notes")])
    runs = [await agent.run("go", session_id="s") for _ in "12"]
    assert runs[0].output == "done" and not any(result.is_error for result in results(runs[0]))
    (skill / "SKILL.md").unlink()
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    await same(agent, *runs)
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


async def test_guardrails_secrets_and_budget():
    def echo(text: str):
        return f"{text} ann@example.com"

    plugins = [
        Guardrails(input=[{"judge": "Be kind."}], output=[{"patterns": ["oops"]}], redact={"personal_data": True}),
        Secrets(vault={"key": {"value": "hunter2hunter2", "tools": ["echo"]}}),
        Budget(max_tool_calls=1),
    ]
    agent = shop(
        "PASS", *[call("echo", text="__secret_key__")] * 2, "PASS", "oops", "FAIL", tools=[echo], plugins=plugins
    )
    runs = [await agent.run("go") for _ in "123"]
    assert {result.status for result in runs} == {"stopped"}
    await same(agent, *runs)


@pytest.mark.parametrize("mode", ["coding", "ask"])
async def test_a_workspace_whose_files_have_changed(tmp_path, mode):
    edit = call("edit_file", path="a.txt", old="one", new="two")
    (tmp_path / "a.txt").write_text("one")
    agent = shop(call("read_file", path="a.txt"), edit, edit, "done", plugins=[Workspace(root=tmp_path, mode=mode)])
    await same(agent, result := await agent.run("go", approver=lambda question: True))
    (tmp_path / "a.txt").unlink()
    (tmp_path / "AGENTS.md").write_text("New.")
    await same(agent, result)
    assert not (tmp_path / "a.txt").exists()


SERVER = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "till", "version": "1"}, "instructions": "Mind the till."},
        "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object", "properties": {"cents": {}}}}]},
        "tools/call": {"content": [{"type": "text", "text": "paid"}]},
    }.get(asked["method"])
    if "id" in asked:
        body = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **body}), flush=True)
"""


async def test_mcp_tools_need_no_server(tmp_path):
    (script := tmp_path / "till.py").write_text(SERVER)
    servers = {"till": {"command": sys.executable, "args": [str(script)], "trusted": True}}
    agent = shop(call("till__pay", cents=60), "done", plugins=[Mcp(servers=servers)])
    result = await agent.run("go", approver=lambda question: True)
    assert results(result)[0].text == "paid"
    script.unlink()
    await same(agent, result)
    assert await blocked(agent, result) == [(60,)]


def clerk(last="paid"):
    return shop(call("refund", cents=60), last, "more", name="clerk")


@pytest.mark.parametrize("last", ["paid", ModelError("down")])
async def test_a_childs_calls_meet_todays_gates(last):
    agent = shop(call("clerk", task="Pay."), "done", plugins=[Subagents(agents={"clerk": clerk(last)})])
    await same(agent, result := await agent.run("go"))
    assert await blocked(agent, result) == [("clerk", 60)]


async def test_a_handoff_with_a_pause_and_the_run_after_it():
    agent = shop(
        call("transfer_to_clerk"), plugins=[Subagents(handoffs={"clerk": clerk()}), Permissions(ask=["refund"])]
    )
    await same(agent, first := await agent.run("go", session_id="s"))
    await same(agent, await agent.resume(first.run_id, approve(first)), await agent.run("and?", session_id="s"))
    assert await blocked(agent, first) == [("clerk", 60)]


@pytest.mark.parametrize("ending", ["arrives", "cancelled"])
async def test_jobs(ending):
    waiting = anyio.Event()

    async def last(request):
        waiting.set()
        return "paid" if ending == "arrives" else await anyio.sleep_forever()

    async def then(request):
        await waiting.wait()
        return "waiting" if ending == "arrives" else call("job_cancel", job=1)

    jobs = Subagents(agents={"clerk": clerk(last)}, background=True)
    agent = shop(call("job_start", agent="clerk", task="Pay."), then, "done", plugins=[jobs])
    await same(agent, result := await agent.run("go"))
    assert await blocked(agent, result) == [("clerk", 60)]


@pytest.mark.parametrize("formation", ["sequential", "parallel"])
async def test_teams(formation):
    team = Team(formation=formation, members={"clerk": Member(agent=clerk()), "editor": Member(goal="Edit.")})
    agent = team.as_agent(ScriptedModel(lambda request: "edited"))
    await same(agent, result := await agent.run("go"))
    assert await blocked(agent, result) == [("clerk", 60)]


class Case(BaseModel):
    request: str
    note: str = ""


async def test_graphs():
    async def pay(state: Case, run: Run):
        return {"note": (await run.call_tool("pay", "refund", {"cents": 70})).text}

    flow = Graph(Case, input="request", output="note")
    flow.node("read", clerk(), prompt="{request}", into="note")
    flow.node("review", Approval("Go on?"))
    flow.node(pay)
    flow.edge("read", "review")
    flow.edge("review", pay)
    agent = flow.as_agent(ScriptedModel([])).clone(tools=[refund])
    await same(agent, result := await agent.run("go"))
    await same(agent, await agent.resume(result.run_id, approve(result)))
    assert await blocked(agent, result) == [("clerk", 60), (70,)]


async def test_a_steps_private_tool_is_unchecked():
    async def pay(state: Case, run: Run):
        return {"note": (await run.call_tool("pay", refund, {"cents": 70})).text}

    flow = Graph(Case, input="request", output="note")
    flow.node(pay)
    report = await again(agent := flow.as_agent(ScriptedModel([])), await agent.run("go"))
    assert (report.same, report.unchecked) == (True, 1)


async def test_a_graphs_detour_keeps_its_error():
    flow = Graph(Case, input="request", output="note")
    flow.node("pay", lambda state: 1 / 0, on_error="sorry")
    flow.node("sorry", clerk(), prompt="Apologise for: {error}", into="note")
    await same(agent := flow.as_agent(ScriptedModel([])), await agent.run("go"))


async def test_a_team_with_a_supervisor():
    team = Team(formation="hierarchical", members={"clerk": Member(agent=clerk())})
    script = [lambda request: call(request.tools[0].name, task="Pay."), "done"]
    await same(agent := team.as_agent(ScriptedModel(script)), result := await agent.run("go"))
    assert [found[-2:] for found in await blocked(agent, result)] == [("clerk", 60)]


async def test_a_holder_is_steered_and_hands_back():
    def st(r):
        stream.steer("hurry")
        return call("refund", cents=60)

    c = shop(st, call("transfer_back"), name="clerk")
    agent = shop(call("transfer_to_clerk"), "done", "d2", plugins=[Subagents(handoffs={"clerk": c})])
    r = await (stream := agent.stream("go")).wait()
    assert r.status == "completed"
    await same(agent, r)


async def test_a_dollar_limit():
    agent = shop(
        *[call("refund", cents=n) for n in range(30)],
        plugins=[Budget(max_usd=0.01, prices={"ScriptedModel": {"input": 100, "output": 100}})],
    )
    r = await agent.run("go")
    assert r.status == "stopped"
    await same(agent, r)


async def test_children_that_pause_and_stop():
    agent = shop(
        [call("clerk", task="a"), call("slow", task="b")],
        "done",
        plugins=[
            limit(Ask),
            Subagents(agents={"clerk": clerk(), "slow": shop(call("refund", cents=1), "x", max_turns=1)}),
        ],
    )
    await same(agent, r := await agent.run("go"))
    await same(agent, await agent.resume(r.run_id, approve(r)))


async def test_a_reply_that_is_denied_and_one_that_is_asked_about():
    agent = shop(
        "oops", "fine", plugins=[plugin(output_guardrail=lambda text: Deny("n") if text == "oops" else Ask("ok?"))]
    )
    await same(agent, r := await agent.run("go"))
    await same(agent, r := await agent.resume(r.run_id))
    await same(agent, await agent.resume(r.run_id, approve(r)))


async def test_typed_output_that_fails_and_is_resumed():
    agent = shop("a", "b", '{"cents":1}')
    r = await failing(agent.run("go", output_type=Total))
    await same(agent, r)
    await same(agent, await agent.resume(r.run_id, output_type=Total))


async def test_a_cancel_during_a_reply_and_the_run_after_it():
    async def h(q):
        stream.cancel()
        await anyio.sleep_forever()

    agent = shop(call("refund", cents=1), h, "x")
    await same(agent, await (stream := agent.stream("go", session_id="s")).wait(), await agent.run("b", session_id="s"))


async def test_a_job_whose_parent_fails():
    jobs = Subagents(agents={"clerk": clerk()}, background=True)
    agent = shop(call("job_start", agent="clerk", task="Pay."), ModelError("down"), "w", "done", plugins=[jobs])
    await same(agent, r := await failing(agent.run("go")))
    await same(agent, await agent.resume(r.run_id))


async def test_a_crash_at_any_entry_of_a_child():
    agent = shop(call("clerk", task="a"), "done", plugins=[Subagents(agents={"clerk": clerk()})])
    w = await RecordedRun.read(await agent.journal(), (await agent.run("go")).run_id)
    (s, es), (c, ce) = w.sessions.items()
    at = next(i for i, x in enumerate(es) if x.type == "spawned") + 1
    for n in [0, *range(3, len(ce) + 1)]:
        rep = await replay(RecordedRun(w.run_id, s, "", {s: es[:at], c: ce[:n]}), agent)
        assert rep.same, (n, str(rep))


async def test_a_graph_that_is_resumed_with_its_failed_child():
    flow = Graph(Case, input="request", output="note")
    flow.node("read", clerk(ModelError("down")), prompt="{request}", into="note")
    await same(agent := flow.as_agent(ScriptedModel([])), result := await failing(agent.run("go")))
    await same(agent, await agent.resume(result.run_id))


def test_a_fixture_of_version_1_replays():
    assert assert_replays(FIXTURE, shop()).calls == 1
    with pytest.raises(AssertionError, match=r'Limit now denies refund \{"cents": 60\}: too much'):
        assert_replays(FIXTURE, shop(plugins=[limit()]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "format version 3"),
        ("]\n}}", "", "not whole JSON.*line"),
        ('"replied"', '"sang"', "damaged at entry 7"),
        ('"seamline-replay"', "1", "not a replay fixture"),
    ],
)
def test_a_bad_fixture_is_refused_and_kept(tmp_path, old, new, message):
    (path := tmp_path / "bad.json").write_text(text := FIXTURE.read_text().replace(old, new))
    with pytest.raises(ConfigError, match=message):
        RecordedRun.load(path)
    with pytest.raises(ConfigError, match="another file"):
        RecordedRun.load(FIXTURE).save(path)
    assert path.read_text() == text


CARD = "4111 1111 1111 1111"


@pytest.mark.parametrize("verdict", [Deny, Ask])
@pytest.mark.parametrize("seam", ["input_guardrail", "output_guardrail"])
async def test_text_that_is_not_admitted_is_not_exported_and_is_noted(tmp_path, seam, verdict):
    prompt, reply = (CARD, "hi") if seam == "input_guardrail" else ("hi", CARD)
    agent = shop(call("refund", cents=60), reply, plugins=[plugin(**{seam: lambda: verdict("a card")})])
    recorded = await RecordedRun.read(await agent.journal(), (await agent.run(prompt)).run_id)
    recorded.save(path := tmp_path / "run.json")
    assert CARD not in path.read_text()
    assert "did not meet today's guardrails" in assert_replays(path, agent).notes[0]
    if seam == "output_guardrail":  # all before the reply is still checked, and a missing guardrail is noticed
        assert [x.kind for x in (await replay(recorded, shop(plugins=[limit()]))).differences] == ["denied", "allowed"]


def test_an_export_leaves_out_the_denied_text_of_an_older_journal(tmp_path):
    entries = [
        e.RunStarted("earlier", "agent", ""),
        e.MessageQueued("input", Message.user(CARD), "input"),
        e.Judged("input", (), (e.Objection("guard", "deny", ""),), about="input"),
        e.RunStarted("r", "agent", ""),
        e.MessageQueued("input", Message.user("hi"), "input"),
        e.MessageDecided("input", True),
        e.MessageQueued("more", Message.user(CARD), "steer"),
        e.MessageDecided("more", False),
        e.Replied(say(CARD).message, held=True),
        e.MessageDecided("reply", False),
    ]
    RecordedRun("r", "s", "", {"s": entries}).save(path := tmp_path / "run.json")
    assert CARD not in path.read_text() and len(RecordedRun.load(path).sessions["s"]) == len(entries)


def cap(cents):
    return plugin("Cap", transform_call=lambda call: {"cents": cents})


async def test_a_change_of_arguments_is_compared():
    agent = shop(call("refund", cents=90), "done", plugins=[cap(40), limit()])
    await same(agent, result := await agent.run("go"))
    assert [x.text for x in (await again(agent, result, shop(plugins=[cap(60), limit()]))).differences] == [
        'what refund is called with was {"cents": 40}, is now {"cents": 60}',
        'Limit now denies refund {"cents": 60}: too much',
    ]


def test_a_fixture_of_version_2_replays():
    guard = plugin(input_guardrail=lambda: None, output_guardrail=lambda: Deny("no"))
    report = assert_replays(FIXTURE.with_name("replay-v2.json"), shop(plugins=[cap(40), guard]))
    assert (report.calls, len(report.notes)) == (1, 1)
