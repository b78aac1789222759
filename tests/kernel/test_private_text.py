"""Denied text and secrets are in no entry, letter, index or event."""

import itertools
import re

import anyio
import pytest

from seamline import Agent, Answer, Ask, ConfigError, Deny, Finish, JournalError, Message, Run, RunFailed, events, tool
from seamline.entries import Judged
from seamline.journal import Letter, MemoryJournal, answer_run, cancel_run, enqueue_run, fold, inspect_run
from seamline.testing import ScriptedModel, call, say
from support.kit import approve, drain, entries, plugin, results, texts

CARD = "4111 1111 1111 1111"


async def stored(agent):
    """All that the agent's journal holds, as text."""
    journal = await agent.journal()
    found = [*await journal.runs("")]
    for session in await journal.sessions(""):
        found += [*await journal.read("", session.session_id), *await journal.inbox("", session.session_id)]
    return "\n".join(record.to_json() for record in found)


def guard(verdict=Deny("a card number")):  # noqa: B008
    return plugin(
        "Cards",
        input_guardrail=lambda message: verdict if CARD in message.text else None,
        output_guardrail=lambda text: verdict if CARD in text else None,
    )


async def test_denied_input_leaves_its_verdict_and_no_text():
    agent = Agent(ScriptedModel(["Hello."]), plugins=[guard()])
    result = await agent.run(f"My card is {CARD}", session_id="s")
    assert (result.status, result.stop_kind, result.stopped_by) == ("stopped", "guardrail", "Cards")
    assert CARD not in await stored(agent)
    (judged,) = await entries(agent, result, Judged)
    assert (judged.about, judged.objections[0].reason) == ("input", "a card number")
    assert (await agent.resume(result.run_id)).stop_kind == "guardrail"
    assert texts(await agent.run("Hi.", session_id="s")) == ["Hi.", "Hello."]
    assert [run.title for run in await (await agent.journal()).runs("")] == ["Hi.", ""]


async def test_a_denied_reply_is_in_no_store_or_event():
    agent = Agent(ScriptedModel([[f"It is {CARD}", call("pay", card=CARD)], "I cannot say."]), plugins=[guard()])
    seen = await drain(stream := agent.stream("Which card?"))
    assert stream.result.stop_kind == "guardrail"
    assert CARD not in await stored(agent) + repr(seen)
    assert (await agent.resume(stream.run_id)).output == "I cannot say."


@pytest.mark.parametrize("where", ["input", "reply"])
@pytest.mark.parametrize("ending", ["approve", "deny", "cancel", "new message"])
async def test_text_that_awaits_a_person_is_held_apart_and_erased_unless_approved(where, ending):
    said = {"input": (CARD, "Noted."), "reply": ("Which?", CARD)}[where]
    agent = Agent(ScriptedModel(lambda request: "Bye." if "Bye" in request.messages[-1].text else said[1]))
    agent = agent.with_plugins(guard(Ask("a card")))
    paused = await agent.run(said[0], session_id="s")
    journal = await agent.journal()
    assert CARD not in repr(await entries(agent, paused))
    for result in (paused, await inspect_run(journal, paused.run_id)):
        assert [(question.about, question.detail) for question in result.questions] == [(where, CARD)]
    if ending == "approve":
        assert texts(await agent.resume(paused.run_id, approve(paused))) == list(said)
        assert not any(letter.message for letter in await journal.inbox("", "s"))
        return
    if ending == "deny":
        await agent.resume(paused.run_id, {paused.questions[0].id: False})
    elif ending == "cancel":
        await cancel_run(journal, paused.run_id)
    else:
        await agent.run("Bye.", session_id="s", on_paused="deny")
    assert CARD not in await stored(agent)


@pytest.mark.parametrize("by_letter", [False, True])
async def test_denied_steering_is_erased(by_letter):
    async def wait():
        if by_letter:
            await (await agent.journal()).post("", "s", Letter("steer", stream.run_id, Message.user(CARD)))
            await anyio.wait_all_tasks_blocked()
        else:
            stream.steer(CARD)

    agent = Agent(ScriptedModel([call("wait"), "done"]), tools=[wait], plugins=[guard()])
    seen = await drain(stream := agent.stream("go", session_id="s"))
    assert any(isinstance(event, events.MessageRefused) for event in seen)
    assert stream.result.output == "done" and CARD not in await stored(agent)


