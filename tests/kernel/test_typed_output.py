import json
import subprocess
from dataclasses import dataclass
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from seamline import Agent, ConfigError, Finish, RunFailed, tool
from seamline.testing import ScriptedModel, call, say
from support.kit import approve


class Invoice(BaseModel, strict=True):
    total_cents: int = Field(alias="totalCents", ge=0)
    due: date


@dataclass
class Refusal:
    why: str


class Point(TypedDict):
    x: int


class Tree(BaseModel):
    kids: list["Tree"]


INVOICE = '{"totalCents": 5, "due": "2027-01-02"}'
invoice = Invoice(totalCents=5, due=date(2027, 1, 2))


@pytest.mark.parametrize(
    ("output_type", "reply", "expected"),
    [
        (Invoice, INVOICE, invoice),
        (Invoice, f"Here it is:\n```json\n{INVOICE}\n```", invoice),
        (Refusal, '{"why": "late"}', Refusal("late")),
        (Point, '{"x": 1}', {"x": 1}),
        (Tree, '{"kids": [{"kids": []}]}', Tree(kids=[Tree(kids=[])])),
        (Invoice | Refusal, '{"value": {"why": "late"}}', Refusal("late")),
        (list[int], '{"value": [1, 2]}', [1, 2]),
        (dict[str, int], '{"value": {"value": 1}}', {"value": 1}),
        (int, "7", 7),
        (bool, '{"value": false}', False),
        (Literal["a", "b"], '{"value": "b"}', "b"),
        ({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}, '{"n": 1}', {"n": 1}),
    ],
)
async def test_the_answer_has_its_type_also_when_read_from_the_journal(output_type, reply, expected):
    model = ScriptedModel([reply])
    agent = Agent(model, output_type=output_type)
    assert (await agent.run("go", run_id="r")).output == (await agent.resume("r")).output == expected
    (request,) = model.requests
    assert request.output_schema["type"] == "object" and json.dumps(request.output_schema) in request.instructions


def test_a_recursive_model_is_asked_for_as_it_is():
    model = ScriptedModel(['{"kids": []}'])
    Agent(model).run_sync("go", output_type=Tree)
    assert list(model.requests[0].output_schema["properties"]) == ["kids"]


async def test_one_repair_then_a_failure_that_can_be_resumed():
    model = ScriptedModel(["five", INVOICE.replace("5", "-5"), INVOICE])
    agent = Agent(model, output_type=Invoice)
    with pytest.raises(RunFailed, match="totalCents: Input should be greater"):
        await agent.run("go", run_id="r")
    assert len(model.requests) == 2 and "not JSON" in model.requests[1].messages[-1].text
    assert (await agent.resume("r")).output == invoice


async def test_a_cut_answer_is_stopped_even_if_it_parses():
    assert (await Agent(ScriptedModel([say("12", finish="length")])).run("go", output_type=int)).status == "stopped"


async def test_a_runs_own_type_is_needed_again_on_resume():
    agent = Agent(ScriptedModel([call("pay"), INVOICE]), tools=[tool(lambda: 1, name="pay", needs_approval=True)])
    paused = await agent.run("go", output_type=Invoice)
    with pytest.raises(ConfigError, match="output_type="):
        await agent.resume(paused.run_id, approve(paused))
    assert (await agent.resume(paused.run_id, approve(paused), output_type=Invoice)).output == invoice


async def test_a_tool_that_finishes_the_run_is_held_to_the_type():
    def agent(output):
        submit = tool(lambda: Finish(output), name="submit")
        return Agent(ScriptedModel([call("submit")]), tools=[submit], output_type=Invoice)

    assert (await agent(invoice).run("go")).output == invoice
    with pytest.raises(RunFailed, match="does not fit"):
        await agent("text").run("go")


def test_a_type_with_no_json_form_is_refused():
    with pytest.raises(ConfigError, match="no JSON form"):
        Agent(ScriptedModel([]), output_type=subprocess.Popen)
