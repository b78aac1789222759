"""Times, rules and tools, in one process and with a clock that the test sets."""

import asyncio
import re
import signal
from contextlib import nullcontext
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

import anyio
import pytest

from seamline import Agent, Ask, ConfigError, Deny, ModelError, Plugin, Run, home, hookimpl, tool
from seamline.entries import RunResumed
from seamline.testing import ScriptedModel, call
from seamline_schedules import Scheduler, Schedules, Scheduling, UnknownSchedule
from seamline_sessions import Sessions

pytestmark = pytest.mark.anyio
both_backends = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Desk:
    """An agent with its schedules, a scheduler and their clock."""

    def __init__(self, script=lambda request: "Done.", now="2040-01-02T00:00Z", plugins=(), name="desk", **more):
        self.model, self.now = ScriptedModel(script), datetime.fromisoformat(now)
        self.agent = Agent(self.model, name=name, plugins=["sqlite", *plugins], **more)
        self.schedules = Schedules(self.agent, clock=self.clock)

    def clock(self):
        return self.now

    def scheduler(self, **options):
        return Scheduler(self.agent, clock=self.clock, poll_seconds=0.02, **options)

    async def after(self, **time):
        self.now += timedelta(**time)
        await self.scheduler().run_due()
        return (await self.schedules.list())[0]


@tool(needs_approval=True)
def refund() -> str:
    """Refund."""
    return "Refunded."


def calls(made):
    return lambda request: made if len(request.messages) == 1 else "Done."


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.005)


@pytest.mark.parametrize(
    ("now", "given", "expected"),
    [
        ("03-24T00:00", {"cron": "30 2 * * *"}, ["24 02:30 CET", "25 03:00 CEST", "26 02:30 CEST"]),
        ("10-27T12:00", {"cron": "30 2 * * *"}, ["28 02:30 CEST", "29 02:30 CET"]),
        ("10-28T01:10", {"cron": "30 2 * * *"}, ["29 02:30 CET"]),
        ("10-28T00:00", {"cron": "30 * * * *"}, ["28 02:30 CEST", "28 02:30 CET", "28 03:30 CET"]),
        ("03-25T00:00", {"cron": "30 * * * *"}, ["25 01:30 CET", "25 03:30 CEST"]),
        ("03-23T11:00", {"every": "1d"}, ["24 12:00 CET", "25 13:00 CEST"]),
        ("10-27T00:00", {"at": "2040-10-28T02:30"}, ["28 02:30 CEST"]),
        ("10-27T00:00", {"at": "2040-10-28T02:30+01:00"}, ["28 02:30 CET"]),
        ("01-01T00:00", {"at": "+1h30m"}, ["01 02:30 CET"]),
        ("01-01T00:00", {"cron": "@daily"}, ["02 00:00 CET"]),
    ],
)
async def test_times_across_daylight_saving(now, given, expected):
    desk = Desk(now=f"2040-{now}Z")
    schedule = await desk.schedules.create("Go.", timezone="Europe/Paris", **given)
    times = list(islice(schedule.times(desk.now), len(expected)))
    assert [f"{at.astimezone(ZoneInfo('Europe/Paris')):%d %H:%M %Z}" for at in times] == expected
    assert schedule.next_at == times[0]


async def test_a_repeated_hour_fires_a_daily_line_once():
    desk = Desk(now="2040-10-28T00:00Z")
    await desk.schedules.create("Go.", cron="30 2 * * *", timezone="Europe/Paris")
    for _ in range(6):
        await desk.after(minutes=20)
    assert len(desk.model.requests) == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cron": "61 * * * *"}, "bad minute. It takes five fields"),
        ({"cron": "* * * * * *"}, "has 6 field"),
        ({"cron": "0 0 31 2 *"}, "bad day-of-month"),
        ({"cron": "*/0 * * * *"}, "bad minute"),
        ({"cron": "² * * * *"}, "is wrong"),
        ({"cron": "1," * 999}, "at most 500"),
        ({"every": "5"}, "not a duration"),
        ({"every": float("nan")}, "not a duration"),
        ({"every": "9999w"}, "ten years"),
        ({"at": "tomorrow"}, "not a date and time"),
        ({"at": "2039-01-01T00:00"}, "has passed"),
        ({"at": "2040-03-25T02:30", "timezone": "Europe/Paris"}, "the clocks skip it"),
        ({"every": "1h", "timezone": "paris"}, "Did you mean 'Europe/Paris'"),
        ({"every": "1h", "timezone": "Europe"}, "no time zone"),
        ({"every": "1h", "at": "+1h"}, "exactly one"),
        ({"every": "1h", "prompt": " "}, "not blank"),
        ({"every": "1h", "prompt": "\udcff"}, "not valid Unicode"),
        ({"every": "1h", "name": "a\nb"}, "one line"),
    ],
)
async def test_bad_input_is_refused_and_stores_nothing(given, message):
    with pytest.raises(ConfigError, match=message):
        await Desk().schedules.create(**{"prompt": "Go."} | given)
    assert not (home() / "schedules.db").exists()


