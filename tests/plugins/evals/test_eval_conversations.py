"""Cases of several turns, scripted answers, expected outputs, scores, and checks on who ran."""

import json

import pytest

from plugins.graph.test_graph_flow import graph
from seamline import Agent, Answer, ConfigError, Deny, Run, tool
from seamline.testing import ScriptedModel, call
from seamline_evals import Case, Scripted, Turn, checks, evaluate, load_cases
from seamline_graph import Approval
from seamline_subagents import Subagents

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@tool(needs_approval=True)
def refund(cents: int, run: Run) -> str:
    return f"refunded {cents} to {run.user}"


@tool(external=True)
def locate() -> dict: ...


@tool
async def confirm(run: Run) -> str:
    return str((await run.ask("order", "Which order?")).value)


def clerk(request):
    """Calls the tool that the user names, and repeats its result."""
    last = request.messages[-1]
    if last.result:
        return last.text.splitlines()[0] if last.is_error else last.text
    if last.text in ("refund", "locate", "confirm"):
        return call(last.text, **({"cents": 90} if last.text == "refund" else {}))
    return f"{len(request.messages)} messages, {len(last.parts)} parts"


SHOP = Agent(ScriptedModel(clerk), tools=[refund, locate, confirm])


async def sample_of(case, agent=SHOP):
    return (await evaluate(agent, [case])).cases[0].samples[0]


async def test_a_conversation_from_yaml_with_every_kind_of_answer(tmp_path):
    (tmp_path / "note.txt").write_text("hello")
    (tmp_path / "cases.yaml").write_text("""
- name: all
  user: ann
  answers:
    - {tool: locate, result: {city: Oslo}}
  turns:
    - prompt: look
      attachments: note.txt
      expected: 1 messages, 2 parts
    - prompt: refund
      answers: [{tool: refund, arguments: {cents: 5}}]
      checks: [{contains: refunded 5 to ann}, {tool_called: refund, arguments: {cents: 5}}]
    - locate
    - {prompt: confirm, answers: [no], expected: no}
    - {prompt: refund, answers: [no], checks: [{tool_not_called: refund}]}
    - {prompt: refund, status: paused}
    - {prompt: refund, answers: [{deny: too much}], expected: "Denied by eval: too much"}
  checks:
    - {tool_order: [refund, locate, confirm], exactly: true}
""")
    sample = await sample_of(load_cases(tmp_path / "cases.yaml")[0])
    assert (sample.outcome, sample.reason) == ("passed", "")
    assert sample.earlier_outputs[2] == '{"city": "Oslo"}' and sample.usage.requests == 12


async def test_each_sample_has_the_answers_anew_and_approve_answers_the_rest():
    turns = [Turn("refund", expected="Denied by eval: no"), Turn("refund", expected="refunded 90 to ")]
    case = Case("a", turns=turns, answers=[Scripted(Deny("no"), question="NEEDS approval")], approve=True, samples=3)
    assert (await evaluate(SHOP, [case])).cases[0].passes == 3


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("a", "hi", answers=[True]), "No question asked for the answer True."),
        (Case("a", turns=["refund", "hi"]), "turn 1: The run is paused, not completed: refund needs approval"),
        (Case("a", "locate", answers=[Scripted(Answer(result={}), tool="other")], approve=True), "is paused"),
        (Case("a", turns=[Turn("hi", expected="no"), "hi"]), "turn 1: equals 'no': the answer is '1 messages"),
        (
            Case(
                "a", turns=["confirm", "refund"], answers=["A", True], checks=checks.tool_order(["refund", "confirm"])
            ),
            "these ran: confirm, refund",
        ),
    ],
)
async def test_a_sample_that_goes_otherwise_says_where(case, reason):
    sample = await sample_of(case)
    assert sample.outcome == "failed" and reason in sample.reason


def test_a_case_that_cannot_be_is_refused():
    for build in (lambda: Case("a"), lambda: Case("a", "x", turns=["y"]), lambda: Case("a", "x", answers=[3])):
        with pytest.raises(ConfigError):
            build()


async def test_which_agent_ran_and_answered():
    billing = Agent(ScriptedModel(lambda request: "paid"), name="billing")
    members = Subagents(agents={"scout": Agent(ScriptedModel(["seen"]), name="scout")}, handoffs={"billing": billing})
    model = ScriptedModel([call("scout", task="look"), "hello", call("transfer_to_billing")])
    desk = Agent(model, name="desk", plugins=[members])
    turns = [
        Turn("hi", [checks.agent_ran("scout"), checks.answered_by("desk"), checks.agent_ran("billing", times=0)]),
        Turn("pay", [checks.answered_by("billing")]),
        Turn("thanks", [checks.answered_by("billing")]),
    ]
    case = Case("a", turns=turns, checks=[checks.agent_order(["scout", "billing"]), checks.answered_by("desk")])
    assert (await sample_of(case, desk)).reason == "answered_by 'desk': billing did"


async def test_which_nodes_ran():
    flow = graph("a", "small", output="n")
    flow.node("ask", Approval("{n}?"), edit=["n"])
    flow.edge("a", "ask", when=lambda state: state.n > 5, otherwise="small").edge("ask", flow.node("sub", graph("x")))
    listed = [checks.node_order(["a", "ask", "sub/x", "sub"], exactly=True), checks.node_ran("small")]
    case = Case("a", {"n": 9}, listed, answers=[Answer(True, arguments={"n": 7})], expected=7)
    assert (await sample_of(case, flow.as_agent())).reason == "node_ran 'small': these ran: a, ask, sub/x, sub"


async def test_scores_are_averaged_by_case_tag_and_report():
    def overlap(sample):
        return len(set(sample.text) & set(sample.expected)) / len(sample.expected)

    length = checks.score(lambda sample: len(sample.text), at_least=2, name="length")
    cases = [
        Case(name, name, [overlap, length], expected="ab", match="none", tags=tags)
        for name, tags in [("ab", ["easy", "all"]), ("a", "all")]
    ]
    report = await evaluate(Agent(ScriptedModel(lambda request: request.messages[0].text)), cases)
    assert report.scores == {"overlap": 0.75, "length": 1.5}
    assert report.tagged("easy").scores == report.cases[0].scores == {"overlap": 1, "length": 2}
    assert [case.passed for case in report.cases] == [True, False]


async def test_a_judge_sees_the_conversation_and_the_expected_answer_and_may_give_a_score():
    judge = ScriptedModel(['{"reason": "fair", "score": 0.5}'])
    case = Case(
        "a", turns=["x", "y"], expected="z", match="none", checks=checks.judge("Kind.", model=judge, at_least=0.6)
    )
    sample = await sample_of(case)
    assert (sample.outcome, sample.checks[0].score) == ("failed", 0.5)
    assert json.loads(judge.requests[0].messages[0].text) == {
        "earlier": [{"task": "x", "answer": "1 messages, 1 parts"}],
        "task": "y",
        "answer": "3 messages, 1 parts",
        "expected": "z",
    }
    agent = Agent(ScriptedModel(["The capital is Oslo.", '{"reason": "same", "passed": true}']))
    assert (await sample_of(Case("a", "Capital?", expected="Oslo", match="judge"), agent)).outcome == "passed"
