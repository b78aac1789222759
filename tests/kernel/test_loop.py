import anyio
import pytest

from seamline import (
    Agent,
    Call,
    ConfigError,
    Continue,
    Finish,
    Message,
    ModelError,
    Response,
    Run,
    RunFailed,
    Stop,
    Text,
    Usage,
    tool,
)
from seamline import entries as e
from seamline.journal import fold
from seamline.testing import ScriptedModel, call, say
from support.kit import drain, entries, plugin, results, texts


async def ping():
    return "pong"


async def test_seams_run_in_the_documented_order():
    log = []

    def logs(name):
        return lambda: log.append(name)

    def wraps(name):
        return lambda call_next: log.append(name) or call_next()

    plain = "instructions tools input_guardrail compact transform_context output_guardrail before_tool_call turn_end"
    hooks = {name: logs(name) for name in plain.split()}
    hooks |= {name: wraps(name) for name in ("lifespan", "wrap_run", "wrap_model_call", "wrap_tool_call")}
    await Agent(ScriptedModel([["Looking.", call("ping")], "done"]), tools=[ping], plugins=[plugin(**hooks)]).run("go")
    model_call = ["compact", "transform_context", "wrap_model_call", "output_guardrail"]
    assert log == [
        *["lifespan", "wrap_run", "instructions", "tools", "input_guardrail"],
        *[*model_call, "before_tool_call", "wrap_tool_call", "turn_end"],
        *[*model_call, "turn_end"],
    ]


async def test_instructions_deps_and_settings_reach_the_model():
    async def who(run):
        return f"The user is {run.deps}."

    model = ScriptedModel(["ok"])
    await Agent(model, instructions=["Be brief.", who, lambda: None], settings={"temperature": 0}).run(
        "go", deps="root"
    )
    assert model.requests[0].instructions == "Be brief.\n\nThe user is root."
    assert model.requests[0].settings.temperature == 0


async def test_max_turns_stops_and_a_higher_limit_goes_on():
    agent = Agent(ScriptedModel([call("ping")] * 3 + ["done"]), tools=[ping])
    stopped = await agent.run("go", max_turns=2)
    assert (stopped.status, stopped.stop_reason, stopped.usage.requests) == ("stopped", "max_turns (2) was reached", 2)
    assert (await agent.resume(stopped.run_id, max_turns=9)).output == "done"


async def test_stop_beats_continue_beats_finish():
    finish = plugin("F", turn_end=lambda: Finish("early"))
    go_on = plugin("C", turn_end=lambda turn: Continue("more") if turn.number == 1 else None)
    stop = plugin("S", turn_end=lambda: Stop("enough"))
    assert (await Agent(ScriptedModel(["a"]), plugins=[finish, go_on, stop]).run("go")).stop_reason == "enough"
    result = await Agent(ScriptedModel(["a", "b"]), plugins=[finish, go_on]).run("go")
    assert (result.output, texts(result), result.messages[2].author) == ("early", ["go", "a", "more", "b"], "C")


async def test_no_call_of_a_cut_reply_runs():
    cut = Response(Message("assistant", (call("ping"), Call.parse("ping", '{"a":"b'))), finish="length")
    result = await Agent(ScriptedModel([cut, "done"]), tools=[ping]).run("go")
    assert all(r.is_error and "output limit" in r.text for r in results(result))
    assert [c.arguments for c in result.messages[1].calls] == [{}, {}]


@pytest.mark.parametrize("finish", ["length", "refusal"])
async def test_an_unfinished_answer_stops_the_run(finish):
    agent = Agent(ScriptedModel([say("The total is", finish=finish), "12"]))
    stopped = await agent.run("go")
    assert stopped.status == "stopped"
    assert (await agent.resume(stopped.run_id)).output == "12"


