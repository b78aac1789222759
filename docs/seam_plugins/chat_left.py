from seamline import Plugin, hookimpl


class Farewell(Plugin):
    """Name the session when the user quits."""

    @hookimpl(optional=True)
    def chat_left(self, chat, move):
        if move.kind == "exit":
            chat.show(f"That was the session {chat.session_id}.")
