import anyio
import pytest

from seamline import Agent, Answer, Ask, ConfigError, Deny, NoOutput, Run, RunFailed, ToolResult, tool
from seamline import entries as e
from seamline.testing import ScriptedModel, call, say
from support.kit import approve, drain, entries, plugin, results, texts


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(paid):
    def make(*plugins, script=None, **options):
        async def refund(cents: int):
            paid.append(cents)
            return "refunded"

        model = ScriptedModel(script or [call("refund", cents=20), "done"])
        return Agent(model, tools=[tool(refund, **options)], plugins=plugins)

    return make


def raises():
    raise RuntimeError("down")


def mutates(call):
    call.arguments["cents"] = 1


@pytest.mark.parametrize(
    ("gate", "told"),
    [
        (lambda: Deny("too much"), "too much"),
        (raises, "RuntimeError: down"),
        (lambda: False, "False"),
        (mutates, "read-only"),
    ],
)
async def test_a_gate_that_denies_or_misbehaves_beats_ask_and_any_approver(shop, paid, gate, told):
    agent = shop(plugin("Asks", before_tool_call=lambda: Ask("sure?")), plugin("Limit", before_tool_call=gate))
    result = await agent.run("go", approver=lambda question: True)
    assert paid == []
    assert results(result)[0].text.startswith("Denied by Limit") and told in results(result)[0].text
    (judged,) = await entries(agent, result, e.Judged)
    assert [(o.plugin, o.verdict) for o in judged.objections] == [("Asks", "ask"), ("Limit", "deny")]


async def test_pause_approve_resume_runs_the_stored_call_once(shop, paid):
    agent = shop(needs_approval=True)
    paused = await agent.run("go")
    (question,) = paused.questions
    assert (paused.status, question.tool, question.arguments, paid) == ("paused", "refund", {"cents": 20}, [])
    with pytest.raises(NoOutput, match="paused"):
        _ = paused.output
    assert (await agent.resume(paused.run_id)).questions == paused.questions
    for _ in range(2):
        done = await agent.resume(paused.run_id, {question.id: True}, by="ops")
        assert (done.output, paid, done.usage.requests) == ("done", [20], 2)
    assert [answered.answer.by for answered in await entries(agent, done, e.Answered)] == ["ops"]
    with pytest.raises(ConfigError, match="already approved by ops"):
        await agent.resume(paused.run_id, {question.id: False})


@pytest.mark.parametrize("answer", ["no", "yes", 1, None])
async def test_only_true_approves(shop, paid, answer):
    agent = shop(needs_approval=True)
    paused = await agent.run("go")
    with pytest.raises(ConfigError, match="takes True"):
        await agent.resume(paused.run_id, {paused.questions[0].id: answer})
    assert paid == []
    assert (await agent.resume(paused.run_id, approve(paused))).output == "done"


async def test_a_denial_and_its_reason_become_the_result_even_if_the_gate_stops_asking(shop, paid):
    verdicts = [Ask("sure?")]
    agent = shop(plugin(before_tool_call=lambda: verdicts.pop() if verdicts else None))
    paused = await agent.run("go")
    done = await agent.resume(paused.run_id, {paused.questions[0].id: Deny("wrong order")}, by="ops")
    assert (results(done)[0].text, paid) == ("Denied by ops: wrong order", [])


@pytest.mark.parametrize(("later", "status"), [(Deny("closed"), "completed"), (Ask("sure?", "another diff"), "paused")])
async def test_an_old_approval_yields_to_a_new_deny_or_a_changed_detail(shop, paid, later, status):
    verdicts = [later, Ask("sure?", "a diff")]
    agent = shop(plugin(before_tool_call=lambda: verdicts.pop()))
    paused = await agent.run("go")
    assert (await agent.resume(paused.run_id, approve(paused))).status == status
    assert paid == []


async def test_each_call_is_asked_about_separately_whatever_id_the_server_gave(shop, paid):
    script = [call("refund", cents=n).replace(id="call_0") for n in (1, 2)]
    asked = []
    await shop(script=[*script, "done"], needs_approval=True).run(
        "go", approver=lambda q: asked.append(q) or len(asked) == 1
    )
    assert [q.arguments["cents"] for q in asked] == [1, 2]
    assert paid == [1]


async def test_a_predicate_decides_and_allowed_calls_do_not_wait(shop, paid):
    script = [[call("refund", cents=900), call("refund", cents=5)], "done"]
    agent = shop(script=script, needs_approval=lambda cents: cents > 100)
    paused = await agent.run("go")
    assert paid == [5]
    await agent.resume(paused.run_id, approve(paused))
    assert paid == [5, 900]


async def test_the_first_answering_hook_wins_and_is_recorded(shop, paid):
    hooks = [plugin("Passes", answer=lambda: None), plugin("Auto", answer=lambda: True), plugin("Late", answer=raises)]
    agent = shop(*hooks, needs_approval=True)
    (answered,) = await entries(agent, await agent.run("go", approver=lambda question: False), e.Answered)
    assert (answered.answer.by, paid) == ("Auto", [20])


async def test_expiry_denies_a_late_approval_and_a_silent_approver(shop, paid):
    gate = plugin(before_tool_call=lambda: Ask("sure?", expires_in=0.2))
    agent = shop(gate)
    paused = await agent.run("go")
    await anyio.sleep(0.25)
    late = await agent.resume(paused.run_id, approve(paused))
    silent = await shop(gate).run("go", approver=lambda question: anyio.sleep_forever())
    assert "expired" in results(late)[0].text and "expired" in results(silent)[0].text
    assert paid == []


