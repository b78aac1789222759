"""What may be resumed, by whom, and what may follow it in a session."""

import sys

import anyio
import pytest
from pydantic import SecretStr, create_model

from seamline import (
    Agent,
    ConfigError,
    Deny,
    ModelError,
    Plugin,
    PolicyChanged,
    Run,
    RunFailed,
    SessionBusy,
    SessionPaused,
    hookimpl,
    tool,
)
from seamline import entries as e
from seamline.journal import Letter, answer_run, cancel_run, inspect_run
from seamline.testing import ScriptedModel, call
from support.commands import install
from support.kit import approve, entries, plugin, results, texts


class Limit(Plugin):
    max_cents: int = 100
    key: SecretStr = SecretStr("old")

    @hookimpl
    def before_tool_call(self, call):
        return Deny("too much") if call.arguments["cents"] > self.max_cents else None


class Other(Plugin): ...


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(needs_approval=True, version="1")
    async def refund(cents: int):
        paid.append(cents)

    return refund


@pytest.fixture
def agent(refund):
    model = ScriptedModel(lambda request: call("refund", cents=50) if request.messages[-1].text == "go" else "done")
    return Agent(model, instructions="Be brief.", tools=[refund], plugins=[Limit(), Other()])


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (lambda refund: {"plugins": [Limit(max_cents=70), Other()]}, "plugins.Limit.max_cents was 100 and is now 70"),
        (lambda refund: {"plugins": [Other()]}, "plugins.Limit was removed"),
        (lambda refund: {"plugins": [Other(), Limit()]}, "order was Limit, Other and is now Other, Limit"),
        (lambda refund: {"instructions": "Be rude."}, "Be rude."),
        (lambda refund: {"settings": {"temperature": 1}}, "settings.temperature"),
        (lambda refund: {"tools": [tool(refund, version="2")]}, "tools.refund.version was '1' and is now '2'"),
        (lambda refund: {"tools": [tool(refund, needs_approval=False)]}, "tools.refund.needs_approval"),
        (lambda refund: {"tools": [refund, tool(lambda: 1, name="extra")]}, "tools.extra was added"),
    ],
)
async def test_a_changed_policy_is_refused_with_the_difference_before_any_answer_is_used(
    agent, refund, paid, change, difference
):
    paused = await agent.run("go")
    changed, before = agent.clone(**change(refund)), await entries(agent, paused)
    with pytest.raises(PolicyChanged, match=difference):
        await changed.resume(paused.run_id, approve(paused))
    assert await entries(agent, paused) == before
    assert (await inspect_run(await agent.journal(), paused.run_id)).questions == paused.questions
    assert (await changed.resume(paused.run_id, approve(paused), allow_changed=True)).output == "done"
    assert paid == [50]


async def test_a_new_deny_beats_an_old_approval(agent, paid):
    paused = await agent.run("go")
    await answer_run(await agent.journal(), paused.run_id, approve(paused))
    done = await agent.clone(plugins=[Limit(max_cents=10)]).resume(paused.run_id, allow_changed=True)
    assert "too much" in results(done)[0].text
    assert paid == []


async def test_a_rotated_secret_and_new_content_are_no_change_and_a_new_run_may_use_any_agent(agent):
    notes = plugin("Notes", instructions=lambda: content.pop())
    content = ["new note", "old note"]
    paused = await agent.clone(plugins=[Limit(), notes]).run("go", session_id="s")
    done = await agent.clone(plugins=[Limit(key="new"), notes]).resume(paused.run_id, approve(paused))
    assert (done.output, content) == ("done", ["new note"])
    assert (await agent.clone(plugins=[], tools=[]).run("hello", session_id="s")).output == "done"
    assert len(await entries(agent, done, e.Configured)) == 2


async def test_a_childs_changed_policy_is_noticed(agent, paid):
    children = [agent]

    async def delegate(run: Run):
        return (await (await run.spawn("job", children[-1], "go")).wait()).output

    parent = Agent(ScriptedModel([call("delegate"), "over"]), tools=[delegate])
    paused = await parent.run("start")
    children.append(agent.clone(plugins=[]))
    with pytest.raises(PolicyChanged, match="Limit was removed"):
        await parent.resume(paused.run_id, approve(paused))
    assert paid == []
    assert (await parent.resume(paused.run_id, allow_changed=True)).output == "over"
    assert paid == [50]


async def test_missing_deps_refuse_before_any_answer_is_used(agent):
    paused = await agent.run("go", deps=object())
    with pytest.raises(ConfigError, match="deps="):
        await agent.resume(paused.run_id, dict.fromkeys(approve(paused), False))
    assert not results(await agent.resume(paused.run_id, approve(paused), deps=object()))[0].is_error


async def test_a_finished_run_id_gives_its_result_with_no_model_call():
    agent = Agent(ScriptedModel(["one", "two"]))
    first = await agent.run("a", run_id="r", session_id="s")
    await agent.run("b", session_id="s")
    assert await agent.run("a", run_id="r") == first
    with pytest.raises(ConfigError, match="other input"):
        await agent.run("b", run_id="r")
    with pytest.raises(ConfigError, match="exists in session 's'"):
        await agent.run("a", run_id="r", session_id="other")


