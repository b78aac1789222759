"""Turns what a model server said about a failure into a typed error that is safe to show."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from seamline import ModelError

MAX_QUOTE = 600
_SEARCHED = 65_536
_QUOTA = (
    r"insufficient_quota|billing_hard_limit_reached|credit_balance_exhausted|_spend_limit_(exceeded|reached)"
    r"|organization_usage_limit_exceeded|usage_limit_reached|credit balance is too low|reached your specified"
    r"|exceeded_current_quota_error|insufficient[ _]balance"
)
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|prompt_too_long|prompt is too long|maximum context length"
    r"|reduce the length of the messages|exceeds? the (available )?context|exceeds the maximum number of tokens"
    r"|maximum prompt length|context window exceeds limit|(greater|longer) than the (model's )?context length"
    r"|exceeded (max context length|model token limit)|prompt exceeds max length|input is too long"
    r"|input token count.{0,40}exceeds|too many (input|total text) (tokens|bytes)|input tokens exceed the configured"
    r"|exceeds? (the )?context limit"
)
# Local servers answer 500 to an image that they cannot take. Another attempt would fare no better.
_BAD_ATTACHMENT = (
    r"(image|audio) input is not supported|missing data required for image|image: unknown format|png: invalid format"
    r"|failed to (load|process|decode) (the )?(image|audio)|invalid JPEG format|unable to make llava embedding"
)
_BAD_KEY = r"API key not valid|pass a valid API key|Incorrect API key"
# An error inside a stream has no status. Its type or code tells which one it would have had.
_IMPLIED_STATUS = {
    401: "authentication|invalid_api_key|permission",
    429: "rate_limit|resource_exhausted",
    400: "invalid_|not_found|too_large|content_filter|bad_?request",
}
_Kind = Literal["authentication", "quota", "rate_limit", "overflow", "rejected", "transport"]
_REMEDIES: dict[_Kind, str] = {
    "quota": "Add credit or raise the account's limit.",
    "rate_limit": "Wait, or send fewer requests at once.",
    "overflow": "Shorten the conversation, or use a model with a larger context.",
    "rejected": "Check the model's name and settings.",
    "transport": "Try again later.",
}
PROXY_LOGIN = "The proxy wants a login. Write HTTPS_PROXY, or the option http.proxy, as http://USER:PASSWORD@HOST:PORT."
# For requests that are turned down for a cause that the usual remedy would hide. The first match counts.
_CAUSES = (
    (r"anthropic-workspace-id", "Give the workspace's id in ANTHROPIC_WORKSPACE_ID or anthropic.workspace_id."),
    (r"must be verified", "Verify the organization with the service, or choose another model."),
    (r"unsupported_country|location is not supported|in your (region|country)", "Choose a service that is open here."),
    (r"content_filter|content.{0,12}policy|flagged|moderation", "The service's content filter objects. Reword it."),
    (r"data policy", "Change the account's data policy, or choose another model."),
    (r"model_not_found", "Check the model's name, and that this key may use it."),
    (r"invalid schema|invalid_function_parameters|invalid_json_schema", "Simplify that schema."),
    (
        rf"{_BAD_ATTACHMENT}|(invalid|unsupported|process)[ _](image|file)|image_url|image_parse_error",
        "Leave the attachment out, or send it in another format.",
    ),
)
# Codes that say more than the status does. The two services use some of the same numbers for different things.
_ZAI_CODES: dict[str, _Kind] = {
    "1261": "overflow",
    **dict.fromkeys(("1113", "1308", "1309", "1310", "1311", *map(str, range(1313, 1322))), "quota"),
}
_MINIMAX_CODES: dict[str, _Kind] = {
    **dict.fromkeys(("1000", "1001", "1013", "1024", "1033"), "transport"),
    **dict.fromkeys(("1002", "1039", "1041", "2045"), "rate_limit"),
    **dict.fromkeys(("1004", "2049"), "authentication"),
    **dict.fromkeys(("1008", "2056"), "quota"),
}


class ErrorReply(Exception):
    """Raised by a decoder when the server reports an error in a reply that began well. `body` is that report."""

    def __init__(self, body: Any) -> None:
        super().__init__("the server reported an error")
        self.body = body


class BadReply(Exception):
    """Raised by a decoder when a reply breaks the format. `problem` completes "The server sent ...".

    With `cut`, the reply was sound but stopped early, so another attempt may succeed.
    """

    def __init__(self, problem: str, sample: Any = b"", *, cut: bool = False) -> None:
        super().__init__(problem)
        self.problem, self.sample, self.cut = problem, sample, cut


def quote(said: Any, secrets: Iterable[str]) -> str:
    """A server's words as one bounded line, with no secret and no control character."""
    text = _as_text(said)
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for form in (secret, secret.replace("/", "\\/")):
            # A placeholder key such as "x" must not blank out letters of other words.
            text = re.sub(re.escape(form) if len(form) >= 8 else rf"(?<!\w){re.escape(form)}(?!\w)", "***", text)
    text = text[:_SEARCHED]
    if re.match(r"(?i)\s*<(!doctype|html|head|body)", text):
        title = re.search(r"(?i)<(?:title|h1)>([^<]*)", text)
        text = f"an HTML page ({title[1].strip()})" if title else "an HTML page"
    text = " ".join("".join([char if char.isprintable() else " " for char in text]).split())
    return text if len(text) <= MAX_QUOTE else f"{text[:MAX_QUOTE]}..."


