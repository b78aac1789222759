"""Command hooks, subscriptions and metrics."""

import json
from pathlib import Path

import anyio
import pytest

from seamline import Agent, ConfigError, Deny, Run, ToolResult, Usage, home
from seamline.cli import main
from seamline.journal import MemoryJournal, Recording
from seamline.testing import ScriptedModel, call, say
from seamline_audit import Audit, Metrics, flush_notices
from support.commands import wait_for
from support.forked import kernel
from support.kit import approve, plugin


async def echo(run: Run, text: str) -> str:
    """Say it back."""
    run.emit("echoed", text)
    return text


async def delegate(run: Run) -> str:
    """Hand it on."""
    child = Agent(ScriptedModel([call("echo", text="deep"), "Done."]), tools=[echo])
    return (await (await run.spawn("child", child, "Go.")).wait()).messages[2].result.text


def agent(folder, *hooks, first=None, **options):
    first = first or call("echo", text="$(id) token=abcdefgh")
    plugins = [Audit(hooks=hooks, **options)]
    return Agent(ScriptedModel([first, "Done."]), tools=[echo, delegate], plugins=plugins, folder=folder)


def sh(on, script, **options):
    return {"on": on, "command": ["sh", "-c", script], **options}


def gone(pid_file):
    try:
        return Path(f"/proc/{int(pid_file.read_text())}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


async def test_each_hook_gets_its_event_and_no_shell(tmp_path):
    hooks = [{"on": on, "command": f"dd 'of={on} $HOME'"} for on in ("before_tool", "after_tool", "stop")]
    result = await agent(tmp_path, *hooks, sh("before_tool", "exit 1", tools=["other_*"])).run("Go.")
    before, after, stop = (json.loads((tmp_path / f"{hook['on']} $HOME").read_text()) for hook in hooks)
    assert (before["event"], before["tool"], before["run_id"]) == ("before_tool", "echo", result.run_id)
    assert before["arguments"]["text"] == after["result"] == "$(id) token=abcdefgh"
    assert (stop["event"], stop["status"]) == ("stop", "completed")


@pytest.mark.parametrize(
    ("hook", "words"),
    [
        (sh("before_tool", "echo not on Fridays >&2; exit 2"), "status 2: not on Fridays"),
        (sh("before_tool", "echo password=abcdefgh; exit 1"), "password=[masked]"),
        (sh("before_tool", """echo '{"decision": "deny", "reason": "no"}'"""), "Denied by audit: no"),
        (sh("before_tool", """echo '{"decision": "dney"}'"""), "pass, ask or deny"),
        (sh("before_tool", """echo hm; echo '{"decision": "deny"}'"""), "pass, ask or deny"),
        (sh("before_tool", "kill -9 $$"), "status -9"),
        (sh("before_tool", "head -c 1000001 /dev/zero"), "more than 1,000,000 bytes"),
        (sh("before_tool", "exec sleep 600", timeout=0.02), "timed out after 0.02 s"),
        ({"on": "before_tool", "command": "./missing"}, "could not start"),
    ],
)
def test_a_refusal_a_failure_or_a_timeout_denies(tmp_path, hook, words):
    result = agent(tmp_path, hook).run_sync("Go.").messages[2].result
    assert result.is_error and words in result.text


def test_a_hook_can_ask_and_guards_children(tmp_path):
    shop = agent(tmp_path, sh("before_tool", """echo '{"decision": "ask", "reason": "Sure?"}'"""))
    paused = shop.run_sync("Go.")
    assert paused.questions[0].reason == "Sure?"
    assert not shop.resume_sync(paused.run_id, answers=approve(paused)).messages[2].is_error
    guarded = agent(tmp_path, sh("before_tool", "exit 1", tools=["echo"]), first=call("delegate"))
    assert guarded.run_sync("Go.").messages[2].result.text.startswith("Denied by audit")


def test_a_failure_afterwards_changes_nothing_and_leaves_no_process(tmp_path):
    shop = agent(tmp_path, sh("after_tool", "sleep 600 & echo $! > pid; exit 1"), sh("stop", "exit 1"))
    result = shop.run_sync("Go.")
    assert result.output == "Done." and not result.messages[2].is_error
    wait_for(lambda: gone(tmp_path / "pid"))


async def test_a_cancel_kills_the_hook(tmp_path):
    shop = agent(tmp_path, sh("before_tool", "sleep 600 & echo $! > new; mv new pid; wait", timeout=600))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(shop.run, "Go.")
        await anyio.to_thread.run_sync(wait_for, (tmp_path / "pid").exists)
        tasks.cancel_scope.cancel()
    wait_for(lambda: gone(tmp_path / "pid"))


def test_a_replay_consults_only_pure_guards_and_writes_nothing(tmp_path):
    class Script(Recording):
        journal = MemoryJournal()
        model_info = value = tools = print

        async def reply(self, run, request, key):
            reply = say("Done.")
            calls = (call("echo", text="a"), call("delegate"))
            return reply if run.turns else reply.replace(message=reply.message.replace(parts=calls))

        async def result(self, run, call):
            return ToolResult.of("recorded")

    writers = [sh(on, "touch written") for on in ("before_tool", "after_tool", "stop", "notice")]
    guard = sh("before_tool", """grep -q '"replaying": true' && exit 7""", pure=True, tools=["delegate"])
    script = Script()
    script.tools = lambda run_id, plugin: ()
    result = agent(tmp_path, *writers, guard).run_sync("Go.", recording=script)
    assert result.messages[2].result.text == "recorded" and "status 7" in result.messages[3].result.text
    assert flush_notices() and not list(tmp_path.iterdir()) and not (home() / "audit.jsonl").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"hooks": [{"on": "before", "command": "true"}]}, "before_tool"),
        ({"hooks": [{"on": "stop", "command": ""}]}, "command"),
        ({"hooks": [sh("stop", "", timeout=11)]}, "at most 10 seconds"),
        ({"hooks": [sh("stop", "", tools=["a"])]}, "takes no tools"),
        ({"hooks": [sh("after_tool", "", pure=True)]}, "can be pure"),
        ({"subscribe": {"tool_start": print}}, "matches no event"),
        ({"key": "short"}, "16"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        Audit(**options)


async def test_subscribers_get_what_matches_though_one_fails(tmp_path):
    tools, ends, notices = [], [], []

    async def end(event):
        ends.append(event.type)

    subscribe = {"*": lambda event: 1 / 0, "tool_*": tools.append, "*finished": end, "agent.ech*": notices.append}
    await agent(tmp_path, first=call("delegate"), subscribe=subscribe).run("Go.")
    assert sorted((event.type, len(event.path)) for event in tools) == [
        (name, depth) for name in ("tool_finished", "tool_started") for depth in (0, 1)
    ]
    assert ends == ["tool_finished", "child_finished", "tool_finished", "finished"]
    assert [notice.data for notice in notices] == ["deep"]


def test_an_agent_file_subscribes_by_import_path(tmp_path):
    (tmp_path / "audit_watcher.py").write_text("def see(event):\n    open(__file__ + '.seen', 'w').close()\n")
    (tmp_path / "a.toml").write_text('[plugins.audit]\nlog = "my.jsonl"\nsubscribe.finished = "audit_watcher:see"')
    Agent.from_file(tmp_path / "a.toml", model=ScriptedModel("Done.")).run_sync("Go.")
    assert (tmp_path / "audit_watcher.py.seen").exists() and (tmp_path / "my.jsonl").exists()


def test_metrics_add_up_a_session_in_python_and_in_another_process(capsys):
    async def gate(call):
        await anyio.sleep(0.01)
        return Deny("no") if call.arguments.get("text") == "bad" else None

    script = [call("delegate"), "Done.", call("echo", text="bad"), "Done."]
    model = ScriptedModel(script, usage=Usage(95, 5, cache_read_tokens=50, cost_usd=0.25))
    shop = Agent(model, tools=[echo, delegate], plugins=["audit", "sqlite", plugin("Slow", before_tool_call=gate)])
    for run_id in ("first", "second"):
        shop.run_sync("Go.", session_id="s", run_id=run_id)

    async def read():
        async with shop:
            return await Metrics.read(await shop.journal(), "s")

    found = anyio.run(read)
    assert (found.runs, found.turns, found.model_latency.count, found.denials, found.tool_errors) == (2, 6, 6, 1, 1)
    assert (found.usage.input_tokens, found.usage.cost_usd, found.cache_hit_rate) == (
        400,
        None,
        0.5,
    )  # the child has no price
    assert {name: latency.count for name, latency in found.tool_latency.items()} == {"delegate": 1, "echo": 1}
    assert found.seconds + 0.005 >= found.plugin_seconds["Slow"] >= 0.025

    other = kernel("audit", "metrics", "s", "-p", "sqlite", "--json").json
    assert (other["plugin_seconds"], other["cache_hit_rate"]) == (found.plugin_seconds, 0.5)
    for name, status, words in (([], 0, "unknown"), (["sec"], 0, "$0.5000"), (["nope"], 2, "no session or run 'nope'")):
        with pytest.raises(SystemExit) as exit:
            main(["audit", "metrics", "-p", "sqlite", *name])
        assert exit.value.code == status and words in "".join(capsys.readouterr())
