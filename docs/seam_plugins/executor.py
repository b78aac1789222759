from contextlib import asynccontextmanager

from seamline import Plugin, hookimpl
from seamline_workspace import Executor, Launch


class Nice(Executor):
    @asynccontextmanager
    async def launch(self, command):
        yield Launch(["nice", "-n", "19", "sh", "-c", command.text], command.environment, command.root)


class LowPriority(Plugin):
    """Run shell commands at the lowest priority."""

    require = ("workspace",)

    @hookimpl
    def executor(self):
        return Nice()
