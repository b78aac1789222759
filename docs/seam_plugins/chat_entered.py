from seamline import Plugin, hookimpl


class Template(Plugin):
    """Start each new session with a form in the input box."""

    @hookimpl(optional=True)
    def chat_entered(self, chat, move):
        if move.kind == "new":
            chat.draft("What I did:\nWhat happened:\n")
