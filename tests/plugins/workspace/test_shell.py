import asyncio
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest

from seamline import Agent, ToolError, home
from seamline.testing import ScriptedModel, call, say
from seamline_workspace import Executor, Launch, Workspace
from support.kit import approve, plugin, results

SLEEPER = "sleep 300 & echo $! > new; mv new pid; wait"
AWAIT_PID = "until [ -e pid ]; do sleep 0.01; done"


def agent_for(root, *steps, plugins=(), **options):
    workspace = Workspace(root=root, **{"mode": "trusted", **options})
    return Agent(ScriptedModel([*steps, say("ok")]), plugins=[workspace, *plugins])


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def is_gone(root):
    """Whether the process that wrote the file `pid` has ended. One that nobody has collected yet counts."""
    pid = int((root / "pid").read_text())

    def ended():
        try:
            os.kill(pid, 0)
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
        except OSError as error:
            return isinstance(error, ProcessLookupError)

    return eventually(ended)


async def test_a_command_gives_its_output_and_status(root):
    agent = agent_for(root, call("shell", command="pwd; echo no >&2; exit 3"), call("shell", command="kill -9 $$"))
    assert [r.text for r in results(await agent.run("Go."))] == [
        f"{root}\nno\n[Exit status 3.]",
        "[Killed by signal 9.]",
    ]


def test_the_writing_tools_are_declared(root):
    Agent(model := ScriptedModel([say("ok")]), plugins=[Workspace(root=root, mode="ask")]).run_sync("Go.")
    specs = {spec.name: (list(spec.schema.get("required", [])), spec.effects) for spec in model.requests[0].tools}
    assert specs["write_file"] == (["path", "content"], ("write",))
    assert specs["edit_file"] == (["path"], ("write",))
    assert specs["shell"] == (["command"], ("execute", "network", "read", "write"))


@pytest.mark.parametrize("start", ["", "set -m;", "trap '' TERM HUP;"])
async def test_what_a_command_leaves_running_is_killed_and_not_waited_for(root, start):
    result = await agent_for(root, call("shell", command=f"{start} sleep 300 & echo $! > pid; echo up")).run("Go.")
    assert results(result)[0].text == "up\n[Exit status 0.]"
    assert is_gone(root)


@pytest.mark.parametrize("start", ["", "trap '' TERM;"])
def test_a_timeout_kills_the_whole_pipeline_and_keeps_the_output(root, act, start):
    result = act("shell", "trusted", command=f"{start} echo so far; ({SLEEPER}) | cat", timeout=2)
    assert (result.is_error, result.text) == (True, "so far\n[Timed out after 2 s, and was killed.]")
    assert is_gone(root)


def test_the_model_cannot_lift_the_timeout(act):
    options = {"mode": "trusted", "timeout": 0.05, "max_timeout": 0.1}
    assert "after 0.05 s" in act("shell", options, command="sleep 300").text
    assert "after 0.1 s" in act("shell", options, command="sleep 300", timeout=1e9).text


def test_a_command_gets_no_keys_input_or_terminal(act, monkeypatch):
    for name in ("OPENAI_API_KEY", "DATABASE_URL", "APP_MODE"):
        monkeypatch.setenv(name, f"{name}-value")
    text = act("shell", {"mode": "trusted", "pass_env": ["APP_*"]}, command="env; cat; tty").text
    assert text.count("-value") == 1
    assert "APP_MODE-value" in text
    assert "not a tty" in text


def test_long_output_keeps_its_beginning_and_end(act):
    text = act("shell", "trusted", command="seq 500000").text
    assert text.startswith("1\n2\n")
    assert text.endswith("500000\n[Exit status 0.]")
    assert "bytes are left out" in text
    assert len(text) < 31_000


def test_endless_output_is_stopped(act):
    assert (
        "Printed over 5,000,000" in act("shell", {"mode": "trusted", "max_output_bytes": 5_000_000}, command="yes").text
    )


def test_output_is_plain_text(act):
    assert act("shell", "trusted", command=r"printf '\033[31mred\033[0m\0\377\r\n'").text.startswith(
        "red\ufffd\ufffd\n"
    )


async def test_a_background_command_is_fed_polled_and_stopped(root):
    agent = agent_for(
        root,
        call("shell", command="tr a-z A-Z", background=True),
        call("shell", command=SLEEPER, background=True),
        call("shell_poll", id=1, wait=0),
        call("shell_send", id=1, text="hello\n", close=True),
        call("shell_poll", id=1, wait=30),
        call("shell_poll", id=1),
        call("shell_send", id=1, text="more"),
        call("shell", command=AWAIT_PID),
        call("shell_stop", id=2),
        call("shell_poll", id=3),
    )
    _, _, waiting, _, done, again, late, _, stopped, unknown = (r.text for r in results(await agent.run("Go.")))
    assert (waiting, done, again) == ("[Still running.]", "HELLO\n[Exit status 0.]", "[Exit status 0.]")
    assert "input is closed" in late
    assert stopped == "[Stopped.]"
    assert "no background command 3" in unknown
    assert is_gone(root)


def test_background_commands_are_limited_in_number(root):
    result = agent_for(root, *[call("shell", command="sleep 300", background=True)] * 17).run_sync("Go.")
    assert [r.is_error for r in results(result)] == [False] * 16 + [True]