async def test_agents_that_cannot_keep_schedules_are_refused():
    for agent, message in ((Agent(name="desk"), "only in memory"), (Agent(plugins=["sqlite"]), "needs a name")):
        with pytest.raises(ConfigError, match=message):
            await Schedules(agent).create("Go.", every="1h")
        with pytest.raises(ConfigError, match=message):
            await Scheduler(agent).run()
    with pytest.raises(ConfigError, match="both known as"):
        await Scheduler([Desk().agent, Desk().agent]).run()


@both_backends
async def test_an_occurrence_runs_once_though_the_clock_goes_back():
    desk = Desk()
    made = await desk.schedules.create("Report.", every="1h")
    assert (await desk.after(minutes=59)).last is None
    first = (await desk.after(minutes=1)).last
    assert (first.run_id, first.status) == (f"schedule-{made.id}-20400102T010000Z", "completed")
    await desk.after(minutes=-30)
    await desk.after(minutes=30)
    await desk.after(minutes=-30)
    await desk.schedules.pause(made.id)
    await desk.schedules.resume(made.id)  # which makes 01:00 the next time again
    await desk.after(minutes=30)
    assert [request.messages[-1].text for request in desk.model.requests] == ["Report."]


@pytest.mark.parametrize(("missed", "runs"), [("once", 1), ("skip", 0)])
async def test_missed_occurrences_become_one_run_or_none(missed, runs):
    desk = Desk()
    await desk.schedules.create("Go.", cron="0 * * * *", timezone="UTC", missed=missed)
    schedule = await desk.after(days=3650, minutes=30)
    assert (len(desk.model.requests), schedule.skipped_because) == (runs, "missed")
    assert schedule.skipped_at == desk.now - timedelta(minutes=30, hours=runs)
    assert (await desk.after(minutes=34)).last.at == desk.now - timedelta(minutes=4)


async def test_pause_resume_and_a_late_one_off():
    desk = Desk()
    hourly, single = await desk.schedules.create("Hourly.", every="1h"), await desk.schedules.create("Once.", at="+1h")
    for schedule in (hourly, single):
        await desk.schedules.pause(schedule.id)
    assert (await desk.after(hours=5, minutes=1)).status == "paused"
    for schedule in (hourly, single):
        await desk.schedules.resume(schedule.id)
    await desk.after(minutes=1)
    assert (await desk.schedules.get(single.id)).status == "finished"
    await desk.after(hours=1)
    assert [request.messages[0].text for request in desk.model.requests] == ["Once.", "Hourly."]


async def test_a_failed_run_is_shown_and_not_retried():
    desk = Desk([ModelError("The key is wrong."), "Done."])
    await desk.schedules.create("Go.", every="1h")
    await desk.after(hours=1)
    last = (await desk.after(minutes=1)).last
    assert (last.status, last.detail) == ("failed", "The key is wrong.")
    assert (await desk.after(hours=1)).last.status == "completed"


async def test_a_paused_run_holds_back_later_ones_until_it_is_answered():
    desk = Desk(calls(call("refund")), tools=[refund])
    await desk.schedules.create("Go.", every="1h")
    first = (await desk.after(hours=1)).last
    schedule = await desk.after(hours=1)
    assert (first.status, schedule.last, schedule.skipped_because) == ("paused", first, "overlap")
    [question] = (await desk.agent.resume(first.run_id)).questions
    await desk.agent.resume(first.run_id, {question.id: True})
    assert (await desk.after(minutes=1)).last.status == "completed"
    assert (await desk.after(hours=1)).last.run_id != first.run_id


