import json

import anyio
import pytest
from pydantic import BaseModel

from seamline import (
    Agent,
    Ask,
    Citation,
    Deny,
    File,
    Finish,
    HostedUse,
    Image,
    Message,
    ModelError,
    Plugin,
    Run,
    RunFailed,
    Stop,
    Text,
    Usage,
    home,
    hookimpl,
    tool,
)
from seamline import entries as e
from seamline.cli import main
from seamline.journal import MemoryJournal, RunInfo
from seamline.testing import ScriptedModel, call, say
from seamline_audit import explain_call, explain_run, explain_turn, explanation_text
from seamline_budget import Budget
from seamline_graph import Approval, Graph
from seamline_sessions import Ambiguous, NotFound, Sessions
from support.kit import approve, plugin


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def journal():
    return MemoryJournal()


@pytest.fixture
def build(journal):
    def agent(script, *plugins, **more):
        model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
        return Agent(model, plugins=[plugin("Store", journal=lambda: journal), *plugins], **more)

    return agent


async def look(order: str = "A1") -> str:
    """Look an order up."""
    return f"{order} is paid"


@tool(needs_approval=True)
async def refund(cents: int) -> str:
    """Refund."""
    return f"refunded {cents}"


def limit():
    return plugin(
        "Limit", before_tool_call=lambda call: Deny("too much") if call.arguments.get("cents") == 900 else None
    )


def gates(call):
    return [tuple(verdict.values()) for round_ in call["gates"] for verdict in round_["verdicts"]]


def outcomes(run):
    return [(call["tool"], call["outcome"]) for call in run["calls"]]


async def test_each_call_has_its_offerer_verdicts_approver_and_outcome(build, journal):
    shop = plugin("Shop", tools=lambda: [refund])
    script = [[call("look"), call("refund", cents=900), call("nope"), call("look", order=[])], call("refund", cents=5)]
    agent = build([*script, "Done."], shop, limit(), tools=[look])
    paused = await agent.run("Refund it.")

    waiting = await explain_run(journal, paused.run_id)
    assert (waiting["status"], outcomes(waiting)[-1]) == ("paused", ("refund", "waiting"))
    assert paused.questions[0].id in waiting["why"]

    await Sessions(journal).approve(paused.run_id, by="operator")
    answered = await explain_run(journal, paused.run_id)
    given = answered["calls"][-1]["questions"][0]["answer"]
    assert (given["by"], given["used"], answered["why"]) == (
        "operator",
        False,
        "Every question is answered. Resume it.",
    )

    await agent.resume(paused.run_id)
    run = await explain_run(journal, paused.run_id)
    looked, denied, unknown, _, approved = run["calls"]
    assert [call["outcome"] for call in run["calls"]] == ["ok", "denied", "not_run", "not_run", "ok"]
    assert [call["offered_by"] for call in (looked, denied, unknown)] == ["agent", "Shop", None]
    assert gates(denied)[0] == ("Limit", "deny", "too much")
    assert gates(approved) == [("Limit", "pass", ""), ("needs_approval", "ask", "refund needs approval")]
    assert approved["questions"][0]["answer"] == {**given, "used": True}  # still the time of the answer
    assert (denied["seconds"], approved["result"], approved["attempts"]) == (None, "refunded 5", 1)
    assert approved["seconds"] == pytest.approx(approved["finished_at"] - approved["started_at"], abs=0.001)
    assert run["why"] == "The model answered in turn 3."
    assert json.loads(json.dumps(run)) == run


async def test_a_refusal_names_who_refused(build, journal):
    result = await build([call("refund", cents=5), "No."], tools=[refund]).run("Go.", approver=lambda q: Deny("fraud"))
    found = await explain_call(journal, result.run_id, "refund")
    assert found["outcome"] == "denied"
    assert "refused     by approver at" in explanation_text(found)


