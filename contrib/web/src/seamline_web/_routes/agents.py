"""The server and its agents."""

from importlib.metadata import version
from typing import Any

from anyio.to_thread import run_sync
from fastapi import APIRouter

from seamline.journal import MemoryJournal
from seamline_web import _shapes as shapes
from seamline_web._access import require_staff
from seamline_web._context import Context, Service

router = APIRouter(tags=["agents"])


@router.get("/info")
async def info(context: Context) -> shapes.Info:
    """Who the caller is, what is served, and the limits."""
    return shapes.Info(
        version=version("seamline-web"),
        user=context.caller.by,
        owner=context.user,
        staff=context.staff,
        may_approve=context.may_approve,
        model=context.caller.model,
        allowed_models=context.service.access.models,
        allowed_settings=context.service.access.settings,
        tenant=context.tenant,
        default_agent=next(iter(context.service.served)),
        agents=_listed(context.service),
        limits=context.service.limits,
    )


@router.get("/agents")
async def list_agents(context: Context) -> shapes.Agents:
    """The first is the default."""
    return shapes.Agents(agents=_listed(context.service))


@router.get("/describe")
async def describe(context: Context) -> dict[str, Any]:
    """What `kernel describe --json` prints: seams, tools, prompt and plugins, with secret options masked. For staff."""
    require_staff(context.caller, "read what the agent is made of")
    known = context.service.descriptions
    if context.agent.name not in known:
        known[context.agent.name] = await run_sync(context.agent.describe)
    return known[context.agent.name]


def _listed(service: Service) -> list[shapes.Agent]:
    return [
        shapes.Agent(
            name=name,
            model=served.agent.model,
            plugins=list(served.agent.plugins),
            routes=served.routes,
            durable=not isinstance(service.journals[name], MemoryJournal),
        )
        for name, served in service.served.items()
    ]
