from pydantic import SecretStr

from seamline import Plugin, hookimpl


class HideLicence(Plugin):
    """Keep a licence key out of what the model reads in files."""

    key: SecretStr = SecretStr("a-made-up-licence")

    @hookimpl(optional=True)
    def secret_values(self):
        return {self.key.get_secret_value(): "[licence key]"}