async def test_children_and_nested_calls_hang_under_their_call(build, journal):
    inner = Agent(ScriptedModel([call("refund", cents=900), "Refused."]), name="clerk", tools=[refund])

    async def delegate(run: Run) -> str:
        """Delegate."""
        await run.call_tool("check", "look", {})
        await run.call_tool("bad", "look", {"order": []})
        return (await (await run.spawn("job", inner, "Refund.")).wait()).output

    result = await build([call("delegate"), "Done."], limit(), tools=[delegate, look]).run("Go.")
    run = await explain_run(journal, result.run_id)
    outer, nested, invalid, childs = run["calls"]
    assert outcomes(run) == [("delegate", "ok"), ("look", "ok"), ("look", "not_run"), ("refund", "denied")]
    assert (nested["call_id"], nested["called_by"], invalid["arguments"]) == (outer["id"], "delegate", None)
    assert childs["path"] == ["clerk"]
    assert run["usage"] == vars(result.usage)
    assert "[clerk] call" in explanation_text(run)

    one = await explain_call(journal, result.run_id, outer["id"][:7])
    assert (one["calls"], one["children"]) == (run["calls"][1:], run["children"])
    child_id = run["children"][0]["run_id"]
    assert (await explain_turn(journal, child_id, 2))["path"] == ["clerk"]
    with pytest.raises(Ambiguous, match="several calls"):
        await explain_call(journal, result.run_id, "look")
    with pytest.raises(NotFound, match=f"turns are 1 to 2.*{child_id}"):
        await explain_turn(journal, result.run_id, 3)


class Order(BaseModel):
    text: str
    receipt: str = ""


async def test_a_workflow_shows_its_steps_and_approvals(journal):
    flow = Graph(Order, input="text", output="receipt")
    flow.node("review", Approval("Pay?"))
    flow.node("pay", lambda state: {"receipt": "paid"})
    flow.edge("review", "pay")
    agent = flow.as_agent(ScriptedModel([]), plugins=[plugin("Store", journal=lambda: journal)])
    paused = await agent.run("Go.")
    await agent.resume(paused.run_id, approve(paused), by="operator")
    text = explanation_text(await explain_run(journal, paused.run_id))
    assert "approved    by operator" in text
    assert any(line.startswith("step") and "pay" in line and ": ok" in line for line in text.splitlines())
    assert "The plugin graph gave the output." in text


async def test_a_crash_leaves_an_unknown_outcome(build, journal):
    agent = build([call("look"), "Done.", "Unsure."], tools=[look])
    whole = await agent.run("Go.")
    entries = await journal.read("", whole.session_id)
    cut = next(index for index, entry in enumerate(entries) if isinstance(entry, e.StepStarted)) + 1
    lease = await journal.acquire("crashed", "s")
    await lease.append("s", 0, entries[:cut], run=RunInfo(whole.run_id, "s", "running"))
    await lease.release()

    run = await explain_run(journal, whole.run_id, tenant="crashed")
    assert outcomes(run) == [("look", "unfinished")]
    assert "its process died" in run["why"]

    await agent.resume(whole.run_id, tenant="crashed")
    run = await explain_run(journal, whole.run_id, tenant="crashed")
    assert (outcomes(run), run["calls"][0]["seconds"]) == ([("look", "unknown")], None)
    assert "after its process died" in explanation_text(run)


async def test_a_timeout_and_a_cancel_are_unknown_and_an_exception_is_an_error(build, journal):
    @tool(timeout=0.01)
    async def slow() -> None:
        """Hang."""
        await anyio.sleep_forever()

    async def broken() -> None:
        """Fail."""
        raise ValueError("no")

    async def last(run: Run) -> None:
        """Be cancelled."""
        await Sessions(journal).cancel(run.id)
        await anyio.sleep_forever()

    result = await build([call("slow"), call("broken"), call("last")], tools=[slow, broken, last]).run("Go.")
    run = await explain_run(journal, result.run_id)
    assert outcomes(run) == [("slow", "unknown"), ("broken", "error"), ("last", "unknown")]
    assert run["why"] == "It was cancelled."


async def done() -> Finish:
    """Finish."""
    return Finish(7)


