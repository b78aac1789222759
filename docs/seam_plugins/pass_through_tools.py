from seamline import Plugin, Run, hookimpl, tool


class Twice(Plugin):
    """Let the model call a tool twice over."""

    @tool(effects=[], replay="idempotent", pure=True)
    async def twice(self, run: Run, name: str, arguments: dict) -> list[str]:
        """Call a tool two times."""
        return [(await run.call_tool(key, name, arguments)).text for key in ("first", "second")]

    @hookimpl
    def tools(self):
        return [self.twice]

    @hookimpl(optional=True)
    def pass_through_tools(self):
        return ["twice"]