async def test_a_background_command_ends_with_a_pause_and_a_poll_says_so(root):
    steps = call("shell", command=SLEEPER, background=True), call("shell", command=AWAIT_PID)
    async with agent_for(root, *steps, call("read_file", path=".env"), call("shell_poll", id=1)) as agent:
        paused = await agent.run("Go.")
        assert is_gone(root)
        assert "is gone" in results(await agent.resume(paused.run_id, answers=approve(paused)))[-1].text


async def test_a_cancelled_run_leaves_no_process_or_descriptor(root):
    await agent_for(root, call("shell", command="true")).run("Go.")
    before = len(os.listdir("/dev/fd"))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(agent_for(root, call("shell", command=SLEEPER)).run, "Go.")
        assert await anyio.to_thread.run_sync(eventually, (root / "pid").exists)
        tasks.cancel_scope.cancel()
    assert is_gone(root)
    assert len(os.listdir("/dev/fd")) <= before


def test_a_cancelled_asyncio_task_leaves_no_process(root):
    async def main():
        task = asyncio.create_task(agent_for(root, call("shell", command=SLEEPER)).run("Go."))
        assert await asyncio.to_thread(eventually, (root / "pid").exists)
        task.cancel()
        await asyncio.wait([task])
        assert is_gone(root)

    asyncio.run(main())


def test_a_killed_host_leaves_no_process(root):
    source = (
        "from seamline import Agent; from seamline.testing import *; from seamline_workspace import Workspace\n"
        f"model = ScriptedModel([call('shell', command={SLEEPER!r})])\n"
        "Agent(model, plugins=[Workspace(mode='trusted')]).run_sync('Go.')"
    )
    with subprocess.Popen([sys.executable, "-c", source], cwd=root) as host:
        started = eventually((root / "pid").exists)
        host.kill()
    assert started
    assert is_gone(root)


async def test_an_executor_starts_explains_and_cleans_up(root):
    seen = []

    async def explain(status):
        return f"Status {status} means no memory."

    class Elsewhere(Executor):
        @asynccontextmanager
        async def launch(self, command):
            seen.append(command)
            if command.text == "refuse":
                raise ToolError("Not here.")
            program = "/absent" if command.text == "absent" else "/bin/sh"
            yield Launch([program, "-c", f"echo $A; {command.text}"], {"A": "there"}, root, explain=explain)
            await anyio.sleep(0)
            seen.append("cleaned")

    steps = [call("shell", command=text) for text in ("exit 7", "refuse", "absent")]
    agent = agent_for(root, *steps, plugins=[plugin(executor=lambda: Elsewhere())])
    ran, refused, absent = (r.text for r in results(await agent.run("Go.")))
    assert ran == "there\n[Exit status 7. Status 7 means no memory.]"
    assert "Not here" in refused
    assert "could not be started" in absent
    assert seen[1] == "cleaned"
    assert {root / name for name in ("agent.toml", ".env", ".git/hooks", ".git/config")} <= set(seen[0].read_only)
    assert {home(), root / ".env"} <= set(seen[0].hidden)


def test_no_editor_or_pager_waits(act):
    script = """
    git init -qb main . && git config user.name A && git config user.email a@example.com
    git config core.editor 'sleep 600;:' && git config sequence.editor 'sleep 600;:'
    echo 1 > a && git add a && git commit -qm one && git checkout -qb side && echo 2 > a && git commit -qam two
    git checkout -q main && echo 3 > a && git commit -qam three && git rebase -i side
    echo 4 > a && git add a && git rebase --continue && git log --format=%s
    """
    assert act("shell", "trusted", command=script).text.endswith("three\ntwo\none\n[Exit status 0.]")


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (r"\r%d of 9000", "9000 of 9000"),
        (r"%d of 9000\r", "9000 of 9000"),
        (r"\033[2K\033[1G\033[32m%d\033[0m", "9000"),
        (r"\b\b\b\b%4d", "9000"),
    ],
)
def test_a_progress_bar_leaves_its_last_frame(act, frame, expected):
    command = f"echo start; printf '{frame}' $(seq 9000); printf '\\r\\nend\\n'"
    assert act("shell", "trusted", command=command).text == f"start\n{expected}\nend\n[Exit status 0.]"


def test_a_display_of_several_lines_leaves_its_last_frame(act):
    command = r"printf 'start\na 0\nb 0\n'; for i in 1 2 3; do printf '\033[2Aa %d\nb %d\n' $i $i; done"
    assert act("shell", "trusted", command=command).text == "start\na 3\nb 3\n[Exit status 0.]"


@pytest.mark.parametrize("password", ["p%40ssw0rd", "zq"])
def test_a_proxy_is_inherited_and_its_password_withheld(root, act, monkeypatch, password):
    class Confining(Executor):
        confines = True

    monkeypatch.setenv("HTTPS_PROXY", address := f"http://me:{password}@127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "inside.test")
    shown = act("shell", "trusted", command="env; printf %s $HTTPS_PROXY > seen").text
    assert (root / "seen").read_text() == address
    assert "no_proxy=inside.test" in shown and "@127.0.0.1:9" in shown and f":{password}" not in shown
    assert "PROXY" not in act("shell", "trusted", plugin(executor=lambda: Confining()), command="env").text
