"""Ties an approval to the file that was asked about.

The kernel ties it to the call's arguments, but a path can come to lead elsewhere while the question waits.
"""

from seamline import Run
from seamline_workspace._names import show
from seamline_workspace._root import Place


def note_question(run: Run, call_id: str, place: Place) -> None:
    """For the gate. It sees the call again on resume, and the first target stands."""
    run.owner.state.setdefault(f"{run.id}/{call_id}", show(str(place.target)))


def was_approved(run: Run, place: Place) -> bool:
    """For a tool, which runs only once every question was approved. An ancestor's gate may have been the asker."""
    key, targets = f"{run.id}/{run.call_id}", set()
    member: Run | None = run
    while member is not None:
        targets.add(member.state.get(key))
        member = member.parent
    return targets - {None} == {show(str(place.target))}
