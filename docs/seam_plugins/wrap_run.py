from seamline import Finish, Plugin, hookimpl


class Ping(Plugin):
    """Answer "ping" without a model."""

    @hookimpl
    async def wrap_run(self, run, call_next):
        if not run.is_act and (await run.accept_input()).text == "ping":
            return Finish("pong")
        return await call_next()
