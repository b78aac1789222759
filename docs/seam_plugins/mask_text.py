import re

from seamline import Plugin, hookimpl


class NoTicketCodes(Plugin):
    """Keep support tickets' access codes out of instructions, answers and plugins' messages."""

    @hookimpl
    def mask_text(self, text):
        return re.sub(r"\bcode-\d{8}\b", "[access code]", text)
