"""What the sandbox did to the user's files, until the model is told."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path

_MAX_NAMES = 5
_log = logging.getLogger("seamline.sandbox")


@dataclass
class News:
    """One run's. Whichever command ends next tells it, since nobody need ever poll one in the background."""

    root: Path
    undone: list[Path] = field(default_factory=list)
    failed: list[Path] = field(default_factory=list)
    updated: list[Path] = field(default_factory=list)
    stale: list[Path] = field(default_factory=list)

    def renamed(self, path: Path, name: str) -> None:
        """The user is warned at once, as the file may be their own."""
        _log.warning(
            "The sandbox renamed %r to %r: it controls git, an editor or the agent, or falls under a write rule, and "
            "it appeared while a command ran. If it is yours, rename it back once the command has ended.",
            os.path.relpath(path, self.root),
            name,
        )

    def take(self) -> str:
        notes = []
        if self.undone:
            notes.append(
                f"The sandbox undid changes to {self._take(self.undone)}: such files control git, an editor or the "
                "agent, or fall under a write rule. What was written is beside each, as NAME.held-*. "
                "Use write_file, which can ask the user. If no command of yours wrote one, tell the user."
            )
        if self.failed:
            notes.append(f"It could not undo {self._take(self.failed)}: tell the user.")
        if self.updated:
            notes.append(f"Git could not change {self._take(self.updated)}, so the sandbox finished the switch for it.")
        if self.stale:
            notes.append(
                f"Commands cannot change {self._take(self.stale)}, so each is still as in the commit before. "
                "Do not commit that difference, and tell the user."
            )
        return " ".join(notes)

    def _take(self, paths: list[Path]) -> str:
        taken = paths.copy()
        del paths[: len(taken)]  # a sweep may be adding to it
        names = list(dict.fromkeys(repr(os.path.relpath(path, self.root)[:200]) for path in taken))
        more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
        return ", ".join(names[:_MAX_NAMES]) + more