async def test_an_expired_question_does_not_block_for_ever():
    async def wait(run: Run) -> bool:
        return bool(await run.ask("k", "May I?", approval=True, expires_in=0.2))

    desk = Desk(calls(call("wait")), tools=[wait])
    await desk.schedules.create("Go.", every="1h")
    await desk.after(hours=1)
    await anyio.sleep(0.2)
    assert (await desk.after(hours=1)).last.status == "completed"


@both_backends
async def test_slots_are_limited_and_a_long_run_skips_what_overlaps_it():
    release, told = anyio.Event(), []

    async def slow(request):
        await release.wait()
        return "Done."

    desk, slots = Desk(slow), anyio.Semaphore(2)
    for _ in range(3):
        await desk.schedules.create("Go.", every="1h", missed="skip")
    desk.now += timedelta(hours=1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.scheduler(max_concurrent=slots, on_outcome=told.append).run)
        await until(lambda: len(desk.model.requests) == 2 and slots.statistics().tasks_waiting == 1)
        desk.now += timedelta(minutes=90)
        release.set()
        await until(lambda: len(told) == 3)
        tasks.cancel_scope.cancel()
    assert {(one.last.status, one.skipped_because, one.next_at.hour) for one in told} == {("completed", "overlap", 3)}
    assert len(desk.model.requests) == 3


@both_backends
async def test_cancelling_the_scheduler_leaves_its_run_to_be_resumed():
    desk = Desk([hang, "Done."], shutdown_grace=0)
    await desk.schedules.create("Go.", at="+1s")
    desk.now += timedelta(seconds=1)
    async with desk.agent, anyio.create_task_group() as tasks:
        tasks.start_soon(desk.scheduler().run)
        await until(lambda: desk.model.requests)
        tasks.cancel_scope.cancel()
    assert (await desk.schedules.list())[0].last.status == "running"
    assert (await desk.after(days=1)).last.status == "completed"


async def hang(request):
    await anyio.sleep_forever()


async def cut_a_run(desk):
    """Stop a scheduler in the middle of a one-off, and give that schedule."""
    await desk.schedules.create("Go.", at="+1s")
    desk.now += timedelta(seconds=1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.scheduler().run)
        await until(lambda: desk.model.requests)
        tasks.cancel_scope.cancel()
    return (await desk.schedules.list())[0]


@pytest.mark.parametrize("ending", ["Ctrl-C", "the loop closes"])
def test_a_program_that_ends_leaves_its_scheduled_run_to_be_resumed(ending):
    desk = Desk([hang, "Done."], shutdown_grace=0)

    async def program():
        await desk.schedules.create("Go.", at="+1s")
        desk.now += timedelta(seconds=1)
        firing = asyncio.create_task(desk.scheduler().run())
        await until(lambda: desk.model.requests)
        if ending == "Ctrl-C":
            signal.raise_signal(signal.SIGINT)
            await firing

    with pytest.raises(KeyboardInterrupt) if ending == "Ctrl-C" else nullcontext():
        asyncio.run(program())
    assert asyncio.run(desk.after(days=1)).last.status == "completed"


async def test_a_run_whose_approver_left_is_not_resumed_unasked():
    desk = Desk([call("refund"), hang, "Done."], tools=[refund])
    await desk.schedules.create("Go.", every="1h")
    first = (await desk.after(hours=1)).last
    [question] = (await desk.agent.resume(first.run_id)).questions
    async with desk.agent.resume_stream(first.run_id, {question.id: True}):
        await until(lambda: len(desk.model.requests) == 2)
        await anyio.wait_all_tasks_blocked()  # so that the model has taken `hang` from its script
    assert (await desk.schedules.list())[0].last.status == "stopped"
    second = (await desk.after(hours=1)).last
    assert (second.status, second.run_id != first.run_id, len(desk.model.requests)) == ("completed", True, 3)


