from seamline import Deny, Plugin, hookimpl


class NoPromises(Plugin):
    """Withhold a reply that gives a guarantee."""

    @hookimpl
    def output_guardrail(self, text):
        if "guarantee" in text.lower():
            return Deny("it makes a promise")
        return None
