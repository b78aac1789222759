"""Command lines and clean-up, against a stand-in that records its arguments. No engine runs."""

import csv
import os
import sys

import anyio
import pytest

from seamline import ConfigError

STAND_IN = """#!/bin/sh
PATH=/usr/bin:/bin; here=$(dirname "$0")
printf '%s\\0' "$@" > "$here/$1.part"; mv "$here/$1.part" "$here/$1.args"
for argument; do case $argument in --env-file=*) cp "${argument#*=}" "$here/env";; esac; done
[ ! -f "$here/$1.does" ] || . "$here/$1.does"
"""


class Engine:
    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        folder.mkdir()
        (folder / name).write_text(STAND_IN)
        (folder / name).chmod(0o755)

    def does(self, verb, script):
        (self.folder / f"{verb}.does").write_text(script)

    def got(self, verb):
        path = self.folder / f"{verb}.args"
        return path.read_text().split("\0")[:-1] if path.exists() else None

    def removed_what_it_ran(self):
        return self.got("rm")[:2] == ["rm", "--force"] and self.got("rm")[-1] == self.got("run")[2]


@pytest.fixture(autouse=True)
def engine(request, tmp_path, monkeypatch):
    engine = Engine(tmp_path / "engine", getattr(request, "param", "docker"))
    monkeypatch.setenv("PATH", str(engine.folder))  # so that a real engine is never found
    return engine


@pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
def test_the_command_line_confines_and_limits(engine, shell, root, write, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2")
    write(".git/config")
    odd = write('a,source="x"/.env', "hunter2")
    engine.does("run", "echo from-the-container")
    text = 'echo "$HOME" --privileged'
    told = shell(text, image="python:3.13", max_memory_mb=256, max_processes=64, max_cpu_seconds=9, env={"A": "b c"})
    argv = engine.got("run")
    assert "from-the-container" in told and argv[-1] == text and argv[-4] == "python:3.13"
    assert {
        *("--network=none", "--cap-drop=ALL", "--read-only", "--security-opt=no-new-privileges", "--pull=never"),
        *("--memory=256m", "--memory-swap=256m", "--pids-limit=64", "--ulimit=cpu=9:11", f"--workdir={root}"),
        f"--user={os.getuid()}:{os.getgid()}",
    } <= set(argv)
    assert ("--http-proxy=false" in argv) == (engine.name == "podman")
    rows = csv.reader(flag.removeprefix("--mount=") for flag in argv if flag.startswith("--mount="))
    mounts = {row[2].removeprefix("target="): (row[1].removeprefix("source="), *row[3:]) for row in rows}
    assert mounts.pop("/etc/sandbox-git")[1:] == ("readonly",)
    assert all(target.startswith(str(root)) for target in mounts) and mounts[str(root)] == (str(root),)
    assert mounts[f"{root}/.git/config"][1:] == mounts[f"{root}/.git/hooks"][1:] == ("readonly",)
    assert not os.path.exists(mounts[str(odd)][0])  # an empty stand-in, since removed
    variables = (engine.folder / "env").read_text()
    assert "A=b c\n" in variables and "hunter2" not in variables
    assert engine.removed_what_it_ran()


def test_what_a_container_leaves_is_swept(engine, shell, root):
    engine.does("run", f"mkdir {root}/.vscode")
    assert "undid changes to '.vscode'" in shell("work", image="alpine")
    assert not (root / ".vscode").exists() and engine.removed_what_it_ran()


def test_the_network_can_be_enabled(engine, shell):
    shell("true", image="alpine", network=True)
    assert "--network=none" not in engine.got("run")


@pytest.mark.parametrize(("status", "oom", "reason"), [(137, "true", "of memory"), (152, "false", "of CPU time")])
def test_a_kill_has_its_reason(engine, shell, status, oom, reason):
    engine.does("run", f"exit {status}")
    engine.does("inspect", f"echo {oom}")
    assert reason in shell("work", image="alpine")


def test_the_container_is_removed_after_a_timeout(engine, shell):
    engine.does("run", "sleep 30")
    shell("work", image="alpine", max_seconds=2)
    assert engine.removed_what_it_ran()


async def test_the_container_is_removed_after_a_cancellation(engine, confined):
    engine.does("run", "sleep 30")
    async with anyio.create_task_group() as group:
        group.start_soon(confined("work", image="alpine").clone(shutdown_grace=0).run, "Go.")
        with anyio.fail_after(15):
            while not engine.got("run"):
                await anyio.sleep(0.01)
        group.cancel_scope.cancel()
    assert engine.removed_what_it_ran()


async def test_the_container_is_removed_when_the_agent_is_killed(engine, root):
    engine.does("run", 'while [ ! -f "$here/rm.args" ] && [ $((n += 1)) -lt 300 ]; do sleep 0.05; done')
    script = """
from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_sandbox import Sandbox
from seamline_workspace import Workspace
model = ScriptedModel([call("shell", command="x")])
Agent(model, plugins=[Workspace(mode="trusted"), Sandbox(image="a")]).run_sync("Go.")
"""
    environment = os.environ | {"TMPDIR": str(root.parent)}
    with anyio.fail_after(15):
        async with await anyio.open_process([sys.executable, "-c", script], cwd=root, env=environment) as agent:
            while not engine.got("run"):
                await anyio.sleep(0.01)
            agent.kill()
        while not engine.got("rm"):
            await anyio.sleep(0.01)
    assert engine.removed_what_it_ran()


def test_a_failed_removal_is_reported(engine, shell, caplog):
    engine.does("rm", "echo busy >&2; exit 1")
    shell("true", image="alpine")
    assert f"{engine.got('run')[2]} may still be running" in caplog.text


def test_a_missing_image_or_engine_refuses_to_start(engine, shell):
    engine.does("image", "echo No such image >&2; exit 1")
    with pytest.raises(ConfigError, match=r"No such image\n.*docker pull alpine"):
        shell("true", image="alpine")
    with pytest.raises(ConfigError, match="needs Docker or Podman"):
        shell("true", image="alpine", engine="podman")
    assert engine.got("run") is None
