"""Cancelling a stored run that nobody is executing."""

from __future__ import annotations

from dataclasses import replace

from seamline import entries as e
from seamline._engine.control import Control
from seamline._engine.execution import Execution, Placement
from seamline._journal.state import FINAL, closing_entries
from seamline._seams.wiring import Wiring

CANCELLED = "the run was cancelled."


async def abandon(ex: Execution, why: str) -> None:
    """End the run as cancelled, with its descendants. Like any commit, this reaches the `on_commit` hooks."""
    for child_id in ex.state.run.children.values():
        await abandon_child(ex, child_id, why)
    for entry in [*closing_entries(ex.state, why), e.RunEnded("cancelled", why)]:
        ex.writer.note(entry)
    await ex.writer.commit()


async def abandon_child(parent: Execution, run_id: str, why: str) -> None:
    """The same for a child, unless it is over or never began."""
    session = parent.shared.session
    row = await session.journal.find_run(session.tenant, run_id)
    if row is None or row.status in FINAL:
        return
    # The child's own agent is not at hand, so only the hooks that it inherits hear of this.
    blueprint = replace(parent.blueprint, name=row.agent, wiring=Wiring({}, {}, {}))
    state = await session.read(run_id)
    await abandon(Execution(blueprint, parent.shared, run_id, state, Control(), placement=Placement(parent)), why)
