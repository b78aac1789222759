from seamline import Plugin, hookimpl

CLICKS = []  # (tenant, session id) pairs, with no index
ERASED = []  # the changes that the last batch dealt with


class Clicks(Plugin):
    """Erase the clicks of many sessions in one pass over the list."""

    @hookimpl(optional=True)
    def erase_sessions(self, changes):
        gone = {(change.tenant, change.session_id) for change in changes}
        CLICKS[:] = [click for click in CLICKS if click not in gone]
        ERASED[:] = changes

    @hookimpl
    def on_session(self, change):
        already_erased = any(change is earlier for earlier in ERASED)
        if change.kind == "deleted" and not already_erased:
            self.erase_sessions([change])
