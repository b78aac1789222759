from seamline import Plugin, hookimpl


class PlainDeploys(Plugin):
    """Show a deployment in words."""

    @hookimpl(optional=True)
    def render_call(self, call):
        if call.name == "deploy":
            return f"Deploying to {call.arguments['target']}"
        return None
