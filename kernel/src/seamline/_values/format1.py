"""Reading records of journal format 1, which lacked fields such as `outcome`, `stop_kind` and `about`.

Format 1 said those things only in its wording and its keys, so the patterns here are part of that format, and never
follow today's messages. Each function takes a record's JSON and gives values for fields that may be missing from it.
A field that is present always wins.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

Fields = dict[str, Any]

_OUTCOMES = {
    "Denied by ": "denied",
    "Invalid arguments: |There is no tool |The arguments are not a valid JSON": "invalid",
    "Not run: |The reply reached the output limit|The tool did not run": "not_run",
    "Timed out after .* The outcome is unknown": "timeout",
    "The call was interrupted": "interrupted",
}
_STOP_KINDS = {
    r"max_turns \(": "max_turns",
    "the answer reached the output limit$": "output_limit",
    "the model refused to answer$": "refusal",
    "Denied by ": "guardrail",
    "(shutdown|the parent failed)$": "shutdown",
}
_SUBJECTS = {
    r"output \d+$": "reply",
    r"(input|kernel \d+|[0-9a-f]{16,32})$": "input",
}


def _classify(text: str, patterns: Mapping[str, str], otherwise: str) -> str:
    return next((name for pattern, name in patterns.items() if re.match(pattern, text)), otherwise)


def _tool_result(record: Fields) -> Fields:
    if not record.get("is_error"):
        return {}
    text = "".join(part.get("text", "") for part in record["content"])
    return {"outcome": _classify(text, _OUTCOMES, "error")}


def _run_ended(record: Fields) -> Fields:
    if record["status"] != "stopped":
        return {}
    return {"stop_kind": _classify(record.get("stop_reason", ""), _STOP_KINDS, "plugin")}


def _judged(record: Fields) -> Fields:
    return {"about": _classify(record["subject"], _SUBJECTS, "call")}


def _question(record: Fields) -> Fields:
    subject = record.get("subject", "")
    if record.get("asked_by") == ["kernel"]:
        return {"about": "repeat", "call_id": record.get("tool") and subject.removesuffix(" again")}
    if "tool" in record:
        return {"about": "call", "call_id": subject}
    return {"about": _classify(subject, _SUBJECTS, "plugin")}


def _spent(record: Fields) -> Fields:
    """Format 1's budget held its prices back, and stored their sum if every request of the run's tree had one."""
    is_sum = record.get("purpose") == "budget" and "model" not in record
    return {"prices_all": True} if is_sum else {}


UPGRADES: dict[str, Callable[[Fields], Fields]] = {
    "tool_result": _tool_result,
    "run_ended": _run_ended,
    "judged": _judged,
    "spent": _spent,
    "question": _question,
}
