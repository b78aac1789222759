"""Imports httpx without its command line, which would load click, pygments and rich: 5 MB in every process.

`httpx.main` still works, and loads them when it is first used.
"""

import sys
from importlib import import_module
from typing import Any


def _main_on_demand(name: str) -> Any:
    if name != "main":
        raise AttributeError(f"module 'httpx' has no attribute {name!r}")
    try:
        return import_module("httpx._main").main
    except ImportError:
        return _main_without_extras


if "httpx" not in sys.modules:
    sys.modules["httpx._main"] = None  # type: ignore[assignment]  # httpx takes this for missing extras
    try:
        _httpx = vars(import_module("httpx"))
    finally:
        del sys.modules["httpx._main"]
    if "main" in _httpx and "__getattr__" not in _httpx:
        _main_without_extras, _httpx["__getattr__"] = _httpx.pop("main"), _main_on_demand
