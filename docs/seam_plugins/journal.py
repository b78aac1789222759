from seamline import Plugin, hookimpl
from seamline.journal import MemoryJournal

SHARED = MemoryJournal()


class SharedSessions(Plugin):
    """Let all the agents of this process share their sessions."""

    @hookimpl
    def journal(self):
        return SHARED
