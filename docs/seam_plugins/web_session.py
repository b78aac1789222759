from seamline import Plugin, hookimpl


class TicketLink(Plugin):
    """Give each session a link to its ticket."""

    @hookimpl(optional=True)
    def web_session(self, session_id):
        return {"ticket": f"https://tickets.example/{session_id}"}
