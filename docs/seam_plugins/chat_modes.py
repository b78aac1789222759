from typing import Literal

from seamline import Plugin, hookimpl
from seamline_frontend import Modes


class Tone(Plugin):
    """Let the user choose with /mode how long the answers are."""

    length: Literal["brief", "thorough"] = "brief"

    @hookimpl
    def instructions(self):
        return f"Be {self.length}."

    @hookimpl(optional=True)
    def chat_modes(self):
        return Modes("length", self.length, {"brief": "A sentence or two.", "thorough": "With the reasons."})
