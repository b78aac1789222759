"""Working out what an undo would do, and saying so."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from seamline_checkpoints._disk import Disk
from seamline_checkpoints._states import ABSENT, UNCOPIED, Change, State
from seamline_checkpoints._store import Checkpoint

MAX_LISTED = 50
EDITED_SINCE = "it has been changed since"
_EDITED_BETWEEN = "somebody else changed it in between"
_UNSURE = "it changed while you or another program may have been at work too"


@dataclass(frozen=True)
class Revert:
    """One file to put back. If that may discard somebody else's edit, `conflict` says why."""

    name: str
    action: Literal["restore", "remove"]
    conflict: str
    path: str
    current: State
    target: State


@dataclass(frozen=True)
class Plan:
    """What an undo would do. `left` has the files that it cannot put back, with the reason for each."""

    kind: Literal["undo", "redo"]
    reverts: tuple[Revert, ...]
    left: Mapping[str, str]
    checkpoints: tuple[Checkpoint, ...]

    @property
    def conflicts(self) -> list[Revert]:
        return [revert for revert in self.reverts if revert.conflict]

    @property
    def warnings(self) -> list[str]:
        reasons = dict.fromkeys(checkpoint.lost for checkpoint in self.checkpoints if checkpoint.lost)
        return [f"Some changes cannot be undone. {reason}" for reason in reasons]

    def __str__(self) -> str:
        safe = [revert for revert in self.reverts if not revert.conflict]
        conflicts = {revert.name: revert.conflict for revert in self.conflicts}
        lines = [
            *listed("To restore:", [revert.name for revert in safe if revert.action == "restore"]),
            *listed("To remove:", [revert.name for revert in safe if revert.action == "remove"]),
            *listed("These may hold edits of yours:", _with_reasons(conflicts)),
            *listed("These cannot be put back:", _with_reasons(self.left)),
            *self.warnings,
        ]
        return "\n".join(lines) or "The files are as they were already."


@dataclass(frozen=True)
class Outcome:
    """What an undo did. `left` and `failed` give a reason for each file. After a failure, it can be repeated."""

    restored: tuple[str, ...]
    removed: tuple[str, ...]
    left: Mapping[str, str]
    failed: Mapping[str, str]
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        lines = [
            *listed("Restored:", self.restored),
            *listed("Removed:", self.removed),
            *listed("Left as they are:", _with_reasons(self.left)),
            *listed("These failed. Fix the cause, and try again:", _with_reasons(self.failed)),
            *self.warnings,
        ]
        return "\n".join(lines) or "The files were as they should be already."


def make_plan(
    kind: Literal["undo", "redo"], checkpoints: Sequence[Checkpoint], changes: Iterable[Change], disk: Disk
) -> Plan:
    reverts, left = [], {}
    for path, chain in by_path(changes).items():
        target, last = chain[0].before, chain[-1].after
        if target == last and target.is_known:
            continue
        name = name_of(path, checkpoints[-1].root, is_folder="folder" in (target.kind, last.kind))
        if not target.is_known:
            left[name] = _no_copy(target)
            continue
        if not last.is_known and os.path.lexists(path):  # what is there now could not be brought back
            left[name] = _no_copy(last)
            continue
        current, _ = disk.read(path)
        if not current.is_known:
            left[name] = _no_copy(current)
        elif current != target:
            action: Literal["restore", "remove"] = "remove" if target == ABSENT else "restore"
            reverts.append(Revert(name, action, _conflict(chain, current), path, current, target))
    return Plan(kind, tuple(reverts), left, tuple(checkpoints))


def by_path(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """Each path's changes, in order. A folder comes before what it holds."""
    chains: dict[str, list[Change]] = {}
    for change in changes:
        chains.setdefault(change.path, []).append(change)
    return dict(sorted(chains.items()))


def name_of(path: str, root: str, is_folder: bool = False) -> str:
    """A path as it is shown: from the workspace, and quoted if it has a control character or is not UTF-8."""
    name = os.path.relpath(path, root)
    if is_folder:
        name += "/"
    return name if name.isprintable() else json.dumps(name)


def listed(heading: str, items: Sequence[str]) -> list[str]:
    if not items:
        return []
    lines = [heading, *(f"  {item}" for item in items[:MAX_LISTED])]
    if len(items) > MAX_LISTED:
        lines.append(f"  and {len(items) - MAX_LISTED:,} more")
    return lines


def _conflict(chain: Sequence[Change], current: State) -> str:
    if current != chain[-1].after:
        return EDITED_SINCE
    if any(earlier.after != later.before for earlier, later in pairwise(chain)):
        return _EDITED_BETWEEN
    if not all(change.sure for change in chain):
        return _UNSURE
    return ""


def _no_copy(state: State) -> str:
    return f"no copy is kept, since {UNCOPIED[state.kind]}"


def _with_reasons(reasons: Mapping[str, str]) -> list[str]:
    return [f"{name} ({reason})" for name, reason in reasons.items()]
