"""Each load is small and ends by itself, even if its limit should fail."""

import os
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import anyio
import pytest

from support.commands import wait_for
from support.kit import results

pytestmark = pytest.mark.usefixtures("bwrap")


def running(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [path] * path.read_bytes().startswith(mark.encode())
    return found


async def test_cpu_time_is_summed_over_processes(confined):
    burn = "python -S -c 'import time\nwhile time.process_time() < 0.15: pass'"
    result = await confined(f"for i in $(seq 20); do {burn}; done; echo survived", max_cpu_seconds=0.3).run("Go.")
    assert "over 0.3 seconds of CPU time" in results(result)[0].text and "survived" not in results(result)[0].text


def test_memory_is_summed_over_processes(shell):
    hold = "python -S -c 'import time; data = b\"x\" * 30_000_000; time.sleep(10)'"
    assert "over 64 MiB of memory" in shell(f"{hold} & {hold} & {hold}", max_memory_mb=64)


def test_temporary_files_count_as_memory(shell):
    fill = "head -c 10M /dev/zero"
    assert "max_memory_mb" in shell(f"{fill} > /tmp/a; {fill} > /dev/shm/b; sleep 10", max_memory_mb=16)


def test_shared_and_reserved_memory_is_not_held_against_a_command(shell):
    script = "import mmap, os, time; r = mmap.mmap(-1, 2**30); d = b'x' * 30_000_000; os.fork(); os.fork()"
    told = shell(f'python -S -c "{script}; time.sleep(0.3)" && echo survived', max_memory_mb=64)
    assert "survived" in told and "killed" not in told


def test_processes_are_counted_for_root_too(shell):
    assert "over 8 processes" in shell("for i in $(seq 12); do sleep 10 & done; wait", max_processes=8)


def test_time_runs_out_and_a_process_in_its_own_session_ends_too(shell):
    mark = uuid.uuid4().hex
    told = shell(f"setsid bash -c 'exec -a {mark} sleep 30' & sleep 30", max_seconds=0.4)
    assert "0.4" in told
    wait_for(lambda: not running(mark))


def test_a_finished_command_leaves_no_process_or_descriptor(shell):
    mark, before = uuid.uuid4().hex, len(os.listdir("/proc/self/fd"))
    assert "up" in shell(f"setsid bash -c 'exec -a {mark} sleep 30' & sleep 0.1; echo up", hosts=["localhost:1"])
    wait_for(lambda: not running(mark))
    assert len(os.listdir("/proc/self/fd")) <= before


def test_an_ordinary_failure_is_not_blamed_on_a_limit(shell):
    told = shell("sleep 0.1; exit 137")
    assert "137" in told and "sandbox" not in told


def test_a_command_outlives_the_thread_that_spawned_it(confined, monkeypatch):
    monkeypatch.setattr("trio._core._thread_cache.IDLE_TIMEOUT", 0.01)
    result = anyio.run(confined("sleep 0.3; echo survived").run, "Go.", backend="trio")
    assert "survived" in results(result)[0].text


def test_a_killed_agent_takes_its_command_along_and_the_next_one_tidies_up(shell, root):
    mark = uuid.uuid4().hex
    script = f"""
from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_workspace import Workspace
model = ScriptedModel([call("shell", command="exec -a {mark} sleep 30")])
Agent(model, plugins=[Workspace(mode="trusted"), "sandbox"]).run_sync("Go.")
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=root) as agent:
        try:
            wait_for(lambda: running(mark))
        finally:
            agent.kill()
    wait_for(lambda: not running(mark))
    shell("true")
    assert os.listdir(root) == []
