import anyio

from seamline import Plugin, hookimpl


class Breaks(Plugin):
    """Remind the user to take a break."""

    minutes: float = 50

    @hookimpl(optional=True)
    async def chat_background(self, chat):
        await anyio.sleep(self.minutes * 60)
        chat.show("Time for a break.")
