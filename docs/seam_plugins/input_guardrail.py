from seamline import Deny, Plugin, hookimpl


class NoKeys(Plugin):
    """Refuse a message that holds a private key."""

    @hookimpl
    def input_guardrail(self, message):
        if "PRIVATE KEY-----" in message.text:
            return Deny("it holds a private key")
        return None
