"""All that is held about one user."""

from typing import Any

from fastapi import APIRouter

from seamline_sessions import PartlyErased
from seamline_web import _shapes as shapes
from seamline_web._access import require_staff
from seamline_web._context import Context, Id, RequestContext
from seamline_web._refusals import Refusal
from seamline_web._routes.visits import OpenVisits
from seamline_web._visits import Visits

router = APIRouter(tags=["users"])


@router.get("/users/{user}/export")
async def export_user(context: Context, user: Id) -> dict[str, Any]:
    """The user's sessions, and what plugins hold about them. For staff, and for that user if they may approve."""
    if user != context.user:
        require_staff(context.caller, "export another user")
    # It has the replies that wait for approval, too.
    context.service.access.require_approver(context.caller, "export a user")
    return dict(await context.sessions.export_user(user))


@router.delete("/users/{user}")
async def erase_user(context: Context, visits: OpenVisits, user: Id, dry_run: bool = False) -> shapes.Erased:
    """Erase the user's sessions, and what plugins hold about them. After a 409 or a 503 some is left, so repeat it.

    It is for staff, since it also erases what the user has spent.
    """
    require_staff(context.caller, "erase a user")
    if not dry_run:
        await visits.close_all_of(context.tenant, user)
    try:
        erased = await context.sessions.erase(user=user, dry_run=dry_run)
    except PartlyErased as error:
        _forget(context, visits, error.erased.sessions)
        raise Refusal(409 if error.erased.busy else 503, str(error)) from None
    if not dry_run:
        _forget(context, visits, erased.sessions)
    return shapes.Erased(sessions=erased.sessions)


def _forget(context: RequestContext, visits: Visits, session_ids: list[str]) -> None:
    for session_id in session_ids:
        context.forget(session_id)
        visits.note_deletion(context.tenant, session_id)