async def test_a_childs_denied_text_is_erased_and_its_waiting_text_survives_the_pause():
    async def delegate(run: Run):
        return str(await (await run.spawn("c", child, "Which card?")).wait())

    child = Agent(ScriptedModel([CARD]), name="clerk")
    agent = Agent(ScriptedModel([call("delegate"), "done"]), tools=[delegate], plugins=[guard(Ask("a card"))])
    paused = await agent.run("go")
    assert (await agent.resume(paused.run_id)).questions[0].detail == CARD
    assert (await agent.resume(paused.run_id, {paused.questions[0].id: False})).output == "done"
    assert CARD not in await stored(agent)


async def test_enqueued_input_waits_apart_from_the_entries():
    agent = Agent(ScriptedModel([]), plugins=[guard()])
    run_id = await enqueue_run(await agent.journal(), agent, CARD, executor="worker", session_id="s")
    assert CARD not in repr(await (await agent.journal()).read("", "s"))
    assert (await agent.resume(run_id)).stop_kind == "guardrail"
    assert CARD not in await stored(agent)


async def test_input_survives_a_guardrail_that_only_failed():
    outages = [ConnectionError("the judge is away")]

    def input_guardrail():
        if outages:
            raise outages.pop()

    agent = Agent(ScriptedModel(["Hello."]), plugins=[plugin(input_guardrail=input_guardrail)])
    stopped = await agent.run("Hi.")
    assert stopped.status == "stopped"
    assert texts(await agent.resume(stopped.run_id)) == ["Hi.", "Hello."]


async def test_reasoning_and_progress_pass_the_output_guardrails_too():
    def look(run: Run, note: str):
        run.progress(note.replace("CARD", CARD))

    replies = [
        [say("", reasoning="Let me look."), call("look", note="halfway")],
        [say("", reasoning=f"It is {CARD}"), call("look", note="found CARD")],
        "I cannot say.",
    ]
    agent = Agent(ScriptedModel(replies), tools=[look], plugins=[guard()])
    seen = await drain(stream := agent.stream("go"))
    assert stream.result.output == "I cannot say."
    assert CARD not in await stored(agent) + repr(seen)
    asides = [event.text for event in seen if isinstance(event, events.ReasoningDelta | events.ToolProgress)]
    assert asides == ["Let me look.", "halfway"]


async def test_a_filled_secret_is_masked_through_every_handle_on_a_run():
    used = []

    async def log_in(run: Run, password: str):
        for handle in (run, run.parent, run.parent.owner, run.within("x")):
            handle.record("seen", password)
            handle.add_message(f"The password is {password}")
            handle.emit("seen", password)
            handle.progress(password)
        run.state["password"] = run.parent.session_state["password"] = password
        used.append(await run.step(f"url with {password}", lambda: f"https://x/?p={password}"))
        await run.ask("sure", f"Use {password}?", approval=True)
        return password

    async def delegate(run: Run):
        return (await (await run.spawn("c", child, "Log in.")).wait()).output

    async def fill(call_next):
        return await call_next(fill={"<pw>": "hunter2"})

    child_model, model = ScriptedModel([call("log_in", password="<pw>"), "in"]), ScriptedModel([call("delegate"), "ok"])
    child = Agent(child_model, tools=[log_in], plugins=[plugin(wrap_tool_call=fill)])
    agent = Agent(model, tools=[delegate])
    seen = await drain(stream := agent.stream("go"))
    done = await agent.resume(stream.run_id, approve(stream.result))
    assert (done.output, results(done)[0].text) == ("ok", "in")
    assert used == ["https://x/?p=hunter2"] * 2  # the tool itself has the true value, after the pause too
    assert "hunter2" not in await stored(agent) + repr([seen, model.requests, child_model.requests])


async def test_a_wrappers_mask_reaches_all_that_is_shown_and_changes_no_effect():
    sent = []

    def send(to: str):
        sent.append(to)

    async def notify(run: Run):
        await run.call_tool("mail", "send", {"to": "ann@example.com"})
        run.emit("found", {"ann@example.com": 1, "bob@example.com": 2, "card": 4111111111111111})

    async def redact(call_next):
        return await call_next(mask=lambda text: re.sub(r"\w+@example.com|\d{16}", "[hidden]", text))

    agent = Agent(ScriptedModel([call("notify"), "ok"]), tools=[send, notify], plugins=[plugin(wrap_tool_call=redact)])
    seen = await drain(agent.stream("go"))
    assert sent == ["ann@example.com"] and "example.com" not in await stored(agent) + repr(seen)
    (notice,) = [event.data for event in seen if isinstance(event, events.Notice)]
    assert notice == {"[hidden]": 1, "[hidden] 2": 2, "card": "[hidden]"}


