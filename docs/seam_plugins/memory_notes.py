import threading

from seamline import Plugin, hookimpl


class NotesInMemory:
    def __init__(self):
        self.texts = {}  # by place, which includes the tenant
        self.lock = threading.Lock()

    def where(self, place):
        return f"the {place.scope}'s notes in this process"

    def read(self, place):
        return self.texts.get(place, "")

    def update(self, place, change):
        with self.lock:
            self.texts[place] = change(self.read(place))


NOTES = NotesInMemory()


class PassingNotes(Plugin):
    """Keep the notes in this process, in place of files."""

    require = ("memory",)

    @hookimpl
    def memory_notes(self):
        return NOTES
