"""Cancelling a stored run that nobody is executing."""

from __future__ import annotations

from seamline import entries as e
from seamline._engine.control import Control
from seamline._engine.execution import Execution, Placement
from seamline._journal.state import FINAL, closing_entries
from seamline._seams.wiring import Wiring

CANCELLED = "the run was cancelled."
DISPLACED = "a new message came first."


async def abandon(ex: Execution, why: str) -> None:
    """End the run as cancelled, with its descendants. Like any commit, this reaches the `on_commit` hooks."""
    for child in ex.state.run.children.values():
        await abandon_child(ex, child.run_id, why)
    for entry in [*closing_entries(ex.state, why), e.RunEnded("cancelled", why)]:
        ex.writer.note(entry)
    await ex.writer.commit()


async def abandon_child(parent: Execution, run_id: str, why: str) -> None:
    """The same for a child, unless it is over, never began, or has been followed by another in its session."""
    session = parent.shared.session
    row = await session.journal.find_run(session.tenant, run_id)
    if row is None or row.status in FINAL:
        return
    # The child's own agent is not at hand, so only the hooks that it inherits hear of this.
    blueprint = parent.blueprint.replace(name=row.agent, wiring=Wiring({}, {}, {}))
    state = await session.read(row.session_id)
    if state.run.started.run_id == run_id:
        placement = Placement(parent, row.session_id)
        await abandon(Execution(blueprint, parent.shared, run_id, state, Control(), placement=placement), why)


def latest_run(ex: Execution) -> Execution:
    """An execution of the session's latest run, by the same agent, for ending that run."""
    return Execution(ex.blueprint, ex.shared, ex.state.run.started.run_id, ex.state, Control(), placement=ex.placement)


async def make_way(ex: Execution, why: str) -> None:
    """Close the session's latest run, since another is about to begin."""
    last = ex.state.run
    if ex.state.runs and last.status in ("running", "paused"):
        await abandon(latest_run(ex), why)
    elif ex.state.runs and last.status not in FINAL:  # a run that stopped or failed keeps that status
        for child in last.children.values():
            await abandon_child(latest_run(ex), child.run_id, why)
    for entry in closing_entries(ex.state, DISPLACED):
        ex.writer.note(entry)