async def test_a_failure_carries_its_result_and_can_be_resumed():
    agent = Agent(ScriptedModel([call("ping"), ModelError("down", "transport"), "done"]), tools=[ping])
    with pytest.raises(RunFailed, match="down") as caught:
        await agent.run("go")
    assert caught.value.__cause__.retryable
    done = await agent.resume(caught.value.result.run_id)
    assert (done.output, len(results(done)), done.usage.requests) == ("done", 1, 3)


async def test_a_failing_hook_is_named():
    with pytest.raises(RunFailed, match=r"ZeroDivisionError.*in turn_end of plugin 'Faulty'"):
        await Agent(ScriptedModel(["a"]), plugins=[plugin("Faulty", turn_end=lambda: 1 / 0)]).run("go")


async def test_surrogates_and_nul_survive_everywhere():
    odd = "a\udc9f\0b"
    agent = Agent(
        ScriptedModel([[odd, call("echo", text=odd)], odd]),
        instructions=odd,
        tools=[tool(lambda text: text + odd, name="echo")],
    )
    result = await agent.run(odd)
    assert result.output == "a\ufffd\0b"
    assert results(result)[0].text == "a\ufffd\0b" * 2
    stored = await entries(agent, result)
    assert [e.Entry.from_json(entry.to_json()) for entry in stored] == stored
    assert "\\udc9f" not in "".join(entry.to_json() for entry in stored)


async def test_retries_are_counted_and_readers_told_to_discard():
    async def retry(request, call_next):
        def abort(event):
            if getattr(event, "text", "") == " wrong":
                raise ModelError("aborted")

        try:
            return await call_next(request, on_delta=abort)
        except ModelError:
            return await call_next()

    events = await drain(
        Agent(ScriptedModel(["quite wrong", "right"]), plugins=[plugin(wrap_model_call=retry)]).stream("go")
    )
    assert [getattr(e, "text", "X") for e in events if e.type in ("text_delta", "discard")] == ["quite", "X", "right"]
    assert events[-1].result.usage == Usage(20, 10, requests=2)


async def test_readers_get_the_text_of_a_reply_that_a_wrapper_made_up():
    cache = plugin(wrap_model_call=lambda: Response(Message("assistant", (Text("cached"),))))
    events = await drain(Agent(ScriptedModel([]), plugins=[cache]).stream("go"))
    assert [event.text for event in events if event.type == "text_delta"] == ["cached"]
    assert events[-1].result.usage == Usage()


@pytest.mark.parametrize(
    "hook",
    [
        {"transform_context": lambda request: request.replace(messages=request.messages[:2])},
        {"wrap_model_call": lambda request, call_next: call_next(request.replace(messages=request.messages[-1:]))},
        {"compact": lambda request: request.messages[-1:]},
    ],
)
async def test_a_malformed_request_names_its_plugin_and_is_not_sent(hook):
    model = ScriptedModel([call("ping"), "done"])
    with pytest.raises(RunFailed, match="Plugin 'Cutter' made a malformed"):
        await Agent(model, tools=[ping], plugins=[plugin("Cutter", **hook)]).run("go")
    assert len(model.requests) == 1


async def test_only_the_plugin_that_changes_the_prefix_is_named_and_stale_reasoning_is_dropped():
    steady = plugin(
        "Steady", transform_context=lambda request: request.replace(instructions=request.instructions + "!")
    )
    clock = plugin(
        "Clock", transform_context=lambda run, request: request.replace(instructions="late") if run.turns >= 2 else None
    )
    model = ScriptedModel([[say("", reasoning="hmm"), call("ping")]] * 3 + ["done"])
    agent = Agent(model, tools=[ping], plugins=[steady, clock])
    result = await agent.run("go")
    assert [entry.plugin for entry in await entries(agent, result, e.PrefixChanged)] == ["Clock"]
    assert [sum(p.type == "reasoning" for m in r.messages for p in m.parts) for r in model.requests] == [0, 1, 0, 1]


