"""Finding the line of the plugin that is behind something that happened."""

from __future__ import annotations

from pathlib import Path
from types import FrameType


def culprit(frame: FrameType | None, cls: type) -> str | None:
    """The innermost place on the stack that is in the package of `cls`. None if there is none, or an import is."""
    package = cls.__module__.partition(".")[0]
    while frame is not None:
        code = frame.f_code
        if code.co_filename.startswith("<frozen importlib"):
            return None
        if frame.f_globals.get("__name__", "").partition(".")[0] == package:
            return f"{code.co_qualname} ({Path(code.co_filename).name}, line {frame.f_lineno})"
        frame = frame.f_back
    return None
