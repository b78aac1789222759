"""A mistake is an error at once, and never a wrong result."""

import pytest
from pydantic import SecretStr

from seamline import Agent, Call, ConfigError, Deny, Plugin, PolicyChanged, Run, RunFailed, hookimpl, tool
from seamline.entries import RunEnded
from seamline.testing import ScriptedModel, call
from support.kit import approve, entries, plugin, results

pay = tool(lambda cents=0: f"paid {cents}", name="pay")


@pytest.mark.parametrize(
    "act",
    [
        lambda run, n: run.call_tool("k", "pay", {"cents": n}),
        lambda run, n: run.call_model("k", f"Question {n}"),
        lambda run, n: run.spawn("k", Agent(ScriptedModel(["ok"])), f"Task {n}"),
    ],
)
async def test_a_key_may_be_repeated_but_not_given_to_other_work(act):
    async def wrap_run(run, call_next):
        assert await act(run, 1) == await act(run, 1)
        await act(run, 2)

    agent = Agent(ScriptedModel(["aside"]), tools=[pay], plugins=[plugin(wrap_run=wrap_run)])
    with pytest.raises(RunFailed, match="The key 'k' was used before with other arguments"):
        await agent.run("go")


@pytest.mark.parametrize("value", [{1}, (1, 2), [{"a": {2}}], {7: "x"}, float("nan"), b"x"])
@pytest.mark.parametrize("late", [False, True])
async def test_state_that_a_resume_would_not_get_back_fails_the_run(value, late):
    async def wrap_run(run, call_next):
        result = await call_next() if late else None
        run.state["seen"] = value
        return result or await call_next()

    agent = Agent(ScriptedModel(["ok"]), plugins=[plugin(wrap_run=wrap_run)])
    with pytest.raises(RunFailed, match="state of plugin 'Probe' has no JSON form: 'seen'") as failure:
        await agent.run("go")
    assert [ended.status for ended in await entries(agent, failure.value.result, RunEnded)] == ["failed"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_paused": "qeue"}, "Did you mean 'queue'"),
        ({"allow_changed": "no"}, "allow_changed cannot be 'no'"),
        ({"approver": True}, "approver cannot be True"),
        ({"metadata": "vip"}, "metadata cannot be 'vip'"),
    ],
)
async def test_a_wrong_value_for_an_option_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        await Agent(ScriptedModel([])).run("go", **options)


async def test_a_configuration_error_after_an_effect_comes_with_the_run():
    async def wrap_run(run, call_next):
        await run.step("charge", lambda: "charged")
        raise ConfigError("no key")

    with pytest.raises(RunFailed, match="no key") as failure:
        await Agent(plugins=[plugin(wrap_run=wrap_run)]).run("go", run_id="r")
    assert failure.value.result.run_id == "r"


async def test_oversized_arguments_and_replies_are_refused_and_not_stored():
    huge = "x" * 4_100_000
    agent = Agent(ScriptedModel([Call("pay", {"cents": huge}), huge]), tools=[pay])
    with pytest.raises(RunFailed, match="reply is longer than 4,000,000") as failure:
        await agent.run("go")
    (refused,) = results(failure.value.result)
    assert refused.outcome == "invalid" and "longer than 2,000,000" in refused.text
    assert len(repr(await entries(agent, failure.value.result))) < 10_000


class Rules(Plugin):
    deny: dict[str, str] = {}
    url: str = ""
    key: SecretStr = SecretStr("")

    @hookimpl
    def before_tool_call(self, call):
        return Deny() if any(call.arguments.get(name) == value for name, value in self.deny.items()) else None


@tool(needs_approval=True)
def read(run: Run, secret: str):
    return "read"


@pytest.mark.parametrize(
    ("before", "after", "noticed"),
    [
        ({"deny": {"secret": "prod-db"}}, {"deny": {"secret": "test-db"}}, True),
        ({"url": "https://ann:prod-db@policy/"}, {"url": "https://ann:test-db@policy/"}, True),
        ({"deny": {"secret": "prod-db"}, "key": "a"}, {"deny": {"secret": "prod-db"}, "key": "b"}, False),
    ],
)
async def test_a_gates_masked_rule_is_compared_though_it_is_not_stored(before, after, noticed):
    agent = Agent(ScriptedModel([call("read", secret="x"), "ok"]), tools=[read], plugins=[Rules(**before)])
    paused = await agent.run("go")
    assert "prod-db" not in repr(await entries(agent, paused))
    changed = agent.clone(plugins=[Rules(**after)])
    if noticed:
        with pytest.raises(PolicyChanged, match=r"plugins\.Rules has another value"):
            await changed.resume(paused.run_id, approve(paused))
    assert (await changed.resume(paused.run_id, approve(paused), allow_changed=noticed)).output == "ok"


async def test_a_plugin_that_an_upgrade_begins_to_require_is_no_change_of_policy():
    old, new = (type("Service", (Plugin,), {"require": needs})() for needs in [(), ("retry",)])
    agent = Agent(ScriptedModel([call("read", secret="x"), "ok"]), tools=[read], plugins=[old])
    paused = await agent.run("go")
    assert (await agent.clone(plugins=[new]).resume(paused.run_id, approve(paused))).output == "ok"


@pytest.mark.parametrize("how", ["cancel", "new message"])
async def test_the_end_of_a_run_that_nobody_executes_reaches_on_commit(how):
    ends = []

    async def delegate(run: Run):
        await (await run.spawn("c", Agent(ScriptedModel([call("read", secret="x")]), tools=[read]), "Go.")).wait()

    def on_commit(run, entries):
        ends.extend((bool(run.parent), entry.status) for entry in entries if isinstance(entry, RunEnded))

    log = plugin(on_commit=on_commit, inherit=True)
    agent = Agent(ScriptedModel([call("delegate"), "ok"]), tools=[delegate], plugins=[log])
    paused = await agent.run("go", session_id="s")
    if how == "cancel":
        await agent.cancel(paused.run_id)
    else:
        await agent.run("Never mind.", session_id="s", on_paused="deny")
    assert ends[:4] == [(True, "paused"), (False, "paused"), (True, "cancelled"), (False, "cancelled")]
