from seamline import Plugin, hookimpl
from seamline_frontend import Panel, Table


class Contacts(Plugin):
    """Add a panel that says whom to ask."""

    @hookimpl(optional=True)
    def chat_panels(self):
        return [Panel("contacts", "Contacts", self.read)]

    def read(self, chat, phrase):
        """Show whom to ask."""
        return Table([["Billing", "billing@example.com"]], header=["Team", "Address"])
