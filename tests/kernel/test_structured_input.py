"""Dicts and models as prompts and answers, and what a hook that replaces the loop can read."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from seamline import Agent, Answer, ConfigError, Deny, Finish, Plugin, hookimpl
from seamline.testing import ScriptedModel

pytestmark = pytest.mark.anyio


class Order(BaseModel):
    cents: int


@dataclass
class PlainOrder:
    cents: int


@pytest.mark.parametrize("given", [{"cents": 5}, Order(cents=5), PlainOrder(5)])
async def test_fields_are_json_text_as_a_prompt_and_as_an_answer(given):
    (part,) = (await Agent(ScriptedModel(["ok"])).run(given)).messages[0].parts
    assert (part.text, part.is_json) == ('{"cents": 5}', True)

    async def ask(run):
        text = await run.ask("text", "Which order?")
        edit = await run.ask("edit", "This one?", approval=True, arguments={"cents": 9})
        return [text.value, edit.arguments]

    def approver(question):
        return Answer(True, arguments=given) if question.arguments == {"cents": 9} else given

    assert (await Agent().act(ask, approver=approver)).output == ['{"cents": 5}', {"cents": 5}]


async def test_an_empty_dict_is_a_prompt_and_one_without_a_json_form_is_not():
    assert (await Agent(ScriptedModel(["ok"])).run({})).messages[0].text == "{}"
    with pytest.raises(ConfigError, match="no JSON form"):
        await Agent(ScriptedModel([])).run({"a": object()})


async def test_a_hook_in_place_of_the_loop_reads_steering_through_the_guardrails():
    class Echo(Plugin):
        @hookimpl
        def input_guardrail(self, message):
            return Deny("rude") if message.text == "rude" else None

        @hookimpl
        async def wrap_run(self, run):
            await run.accept_input()
            run.steer("rude")
            run.steer("kind")
            await run.accept_steering()
            return Finish(" ".join(message.text for message in run.messages))

    assert (await Agent(plugins=[Echo()]).run("be")).output == "be kind"
