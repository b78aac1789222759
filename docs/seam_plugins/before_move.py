from seamline import Deny, Plugin, hookimpl


class ConfirmRewind(Plugin):
    """Ask before a rewind."""

    @hookimpl(optional=True)
    async def before_move(self, chat, move):
        if move.kind == "rewind" and not await chat.confirm("Go back?"):
            return Deny("you did not confirm")
        return None
