import pytest

from seamline import Agent, ConfigError, Finish, ModelInfo, Stop, tool
from seamline.entries import PrefixChanged
from seamline.events import Notice
from seamline.testing import ScriptedModel, call
from seamline_todo import Item, Plan, Todo
from support.commands import kernel
from support.kit import approve, drain, entries, plugin, results, texts


def write(**statuses):
    return call("todo_write", todos=[{"content": content, "status": status} for content, status in statuses.items()])


def report(status, **more):
    return call("goal_update", status=status, **more)


async def test_the_list_is_shown_as_it_changes():
    script = [write(a="in_progress", b="pending", c="pending"), *[write(a="completed", b="pending")] * 2, "Bye"]
    model = ScriptedModel(script)
    notices = [e for e in await drain(Agent(model, plugins=["todo"]).stream("Go")) if isinstance(e, Notice)]
    shown = ["[>] a", "[ ] b", "[ ] c", "0 of 3 done", "Dropped: c", "[x] a", "1 of 2 done"]
    assert [notice.data["text"] for notice in notices] == shown
    assert notices[-1].data["items"] == [{"content": "a", "status": "completed"}, {"content": "b", "status": "pending"}]
    assert results(model.requests[-1])[1].text.endswith("no longer on it:\n[ ] c")


async def test_the_list_and_goal_survive_a_pause_and_belong_to_their_session():
    @tool(needs_approval=True)
    def ship() -> str:
        return "shipped"

    def agent(*script):
        return Agent(ScriptedModel(script), tools=[ship], plugins=["sqlite", Todo(goal="Ship")])

    paused = await agent(write(ship="in_progress"), call("ship")).run("Go")
    later = agent(call("todo_write"), "Early", report("met"), "Done")
    done = await later.resume(paused.run_id, answers=approve(paused))
    assert (done.output, results(done)[2].text) == ("Done", "[>] ship")
    assert sum("Work until" in text for text in texts(done)) == 1
    assert (await Plan.read(later, done.session_id)).items == (Item(content="ship", status="in_progress"),)
    other = await agent(call("todo_write"), report("met"), "Done").run("Go")
    assert results(other)[0].text == "The list is empty."


async def test_common_spellings_are_understood():
    todos = ["plain", {"content": "two\nlines", "status": "In-Progress", "id": 2}, {"content": "c", "status": "done"}]
    model = ScriptedModel([call("todo_write", todos=todos), call("todo_write"), "Bye"])
    assert results(await Agent(model, plugins=["todo"]).run("Go"))[1].text == "[ ] plain\n[>] two lines\n[x] c"


@pytest.mark.parametrize(
    ("todos", "cause"),
    [([" "], "1 to 1,000"), (["x" * 1001], "1,001"), (["x"] * 201, "200"), ([{"content": "x", "status": 3}], "status")],
)
def test_a_bad_list_is_refused_and_the_old_one_kept(todos, cause):
    model = ScriptedModel([write(a="pending"), call("todo_write", todos=todos), call("todo_write"), "Bye"])
    _, refused, kept = results(Agent(model, plugins=["todo"]).run_sync("Go"))
    assert refused.is_error and cause in refused.text and kept.text == "[ ] a"


async def test_a_goal_keeps_the_run_going_until_it_is_met():
    model = ScriptedModel([write(test="pending"), "Enough?", report("met", note="green"), "Done"])
    agent = Agent(model, plugins=[Todo(goal="Tests pass")])
    result = await agent.run("Go")
    assert result.output == "Done"
    assert "still open: Tests pass\nStill to do:\n[ ] test" in model.requests[2].messages[-1].text
    revisions = (await Plan.read(agent, result.session_id)).revisions
    assert [(g.revision, g.status, g.by, g.note) for g in revisions] == [
        (1, "active", "user", ""),
        (2, "met", "model", "green"),
    ]


async def test_the_limit_stops_the_run_and_a_resume_gets_a_new_allowance():
    model = ScriptedModel(lambda request: "No")
    agent = Agent(model, plugins=[Todo(goal="Win", max_continuations=2)])
    result = await agent.run("Go")
    assert (result.status, len(model.requests)) == ("stopped", 3)
    assert "max_continuations (2)" in result.stop_reason
    assert ((await agent.resume(result.run_id)).status, len(model.requests)) == ("stopped", 5)


async def test_a_turn_that_is_judged_twice_counts_once():
    stops = [Stop("wait")]
    stopper = plugin(turn_end=lambda: stops.pop() if stops else None)
    agent = Agent(
        ScriptedModel(["No", report("met"), "Done"]), plugins=[stopper, Todo(goal="Win", max_continuations=1)]
    )
    assert (await agent.resume((await agent.run("Go")).run_id)).output == "Done"


async def test_a_blocked_goal_stops_the_run_with_the_reason_and_can_be_resumed():
    model = ScriptedModel([report("blocked"), report("blocked", note="no key"), "Stuck", report("met"), "Done"])
    agent = Agent(model, plugins=[Todo(goal="Deploy")])
    result = await agent.run("Go")
    assert results(result)[0].is_error
    assert (result.status, result.stop_reason) == ("stopped", "the goal is blocked: no key")
    assert (await agent.resume(result.run_id)).output == "Done"


