"""A value that comes from elsewhere than a tool or the user's message reaches neither the model nor the store."""

import pytest

from seamline import Agent, Answer, ConfigError, Continue, Deny, Message, Run, ToolResult, tool
from seamline.journal import answer_run
from seamline.testing import ScriptedModel, call
from seamline_evals import RecordedRun, replay
from seamline_secrets import Secret, Secrets
from seamline_sessions import AskHuman
from support.kit import plugin

VALUE = "tok_9fQ2xLmV7rTzK4"
SAID, MASKED = f"Use {VALUE}.", "Use __secret_api__."


def secrets(value=VALUE):
    return Secrets(vault={"api": Secret(value=value, tools=["send"])})


def send(token: str = "") -> str:
    return "sent"


async def assert_hidden(agent, model, result):
    journal = await agent.journal()
    sessions = {run.session_id for run in await journal.runs("")} | {result.session_id}
    stored = [[await journal.read("", each), await journal.inbox("", each)] for each in sessions]
    sent = repr([(request.instructions, list(request.messages)) for request in model.requests])
    assert result.status == "completed"
    assert MASKED in sent
    assert VALUE not in sent
    assert VALUE not in repr(stored)


def add_context(request):
    return request.replace(messages=[*request.messages, Message.user(SAID)])


async def add_to_result(call_next):
    return ToolResult.of(f"{(await call_next()).text} {SAID}")


@pytest.mark.parametrize(
    "hooks",
    [
        {"instructions": lambda: SAID},
        {"before_tool_call": lambda run: run.add_message(SAID)},
        {"before_tool_call": lambda: Deny(SAID)},
        {"turn_end": lambda turn: Continue(SAID) if turn.number == 1 else None},
        {"transform_context": add_context},
        {"transform_context": lambda request: request.replace(instructions=SAID)},
        {"wrap_tool_call": add_to_result},
    ],
)
async def test_what_a_plugin_says_is_masked(hooks):
    model = ScriptedModel([call("send"), "Done."])
    async with Agent(model, tools=[send], plugins=[secrets(), plugin(**hooks)]) as agent:
        await assert_hidden(agent, model, await agent.run("Go."))


async def test_history_is_masked():
    model = ScriptedModel(["Done."])
    async with Agent(model, plugins=[secrets()]) as agent:
        await assert_hidden(agent, model, await agent.run("Go.", history=[Message.user(SAID)]))


async def test_instructions_are_masked_in_a_child_too_and_both_resume():
    model = ScriptedModel([call("delegate"), call("send"), "Sent.", "Done."])
    child = Agent(model, instructions=SAID, tools=[tool(send, needs_approval=True)])

    async def delegate(run: Run):
        return (await (await run.spawn("child", child, SAID)).wait()).output

    async with Agent(model, instructions=SAID, tools=[delegate], plugins=[secrets()]) as agent:
        paused = await agent.run("Go.")
        await assert_hidden(agent, model, await agent.resume(paused.run_id, {paused.questions[0].id: True}))


@pytest.mark.parametrize("way", ["approver", "resume", "stored"])
async def test_an_answer_is_masked_and_may_be_repeated(way):
    model = ScriptedModel([call("ask_human", question="Which key?"), "Done."])
    async with Agent(model, plugins=[secrets(), AskHuman()]) as agent:
        result = await agent.run("Go.", approver=(lambda question: SAID) if way == "approver" else None)
        answers = {question.id: SAID for question in result.questions}
        if way == "stored":
            await answer_run(await agent.journal(), result.run_id, answers)
        result = await agent.resume(result.run_id, answers if way == "resume" else {})
        await answer_run(await agent.journal(), result.run_id, answers)
        assert (await replay(await RecordedRun.read(await agent.journal(), result.run_id), agent)).same
        await assert_hidden(agent, model, result)


async def test_another_answer_conflicts_before_and_after_the_first_is_read():
    model = ScriptedModel([call("ask_human", question="Which?"), "Done."])
    async with Agent(model, plugins=[secrets(), AskHuman()]) as agent:
        paused, journal = await agent.run("Go."), await agent.journal()
        for _ in range(2):
            await answer_run(journal, paused.run_id, {paused.questions[0].id: "Red."})
            with pytest.raises(ConfigError, match="answered differently"):
                await answer_run(journal, paused.run_id, {paused.questions[0].id: "Blue."})
            await agent.resume(paused.run_id)
    assert model.requests[-1].messages[-1].result.text == "Red."


async def test_a_value_that_an_approver_puts_in_reaches_only_the_tool():
    got = []
    sending = tool(lambda token="": got.append(token), name="send", needs_approval=True)
    model = ScriptedModel([call("send", token="wrong"), "Done."])
    agent = Agent(model, tools=[sending], plugins=[secrets()])
    await agent.run("Go.", approver=lambda question: Answer(True, arguments={"token": VALUE}))
    assert got == [VALUE]
    assert VALUE not in repr(list(model.requests[-1].messages))


async def test_a_childs_answer_is_kept_until_the_child_reads_it():
    model = ScriptedModel([call("delegate"), call("ask_human", question="Which key?"), "Got it.", "Done."])
    child = Agent(model, plugins=[AskHuman()])

    async def delegate(run: Run):
        await run.ask("go", "Go on?", approval=True, detail=str(len(attempts) > 1))
        return (await (await run.spawn("child", child, "Ask.")).wait()).output

    attempts = [1]
    async with Agent(model, tools=[delegate], plugins=[secrets()]) as agent:
        result = await agent.run("Go.")
        result = await agent.resume(result.run_id, {result.questions[0].id: True})
        attempts.append(2)  # so the parent pauses again before it reaches the child
        result = await agent.resume(result.run_id, {result.questions[0].id: SAID})
        result = await agent.resume(result.run_id, {result.questions[0].id: True})
        await assert_hidden(agent, model, result)
