"""An undo puts back what the agent changed, and leaves your own edits.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: checkpoints
Prints: +Teatime is at five.
Prints: hours.txt says: Teatime is at four.
Prints: mine.txt says: My own note.
"""

import os
import tempfile
from pathlib import Path

import anyio

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_checkpoints import Checkpoints
from seamline_workspace import Workspace


async def main(scratch: Path) -> None:
    folder = scratch / "project"
    folder.mkdir()
    (folder / "hours.txt").write_text("Teatime is at four.\n")
    model = ScriptedModel([call("shell", command="echo 'Teatime is at five.' > hours.txt"), "Moved."])
    checkpoints = Checkpoints(path=scratch / "checkpoints.db")
    agent = Agent(
        os.environ.get("SEAMLINE_MODEL") or model, plugins=[Workspace(root=folder, mode="trusted"), checkpoints]
    )
    result = await agent.run("Move teatime to five.")
    (folder / "mine.txt").write_text("My own note.\n")

    history = checkpoints.history(agent, result.session_id)
    print(await history.diff())  # as /diff
    plan = await history.plan_undo()
    if plan:
        print(await history.apply(plan))  # as /undo
    for path in sorted(folder.iterdir()):
        print(f"{path.name} says: {path.read_text().strip()}")


with tempfile.TemporaryDirectory() as name:
    anyio.run(main, Path(name))
