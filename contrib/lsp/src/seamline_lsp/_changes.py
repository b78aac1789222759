"""Which files have changed on the disk, by whatever means. Only names, sizes and times are read."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

MAX_ENTRIES = 50_000
_SKIPPED = frozenset({"node_modules", "__pycache__", "site-packages", "target"})
_CREATED, _CHANGED, _DELETED = 1, 2, 3

Snapshot = dict[str, tuple[int, int, int]]


def snapshot(root: Path) -> Snapshot:
    """Nearest first, and following no link."""
    found: Snapshot = {}
    queue, left = deque([str(root)]), MAX_ENTRIES
    while queue:
        with suppress(OSError), os.scandir(queue.popleft()) as entries:
            for entry in entries:
                if (left := left - 1) < 0:
                    return found
                with suppress(OSError):
                    if not entry.is_dir(follow_symlinks=False):
                        status = entry.stat(follow_symlinks=False)
                        found[entry.path] = (status.st_ctime_ns, status.st_size, status.st_ino)
                    elif entry.name not in _SKIPPED and not entry.name.startswith("."):
                        queue.append(entry.path)
    return found


def changes(old: Snapshot, new: Snapshot) -> list[dict[str, Any]]:
    """As the protocol's file events."""
    kinds = {path: _CHANGED if path in old else _CREATED for path, mark in new.items() if old.get(path) != mark}
    kinds |= dict.fromkeys(old.keys() - new.keys(), _DELETED)
    return [{"uri": Path(path).as_uri(), "type": kind} for path, kind in kinds.items()]
