"""Stored runs and sessions, over any journal. Names load on first use, so that a command's help needs none of them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seamline_sessions._ask_human import AskHuman
    from seamline_sessions._calls import StoredCall, StoredQuestion
    from seamline_sessions._conversation import Conversation
    from seamline_sessions._copy import Copied
    from seamline_sessions._deleting import Deleted, NotErased
    from seamline_sessions._erasure import Erased, PartlyErased
    from seamline_sessions._ids import Ambiguous, NotFound
    from seamline_sessions._origins import CannotResume, Executor
    from seamline_sessions._runs import RunRow
    from seamline_sessions._search import Found, Hit
    from seamline_sessions._sessions import Sessions
    from seamline_sessions._stored import Line, StoredRun
    from seamline_sessions._tail import Tail
    from seamline_sessions._timeline import Moment
    from seamline_sessions._used import KeepsSessionData
    from seamline_sessions._whole import StoredSession
else:
    _MODULES = {
        "Ambiguous": "_ids",
        "AskHuman": "_ask_human",
        "CannotResume": "_origins",
        "Conversation": "_conversation",
        "Copied": "_copy",
        "Deleted": "_deleting",
        "Erased": "_erasure",
        "Executor": "_origins",
        "Found": "_search",
        "Hit": "_search",
        "KeepsSessionData": "_used",
        "Line": "_stored",
        "Moment": "_timeline",
        "NotErased": "_deleting",
        "NotFound": "_ids",
        "PartlyErased": "_erasure",
        "RunRow": "_runs",
        "Sessions": "_sessions",
        "StoredCall": "_calls",
        "StoredQuestion": "_calls",
        "StoredRun": "_stored",
        "StoredSession": "_whole",
        "Tail": "_tail",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"{__name__}.{_MODULES[name]}"), name))


__all__ = [
    "Ambiguous",
    "AskHuman",
    "CannotResume",
    "Conversation",
    "Copied",
    "Deleted",
    "Erased",
    "Executor",
    "Found",
    "Hit",
    "KeepsSessionData",
    "Line",
    "Moment",
    "NotErased",
    "NotFound",
    "PartlyErased",
    "RunRow",
    "Sessions",
    "StoredCall",
    "StoredQuestion",
    "StoredRun",
    "StoredSession",
    "Tail",
]
