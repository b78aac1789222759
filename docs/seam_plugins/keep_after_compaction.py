from seamline import Plugin, hookimpl


class KeepTicket(Plugin):
    """Keep the ticket's number in view, however long the session gets."""

    @hookimpl(optional=True)
    def keep_after_compaction(self, run):
        return f"This conversation is about ticket {run.session_id}."
