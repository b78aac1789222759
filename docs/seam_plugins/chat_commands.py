from seamline import Plugin, hookimpl


class Review(Plugin):
    """Add the command /review."""

    @hookimpl(optional=True)
    def chat_commands(self):
        return {"review FILE": self.review}

    async def review(self, chat, file):
        """Have a file reviewed."""
        await chat.send(f"Review {file}, and list its bugs.")
