from seamline import Plugin, hookimpl


class DryRun(Plugin):
    """Make every deployment a dry run."""

    @hookimpl(inherit=True)
    def transform_call(self, call):
        if call.name == "deploy":
            return {**call.arguments, "dry_run": True}
        return None
