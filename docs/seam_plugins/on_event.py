import sys

from seamline import Plugin, hookimpl
from seamline.events import Finished


class Bell(Plugin):
    """Ring the terminal's bell when a run ends."""

    @hookimpl
    def on_event(self, event):
        if isinstance(event, Finished):
            print("\a", end="", file=sys.stderr)