async def test_a_wrapper_can_neither_change_a_call_nor_run_it_twice(shop, paid):
    async def twice(call_next):
        await call_next()
        return await call_next()

    async def swaps(call, call_next):
        return await call_next(call.replace(arguments={"cents": 999}))

    assert "second time" in results(await shop(plugin(wrap_tool_call=twice)).run("go"))[0].text
    assert "did not run" in results(await shop(plugin(wrap_tool_call=swaps)).run("go"))[0].text
    assert paid == [20]


async def test_a_wrapper_that_pauses_after_the_tool_does_not_repeat_it(shop, paid):
    async def review(run, call, call_next):
        result = await call_next()
        return result if await run.ask(call.id, "Show it?", approval=True) else ToolResult.of("withheld")

    agent = shop(plugin(wrap_tool_call=review))
    paused = await agent.run("go")
    assert results(await agent.resume(paused.run_id, approve(paused)))[0].text == "refunded"
    assert paid == [20]


@pytest.mark.parametrize("fails", [False, True])
async def test_filled_values_reach_only_the_tool(fails):
    secret, got, seen = 'p@ss "word"', [], []

    def login(run: Run, headers: dict[str, str]):
        got.append(headers["auth"])
        run.progress(f"using {secret}")
        run.record("used", {"with": secret})
        if fails:
            raise ValueError(f"bad {secret}")
        return headers

    vault = plugin("Vault", wrap_tool_call=lambda call_next: call_next(fill={"{{KEY}}": secret}))
    inner = plugin("Inner", wrap_tool_call=lambda call, call_next: seen.append(call) or call_next())
    agent = Agent(
        ScriptedModel([call("login", headers={"auth": "x {{KEY}}"}), "ok"]), tools=[login], plugins=[vault, inner]
    )
    events = await drain(agent.stream("go"))
    assert got == [f"x {secret}"]
    assert "{{KEY}}" in results(events[-1].result)[0].text
    assert "p@ss" not in repr([seen, events, await entries(agent, events[-1].result)])


async def test_denied_input_stops_the_run_and_never_reaches_the_model():
    model = ScriptedModel(["hello"])
    agent = Agent(
        model, plugins=[plugin(input_guardrail=lambda message: Deny("rude") if "#" in message.text else None)]
    )
    stopped = await agent.run("#!", session_id="s")
    assert (stopped.status, stopped.stop_reason) == ("stopped", "Denied by Probe: rude")
    assert (await agent.resume(stopped.run_id)).status == "stopped"
    await agent.run("hi", session_id="s")
    assert [texts(request) for request in model.requests] == [["hi"]]


async def test_denied_steering_is_dropped_and_the_run_goes_on():
    guard = plugin(input_guardrail=lambda message: Deny("rude") if "#" in message.text else None)
    stream = Agent(ScriptedModel(["hello"]), plugins=[guard]).stream("hi")
    stream.steer("#!")
    events = await drain(stream)
    assert "message_refused" in [event.type for event in events]
    assert texts(events[-1].result) == ["hi", "hello"]


async def test_denied_output_is_never_shown_and_its_calls_never_run(shop, paid):
    agent = shop(
        plugin(output_guardrail=lambda: Deny("leak")), script=[[say("4111", reasoning="4111"), call("refund", cents=1)]]
    )
    events = await drain(agent.stream("go"))
    assert (events[-1].result.status, paid) == ("stopped", [])
    assert "4111" not in repr(
        [[getattr(event, "text", getattr(event, "message", "")) for event in events], texts(events[-1].result)]
    )


async def test_held_output_is_released_after_approval_with_no_new_sample():
    agent = Agent(ScriptedModel(["the answer"]), plugins=[plugin(output_guardrail=lambda: Ask("publish?"))])
    paused = await agent.run("go")
    assert (paused.questions[0].detail, texts(paused)) == ("the answer", ["go"])
    events = await drain(agent.resume_stream(paused.run_id, approve(paused)))
    assert [event.text for event in events if event.type == "text_delta"] == ["the answer"]
    assert events[-1].result.output == "the answer"


async def test_typed_output_is_guarded_as_it_is_decoded():
    guard = plugin(output_guardrail=lambda text: Deny("leak") if "secret" in text else None)
    result = await Agent(ScriptedModel([r'{"value": ["\u0073ecret"]}']), plugins=[guard]).run(
        "go", output_type=list[str]
    )
    assert result.status == "stopped"


async def test_always_is_taken_only_where_a_gate_offers_it(shop):
    def remember(run, call, call_next):
        run.state["always"] = any(answer.always for _, answer in run.answers(call.id))
        return call_next()

    def gate(run):
        return None if run.state.get("always") else Ask("sure?", offer="refunds")

    asked, script = [], [call("refund", cents=1), call("refund", cents=2), "done"]

    def always(question):
        asked.append(question.offer)
        return Answer(True, always=True)

    await shop(plugin(before_tool_call=gate, wrap_tool_call=remember), script=script).run("go", approver=always)
    assert asked == ["refunds"]
    with pytest.raises(RunFailed, match="just this once"):
        await shop(needs_approval=True).run("go", approver=always)


async def test_always_is_not_offered_where_another_gate_would_ask_again():
    offering = plugin(before_tool_call=lambda: Ask("sure?", offer="any payment"))
    for needs_approval, offer in [(False, "any payment"), (True, "")]:
        pay = tool(lambda: "paid", name="pay", needs_approval=needs_approval)
        paused = await Agent(ScriptedModel([call("pay")]), tools=[pay], plugins=[offering]).run("go")
        assert paused.questions[0].offer == offer
