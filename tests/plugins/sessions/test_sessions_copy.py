import itertools
from datetime import timedelta

import pytest

from seamline import Agent, ConfigError, JournalError, Plugin, PolicyChanged, Run, home, hookimpl, tool
from seamline.entries import Recorded
from seamline.journal import Journal, MemoryJournal, RunInfo, answer_run
from seamline.testing import ScriptedModel, call
from seamline_sessions import Sessions
from seamline_sqlite import Sqlite, SqliteJournal
from support.forked import kernel


class Store(Plugin):
    store: Journal

    @hookimpl
    def journal(self):
        return self.store


def shop(plugin, refunds):
    """Its child asks for two approvals."""

    def script(first):
        return ScriptedModel(lambda request: "Done." if request.messages[-1].role == "tool" else first)

    @tool(needs_approval=True)
    async def refund(order: str):
        refunds.append(order)

    clerk = Agent(script([call("refund", order="A1"), call("refund", order="B2")]), name="clerk", tools=[refund])

    @tool(replay="idempotent")
    async def delegate(run: Run):
        return (await (await run.spawn("job", clerk, "Refund.")).wait()).output

    return Agent(script(call("delegate")), tools=[delegate], plugins=[plugin])


async def paused_in(journal, name="s"):
    result = await shop(Store(store=journal), []).run("N\0L \udc9f", session_id=name, run_id=f"run-{name}", tenant="t")
    sessions = Sessions(journal, "t")
    await sessions.deny(result.run_id, question=result.questions[1].id)
    await sessions.rename(name, "Refunds")
    return result


async def contents(journal):
    return {
        info.session_id: (
            info.root,
            info.metadata,
            [entry.to_json() for entry in await journal.read("t", info.session_id)],
            list(await journal.runs("t", session_id=info.session_id)),
            list(await journal.inbox("t", info.session_id)),
        )
        for info in await journal.sessions("t")
    }


async def outcomes(source, target, *names, **how):
    return {x.session_id: x.outcome for x in await Sessions(source, "t").copy(target, names or None, **how)}


async def note(journal, name, value, run=None):
    lease = await journal.acquire("t", name)
    await lease.append(name, len(await journal.read("t", name)), [Recorded("test", "note", value, at=1)], run=run)
    await lease.release()


async def test_a_paused_run_is_copied_whole_and_goes_on_in_the_target(tmp_path):
    source, refunds = MemoryJournal(), []
    paused = await paused_in(source)
    await Sessions(source, "t").fork("s", new_id="fork")
    async with SqliteJournal(tmp_path / "new.db") as target:
        first, _ = await Sessions(source, "t").copy(target)
        assert (first.outcome, first.unfinished) == ("copied", ("run-s",))
        assert await contents(target) == await contents(source)
        assert len(await contents(target)) == 4  # the session and its fork, each with a child
        assert list(await target.runs("t")) == list(await source.runs("t"))
        assert await outcomes(source, target) == {"s": "unchanged", "fork": "unchanged"}
        agent, answers = shop(Sqlite(path=tmp_path / "new.db"), refunds), {paused.questions[0].id: True}
        with pytest.raises(PolicyChanged):
            await agent.resume("run-s", answers, tenant="t")
        assert (await agent.resume("run-s", answers, tenant="t", allow_changed=True)).output == "Done."
        assert refunds == ["A1"]  # the denial came along
        after = await contents(target)
        assert await outcomes(source, target, move=True) == {"s": "ahead", "fork": "unchanged"}
        assert (await contents(source), await contents(target)) == ({}, after)


async def test_a_repeat_adds_what_the_source_has_gained():
    source, target = MemoryJournal(), MemoryJournal()
    paused = await paused_in(source)
    await outcomes(source, target)
    await shop(Store(store=source), []).resume("run-s", {paused.questions[0].id: True}, tenant="t")
    assert await outcomes(source, target) == {"s": "copied"}
    assert await contents(target) == await contents(source)