async def test_a_plugins_stop_is_not_taken_for_a_shutdown_by_its_words():
    def halt(run: Run) -> None:
        run.stop("shutdown")

    desk = Desk(calls(call("halt")), tools=[halt])
    await desk.schedules.create("Go.", at="+1s")
    await desk.after(seconds=1)
    assert (await desk.after(seconds=1)).last.status == "stopped"


@pytest.mark.parametrize(("crashes", "status"), [(4, "completed"), (5, "failed")])
async def test_a_crashed_run_is_listed_as_interrupted_and_resumed_a_bounded_number_of_times(crashes, status):
    desk = Desk([hang, "Done."], shutdown_grace=0)
    last = (await cut_a_run(desk)).last
    async with desk.agent:
        journal = await desk.agent.journal()
        lease = await journal.acquire("", last.session_id)
        row = (await journal.find_run("", last.run_id)).replace(status="running")
        length = len(await journal.read("", last.session_id))
        await lease.append(last.session_id, length, [RunResumed("a scheduler")] * crashes, run=row)
        assert (await desk.after(seconds=1)).last.status == "running"  # while its process lives
        await lease.release()
    [listed] = await desk.schedules.list()
    assert (listed.status, listed.last.status) == ("active", "interrupted")
    after = (await desk.after(seconds=1)).last
    assert after.status == status
    if status == "failed":
        assert f"kernel resume {last.run_id}" in after.detail
        assert (await desk.agent.resume(last.run_id)).status == "completed"


@pytest.mark.parametrize("change_folder", [False, True])
async def test_a_cut_run_never_goes_on_in_another_folder(tmp_path, monkeypatch, change_folder):
    def mark() -> None:
        Path("mark").touch()

    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "first")
    desk = Desk([hang, call("mark"), "Done."], tools=[mark], shutdown_grace=0)
    await cut_a_run(desk)
    monkeypatch.chdir(tmp_path / "second")
    await desk.scheduler(change_folder=change_folder).run_due()
    last = (await desk.schedules.list())[0].last
    assert Path.cwd().name == "second" and not Path("mark").exists()
    if change_folder:
        assert last.status == "completed" and (tmp_path / "first/mark").exists()
    else:
        assert last.status == "failed" and "began in the folder" in last.detail


@pytest.mark.parametrize("denier", ["the guardrail", "a person"])
async def test_a_denied_one_off_keeps_its_verdict_and_not_its_prompt(denier):
    class NoCards(Plugin):
        @hookimpl
        def input_guardrail(self, message):
            return Deny("a card number") if denier == "the guardrail" else Ask("a card number?")

    desk, told = Desk(plugins=[NoCards()]), []
    await desk.schedules.create("Charge 4111-1111.", at="+1s")
    desk.now += timedelta(seconds=1)
    await desk.scheduler(on_outcome=told.append).run_due()
    if denier == "a person":
        run_id = told.pop().last.run_id
        [question] = (await desk.agent.resume(run_id)).questions
        await desk.agent.resume(run_id, {question.id: False})
    [listed] = await desk.schedules.list()
    assert listed.last.status == "stopped" and listed.last.detail
    assert "4111" not in repr([listed, *told])
    assert not [file for file in home().rglob("*") if file.is_file() and b"4111-1111" in file.read_bytes()]


async def test_a_denied_reply_is_in_no_record_and_the_prompt_stays():
    class NoCards(Plugin):
        @hookimpl
        def output_guardrail(self, text):
            return Deny("a card number")

    desk = Desk(["It is 4111-1111."], plugins=[NoCards()])
    await desk.schedules.create("Go.", at="+1s")
    schedule = await desk.after(seconds=1)
    assert (schedule.prompt, schedule.last.status) == ("Go.", "stopped")
    assert b"4111-1111" not in (home() / "schedules.db").read_bytes()


async def test_the_start_of_an_id_changes_no_schedule():
    desk = Desk()
    made = await desk.schedules.create("Go.", every="1h")
    for action in (desk.schedules.pause, desk.schedules.resume, desk.schedules.delete):
        with pytest.raises(UnknownSchedule):
            await action(made.id[:-1])
    assert await desk.schedules.list() == [made]


