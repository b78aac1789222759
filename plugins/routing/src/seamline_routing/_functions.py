"""Options that are functions, given as such or by import path."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from seamline import ConfigError, import_object

Function = Callable[..., Any] | str
_imported = lru_cache(maxsize=256)(import_object)


def load(function: Function, folder: Path) -> Callable[..., Any]:
    found: object = _imported(function, folder) if isinstance(function, str) else function
    if not callable(found):
        raise ConfigError(f"Plugin routing: '{function}' is {found!r:.80}. Give the import path of a function.")
    return found


async def invoke(function: Function, folder: Path, *arguments: Any) -> Any:
    result = load(function, folder)(*arguments)
    return await result if inspect.isawaitable(result) else result
