from fastapi import APIRouter

from seamline import Plugin, hookimpl
from seamline_web import Context


class WhoAmI(Plugin):
    """Add GET /api/whoami."""

    @hookimpl(optional=True)
    def web_routes(self):
        router = APIRouter()

        @router.get("/whoami")
        def whoami(context: Context):
            return {"tenant": context.caller.tenant}

        return router
