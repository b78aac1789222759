from seamline import ModelError, Plugin, hookimpl


class SecondTry(Plugin):
    """Try a failed model call once more."""

    @hookimpl
    async def wrap_model_call(self, call_next):
        try:
            return await call_next()
        except ModelError:
            return await call_next()
