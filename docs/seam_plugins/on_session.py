from seamline import Plugin, hookimpl

BOOKMARKS = {}  # by tenant and session


class Bookmarks(Plugin):
    """Erase a session's bookmarks with the session."""

    @hookimpl
    def on_session(self, change):
        if change.kind == "deleted":
            BOOKMARKS.pop((change.tenant, change.session_id), None)
