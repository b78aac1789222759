"""Stored runs and sessions, over any journal. Names load on first use, so that a command's help needs none of them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seamline_sessions._ask_human import AskHuman
    from seamline_sessions._copy import Copied
    from seamline_sessions._ids import Ambiguous, NotFound
    from seamline_sessions._search import Hit
    from seamline_sessions._sessions import Sessions
    from seamline_sessions._timeline import Moment
else:
    _MODULES = {
        "Ambiguous": "_ids",
        "AskHuman": "_ask_human",
        "Copied": "_copy",
        "Hit": "_search",
        "Moment": "_timeline",
        "NotFound": "_ids",
        "Sessions": "_sessions",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"{__name__}.{_MODULES[name]}"), name))


__all__ = ["Ambiguous", "AskHuman", "Copied", "Hit", "Moment", "NotFound", "Sessions"]
