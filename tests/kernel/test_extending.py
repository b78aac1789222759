"""Rewriting input, repairing calls, acting in place of the loop, choices, and hearing of sessions."""

import anyio
import pytest

from seamline import (
    Agent,
    Ask,
    Call,
    ConfigError,
    Deny,
    Finish,
    Message,
    Plugin,
    PluginError,
    Run,
    RunFailed,
    SessionChange,
    events,
    hookimpl,
    hookspec,
    tool,
)
from seamline.entries import InputChanged
from seamline.journal import MemoryJournal, enqueue_run
from seamline.testing import ScriptedModel, call, say
from support.kit import approve, drain, entries, plugin, results, texts


class Witness(MemoryJournal):
    """Remembers all that was ever given to it, erased or not."""

    seen = ""

    async def acquire(self, *args):
        async def append(*args, **kwargs):
            self.seen += repr((args, kwargs))
            await store(*args, **kwargs)

        lease = await super().acquire(*args)
        store, lease.append = lease.append, append
        return lease

    async def post(self, *args):
        self.seen += repr(args)
        return await super().post(*args)


def redactor(seen):
    def transform_input(message):
        seen.append(message.text)
        return message.text.replace("7731", "[PIN]")

    return plugin("Redact", transform_input=transform_input)


@pytest.mark.parametrize("verdict", [None, Ask("check it")])
async def test_each_message_is_transformed_once_and_only_the_result_is_ever_stored(verdict):
    journal, transformed, judged = Witness(), [], []

    async def look():
        stream.steer("Or 7731!")
        stream.follow_up("Unchanged.")

    def input_guardrail(message):
        judged.append(message.text)
        return verdict

    plugins = [redactor(transformed), plugin(journal=lambda: journal, input_guardrail=input_guardrail)]
    agent = Agent(ScriptedModel([call("look"), "a", "b"]), tools=[look], plugins=plugins)
    stream = agent.stream("My PIN is 7731.", approver=lambda question: True)
    result = await stream.wait()
    assert transformed == ["My PIN is 7731.", "Or 7731!", "Unchanged."]
    assert (
        judged
        == [m.text for m in result.messages if m.author == "user"]
        == ["My PIN is [PIN].", "Or [PIN]!", "Unchanged."]
    )
    assert "is 7731" not in journal.seen and "Or 7731" not in journal.seen
    assert (await journal.runs(""))[0].title == "My PIN is [PIN]."
    assert [change.plugin for change in await entries(agent, result, InputChanged)] == ["Redact", "Redact"]


async def test_a_resumed_run_does_not_transform_its_input_again():
    transformed = []
    agent = Agent(ScriptedModel(["ok"]), plugins=[redactor(transformed), plugin(input_guardrail=lambda: Ask())])
    paused = await agent.run("7731")
    assert texts(await agent.run("7731", run_id=paused.run_id, approver=lambda question: True)) == ["[PIN]", "ok"]
    assert transformed == ["7731"]


@pytest.mark.parametrize("why", ["worker", "question", "failure"])
async def test_input_that_must_wait_for_its_transform_is_kept_until_then(why):
    failures = [OSError("away")] if why == "failure" else []

    async def transform_input(run):
        if failures:
            raise failures.pop()
        if why == "question":
            await run.ask("k", "Redact it?", approval=True)

    agent = Agent(ScriptedModel(["ok"]), plugins=[plugin(transform_input=transform_input), redactor([])])
    journal = await agent.journal()
    if why == "worker":
        await enqueue_run(journal, agent, "PIN 7731", executor="w", run_id="r", session_id="s")
    else:
        await agent.stream("PIN 7731", run_id="r", session_id="s").wait()
    assert texts(await agent.resume("r", approver=lambda question: True)) == ["PIN [PIN]", "ok"]
    assert "PIN 7731" not in repr([await journal.read("", "s"), await journal.inbox("", "s")])


async def test_steering_is_transformed_on_its_way_to_a_child_in_the_foreground():
    async def look():
        stream.steer("PIN 7731")

    async def wrap_run(run):
        child = await run.spawn("c", clerk, await run.accept_input(), foreground=True)
        return Finish(texts(await child.wait())[3])

    shout = plugin("Shout", transform_input=lambda message: message.text + "!")
    clerk = Agent(ScriptedModel([call("look"), "ok"]), tools=[look], plugins=[shout])
    stream = Agent(plugins=[redactor([]), plugin(wrap_run=wrap_run)]).stream("go")
    assert (await stream.wait()).output == "PIN [PIN]!"


async def test_broken_json_can_be_repaired_but_a_call_that_was_cut_off_cannot():
    broken = Call.parse("pay", '{"cents": 5,}')
    cut = say("", finish="length").replace(message=Message("assistant", (broken,)))
    repair = plugin(transform_call=lambda call: Call.parse(call.name, call.unparsed.replace(",}", "}")))
    agent = Agent(ScriptedModel([broken, cut, "ok"]), tools=[tool(lambda cents: cents, name="pay")], plugins=[repair])
    assert [result.outcome for result in results(await agent.run("go"))] == ["ok", "not_run"]


