"""Times what the sandbox adds to a shell command. Run by hand: `python tests/benchmarks/sandbox.py`.

A scripted run calls `shell("true")` 40 times, with and without the sandbox, in a repository of 200 folders and 2,000
files. The difference per call, start-up check included, is set against a bare bubblewrap call that mounts the system
folders and the repository. The three take turns, and a figure is the median of the rounds.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from seamline import Agent
from seamline.testing import ScriptedModel, call, say
from seamline_sandbox import Sandbox
from seamline_workspace import Workspace

CALLS, ROUNDS, TARGET = 40, 9, 2.0


def build(root):
    subprocess.run(["git", "init", "-q", root], check=True)
    for number in range(2000):
        folder = root / f"module{number // 10}"
        folder.mkdir(exist_ok=True)
        (folder / f"file{number}.py").touch()
    (root / ".env").touch()


def agent(root, *plugins):
    model = ScriptedModel([*(call("shell", command="true") for _ in range(CALLS)), say("Done.")])
    result = Agent(model, plugins=[Workspace(root=root, mode="trusted"), *plugins]).run_sync("Go.")
    assert [message.result.is_error for message in result.messages if message.result] == [False] * CALLS


def bare(root):
    argv = [shutil.which("bwrap"), "--unshare-all", "--cap-drop", "ALL", "--clearenv", "--proc", "/proc"]
    for path in ("/usr", "/bin", "/lib", "/lib64"):
        argv += ["--symlink", os.readlink(path), path] if os.path.islink(path) else ["--ro-bind-try", path, path]
    argv += ["--dev", "/dev", "--bind", root, root, "--remount-ro", "/", "/bin/bash", "-c", "true"]
    for _ in range(CALLS):
        subprocess.run(argv, check=True)


def main():
    os.environ["PATH"] += os.pathsep + str(Path(__file__).parents[2] / ".tools/bwrap/bin")
    with tempfile.TemporaryDirectory() as folder:
        build(root := Path(folder))
        sides = {"bare": lambda: bare(root), "host": lambda: agent(root), "sandbox": lambda: agent(root, Sandbox())}
        times = {name: [] for name in sides}
        for _ in range(ROUNDS):
            for name, side in sides.items():
                start = time.perf_counter()
                side()
                times[name].append((time.perf_counter() - start) * 1000 / CALLS)
    ms = {name: statistics.median(values) for name, values in times.items()}
    ratio = (ms["sandbox"] - ms["host"]) / ms["bare"]
    print(", ".join(f"{name} {value:.1f} ms" for name, value in ms.items()), f"- adds {ratio:.2f} bare calls")
    return ratio > TARGET


if __name__ == "__main__":
    sys.exit(main())