async def test_a_move_cut_short_at_any_write_loses_nothing_and_is_finished_by_the_next(monkeypatch):
    for moment in itertools.count():
        source, target = MemoryJournal(), MemoryJournal()
        await paused_in(source)
        whole, writes, lease = await contents(source), itertools.count(), await target.acquire("", "any")

        def failing(write, writes=writes, moment=moment):
            async def attempt(*arguments, **options):
                if next(writes) == moment:
                    raise JournalError("The disk is full.")
                return await write(*arguments, **options)

            return attempt

        with monkeypatch.context() as patch:
            for kind, name in [(type(lease), "append"), (MemoryJournal, "post"), (MemoryJournal, "annotate")]:
                patch.setattr(kind, name, failing(getattr(kind, name)))
            try:
                await outcomes(source, target, move=True)
                break
            except JournalError:
                assert await contents(source) == whole
        if await target.find_run("t", "run-s"):
            assert [(x[2], x[4]) for _, x in sorted((await contents(target)).items())] == [
                (x[2], x[4]) for _, x in sorted(whole.items())
            ]
        await outcomes(source, target, move=True)
        assert (await contents(source), await contents(target)) == ({}, whole)
    assert moment >= 7


async def test_an_answer_that_arrives_during_a_move_comes_along():
    source = MemoryJournal()
    paused = await paused_in(source)

    class Slow(MemoryJournal):
        async def annotate(self, *arguments):
            await Sessions(source, "t").approve("run-s", question=paused.questions[0].id)
            await super().annotate(*arguments)

    await outcomes(source, target := Slow(), move=True)
    assert [letter.answer.value for letter in await target.inbox("t", "s")] == [False, True]


async def test_an_answer_that_arrives_while_the_copy_is_read_back_comes_along():
    source = MemoryJournal()
    paused = await paused_in(source)

    class Slow(MemoryJournal):
        async def read(self, *arguments):
            await Sessions(source, "t").approve("run-s", question=paused.questions[0].id)
            return await super().read(*arguments)

    assert await outcomes(source, target := Slow(), move=True) == {"s": "copied"}
    assert [letter.answer.value for letter in await target.inbox("t", "s")] == [False, True]


@pytest.mark.parametrize(("answered_before_the_copy", "outcome"), [(True, "ahead"), (False, "conflicting")])
async def test_a_text_answer_is_not_lost_to_a_rival_that_the_target_has_taken(answered_before_the_copy, outcome):
    async def colour(run: Run):
        return (await run.ask("colour", "Which colour?")).value

    source, target = MemoryJournal(), MemoryJournal()
    agent = Agent(ScriptedModel([call("colour"), "Done."]), tools=[colour], plugins=[Store(store=source)])
    (question,) = (await agent.run("Paint.", session_id="s", run_id="r", tenant="t")).questions
    if not answered_before_the_copy:
        await outcomes(source, target)
        await answer_run(target, "r", {question.id: "blue"}, tenant="t")
    await answer_run(source, "r", {question.id: "red"}, tenant="t")
    if answered_before_the_copy:
        await outcomes(source, target)
    await agent.clone(plugins=[Store(store=target)]).resume("r", tenant="t")
    assert await outcomes(source, target, move=True) == {"s": outcome}


async def test_busy_and_conflicting_sessions_are_refused_and_the_rest_move():
    source, target = MemoryJournal(), MemoryJournal()
    paused = await paused_in(source, "answered")
    await outcomes(source, target)
    await Sessions(source, "t").approve("run-answered", question=paused.questions[0].id)
    await Sessions(target, "t").deny("run-answered", question=paused.questions[0].id)
    for name in ("here", "there", "differs", "fine"):
        await note(source, name, 1)
    await note(target, "differs", True)
    await note(source, "taken", 1, RunInfo("r", "taken", "completed"))
    await note(target, "other", 1, RunInfo("r", "other", "completed"))
    await source.acquire("t", "here")
    await target.acquire("t", "there")
    old, new = await contents(source), await contents(target)
    assert await outcomes(source, target, move=True) == {
        **dict.fromkeys(["answered", "differs", "taken"], "conflicting"),
        **dict.fromkeys(["here", "there"], "busy"),
        "fine": "copied",
    }
    new["fine"] = old.pop("fine")
    assert (await contents(source), await contents(target)) == (old, new)


async def test_a_child_an_unknown_session_and_the_same_journal_are_refused():
    await paused_in(source := MemoryJournal())
    whole = await contents(source)
    for name, said in [(next(iter(whole.keys() - {"s"})), "Copy that"), ("nothing", "no session")]:
        with pytest.raises(ConfigError, match=said):
            await outcomes(source, MemoryJournal(), "s", name, move=True)
    assert await outcomes(source, source, move=True) == {"s": "busy"}
    assert await contents(source) == whole


