from seamline import Plugin, hookimpl


class Language(Plugin):
    """Have the model answer in one language."""

    language: str = "French"

    @hookimpl
    def instructions(self):
        return f"Answer in {self.language}."