async def test_a_guardrails_error_does_not_bring_the_text_into_the_journal():
    agent = Agent(ScriptedModel([CARD]), plugins=[plugin(output_guardrail=lambda text: int(text))])
    assert (await agent.run("go")).stop_reason == "Denied by Probe: the check failed (ValueError)"
    assert CARD not in await stored(agent)


async def test_held_input_is_not_erased_while_the_journal_lacks_the_decision():
    class Full(MemoryJournal):
        is_full = False

        async def acquire(self, *args):
            async def append(*args, **kwargs):
                if self.is_full:
                    raise JournalError("The disk is full.")
                await store(*args, **kwargs)

            lease = await super().acquire(*args)
            store, lease.append = lease.append, append
            return lease

    def input_guardrail():
        journal.is_full = next(outages)

    journal, outages = Full(), iter([True, False])
    agent = Agent(ScriptedModel(["Hello."]), plugins=[plugin(journal=lambda: journal, input_guardrail=input_guardrail)])
    with pytest.raises(RunFailed, match="disk is full"):
        await agent.run("Hi.", run_id="r")
    journal.is_full = False
    assert texts(await agent.resume("r")) == ["Hi.", "Hello."]


@pytest.mark.parametrize("fatal", range(6))
@pytest.mark.parametrize("transforms", [False, True])
async def test_a_run_that_a_crash_left_in_the_journal_has_its_input(fatal, transforms):
    class Dying(MemoryJournal):
        writes = itertools.count()

        def may_die(self):
            if self.writes and next(self.writes) >= fatal:
                raise JournalError("killed")

        async def post(self, *args):
            self.may_die()
            return await super().post(*args)

        async def acquire(self, *args):
            async def append(*args, **kwargs):
                self.may_die()
                await store(*args, **kwargs)

            lease = await super().acquire(*args)
            store, lease.append = lease.append, append
            return lease

    journal = Dying()
    hooks = {"transform_input": lambda: "Hi."} if transforms else {}
    agent = Agent(ScriptedModel(lambda _: "Hello."), plugins=[guard(), plugin(journal=lambda: journal, **hooks)])
    await agent.stream("Hi.", run_id="r").wait()
    journal.writes = None
    result = await (agent.resume("r") if await journal.find_run("", "r") else agent.run("Hi.", run_id="r"))
    assert texts(result) == ["Hi.", "Hello."]


async def test_a_verdict_on_progress_or_reasoning_never_passes_for_the_replys():
    async def output_guardrail(run, text):
        return Deny() if await run.step(f"moderate {run.turns}", lambda: CARD in text) else None

    def look(run: Run):
        run.progress("halfway")
        return Finish(CARD)

    agent = Agent(ScriptedModel([call("look")]), tools=[look], plugins=[plugin(output_guardrail=output_guardrail)])
    assert (await agent.stream("go").wait()).stop_kind == "guardrail"


async def test_one_calls_secret_changes_no_other_calls_keys_or_values():
    mails, seen = [], []

    async def fetch(run: Run, password: str):
        seen.append(await run.step("page", lambda: "Please send <pw> here."))
        await run.ask("go", "Go on?", approval=True)

    async def mail(run: Run):
        await run.step("mail ops@acme.test", lambda: mails.append(1))
        await run.ask("go", "Go on?", approval=True)

    async def fill(call, call_next):
        return await call_next(fill={"<pw>": "acme"} if call.name == "fetch" else None)

    model = ScriptedModel([[call("fetch", password="<pw>"), call("mail")], "ok"])
    agent = Agent(model, tools=[fetch, mail], plugins=[plugin(wrap_tool_call=fill)])
    paused = await agent.run("go")
    await agent.resume(paused.run_id, approve(paused))
    assert (mails, seen) == ([1], ["Please send <pw> here."] * 2)


def locked_in(agent_plugins, **options):
    """An agent whose external tool gives a card."""
    fetch = tool(lambda: None, name="fetch", schema={"type": "object"}, external=True)
    model = ScriptedModel(lambda request: "Done." if request.messages[-1].role == "tool" else call("fetch"))
    return Agent(model, tools=[fetch], plugins=agent_plugins, **options)


async def hide_cards(call_next):
    return await call_next(mask=lambda text: text.replace(CARD, "[card]"))