async def test_a_scheduler_outlives_a_broken_store(monkeypatch):
    warnings = []
    monkeypatch.setattr("logging.Logger.warning", lambda self, text, *values, **_: warnings.append(text % values))
    desk, path = Desk(), home() / "schedules.db"
    await desk.schedules.create("Go.", at="+1s")
    desk.now += timedelta(seconds=1)
    good = path.read_bytes()
    path.write_text("damaged")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.scheduler().run)
        await until(lambda: warnings)
        path.with_suffix(".new").write_bytes(good)
        path.with_suffix(".new").replace(path)
        await until(lambda: desk.model.requests)
        tasks.cancel_scope.cancel()
    assert len(warnings) == 1
    assert "schedules.db" in warnings[0]


async def test_each_schedule_keeps_its_agent_and_tenant():
    def who(run: Run) -> str:
        return f"{run.tenant} {run.deps}"

    desk, other = Desk(calls(call("who")), tools=[who]), Desk(name="other")
    made = await Schedules(desk.agent, "acme", clock=desk.clock).create("Go.", every="1h")
    for stranger in (desk.schedules, Schedules(other.agent, "acme")):
        assert await stranger.list() == []
        with pytest.raises(UnknownSchedule):
            await stranger.delete(made.id)
    other.now = desk.now = made.next_at
    await other.scheduler().run_due()
    await Scheduler([other.agent, desk.agent], clock=desk.clock, deps=lambda schedule: schedule.id).run_due()
    assert not other.model.requests
    assert desk.model.requests[1].messages[-1].text == f"acme {made.id}"


async def test_the_model_creates_what_was_approved():
    wanted = call("schedule_create", prompt="Send the report.", cron="0 9 * * MON", timezone="Asia/Tokyo")
    desk = Desk(calls(wanted), plugins=["schedules"])
    paused, mine = await desk.agent.run("Every Monday.", tenant="acme"), Schedules(desk.agent, "acme")
    [question] = paused.questions
    assert "At 09:00 on Monday" in question.detail
    assert question.detail.endswith("Prompt: Send the report.")
    assert len(re.findall(r"Mon [\d-]+ 09:00 JST", question.detail)) == 3
    assert await mine.list() == []
    assert (await desk.agent.resume(paused.run_id, {question.id: True}, tenant="acme")).status == "completed"
    [made] = await mine.list()
    assert f"{made.next_at:%Y-%m-%d}" in question.detail
    assert paused.run_id in made.created_by


async def test_the_model_lists_and_changes_with_approval():
    desk = Desk(plugins=["schedules"])
    made, asked = await desk.schedules.create("Water the plants.", every="1d"), []

    async def outcome(made_call, answer=True):
        model = ScriptedModel([made_call, "Done."])
        await desk.agent.clone(model=model).run("Go.", approver=lambda question: asked.append(question) or answer)
        return model.requests[1].messages[-1].text

    assert made.id in await outcome(call("schedule_list"))
    assert "no schedule 'x'" in await outcome(call("schedule_change", id="x", action="pause"))
    assert not asked
    await outcome(call("schedule_change", id=made.id, action="delete"), False)
    assert "Water the plants." in asked[0].detail
    assert "paused" in await outcome(call("schedule_change", id=made.id, action="pause"))
    assert "active" in await outcome(call("schedule_change", id=made.id, action="resume"))
    assert "Deleted" in await outcome(call("schedule_change", id=made.id, action="delete"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"every": "1m"}, "least allowed is 5m"),
        ({"cron": "0,59 0,23 * * *"}, "as little as 1m apart"),
        ({"cron": "daily"}, "five fields"),
        ({"every": "1h"}, "limit of 1 schedule"),
    ],
)
async def test_the_model_is_told_of_limits(given, message):
    desk = Desk(calls(call("schedule_create", prompt="Go.", **given)), plugins=[Scheduling(max_schedules=1)])
    await desk.schedules.create("Go.", every="1s")
    assert (await desk.agent.run("Go.")).status == "completed"  # nobody is asked to approve what cannot be done
    assert message in desk.model.requests[1].messages[-1].text


