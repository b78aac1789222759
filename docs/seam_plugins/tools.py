from seamline import Plugin, hookimpl, tool


class Words(Plugin):
    """Let the model count words."""

    @tool(effects=[], replay="idempotent")
    def count_words(self, text: str) -> int:
        """Count the words in a text."""
        return len(text.split())

    @hookimpl
    def tools(self):
        return [self.count_words]