async def test_the_model_cannot_weaken_drop_or_finish_around_the_users_goal():
    def submit() -> Finish:
        return Finish("early")

    model = ScriptedModel([report("active", goal="Try"), report("dropped"), call("submit")])
    agent = Agent(model, tools=[submit], plugins=[Todo(goal="Win", max_continuations=0)])
    result = await agent.run("Go")
    assert result.status == "stopped" and all("Only the user" in r.text for r in results(result)[:2])
    assert [goal.text for goal in (await Plan.read(agent, result.session_id)).revisions] == ["Win"]


async def test_the_model_sets_and_revises_a_goal_of_its_own():
    script = [report("met"), report("active", goal="A"), "Hm", report("active", goal="B", note="why"), report("met")]
    agent = Agent(ScriptedModel([*script, "Done"]), plugins=["todo"])
    result = await agent.run("Keep at it")
    assert result.output == "Done" and "There is no goal" in results(result)[0].text
    revisions = (await Plan.read(agent, result.session_id)).revisions
    assert [(goal.text, goal.status) for goal in revisions] == [("A", "active"), ("B", "active"), ("B", "met")]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_check_judges_the_claim(asynchronous):
    verdicts = iter(["2 tests fail", None, True])

    async def later(run):
        return next(verdicts)

    todo = Todo(goal="Green", check=later if asynchronous else lambda run: next(verdicts))
    model = ScriptedModel([report("met"), "Done?", report("met"), report("met"), "Done"])
    result = Agent(model, plugins=[todo]).run_sync("Go")
    assert [r.is_error for r in results(result)] == [True, True, False]
    assert result.output == "Done" and "2 tests fail" in results(result)[0].text


@pytest.mark.parametrize(("effects", "checks"), [(["write"], 3), (None, 3), (["read"], 1)])
async def test_a_goal_that_is_spoilt_after_its_claim_is_open_again(effects, checks):
    verdicts = [True, "2 tests fail", True]
    model = ScriptedModel([report("met"), call("edit"), "Done?", report("met"), "Done."])
    todo = Todo(goal="Green", check=lambda run: verdicts.pop(0))
    result = await Agent(model, tools=[tool(lambda: "", name="edit", effects=effects)], plugins=[todo]).run("Go")
    assert (3 - len(verdicts), result.output) == (checks, "Done." if checks == 3 else "Done?")
    assert any("no longer met: 2 tests fail" in text for text in texts(result)) == (checks == 3)


async def test_goals_that_come_and_go_only_append_to_the_prompt():
    model = ScriptedModel([write(a="pending"), "One", "Two", "Three"])
    agent = Agent(model, plugins=["todo"])
    first = await agent.run("Go")
    await agent.clone(plugins=[Todo(goal="Win", max_continuations=0)]).run("Again", session_id=first.session_id)
    last = await agent.run("Never mind", session_id=first.session_id)
    assert last.output == "Three" and "This is no longer a goal: Win" in texts(last)
    for old, new in zip(model.requests, model.requests[1:], strict=False):
        assert (old.instructions, old.tools) == (new.instructions, new.tools)
        assert list(new.messages)[: len(old.messages)] == list(old.messages)
    assert not await entries(agent, last, PrefixChanged)


async def test_the_list_and_goal_survive_compaction():
    from seamline_compaction import Compaction

    def read(page: int) -> str:
        return f"page {page} " * 100

    pages = [[f"Reading {n}. " * 60, call("read", page=n)] for n in range(30)]
    script = [report("active", goal="Find the heron"), write(skim="in_progress"), *pages, report("met"), "Done"]
    model = ScriptedModel(script, info=ModelInfo(context_window=4000))
    await Agent(model, tools=[read], plugins=["todo", Compaction(summarise=False)]).run("Go")
    view = model.requests[-2]
    assert "todo_write" not in [c.name for message in view.messages for c in message.calls]
    assert "[>] skim" in "".join(texts(view)) and "Goal (active): Find the heron" in "".join(texts(view))


def test_goals_can_be_switched_off():
    assert [t["name"] for t in Agent(plugins=[Todo(goals=False)]).describe()["tools"]] == ["todo_write"]
    with pytest.raises(ConfigError, match="goals = true"):
        Todo(goals=False, goal="Win")


def test_the_command_line_shows_the_list_and_runs_a_check_from_the_agent_file(tmp_path):
    (tmp_path / "parts.py").write_text("""
from seamline import Plugin, hookimpl
from seamline.testing import ScriptedModel, call

def verify(run):
    return "not yet"

class Fake(Plugin):
    @hookimpl
    def models(self):
        script = [call("todo_write", todos=["Wipe \\x1b[2J"]), call("goal_update", status="met"), "Bye"]
        return {"fake": ScriptedModel(script)}
""")
    (file := tmp_path / "a.toml").write_text(
        'model = "fake:x"\n[plugins."parts:Fake"]\n[plugins.todo]\ncheck = "parts:verify"\nmax_continuations = 0\n'
    )
    done = kernel("run", "-f", file, "--set", "todo.goal=Win", "Go")
    assert done.returncode == 4, done.stderr
    assert "[todo] [ ] Wipe \\x1b[2J" in done.stderr and "[todo] Goal (active): Win" in done.stderr
