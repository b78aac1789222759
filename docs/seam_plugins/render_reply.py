import re

from seamline import Plugin, hookimpl


class LinkTickets(Plugin):
    """Show ticket numbers as links."""

    @hookimpl(optional=True)
    def render_reply(self, text):
        return re.sub(r"\bT-\d+", r"[\g<0>](https://tickets.example/\g<0>)", text)
