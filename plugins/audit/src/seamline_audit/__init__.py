"""Explanations, a hash-chained log, notices, command hooks and metrics."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seamline_audit._explain.explain import explain_call, explain_run, explain_turn
    from seamline_audit._explain.page import report_html
    from seamline_audit._explain.text import explanation_text
else:
    _MODULES = {
        "explain_call": "_explain.explain",
        "explain_run": "_explain.explain",
        "explain_turn": "_explain.explain",
        "explanation_text": "_explain.text",
        "report_html": "_explain.page",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"{__name__}.{_MODULES[name]}"), name))


__all__ = ["explain_call", "explain_run", "explain_turn", "explanation_text", "report_html"]
