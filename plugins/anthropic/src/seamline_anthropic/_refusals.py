"""What to change in a request that the server refused. Each adjustment names a field of Profile."""

import re
from collections.abc import Mapping
from typing import Any

from seamline import ModelError, Request
from seamline_http import EFFORTS, Adjustment, blame_schemas, refuses

_TOO_COMPLEX = re.compile(r"schema is too complex|grammar is too large|too many (strict|optional)", re.IGNORECASE)
_OUTPUT_LIMIT = re.compile(r"max_tokens: \d+ > (\d+)|exceeds the model limit of (\d+)")
_STALE = re.compile(
    r"bound to a different conversation|invalid .?(signature|data).? in .?(redacted_)?thinking"
    r"|blocks .*cannot be modified|encrypted_(content|index)"
    r"|srvtoolu_|server_tool_use|content\.\d+\.(text\.)?citations|\bcontainer\b",
    re.IGNORECASE,
)


def diagnose(error: ModelError, learned: Mapping[str, Any]) -> Adjustment | None:
    """Changes to settings need no notice here: they get theirs when they are fitted."""
    said = str(error)
    if refuses(error, "eager_input_streaming"):
        return Adjustment("eager", False)
    if refuses(error, "max_uses"):
        return Adjustment("caps_searches", False, "does not take max_hosted_uses, so it is left out.")
    if refuses(error, "temperature", "top_p"):
        return Adjustment("sampling", False)
    if refuses(error, "thinking.type.disabled", "thinking.type.between_tools"):
        return Adjustment("thinking_off", None)
    if refuses(error, "thinking.type.enabled", "budget_tokens"):
        return Adjustment("adaptive", True)
    if refuses(error, "effort"):
        listed = re.findall(r"\w+", said.partition("Supported levels:")[2].partition(".")[0])
        return Adjustment("efforts", tuple(effort for effort in EFFORTS[1:] if effort in listed))
    if refuses(error, "adaptive"):
        return Adjustment("adaptive", False)
    if refuses(error, "cache_control"):
        return Adjustment("caches", False, "takes no cache markers, so they are left out.")
    if refuses(error, "citations"):
        return Adjustment("cites", False, "gives no citations, so none are asked for.")
    if refuses(error, "strict", "output_config.format", "output_config") or _TOO_COMPLEX.search(said):
        return Adjustment("enforces", False, "refused to enforce a schema, so replies are only checked against it.")
    if limit := _OUTPUT_LIMIT.search(said):
        return Adjustment("output_limit", int(limit[1] or limit[2]))
    return None


def diagnose_request(request: Request, error: ModelError, learned: Mapping[str, Any]) -> Adjustment | None:
    """The same, or else for a tool's schema, which the server names by its position."""
    adjustment = diagnose(error, learned)
    if adjustment is None and "input_schema" in str(error):
        hosted = len(set(request.settings.hosted_tools))
        return blame_schemas(str(error), request.tools, learned.get("refused_schemas", ()), first=hosted)
    return adjustment


def is_about_history(error: ModelError) -> bool:
    """Whether the server no longer takes something that it made, as after a change of account."""
    return (
        error.kind == "rejected" and error.status in (400, 404) and bool(_STALE.search(str(error).partition(": ")[2]))
    )
