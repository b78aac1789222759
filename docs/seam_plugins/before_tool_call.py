from seamline import Ask, Plugin, hookimpl


class AskForProduction(Plugin):
    """Ask a person before a deployment to production."""

    @hookimpl
    def before_tool_call(self, call):
        if call.name == "deploy" and call.arguments["target"] == "production":
            return Ask("this changes production")
        return None
