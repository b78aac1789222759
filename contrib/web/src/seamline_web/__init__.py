"""An HTTP API and a page for agents. Names load on first use, so that a command's help needs none of them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seamline_web._app import WebApp
    from seamline_web._guard import Caller
else:
    _MODULES = {"Caller": "_guard", "WebApp": "_app"}

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"{__name__}.{_MODULES[name]}"), name))


__all__ = ["Caller", "WebApp"]