async def test_a_new_run_may_follow_a_failed_one_which_then_stays_as_it_is():
    agent = Agent(ScriptedModel([ModelError("down"), "ok"]))
    with pytest.raises(RunFailed):
        await agent.run("a", session_id="s", run_id="r")
    assert texts(await agent.run("b", session_id="s")) == ["a", "b", "ok"]
    with pytest.raises(ConfigError, match="has followed it"):
        await agent.resume("r")


async def test_a_paused_session_raises_queues_or_denies(agent, paid):
    paused = await agent.run("go", session_id="s")
    with pytest.raises(SessionPaused) as caught:
        await agent.run("hello", session_id="s")
    assert caught.value.questions == paused.questions
    assert (await agent.run("later", session_id="s", on_paused="queue")).run_id == paused.run_id
    assert texts(await agent.resume(paused.run_id, approve(paused)))[-3:] == ["done", "later", "done"]

    paused = await agent.run("go", session_id="s")
    assert "denied" in results(await agent.run("never mind", session_id="s", on_paused="deny"))[-1].text
    with pytest.raises(ConfigError, match="already denied"):
        await agent.resume(paused.run_id, approve(paused))
    assert paid == [50]


async def test_a_tenant_cannot_see_or_answer_anothers_run(agent, paid):
    paused = await agent.run("go", tenant="a", session_id="s")
    for tenant in ("b", None):
        with pytest.raises(ConfigError, match="has no run"):
            await agent.resume(paused.run_id, approve(paused), tenant=tenant)
    assert texts(await agent.run("hello", tenant="b", session_id="s")) == ["hello", "done"]
    assert paid == []


async def test_letters_reach_a_run_that_is_executing(agent, paid):
    journal, asked = await agent.journal(), []

    async def absent(question):
        asked.append(question)
        await anyio.sleep_forever()

    async with agent.stream("go", session_id="s", approver=absent) as stream:
        await anyio.wait_all_tasks_blocked()
        with pytest.raises(SessionBusy):
            await agent.run("hello", session_id="s")
        await journal.post(
            "", "s", Letter("steer", stream.run_id, (await inspect_run(journal, stream.run_id)).messages[0])
        )
        await answer_run(journal, stream.run_id, {asked[0].id: True})
        await anyio.wait_all_tasks_blocked()
        assert (paid, len(asked)) == ([50], 2)
        await cancel_run(journal, stream.run_id)
        assert (await stream.wait()).status == "cancelled"


async def test_cancelling_a_paused_run_needs_only_the_journal(agent, paid):
    paused = await agent.run("go", session_id="s")
    await cancel_run(await agent.journal(), paused.run_id)
    with pytest.raises(ConfigError, match="no open question"):
        await agent.resume(paused.run_id, approve(paused))
    assert results(await agent.run("hello", session_id="s"))[0].text.startswith("Not run")
    assert paid == []


async def test_an_option_that_a_newer_version_adds_is_no_change_until_it_is_set():
    def version(**more):
        rule = create_model("Rule", tool=(str, ...), **more)
        return create_model("Guard", __base__=Plugin, __module__=__name__, rules=(list[rule], ...), **more)

    old, new, rules = version(), version(level=(int, 1)), [{"tool": "pay"}]
    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    agent = Agent(ScriptedModel([call("pay"), "done"]), tools=[pay], plugins=[old(rules=rules)])
    paused = await agent.run("go")
    with pytest.raises(PolicyChanged, match=r"Guard\.level was added"):
        await agent.clone(plugins=[new(rules=rules, level=2)]).resume(paused.run_id)
    assert (await agent.clone(plugins=[new(rules=rules)]).resume(paused.run_id, approve(paused))).output == "done"


async def test_a_plugins_new_version_may_give_a_tool_more_parameters(monkeypatch, tmp_path):
    def old(cents: int = 5) -> str:
        return f"paid {cents}"

    def new(cents: int = 500, note: str = "") -> str:
        """Pay, with a note."""
        return f"paid {cents}"

    source = """
        from seamline import Plugin, hookimpl

        class Payments(Plugin):
            @hookimpl
            def tools(self, run):
                return [run.deps]
    """
    agent = Agent(ScriptedModel([call("pay"), "done"]))
    search_path = list(sys.path)

    def release(version):
        install(tmp_path / version, "made-payments", source, plugins={"payments": "Payments"})
        (info,) = (tmp_path / version).glob("*.dist-info")
        info.rename(info.with_name(f"made_payments-{version}.dist-info"))
        monkeypatch.setattr(sys, "path", [str(tmp_path / version), *search_path])
        return agent.with_plugins("payments")

    pay = tool(name="pay", needs_approval=True)
    first = release("1.0")
    paused = await first.run("go", deps=pay(old))
    with pytest.raises(PolicyChanged, match="note was added"):
        await first.resume(paused.run_id, deps=pay(new))
    second = release("1.1")
    with pytest.raises(PolicyChanged, match=r"pay\.version"):
        await second.resume(paused.run_id, deps=pay(new, version="2"))
    assert results(await second.resume(paused.run_id, approve(paused), deps=pay(new)))[0].text == "paid 5"