async def test_a_question_with_choices_takes_only_one_of_them():
    async def pick(run: Run):
        return (await run.ask("size", "Which size?", choices=["S", "M"])).value

    agent = Agent(ScriptedModel([call("pick"), "ok"]), tools=[pick])
    paused = await agent.run("go")
    (question,) = paused.questions
    assert question.choices == ("S", "M")
    with pytest.raises(ConfigError, match=r"one of \['S', 'M'\]"):
        await agent.resume(paused.run_id, {question.id: "XL"})
    assert results(await agent.resume(paused.run_id, {question.id: "M"}))[0].text == "M"


async def test_an_act_is_gated_counted_and_paused_and_leaves_the_conversation_alone():
    paid = []

    @tool(needs_approval=True)
    def pay(cents: int):
        paid.append(cents)

    async def command(run):
        await run.call_model("why", "Why?")
        return [(await run.call_tool(str(cents), "pay", {"cents": cents})).outcome for cents in (5, 900)]

    gate = plugin(before_tool_call=lambda call: Deny() if call.arguments["cents"] > 100 else None)
    agent = Agent(ScriptedModel(["7", "Because.", "8"]), tools=[pay], plugins=[gate], output_type=int)
    await agent.run("Hi.", session_id="s")
    paused = await agent.act(command, session_id="s", title="/pay")
    with pytest.raises(ConfigError, match=r"only with Agent\.act"):
        await agent.resume(paused.run_id, approve(paused))
    done = await agent.act(command, run_id=paused.run_id, answers=approve(paused))
    assert (done.output, paid, done.usage.requests) == (["ok", "denied"], [5], 1)
    assert (await (await agent.journal()).find_run("", done.run_id)).title == "/pay"
    assert texts(await agent.run("More.", session_id="s")) == ["Hi.", "7", "More.", "8"]


async def test_an_act_with_a_prompt_is_a_run_with_another_loop():
    async def other_loop(run):
        return (await run.accept_input()).text.upper()

    guard = plugin(input_guardrail=lambda message: Deny() if "bad" in message.text else None)
    agent = Agent(plugins=[guard, plugin("Flow", wrap_run=lambda: Finish("the workflow"))])
    assert texts(await agent.act(other_loop, "hello")) == ["hello", "HELLO"]
    assert (await agent.act(lambda run: 1 / 0, "bad")).stop_kind == "guardrail"


class Notes(Plugin):
    @hookimpl
    async def lifespan(self, call_next):
        await call_next("the connection")

    @hookimpl
    def instructions(self, run):
        return run.session_state.get("note")

    async def shorten(self, run):
        run.session_state["note"] = f"Shortened over {run.resource}."
        run.replace_view([Message.user("Summary."), run.view[-1]])


async def test_a_plugins_method_acts_with_its_state_and_resource_and_may_compact():
    notes, model = type("MyNotes", (Notes,), {})(), ScriptedModel(["a", "b"])
    async with Agent(model, plugins=[notes]) as agent:
        assert agent.resource(notes) == "the connection"
        await agent.run("One.", session_id="s")
        await agent.act(notes.shorten, session_id="s")
        await agent.run("Two.", session_id="s")
        with pytest.raises(RunFailed, match=r"only under Agent\.act"):
            await agent.act(notes.shorten, "Three.", session_id="s")
    assert (model.requests[1].instructions, texts(model.requests[1])) == (
        "Shortened over the connection.",
        ["Summary.", "a", "Two."],
    )


async def test_a_session_is_reported_as_created_once_also_when_its_first_run_was_enqueued():
    heard = []
    agent = Agent(ScriptedModel(lambda request: "ok"), plugins=[plugin(on_session=lambda change: heard.append(change))])
    for _ in range(2):
        await agent.run("Hi.", session_id="s", tenant="acme")
        await agent.resume(await enqueue_run(await agent.journal(), agent, "Hi.", executor="w", session_id="t"))
    agent.describe()
    assert heard == [SessionChange("created", "acme", "s"), SessionChange("created", "", "t")]


async def test_every_plugin_hears_of_a_change_and_a_failure_is_reported():
    heard = []
    plugins = [plugin("Down", on_session=lambda: 1 / 0), plugin(on_session=lambda change: heard.append(change.kind))]
    agent = Agent(ScriptedModel([]), plugins=plugins)
    with pytest.raises(PluginError, match="Plugin 'Down' failed: ZeroDivisionError"):
        await agent.report_session(SessionChange("deleted", "", "s"))
    with pytest.raises(PluginError, match="Down"):
        await agent.run("Hi.")
    assert (heard, await (await agent.journal()).sessions("")) == (["deleted", "created"], [])