def test_the_command_reports_each_session_and_how_to_go_on(tmp_path):
    (new := tmp_path / "new.toml").write_text('[plugins.sqlite]\npath = "new.db"\n')
    for name in ("first", "second"):
        shop(Sqlite(), []).run_sync("Go.", session_id=name, run_id=f"run-{name}")
    shop(Sqlite(path=tmp_path / "new.db"), []).run_sync("Something else.", session_id="second")
    assert kernel("sessions", "copy", "--to", new).returncode == 2
    assert kernel("sessions", "copy", "--all", "--to", tmp_path / "none.toml").returncode == 2
    one = kernel("sessions", "copy", "first", "--to", new)
    assert (one.returncode, one.stdout.split()[2:]) == (0, ["first", "copied"])
    assert f"kernel resume run-first -f {new} --allow-changed" in one.stderr
    assert "would act twice" in one.stderr
    rest = kernel("sessions", "copy", "--all", "--move", "--to", new, "--json")
    assert (rest.returncode, [row["outcome"] for row in rest.json["sessions"]]) == (1, ["unchanged", "conflicting"])
    assert [row["session_id"] for row in kernel("sessions", "list", "--json").json["sessions"]] == ["second"]


class Notes(Plugin):
    """Keeps a note about each session, by its id."""

    @hookimpl
    def on_session(self, change):
        note = home() / f"{change.session_id}.note"
        if change.kind == "deleted":
            note.unlink(missing_ok=True)
        else:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text("noted")


async def twins(count=2):
    """The same session, with a note, in several journals."""
    agents = [Agent(ScriptedModel(["Hello."]), plugins=[Notes()]) for _ in range(count)]
    await agents[0].run("Hi.", session_id="s", user="ann")
    stores = [Sessions(await agent.journal(), agent=agent) for agent in agents]
    for source, target in itertools.pairwise(stores):
        await source.copy(target.journal)
        await source.copy(target.journal)
    return stores


def is_noted():
    return (home() / "s.note").exists()


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
async def test_plugins_keep_their_data_until_the_last_copy_is_deleted(order):
    stores = await twins(3)
    for index in order:
        assert is_noted()
        assert (await stores[index].delete("s")).is_shared == (index != order[-1])
    assert not is_noted()
    assert not list(home().glob("copies/*"))


async def test_pruning_the_source_leaves_the_copy_its_data():
    source, target = await twins()
    pruned = await source.prune(older_than=timedelta(0))
    assert (pruned.sessions, pruned.shared, is_noted()) == (["s"], ["s"], True)
    assert (await target.prune(older_than=timedelta(0))).shared == []
    assert not is_noted()


async def test_a_move_leaves_no_copy_to_wait_for():
    source, target = await twins()
    await source.copy(target.journal, move=True)
    assert is_noted()
    assert not (await target.delete("s")).is_shared
    assert not is_noted()


@pytest.mark.parametrize("way", ["erase_shared", "erase"])
async def test_shared_data_can_be_erased_though_a_copy_is_left(way):
    source, _ = await twins()
    await (source.erase(user="ann") if way == "erase" else source.delete("s", erase_shared=True))
    assert not is_noted()
    assert not list(home().glob("copies/*"))


async def test_an_answer_that_comes_just_before_a_move_deletes_the_source_is_moved_too(tmp_path, monkeypatch):
    target = MemoryJournal()
    async with SqliteJournal(tmp_path / "old.db") as source:
        paused = await paused_in(source)
        acquire = source.acquire

        async def answering_late(*names):
            lease = await acquire(*names)
            delete = lease.delete_if_no_new_letters

            async def answer_and_delete(seen):
                await Sessions(source, "t").approve(paused.run_id, question=paused.questions[0].id)
                return await delete(seen)

            lease.delete_if_no_new_letters = answer_and_delete
            return lease

        monkeypatch.setattr(source, "acquire", answering_late)
        assert await outcomes(source, target, move=True) == {"s": "copied"}
        assert not await source.sessions("t")
    assert [letter.answer.value for letter in await target.inbox("t", "s")] == [False, True]
