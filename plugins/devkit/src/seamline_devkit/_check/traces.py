"""What runs leave behind: in a plugin's objects, and in the process."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from seamline import Plugin


def remembered(plugin: Plugin) -> dict[str, Any]:
    """A comparable copy of the data on the instance, on its class and in its module, by name."""
    cls, module = type(plugin), type(plugin).__module__
    places = {
        "self": {**vars(plugin), **(plugin.__pydantic_private__ or {})},
        cls.__name__: vars(cls),
        module: vars(sys.modules[module]) if module in sys.modules else {},
    }
    return {
        f"{place}.{name}": _copy(value, module.partition(".")[0], 4)
        for place, values in places.items()
        for name, value in list(values.items())
        if not name.startswith("__")
    }


def _copy(value: Any, package: str, depth: int) -> Any:
    if isinstance(value, str | bytes | int | float | None):
        return repr(value)
    if depth and isinstance(value, dict):
        return [(_copy(key, package, 0), _copy(item, package, depth - 1)) for key, item in list(value.items())]
    if depth and isinstance(value, list | tuple | set | deque):
        return [_copy(item, package, depth - 1) for item in list(value)]
    if depth and type(value).__module__.partition(".")[0] == package and not isinstance(value, type):
        return _copy(getattr(value, "__dict__", None), package, depth - 1)
    return type(value)


def held(temporary: Path) -> dict[str, int]:
    """How many the process has of each thing that can leak."""
    counts = {
        "a task running": len(anyio.get_running_tasks()),
        "a thread running": sum(not t.name.startswith(("AnyIO", "asyncio")) for t in threading.enumerate()),
        "a temporary file": len(os.listdir(temporary)),
    }
    with suppress(OSError):
        counts["a file or socket open"] = len(os.listdir("/dev/fd"))
    with suppress(OSError):
        children = Path(f"/proc/self/task/{threading.get_native_id()}/children")
        counts["a process running"] = len(children.read_text().split())
    return counts
