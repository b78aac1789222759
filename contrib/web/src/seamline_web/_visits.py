"""The visits that are open, each its caller's alone."""

from __future__ import annotations

import anyio

from seamline_web._context import RequestContext
from seamline_web._refusals import Refusal
from seamline_web._visit import Visit, new_id

IDLE_SECONDS = 600
SCOPE_KEY = "seamline_web.visits"


class Visits:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: dict[str, Visit] = {}

    async def open(self, context: RequestContext, session_id: str | None) -> Visit:
        if context.service.runner.closing:
            context.service.runner.check_room()
        if session_id and await context.is_anothers(session_id):
            await context.session(session_id)  # which refuses
        if sum(visit.tenant == context.tenant for visit in self._open.values()) >= self._limit:
            message = f"{self._limit} page(s) are open, which is the limit. Close one, or raise max_streams."
            raise Refusal(429, message, {"Retry-After": "60"})
        visit = Visit(context, session_id or new_id())
        await visit.collect()
        self._open[visit.id] = visit
        return visit

    async def find(self, context: RequestContext, visit_id: str) -> Visit:
        visit = self._open.get(visit_id)
        gone = Refusal(404, f"There is no visit {visit_id!r}. It has ended, so begin another.", code="no_visit")
        if visit is None or _identity(visit.context) != _identity(context):
            raise gone
        if await context.is_anothers(visit.session_id):  # the id was free when the visit began
            await self.close(visit)
            raise gone
        visit.context, visit.seen_at = context, anyio.current_time()
        await visit.collect()  # another page may have reconfigured the session
        return visit

    def note_deletion(self, tenant: str, session_id: str) -> None:
        for visit in self._open.values():
            if (visit.tenant, visit.session_id) == (tenant, session_id):
                visit.session_is_deleted = True

    async def close(self, visit: Visit) -> None:
        if self._open.pop(visit.id, None):
            await visit.close()

    async def close_all_of(self, tenant: str, user: str) -> None:
        for visit in list(self._open.values()):
            if (visit.tenant, visit.owner) == (tenant, user):
                await self.close(visit)

    async def close_idle(self, seconds: float) -> None:
        async with anyio.create_task_group() as tasks:
            for visit in self._open.values():
                if anyio.current_time() - visit.seen_at >= seconds:
                    tasks.start_soon(self.close, visit)

    async def expire(self) -> None:
        """Until it is cancelled. A page that crashes, or stays hidden, never says that it has left."""
        while True:
            await anyio.sleep(IDLE_SECONDS / 10)
            await self.close_idle(IDLE_SECONDS)


def _identity(context: RequestContext) -> tuple[object, ...]:
    return context.agent.name, context.tenant, context.user, context.staff, context.caller.by