async def test_new_instructions_in_a_later_run_are_a_changed_prefix():
    agent = Agent(ScriptedModel(lambda request: "ok"), instructions=lambda run: run.deps)
    for deps in ("a", "a", "b"):
        result = await agent.run("go", session_id="s", deps=deps)
    assert [entry.plugin for entry in await entries(agent, result, e.PrefixChanged)] == ["agent"]


async def test_compaction_on_overflow_changes_the_view_and_rewrites_nothing():
    def compact(request, overflow):
        return [Message.user("summary", author=""), *request.messages[-2:]] if overflow else None

    model = ScriptedModel([call("ping"), call("ping"), ModelError("too long", "overflow"), call("ping"), "done"])
    agent = Agent(model, tools=[ping], plugins=[plugin("Short", compact=compact)])
    result = await agent.run("go")
    assert texts(model.requests[-1]) == ["summary", "", "pong", "", "pong"]
    assert (len(result.messages), model.requests[-1].messages[0].author) == (8, "Short")
    assert (await entries(agent, result, e.Compacted))[0].view[1:] == (3, 4)
    assert fold(await entries(agent, result)).view[:5] == list(model.requests[-1].messages)


async def test_endless_overflow_ends():
    model = ScriptedModel(lambda request: ModelError("too long", "overflow"))
    agent = Agent(model, plugins=[plugin(compact=lambda request, overflow: request.messages if overflow else None)])
    with pytest.raises(RunFailed, match="too long"):
        await agent.run("go")
    assert len(model.requests) == 4


async def test_a_provider_converts_each_message_once():
    converted = []

    def reply(request):
        request.messages.map("wire", lambda message, index: converted.append(index))
        return call("ping") if len(request.messages) < 9 else "done"

    await Agent(ScriptedModel(reply), tools=[ping]).run("go")
    assert converted == list(range(9))


async def test_notes_wait_for_a_turn_and_state_has_two_scopes():
    def turn_end(run: Run):
        run.state["n"] = run.state.get("n", 0) + 1
        run.session_state.setdefault("seen", []).append(run.state["n"])
        run.add_message(f"note {run.session_state['seen']}")

    agent = Agent(ScriptedModel([call("ping"), "a", "b"]), tools=[ping], plugins=[plugin(turn_end=turn_end)])
    await agent.run("one", session_id="s")
    result = await agent.run("two", session_id="s")
    assert texts(result) == ["one", "", "pong", "note [1]", "a", "note [1, 2]", "two", "b"]
    assert fold(await entries(agent, result)).plugin_state == {"Probe": {"seen": [1, 2, 1]}}


async def test_state_without_a_json_form_names_its_plugin():
    with pytest.raises(RunFailed, match="state of plugin 'Probe' has no JSON form"):
        await Agent(ScriptedModel(["a"]), plugins=[plugin(turn_end=lambda run: run.state.update(x=object()))]).run("go")


async def test_concurrent_runs_share_nothing():
    async def remember(run: Run):
        run.state["mine"] = run.deps
        await anyio.sleep(0.01)
        return Finish(run.state["mine"])

    agent, outputs = Agent(ScriptedModel(lambda request: call("remember")), tools=[remember]), {}

    async def one(n):
        outputs[n] = (await agent.run("go", deps=n)).output

    async with anyio.create_task_group() as tasks:
        for n in range(20):
            tasks.start_soon(one, n)
    assert outputs == {n: n for n in range(20)}


async def test_run_sync_works_inside_a_running_loop():
    assert Agent(ScriptedModel(["ok"])).run_sync("go").output == "ok"


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (" ", {}, "empty"),
        (3, {}, "text"),
        ("go", {"session_id": "a\nb"}, "printable"),
        ("go", {"sesion_id": "a"}, "'session_id'"),
    ],
)
async def test_bad_arguments(prompt, options, message):
    with pytest.raises(ConfigError, match=message):
        await Agent(ScriptedModel([])).run(prompt, **options)
