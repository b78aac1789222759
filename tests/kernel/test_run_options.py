"""What may differ from run to run: the user, the model, the settings and the history."""

import pytest

from seamline import Agent, Call, ConfigError, Deny, File, Image, Message, Run, Text, ToolResult, WrongUser, tool
from seamline.journal import enqueue_run
from seamline.testing import ScriptedModel, call
from support.kit import approve, plugin, results, texts

pytestmark = pytest.mark.anyio


@tool(needs_approval=True)
async def whoami(run: Run) -> list:
    return [run.user, await run.metadata()]


def echo(request):
    return call("whoami") if request.messages[-1].text == "Who?" else "Hello."


async def test_a_resumed_run_acts_for_its_owner():
    heard = []
    agent = Agent(ScriptedModel(echo), tools=[whoami], plugins=[plugin(on_session=lambda change: heard.append(change))])
    paused = await agent.run("Who?", user="ann", metadata={"plan": "gold"})
    done = await agent.resume(paused.run_id, approve(paused), by="lead")
    assert results(done)[0].text.replace(" ", "") == '["ann",{"plan":"gold"}]'
    later = await agent.run("Hello.", session_id=done.session_id)
    assert (await (await agent.journal()).find_run("", later.run_id)).user == "ann"
    assert [change.user for change in heard] == ["ann"]


async def test_another_user_can_do_nothing_in_the_session():
    agent = Agent(ScriptedModel(echo), tools=[whoami])
    journal = await agent.journal()
    done = await agent.run("Hello.", user="ann")
    paused = await agent.run("Who?", user="ann")
    unowned = await agent.run("Hello.")
    for attempt in [
        lambda: agent.run("Hello.", user="bob", run_id=done.run_id),
        lambda: agent.run("Hello.", user="bob", session_id=unowned.session_id),
        lambda: agent.run("Hi.", user="bob", session_id=paused.session_id, on_paused="deny"),
        lambda: agent.run("Hi.", user="bob", session_id=paused.session_id, on_paused="queue"),
        lambda: agent.resume(paused.run_id, approve(paused), user="bob"),
        lambda: agent.act(lambda run: run.messages, user="bob", session_id=done.session_id),
        lambda: enqueue_run(journal, agent, "Hi.", executor="pool", user="bob", session_id=done.session_id),
    ]:
        with pytest.raises(WrongUser):
            await attempt()
    assert (await agent.resume(paused.run_id, user="ann")).questions == paused.questions


async def test_a_child_and_the_first_hook_see_the_user_and_the_metadata():
    seen = []

    async def look(run):
        seen.append((run.user, await run.metadata()))

    async def work(run):
        await (await run.spawn("child", Agent(plugins=[plugin(instructions=look)]), "Hello.")).wait()

    agent = Agent(ScriptedModel(echo), plugins=[plugin(transform_input=look)])
    await agent.act(work, "Go.", user="ann", metadata={"plan": "gold"})
    assert seen == [("ann", {"plan": "gold"})] * 2


def two_models(**arguments):
    model = ScriptedModel(echo)
    served = plugin(models=lambda: {"house": model})
    return Agent("house:small", tools=[whoami], plugins=[served], **arguments), model


async def test_a_runs_model_and_settings_hold_across_a_pause_and_for_no_other_run():
    agent, model = two_models(settings={"temperature": 0.5, "seed": 1})
    paused = await agent.run("Who?", model="house:large", settings={"seed": 2})
    await agent.clone().resume(paused.run_id, approve(paused))
    await agent.run("Hello.", session_id=paused.session_id)
    sent = [(request.model, request.settings.temperature, request.settings.seed) for request in model.requests]
    assert sent == [("house:large", 0.5, 2), ("house:large", 0.5, 2), ("house:small", 0.5, 1)]
    with pytest.raises(ConfigError, match="other input"):
        await agent.run("Who?", run_id=paused.run_id, model="house:small")


async def test_a_child_with_no_model_gets_the_runs_with_its_settings():
    agent, model = two_models(settings={"temperature": 0.5, "tool_choice": "whoami"})

    async def work(run):
        await run.call_model("side", "Hello.")
        await (await run.spawn("child", Agent(settings={"temperature": 0}), "Hello.")).wait()

    await agent.act(work, model="house:large", settings={"seed": 2})
    side, child = model.requests
    assert (side.model, child.model) == ("house:large", "house:large")
    assert (child.settings.temperature, child.settings.seed, child.settings.tool_choice) == (0, 2, "auto")


@pytest.mark.parametrize(
    "derive",
    [lambda agent: agent, lambda agent: agent.clone(name="side"), lambda agent: agent.with_plugins(plugin())],
)
async def test_what_is_derived_from_a_runs_agent_keeps_the_runs_model_and_settings(derive):
    agent, model = two_models(settings={"temperature": 0.5, "seed": 1})

    async def work(run):
        await derive(run.agent).run("Hello.")
        await derive(run.agent).run("Hello.", settings={"temperature": 0})
        await (await run.spawn("child", derive(run.agent), "Hello.")).wait()

    await agent.act(work, model="house:large", settings={"seed": 2})
    await agent.clone().run("Hello.")
    sent = [(request.model, request.settings.temperature, request.settings.seed) for request in model.requests]
    assert sent == [("house:large", 0.5, 2), ("house:large", 0, 2), ("house:large", 0.5, 2), ("house:small", 0.5, 1)]


