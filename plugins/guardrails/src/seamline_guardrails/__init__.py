"""Checks on input and output, and redaction of tool results."""

from seamline_guardrails._checks import Check
from seamline_guardrails._plugin import Guardrails
from seamline_guardrails._redaction import Redact

__all__ = ["Check", "Guardrails", "Redact"]
