from seamline import Plugin, hookimpl
from seamline_frontend import Markdown


class Turns(Plugin):
    """Announce the end of each turn."""

    @hookimpl
    def turn_end(self, run, turn):
        run.emit("turn", {"number": turn.number})

    @hookimpl(optional=True)
    def render_notice(self, notice):
        return Markdown(f"**Turn {notice.data['number']}** is over.")