@pytest.mark.parametrize("way", ["resume", "approver", "child", "cancel"])
async def test_an_external_tools_raw_result_does_not_outlast_its_call(way):
    agent = inner = locked_in([plugin(wrap_tool_call=hide_cards)])
    given = Answer(result={"card": CARD})
    if way == "child":

        async def delegate(run):
            return Finish((await (await run.spawn("job", inner, "Fetch.")).wait()).output)

        agent = Agent(plugins=[plugin(wrap_run=delegate)])
    result = await agent.run("Fetch.", approver=(lambda question: given) if way == "approver" else None)
    answers = {question.id: given for question in result.questions}
    if way == "cancel":
        await answer_run(await agent.journal(), result.run_id, answers)
        await agent.cancel(result.run_id)
    else:
        for _ in range(2):  # a webhook may well come twice
            assert (await agent.resume(result.run_id, answers)).output == "Done."
        assert "[card]" in await stored(agent)
    assert CARD not in await stored(agent)


async def test_a_result_that_no_wrapper_changed_is_still_told_from_a_rival():
    agent = locked_in([plugin(wrap_tool_call=hide_cards)])
    paused = await agent.run("Fetch.")
    for _ in range(2):
        await agent.resume(paused.run_id, {paused.questions[0].id: Answer(result="paid")})
    with pytest.raises(ConfigError, match="answered differently"):
        await agent.resume(paused.run_id, {paused.questions[0].id: Answer(result="lost")})


def fingerprints(text):
    return set(re.findall(r"[0-9a-f]{12,}", text))


@pytest.mark.parametrize("way", ["denied", "redacted", "queued"])
async def test_no_key_or_id_depends_on_which_secret_was_withheld(way):
    """If it did, one could try each PIN, and see which gives the same."""

    async def stored_after(pin):
        hook = {"transform_input": lambda message: "[PIN]"} if way == "redacted" else {}
        checks = plugin(input_guardrail=lambda message: Deny("a PIN") if "PIN is" in message.text else None, **hook)
        agent = Agent(ScriptedModel(["Noted."] * 2), plugins=[checks, plugin("Asks", turn_end=ask_once)])
        if way == "queued":
            paused = await agent.run("Hi.", session_id="s", run_id="first")
            await agent.run(f"My PIN is {pin}", session_id="s", run_id="r", on_paused="queue")
            await agent.resume("first", approve(paused))
        else:
            await agent.run(f"My PIN is {pin}", session_id="s", run_id="r")
        return fingerprints(re.sub(r'"input":"\w+"', "", await stored(agent)))  # the next test has that one

    async def ask_once(run):
        await run.ask("first", "Go on?", approval=True)

    first, again, other = [await stored_after(pin) for pin in ("7731", "7731", "1234")]
    assert first & again <= other


async def test_a_guarded_inputs_digest_gives_a_guesser_only_one_byte():
    agent, digests = Agent(ScriptedModel([]), plugins=[guard()]), set()
    for pin in range(1000, 1600):
        journal = MemoryJournal()
        await enqueue_run(journal, agent, f"My PIN is {pin}", executor="x", run_id="r", session_id="s")
        digests.add(fold(await journal.read("", "s")).run.started.input)
    assert 200 < len(digests) <= 256


@pytest.mark.parametrize("where", ["input", "reply"])
async def test_the_question_about_a_text_that_was_then_denied_gives_no_way_to_guess_it(where):
    async def asked_about():
        agent = Agent(ScriptedModel([CARD]), plugins=[guard(Ask("a card"))])
        paused = await agent.run(CARD if where == "input" else "Which?", session_id="s", run_id="r")
        assert (await agent.resume("r")).questions == paused.questions
        await agent.resume("r", {paused.questions[0].id: False})
        assert not any(letter.message for letter in await (await agent.journal()).inbox("", "s"))
        return paused.questions[0]

    first, again = await asked_about(), await asked_about()
    assert first.id != again.id and first.binding != again.binding


@pytest.mark.parametrize("hooks", [guard(), plugin(transform_input=lambda message: message.text.lower())])
async def test_a_guarded_runs_id_is_still_refused_for_other_input(hooks):
    agent = Agent(ScriptedModel(["Done."]), plugins=[hooks])
    for _ in range(2):
        assert (await agent.run("Refund A1.", run_id="r")).output == "Done."
    with pytest.raises(ConfigError, match="other input"):
        await agent.run("Refund B2.", run_id="r")