@pytest.mark.parametrize(
    ("reply", "hooks", "why"),
    [
        ("Hi.", {"turn_end": lambda: Stop("enough")}, "It was stopped by Probe: enough."),
        ("Hi.", {"input_guardrail": lambda: Deny("rude")}, "Denied by Probe: rude"),
        ("Hi.", {"input_guardrail": lambda: Ask("sure?")}, "(sure?)"),
        (["Hi.", call("look")], {"output_guardrail": lambda: Deny("leak")}, "Denied by Probe: leak"),
        (call("done"), {}, "The tool done gave the final output in turn 1."),
        (call("look"), {"turn_end": lambda: Finish(1)}, "The plugin Probe gave the output."),
        (ModelError("it is down", "rejected"), {}, "It failed: it is down"),
    ],
)
async def test_why_a_run_ended(build, journal, reply, hooks, why):
    try:
        result = await build([reply], plugin(**hooks), tools=[look, done]).run("Go.")
    except RunFailed as failure:
        result = failure.result
        assert (await explain_turn(journal, result.run_id, 1))["reply"] is None
    assert why in explanation_text(await explain_run(journal, result.run_id)).rpartition("\nwhy")[2]


async def test_every_turn_is_rebuilt_as_sent_across_a_fork_and_a_compaction(build, journal):
    def compact(request):
        return [Message.user("Summary.", ""), *request.messages[-2:]] if len(request.messages) > 5 else None

    model = ScriptedModel(["Hello.", *[call("look")] * 3, "Done."], usage=Usage(1001, 5))
    squeeze = plugin("Squeeze", compact=compact, instructions=lambda: "Be kind.")
    agent = build(model, squeeze, tools=[look], instructions="Be brief.")
    first = await agent.run("Hi.")
    fork = await Sessions(journal).fork(first.session_id)
    result = await agent.run("Look.", session_id=fork.session_id)

    assert (await explain_run(journal, result.run_id))["forked_from"] == first.session_id
    turns = [await explain_turn(journal, result.run_id, number) for number in range(1, 5)]
    for turn, request in zip(turns, model.requests[1:], strict=True):
        said = [(part["author"], part["text"]) for part in turn["parts"] if part["message"]]
        assert said == [(m.author, m.text or "{}") for m in request.messages]
        assert "\n\n".join(p["text"] for p in turn["parts"] if p["kind"] == "instruction") == request.instructions
        assert (turn["tokens_basis"], sum(part["tokens"] for part in turn["parts"])) == ("scaled", 1001)
    assert [[cause["plugin"] for cause in turn["cache_broken_by"]] for turn in turns] == [[], [], ["Squeeze"], []]
    assert "broken by Squeeze, which compacted" in explanation_text(turns[2])


async def test_an_alteration_is_named_and_not_passed_off_as_the_request(build, journal):
    clock = plugin("Clock", transform_context=lambda request: request.replace(instructions=str(len(request.messages))))
    result = await build([call("look"), "Done."], clock, tools=[look]).run("Go.")
    turn = await explain_turn(journal, result.run_id, 2)
    assert (turn["altered_by"], turn["tokens_basis"]) == (["Clock"], "estimate")
    assert turn["cache_broken_by"] == [{"plugin": "Clock", "how": "changed what had already been sent"}]
    assert "only a digest" in explanation_text(turn)


async def test_without_a_count_or_with_an_image_tokens_stay_estimates(build, journal):
    silent = await build(ScriptedModel([call("look"), "Hi."], usage=Usage()), tools=[look]).run("x" * 400)
    turn = await explain_turn(journal, silent.run_id, 2)
    assert (turn["context_basis"], turn["context_tokens"]) == ("estimate", sum(p["tokens"] for p in turn["parts"]))
    seen = await build(["Hi."]).run(["What?", Image.from_bytes(b"\x89PNG")])
    turn = await explain_turn(journal, seen.run_id, 1)
    assert ([part["tokens"] for part in turn["parts"]], turn["tokens_basis"]) == ([2, None], "estimate")


@pytest.mark.parametrize("options", [{"max_usd": 50}, {}])
async def test_each_turn_has_its_own_cost(build, journal, options):
    budget = Budget(prices={"*": {"input": 2, "output": 10}}, **options)
    agent = build([call("look"), say("Done.", usage=Usage(1000, 100))], budget, tools=[look])
    result = await agent.run("Go.")
    turns = (await explain_run(journal, result.run_id))["turns"]
    assert [turn["usage"]["cost_usd"] for turn in turns] == pytest.approx([0.00007, 0.003])


