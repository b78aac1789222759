import anyio

from seamline import Plugin, hookimpl


class Hourly(Plugin):
    """Start a run when the server starts, and again an hour after each."""

    @hookimpl(optional=True)
    async def web_scheduler(self, agent):
        while True:
            await agent.run("Check the queue.")
            await anyio.sleep(3600)