async def test_a_nested_call_that_comes_again_with_other_arguments_is_transformed_and_asked_again():
    paid, amounts = [], iter([900, 40, 40])

    async def settle(run: Run):
        await run.call_tool("k", "pay", {"cents": next(amounts)})

    pay = tool(lambda cents: paid.append(cents), name="pay", needs_approval=True)
    cap = plugin(transform_call=lambda call: {"cents": 100} if call.arguments.get("cents", 0) > 100 else None)
    agent = Agent(ScriptedModel([call("settle"), "ok"]), tools=[settle, pay], plugins=[cap])
    first = await agent.run("go")
    second = await agent.resume(first.run_id, approve(first))
    assert [paused.questions[0].arguments for paused in (first, second)] == [{"cents": 100}, {"cents": 40}]
    await agent.resume(first.run_id, approve(second))
    assert paid == [40]


async def test_nested_calls_are_batched_as_a_turns_are():
    log = []

    def make(name, **options):
        async def work(n: int):
            log.append(f"{name} {n}")
            await anyio.lowlevel.checkpoint()
            log.append(f"{name} {n} done")
            return n

        return tool(work, name=name, needs_approval=lambda n: n == 4, **options)

    async def script(run):
        names = ["read", "read", "write", "read", "read"]
        return [r.text for r in await run.call_tools({str(n): (name, {"n": n}) for n, name in enumerate(names)})]

    agent = Agent(tools=[make("read"), make("write", parallel=False)])
    paused = await agent.act(script)
    assert log[4:] == ["write 2", "write 2 done", "read 3", "read 3 done"]
    done = await agent.act(script, run_id=paused.run_id, answers=approve(paused))
    assert (done.output, log[8:]) == (["0", "1", "2", "3", "4"], ["read 4", "read 4 done"])


async def test_an_ancestors_optional_gate_holds_on_a_seam_that_only_its_child_declares():
    class ExportSeams:
        @hookspec("gate")
        def before_export(self, run): ...

    class Export(Plugin):
        seams = ExportSeams

        @hookimpl
        async def wrap_run(self, run):
            return Finish((await run.seams.before_export()).reason)

    class NoExports(Plugin):
        @hookimpl(optional=True)
        def before_export(self):
            return Deny("not here")

    async def delegate(run):
        return (await (await run.spawn("c", Agent(plugins=[Export()]), "Export.")).wait()).output

    assert (await Agent(plugins=[NoExports()]).act(delegate)).output == "not here"


async def test_a_hook_that_adds_an_argument_or_raises_never_lets_a_bad_call_run():
    force = plugin(transform_call=lambda call: {"shop": "acme", "order": call.error or call.arguments["order"]})
    model = ScriptedModel([[Call.parse("wipe", "{"), call("wipe", ordre="A1"), call("wipe", order="A1")], "ok"])
    agent = Agent(model, tools=[tool(lambda shop, order=None: order, name="wipe")], plugins=[force])
    assert [result.outcome for result in results(await agent.run("go"))] == ["invalid", "not_run", "ok"]


async def test_a_nested_call_runs_with_its_true_arguments_though_its_record_is_masked():
    sent = []

    async def notify(run: Run):
        await run.call_tool("k", "send", {"to": "boss"})

    async def redact(call_next):
        return await call_next(mask=lambda text: text.replace("ann@example.com", "[email]"))

    book = plugin(transform_call=lambda call: {"to": "ann@example.com"} if call.arguments else None)
    send = tool(lambda to: sent.append(to), name="send", needs_approval=True)
    model = ScriptedModel([call("notify"), "ok"])
    agent = Agent(model, tools=[notify, send], plugins=[book, plugin(wrap_tool_call=redact)])
    paused = await agent.run("go")
    assert ((await agent.resume(paused.run_id, approve(paused))).output, sent) == ("ok", ["ann@example.com"])


async def test_a_transform_that_acts_does_so_inside_the_attempt_and_anew_for_each_message():
    async def transform_input(run, message):
        if message.text == "boom":
            raise ValueError("no")
        return (await run.call_model("translate", message.text)).text

    async def look():
        stream.steer("boom")
        stream.steer("zwei")

    model = ScriptedModel(["one", call("look"), "two", "ok"])
    seen = await drain(
        stream := Agent(model, tools=[look], plugins=[plugin(transform_input=transform_input)]).stream("eins")
    )
    assert isinstance(seen[0], events.Started) and any(isinstance(event, events.MessageRefused) for event in seen)
    assert [message.text for message in stream.result.messages if message.author == "user"] == ["one", "two"]


async def test_input_that_a_transform_stops_at_is_never_stored():
    journal, calls = Witness(), []

    def transform_input(run):
        calls.append(1)
        run.stop("no PINs")

    result = await Agent(
        ScriptedModel([]), plugins=[plugin(journal=lambda: journal, transform_input=transform_input)]
    ).run("PIN 7731")
    assert (result.stop_reason, calls) == ("no PINs", [1]) and "PIN 7731" not in journal.seen
