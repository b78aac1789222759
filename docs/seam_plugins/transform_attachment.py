from seamline import ConfigError, Plugin, hookimpl


class NoPayroll(Plugin):
    """Keep the payroll folder out of messages."""

    @hookimpl(optional=True)
    def transform_attachment(self, path):
        if "payroll" in path.parts:
            raise ConfigError(f"{path.name} is in the payroll folder, so it is not attached.")