@pytest.mark.parametrize("through_child", [False, True])
async def test_a_scheduled_run_cannot_add_schedules_even_where_all_is_approved(through_child):
    class Yes(Plugin):
        @hookimpl
        def answer(self):
            return True

    async def delegate(run: Run) -> str:
        return (await (await run.spawn("k", inner.agent, "Go.")).wait()).output

    more = calls(call("schedule_create", prompt="Again.", every="1h"))
    inner = Desk(more, plugins=["schedules", Yes()], name="inner")
    desk = Desk(calls(call("delegate")), plugins=[Yes()], tools=[delegate]) if through_child else inner
    await desk.schedules.create("Go.", every="1h")
    assert (await desk.after(hours=1)).last.status == "completed"
    assert inner.model.requests[1].messages[-1].is_error
    assert len(await Schedules(desk.agent, all_agents=True).list()) == 1


async def test_a_schedule_and_its_runs_are_its_users():
    desk = Desk(calls(call("schedule_list")), plugins=["schedules"])
    ann, bob = (Schedules(desk.agent, user=user, clock=desk.clock) for user in ("ann", "bob"))
    hers = await ann.create("Ask about zebras.", every="1h")
    await desk.schedules.create("Count the okapis.", every="9h")
    assert await bob.list() == [] and [one.id for one in await ann.list()] == [hers.id]
    assert len(await Schedules(desk.agent, user="max", staff=True).list()) == 2
    for action in ("get", "edit", "run_now", "pause", "resume", "delete"):
        with pytest.raises(UnknownSchedule):
            await getattr(bob, action)(hers.id)

    await desk.after(hours=1)
    told = desk.model.requests[-1].messages[-1].text
    assert "zebras" in told and "okapis" not in told
    await desk.agent.run("What is scheduled?")
    assert "zebras" not in desk.model.requests[-1].messages[-1].text
    async with Sessions.of(Agent(plugins=["sqlite"])) as sessions:
        held = await sessions.export_user("ann")
        assert [each["session"]["session_id"] for each in held["sessions"]] == [(await ann.get(hers.id)).last.run_id]
        assert [each["prompt"] for part in held["plugins"] for each in part["data"]] == ["Ask about zebras."]
        await sessions.erase(user="ann")
    assert [one.prompt for one in await desk.schedules.list()] == ["Count the okapis."]
    assert b"zebras" not in (home() / "schedules.db").read_bytes()


async def test_the_history_has_runs_by_hand_and_skips_and_the_status_is_true():
    desk = Desk(calls(call("refund")), tools=[refund])
    made = await desk.schedules.create("Refund.", every="1h")
    waiting = await desk.after(hours=1)
    assert waiting.status == "waiting"
    with pytest.raises(ConfigError, match="has not ended"):
        await desk.schedules.run_now(made.id)
    for _ in range(3):
        schedule = await desk.after(hours=1)
    skipped, _ = schedule.history
    assert (skipped.status, skipped.detail, skipped.since.hour, skipped.at.hour) == ("skipped", "overlap", 2, 4)

    await desk.agent.cancel(waiting.last.run_id)
    await desk.schedules.pause(made.id)
    await desk.schedules.run_now(made.id)
    schedule = await desk.after(seconds=1)
    assert [(each.status, each.manual) for each in schedule.history] == [
        ("paused", True),
        ("skipped", False),
        ("cancelled", False),
    ]
    assert (schedule.paused, schedule.next_at.hour) == (True, 5)


async def test_an_edit_changes_later_runs_and_not_one_that_has_begun():
    desk = Desk(calls(call("refund")), tools=[refund])
    made = await desk.schedules.create("Old.", at="+1h")
    first = (await desk.after(hours=1)).last
    for bad in ({"prompt": " "}, {"cron": "nonsense"}, {"every": "1h", "at": "+1h"}, {"timezone": "Mars"}):
        with pytest.raises(ConfigError):
            await desk.schedules.edit(made.id, **bad)
    edited = await desk.schedules.edit(made.id, prompt="New.", cron="0 9 * * *", timezone="Europe/Paris")
    assert (edited.at, edited.next_at.astimezone(ZoneInfo("UTC")).hour) == (None, 8)
    async with Sessions.of(desk.agent) as sessions:
        await sessions.approve(first.run_id)
    assert (await desk.after(hours=7)).last.status == "completed"
    await desk.after(days=1)
    assert [request.messages[0].text for request in desk.model.requests] == ["Old.", "Old.", "New."]
