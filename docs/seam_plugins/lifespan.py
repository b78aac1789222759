import tempfile

from seamline import Plugin, hookimpl


class Scratch(Plugin):
    """Keep a scratch folder, `run.resource`, while the agent is in use."""

    @hookimpl
    async def lifespan(self, call_next):
        with tempfile.TemporaryDirectory() as folder:
            await call_next(folder)