async def test_a_clone_keeps_a_provider_that_was_given_as_the_model():
    model = ScriptedModel(["Hello."])
    await Agent(model).act(lambda run: run.agent.clone().run_sync("Hi.").output, settings={"seed": 2})
    assert model.requests[0].settings.seed == 2


async def test_a_runs_model_enables_its_provider():
    agent, _ = two_models()
    done = await agent.act(lambda run: [run.agent.model, "openai" in run.agent.plugins], model="openai:m")
    assert (done.output, "openai" in agent.plugins) == (["openai:m", True], False)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"model": "huose:large"}, "house"),
        ({"model": ScriptedModel([])}, "must be a name"),
        ({"settings": {"temprature": 1}}, "temprature"),
        ({"settings": {"extra": {"api_key": "sk-1"}}}, "credential"),
        ({"user": "a\nb"}, "printable"),
        ({"history": "Hello."}, "list of Message"),
        ({"history": [{"role": "user"}]}, "item 0 is not a Message"),
        ({"history": [Message("assistant", (Call("f", {}, "1"),))]}, "result of call 1"),
    ],
)
async def test_a_bad_option_is_refused_before_anything_is_stored(options, problem):
    agent, _ = two_models()
    with pytest.raises(ConfigError, match=problem):
        await agent.run("Hello.", **options)
    assert not await (await agent.journal()).sessions("")


async def test_a_history_starts_a_session():
    turn = [
        Message.user("Look."),
        Message("assistant", (Call("look", {}, "call_0"),)),
        Message("tool", (ToolResult((Text("Seen."),), call_id="call_0", name="look"),)),
    ]
    heard = []
    model = ScriptedModel(echo)
    watcher = plugin(input_guardrail=lambda: None, on_session=lambda change: heard.append(change.kind))
    agent = Agent(model, plugins=[watcher])
    options = {"history": turn * 2, "user": "ann", "session_id": "moved"}
    await enqueue_run(await agent.journal(), agent, "Hi.", executor="pool", run_id="first", **options)
    await agent.run("Hi.", run_id="first", **options)
    assert texts(model.requests[0]) == ["Look.", "", "Seen."] * 2 + ["Hi."]
    assert heard == ["created"]
    with pytest.raises(ConfigError, match="starts a new session"):
        await agent.run("Again.", **options)


async def test_an_agent_with_a_deps_type_needs_deps():
    with pytest.raises(ConfigError, match="pass deps="):
        await Agent(ScriptedModel(echo), deps_type=dict).run("Hello.")

    def owner(run: Run[dict]) -> str:
        return run.deps["owner"]

    agent = Agent(ScriptedModel([call("owner"), "Done.", "Hello."]), tools=[owner], deps_type=dict | None)
    assert results(await agent.run("Whose?", deps={"owner": "ann"}))[0].text == "ann"
    assert (await agent.run("Hello.")).output == "Hello."


async def test_files_go_in_prompts_and_results(tmp_path):
    (tmp_path / "claim.pdf").write_bytes(b"%PDF-1.7")
    claim = File.from_path(tmp_path / "claim.pdf")
    assert (claim.name, claim.media_type) == ("claim.pdf", "application/pdf")
    model = ScriptedModel([call("fetch"), "Done."])
    await Agent(model, tools=[tool(lambda: ["Here.", claim], name="fetch")]).run(["Covered?", claim])
    prompt, _, result = model.requests[-1].messages
    assert prompt.parts[1] == result.result.content[1] == claim

    for make, problem in [
        (lambda: File.from_path(tmp_path / "gone.pdf"), "Cannot read"),
        (lambda: File.from_bytes(b"", "text/plain"), "empty"),
        (lambda: File.from_bytes(bytes(20_000_001), "text/plain"), "20 MB"),
        (lambda: Message.user([Image(claim.data, "application/pdf")]), "File"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            make()


async def test_attached_text_meets_the_guardrails_and_the_masks():
    attached = File.from_bytes(b"card 4111", "text/plain", "4111.txt")
    guard = plugin(input_guardrail=lambda message: Deny("A card.") if "4111" in message.text else None)
    assert (await Agent(ScriptedModel(echo), plugins=[guard]).run(["Read.", attached])).stop_kind == "guardrail"

    masking = plugin(wrap_tool_call=lambda call_next: call_next(mask=lambda text: text.replace("4111", "*")))
    agent = Agent(
        ScriptedModel([call("read"), "Done."]), tools=[tool(lambda: attached, name="read")], plugins=[masking]
    )
    (file,) = results(await agent.run("Read."))[0].content
    assert (file.plain_text, file.name) == ("card *", "*.txt")
