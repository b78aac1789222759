from seamline import Plugin, Text, hookimpl


class HelpDesk(Plugin):
    """Tell the model what to do when a tool fails."""

    @hookimpl
    async def wrap_tool_call(self, call_next):
        result = await call_next()
        if result.is_error:
            return result.replace(content=(*result.content, Text("Refer the user to the help desk.")))
        return result
