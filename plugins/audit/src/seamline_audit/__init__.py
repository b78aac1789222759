"""Explanations, a hash-chained log, notices, command hooks and metrics."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seamline_audit._courier import flush_notices
    from seamline_audit._explain.explain import explain_call, explain_run, explain_turn
    from seamline_audit._explain.page import report_html
    from seamline_audit._explain.text import explanation_text
    from seamline_audit._hooks import CommandHook
    from seamline_audit._metrics import Latency, Metrics
    from seamline_audit._plugin import Audit
    from seamline_audit._verifying import BrokenLog, Verified, verify
    from seamline_audit._webhook import Webhook
else:
    _MODULES = {
        "Audit": "_plugin",
        "BrokenLog": "_verifying",
        "CommandHook": "_hooks",
        "Latency": "_metrics",
        "Metrics": "_metrics",
        "Verified": "_verifying",
        "Webhook": "_webhook",
        "flush_notices": "_courier",
        "verify": "_verifying",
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


__all__ = [
    "Audit",
    "BrokenLog",
    "CommandHook",
    "Latency",
    "Metrics",
    "Verified",
    "Webhook",
    "explain_call",
    "explain_run",
    "explain_turn",
    "explanation_text",
    "flush_notices",
    "report_html",
    "verify",
]