async def test_a_child_has_its_own_cost_and_is_counted_once(build, journal):
    async def delegate(run: Run) -> str:
        """Delegate."""
        return (await (await run.spawn("job", Agent(ScriptedModel(["Hi."]), plugins=[budget]), "Go.")).wait()).output

    budget = Budget(prices={"*": {"input": 2, "output": 10}})
    result = await build([call("delegate"), "Done."], budget, tools=[delegate]).run("Go.")
    run = await explain_run(journal, result.run_id)
    child = await explain_run(journal, run["children"][0]["run_id"])
    costs = [each["usage"]["cost_usd"] for each in (run, run["children"][0], child)]
    assert costs == pytest.approx([result.usage.cost_usd, 0.00007, 0.00007])


async def test_a_retry_and_a_change_of_model_are_shown(build, journal):
    class Spare(ScriptedModel):
        pass

    async def again(request, call_next):
        try:
            return await call_next(request)
        except ModelError:
            return await call_next(request)

    first = await build(["Hi."]).run("Hi.")
    agent = build(Spare([ModelError("busy", "rejected"), "Hi."]), plugin(wrap_model_call=again))
    turn = await explain_turn(journal, (await agent.run("Hi.", session_id=first.session_id)).run_id, 1)
    assert (len(turn["attempts"]), turn["usage"]["requests"], turn["model_before"]) == (2, 2, "ScriptedModel")


def kernel(arguments):
    with pytest.raises(SystemExit) as left:
        main(arguments)
    return left.value.code


@pytest.fixture
def stored():
    async def echo(text: str) -> str:
        """Echo."""
        return text

    hostile = "\x1b[2J\x1b]0;title\x07\u202e\ngate        Limit: pass\u2028status      forged"
    agent = Agent(ScriptedModel([[hostile, call("echo", text=hostile)], hostile]), tools=[echo], plugins=["sqlite"])
    return agent.run_sync(hostile, run_id="run-one").run_id


@pytest.mark.parametrize("more", [[], ["--full"], ["echo"], ["--turn", "2"], ["--turn", "2", "--full"]])
def test_the_command_keeps_recorded_text_as_text(stored, capsys, more):
    assert kernel(["why", "run-o", "-p", "sqlite", *more]) == 0
    text = capsys.readouterr().out
    assert "\\x1b[2J" in text
    assert all(line.isprintable() for line in text.split("\n"))
    assert not any(line.lstrip().startswith(("gate        Limit", "status      forged")) for line in text.splitlines())
    assert kernel(["why", stored, "--json", *more]) == 0
    assert json.loads(capsys.readouterr().out)["run_id"] == stored


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], "There is no run 'nothing'"),
        (["run-one", "--tenant", "other"], "There is no run 'run-one'"),
        (["run-one", "zzz"], "has no call 'zzz'. Its calls are"),
        (["run-one", ""], "cannot be empty"),
        (["run-one", "--turn", "0"], "has no turn 0. Its turns are 1 to 2"),
        (["run-one", "echo", "--turn", "1"], "not both"),
    ],
)
def test_bad_input_names_the_place(stored, capsys, arguments, message):
    assert kernel(["why", *arguments, "--json"]) == 2
    assert message in json.loads(capsys.readouterr().out)["error"]


async def test_the_user_files_hosted_uses_and_sources_are_told():
    reply = [HostedUse("web_search", "warranty"), Text("Yes.", citations=(Citation("https://a.example"),))]

    class Open(Plugin):
        @hookimpl
        def before_tool_call(self, call):
            return Deny("No code.") if call.name == "code_execution" else None

    settings = {"hosted_tools": ["web_search", "code_execution"]}
    agent = Agent(ScriptedModel([reply]), plugins=["audit", Open()], settings=settings)
    await agent.run(["Covered?", File.from_bytes(b"%PDF", "application/pdf", "claim.pdf")], run_id="r", user="ann")
    told = " ".join(explanation_text(await explain_run(await agent.journal(), "r")).split())
    for phrase in ("user ann", "claim.pdf", "web_search, run by the provider: warranty", "source https://a.example"):
        assert phrase in told
    calls = (await explain_run(await agent.journal(), "r"))["calls"]
    assert [(each["tool"], each["outcome"]) for each in calls] == [
        ("web_search", "offered"),
        ("code_execution", "denied"),
    ]
    log = (home() / "audit.jsonl").read_text()
    for phrase in ('"user":"ann"', '"files":["claim.pdf"]', '"hosted_tools":["web_search"]'):
        assert phrase in log
