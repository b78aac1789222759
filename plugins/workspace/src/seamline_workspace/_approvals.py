"""Ties the moment of acting to what was approved.

The kernel ties an approval to what the gate showed, but the disk can still change between the gate and the tool.
"""

import hashlib
import os

from seamline import Run
from seamline_workspace._root import Place


def fingerprint(place: Place, content: bytes = b"") -> str:
    return hashlib.sha256(os.fsencode(place.target) + b"\0" + content).hexdigest()[:16]


def note_question(run: Run, call_id: str, seen: str | None) -> None:
    """For the gate, each time that it judges a call: what it is asking about, or None."""
    if seen:
        run.owner.state[f"{run.id}/{call_id}"] = seen
    else:
        run.owner.state.pop(f"{run.id}/{call_id}", None)


def question_noted(run: Run, call_id: str | None) -> str | None:
    """What the gate of the run's own workspace last asked about, for this call."""
    noted: str | None = run.state.get(f"{run.id}/{call_id}")
    return noted


def was_approved(run: Run, seen: str) -> bool:
    """For a tool, which runs only once every question was approved. An ancestor's gate may have been the asker."""
    key, noted = f"{run.id}/{run.call_id}", set()
    member: Run | None = run
    while member is not None:
        noted.add(member.state.get(key))
        member = member.parent
    return noted - {None} == {seen}
