from seamline import Plugin, hookimpl


class Shorthand(Plugin):
    """Let the user type "?" for a longer request."""

    @hookimpl
    def transform_input(self, message):
        if message.text == "?":
            return "Explain your last answer more simply."
        return None
