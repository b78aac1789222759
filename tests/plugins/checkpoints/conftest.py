import os
import sqlite3
import stat
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from seamline import Agent, home
from seamline.testing import ScriptedModel, call
from seamline_checkpoints import Checkpoints
from seamline_workspace import Workspace


class Desk:
    """A workspace, and an agent that works in it."""

    def __init__(self, root):
        self.root = root
        self.steps = []
        self.model = ScriptedModel(self._reply)
        self.use()

    def use(self, *plugins, workspace=None, tools=(), **options):
        self.plugin = Checkpoints(**options)
        workspace = Workspace(**{"root": self.root, "mode": "trusted"} | (workspace or {}))
        self.agent = Agent(self.model, tools=tools, plugins=[workspace, self.plugin, *plugins])

    def _reply(self, request):
        while self.steps and callable(self.steps[0]):
            self.steps.pop(0)()
        if not self.steps:
            return "Done."
        step = self.steps.pop(0)
        return call("shell", command=step) if isinstance(step, str) else step

    async def run(self, *steps, session_id="s", **options):
        """Each step is a command, a call, or a function for what the user does while the model thinks."""
        self.steps = list(steps)
        return await self.agent.run("Go.", session_id=session_id, **options)

    def history(self, session_id="s", **options):
        return self.plugin.history(self.agent, session_id, **options)

    async def undo(self, session_id="s", overwrite=False, **options):
        history = self.history(session_id)
        return await history.apply(await history.plan_undo(**options), overwrite=overwrite)

    async def redo(self, **options):
        return await self.history().apply(await self.history().plan_redo(), **options)

    def write(self, name, content="original"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def read(self, name):
        path = self.root / name
        return path.read_text().strip() if path.exists() else None

    def tree(self):
        found = {}
        for folder, folders, files in os.walk(self.root):
            for path in (Path(folder, name) for name in folders + files):
                mode = path.lstat().st_mode
                content = path.read_bytes() if stat.S_ISREG(mode) else None
                found[str(path.relative_to(self.root))] = mode, path.readlink() if path.is_symlink() else content
        return found

    def stored(self):
        """All the content that the store has."""
        with closing(sqlite3.connect(home() / "checkpoints.db")) as db:
            return b"\n".join(zlib.decompress(data) for (data,) in db.execute("SELECT data FROM blobs"))


@pytest.fixture
def desk(tmp_path):
    (tmp_path / "project").mkdir()
    return Desk((tmp_path / "project").resolve())


@pytest.fixture
def anyio_backend():
    return "asyncio"
