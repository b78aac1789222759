from seamline import Plugin, hookimpl


class ShowFolder(Plugin):
    """Show the agent's folder in the status line."""

    @hookimpl(optional=True)
    def chat_status(self, chat):
        return f"in {chat.agent.folder.name}"
