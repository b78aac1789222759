"""Imports httpx without its command line.

Where click, rich and pygments are installed, `import httpx` loads all three for the sake of the `httpx` command. That
is a seventh of an agent's start. Here httpx does what it does when they are missing: `httpx.main` only prints a hint.
"""

import sys
from importlib import import_module

_COMMAND_LINE = "httpx._main"

if "httpx" not in sys.modules:
    sys.modules[_COMMAND_LINE] = None  # type: ignore[assignment]  # importing it now raises ImportError
    try:
        import_module("httpx")
    finally:
        del sys.modules[_COMMAND_LINE]
