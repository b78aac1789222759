"""A run's requests and its report, as routes. Only the web server imports this."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Response

from seamline import Plugin, hookimpl
from seamline_web import Context, Id, RequestContext

router = APIRouter(tags=["runs"])


class Explanations(Plugin):
    """Shows staff what a run's model was sent, and the run's report."""

    @hookimpl(optional=True)
    def web_routes(self) -> APIRouter:
        return router


@router.get("/runs/{run_id}/requests/{turn}")
async def get_request(context: Context, run_id: Id, turn: Annotated[int, Path(ge=1, le=10**9)]) -> dict[str, Any]:
    """What `kernel why --turn N --json` prints: a turn's request, part by part. For staff."""
    from seamline_audit._explain.explain import explain_turn

    await _check(context, run_id)
    return await explain_turn(context.journal, run_id, turn, tenant=context.tenant)


@router.get(
    "/runs/{run_id}/report",
    response_class=Response,
    responses={200: {"description": "The file.", "content": {"text/html": {}}}},
)
async def get_report(context: Context, run_id: Id) -> Response:
    """The file that `kernel runs report` writes. For staff."""
    from seamline_audit._explain.explain import explain_run
    from seamline_audit._explain.page import report_html

    await _check(context, run_id)
    page = report_html(await explain_run(context.journal, run_id, tenant=context.tenant))
    return Response(page, headers={"content-disposition": 'attachment; filename="run.html"'}, media_type="text/html")


async def _check(context: RequestContext, run_id: str) -> None:
    await context.run(run_id)
    if not context.staff:
        raise HTTPException(403, "Only staff may read this, since it has the agent's instructions.")