def refusal(
    where: str, status: int | None, headers: Mapping[str, str], body: Any, secrets: Iterable[str], key_remedy: str
) -> ModelError:
    """The error for a response with a failing `status`, or (with None) for an error inside a stream."""
    error = _unwrap(body)
    fields = error if isinstance(error, dict) else {}
    text = _as_text(error)[:_SEARCHED]
    kind = _kind_by_code(fields) or _classify(status or _implied_status(fields), text)
    words = quote(_explanation(error), secrets).removesuffix(".")
    remedy = key_remedy if kind == "authentication" else _REMEDIES[kind]
    causes = _CAUSES if kind in ("authentication", "rejected") else ()
    fitting = next((advice for pattern, advice in causes if re.search(pattern, text, re.IGNORECASE)), None)
    if status is not None and 300 <= status < 400:
        words = f"moved to {quote(headers.get('location', 'another place').partition('?')[0], secrets)}"
        remedy = "Redirects are not followed, since the key would go with them. Change the base URL."
    elif status == 407:
        remedy = PROXY_LOGIN
    elif fitting:
        remedy = fitting
    elif status in (404, 405):
        remedy = "Check the model's name and the base URL."
    elif status == 413 and kind == "rejected":
        remedy = "Send less: fewer or smaller attachments, or a shorter conversation."
    if garbled := fields.get("code") == "tool_use_failed":
        remedy = "The model wrote a malformed tool call. Try again."
    what = "failed in mid-reply" if status is None else f"answered {status}"
    advice = {"true": True, "false": False}.get(headers.get("x-should-retry", "true" if garbled else ""))
    return ModelError(
        f"{where} {what}: {words or 'no reason given'}. {remedy}",
        kind,
        retryable=False if kind in ("quota", "overflow") else advice,
        retry_after=_retry_after(headers, fields),
        status=status,
    )


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _unwrap(body: Any) -> Any:
    if isinstance(body, bytes):
        try:
            body = json.loads(_as_text(body), strict=False)
        except (ValueError, RecursionError):
            return body
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and isinstance(body.get("base_resp"), dict) and not body.get("error"):  # MiniMax
        return body["base_resp"]
    if isinstance(body, dict) and (isinstance(body.get("error"), dict) or not body.get("message")):
        return body.get("error") or body
    return body


def _explanation(error: Any) -> str:
    """The server's message, with the field that it is about, and with what the service behind a gateway said."""
    if not isinstance(error, dict):
        return _as_text(error)
    message = next(filter(None, map(error.get, ("message", "Message", "status_msg", "detail"))), error)
    words = _as_text(message)
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw") and message is not error:  # OpenRouter
        upstream = _explanation(_unwrap(_as_text(metadata["raw"]).encode(errors="replace")))
        words = f"{words.removesuffix('.')}. {metadata.get('provider_name') or 'It'} said: {upstream}"
    parameter = error.get("param")
    if isinstance(parameter, str) and parameter not in words:
        words = f"[{parameter}] {words}"
    return words


def _kind_by_code(error: dict[str, Any]) -> _Kind | None:
    if "status_msg" in error:
        return _MINIMAX_CODES.get(str(error.get("status_code")))
    appended = re.search(r"\((\d{4})\)$", str(error.get("message")))  # as in "insufficient balance (1008)"
    if appended and "code" not in error:
        return _MINIMAX_CODES.get(appended[1])
    if re.search(r'"quotaId": "[^"]*PerDay', _as_text(error.get("details"))):  # Google's, which ends at midnight
        return "quota"
    return _ZAI_CODES.get(str(error.get("code")))


def _implied_status(error: dict[str, Any]) -> int:
    if "status_msg" in error:  # MiniMax's passing failures are known by their codes
        return 400
    for name in ("code", "status", "status_code"):
        if re.fullmatch("[45][0-9][0-9]", code := str(error.get(name))):
            return int(code)
    label = f"{error.get('type')} {error.get('code')} {error.get('status')}".lower()
    return next((status for status, pattern in _IMPLIED_STATUS.items() if re.search(pattern, label)), 500)


def _classify(status: int, text: str) -> _Kind:
    if status == 402 or re.search(_QUOTA, text, re.IGNORECASE):
        return "quota"
    if status in (401, 403, 407) or (status == 400 and re.search(_BAD_KEY, text, re.IGNORECASE)):
        return "authentication"
    if status == 429:
        return "rate_limit"
    if re.search(_OVERFLOW, text, re.IGNORECASE):
        return "overflow"
    if re.search(_BAD_ATTACHMENT, text, re.IGNORECASE):
        return "rejected"
    return "transport" if status in (408, 409) or status >= 500 else "rejected"


def _retry_after(headers: Mapping[str, str], error: dict[str, Any]) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    for name, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(value)) else float(value) / unit
        except (ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    # Google says it in the body, which a gateway may pass on as text inside its own.
    delay = re.search(r"retryDelay\W{1,8}(\d{1,9}(\.\d+)?)s", _as_text(error)[:_SEARCHED])
    return float(delay[1]) if delay else None
