"""Times what checkpoints add in a large tree. Run by hand: `python tests/benchmarks/checkpoints.py`.

The tree has 30,000 files of 4 kB in 1,500 folders, and a .gitignore of 100 patterns. A scripted run edits one file in
each of 5 turns, with and without the plugin. The difference per turn is set against a bare walk that calls `stat` for
each file. Times are the process's CPU seconds, and a figure is the median of the rounds.
"""

import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import anyio

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_checkpoints import Checkpoints
from seamline_workspace import Workspace

FILES, TURNS, ROUNDS = 30_000, 5, 5


def build(root):
    words = [os.urandom(4).hex() for _ in range(500)]
    for number in range(FILES):
        folder = root / f"package{number // 600}" / f"module{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text(" ".join(random.choices(words, k=445)))
    (root / ".gitignore").write_text("".join(f"*.ending{number}\nfolder{number}/\n" for number in range(50)))
    time.sleep(2)  # files as fresh as these would be read twice


def run(root, *plugins, turns=TURNS):
    edits = [call("write_file", path=os.urandom(4).hex(), content="x") for _ in range(turns)]
    agent = Agent(ScriptedModel([*edits, "Done."]), plugins=[Workspace(root=root, mode="coding"), *plugins])
    result = agent.run_sync("Go.", session_id="s")
    assert [message.result.is_error for message in result.messages if message.result] == [False] * turns
    return agent


def walk(folder):
    for entry in os.scandir(folder):
        entry.stat(follow_symlinks=False)
        if entry.is_dir():
            walk(entry.path)


def timed(function, *arguments, **named):
    start = time.process_time()
    function(*arguments, **named)
    return time.process_time() - start


async def undo(history):
    await history.apply(await history.plan_undo())


def main():
    with tempfile.TemporaryDirectory() as folder:
        root, store = Path(folder, "project"), Path(folder, "checkpoints.db")
        build(root)
        plugin = Checkpoints(path=store)
        run(root)
        first = timed(run, root, plugin, turns=1)
        added = statistics.median((timed(run, root, plugin) - timed(run, root)) / TURNS for _ in range(ROUNDS))
        bare = statistics.median(timed(walk, root) for _ in range(ROUNDS))
        undoing = timed(anyio.run, undo, plugin.history(run(root, plugin), "s"))
        print(f"The first turn: {first:.1f} s. The store: {store.stat().st_size / 1e6:.0f} MB.")
        print(f"A later turn: {added * 1000:.0f} ms, which is {added / bare:.1f} bare walks of {bare * 1000:.0f} ms.")
        print(f"An undo: {undoing * 1000:.0f} ms.")


if __name__ == "__main__":
    main()
