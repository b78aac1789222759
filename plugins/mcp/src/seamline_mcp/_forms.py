"""A server's request for input, as a question."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import mcp_types as types

from seamline import Run

ATTEMPTS = 3
MAX_QUESTION_CHARS = 10_000
_TRUTHS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}


async def fill(run: Run, key: str, server: str, request: types.ElicitRequestParams) -> types.ElicitResult:
    """Ask, and again after an answer that does not fit. The same key and request give the recorded answers."""
    text = f"MCP server '{server}' asks: {request.message[:MAX_QUESTION_CHARS]}"
    if isinstance(request, types.ElicitRequestURLParams):
        detail = f"If you trust this address, open it, and approve once you are done there:\n{request.url}"
        agreed = await run.ask(key, text, approval=True, detail=detail[:MAX_QUESTION_CHARS])
        return types.ElicitResult(action="accept" if agreed else "decline")
    schema = request.requested_schema
    listed = schema.get("properties")
    fields = {k: v if isinstance(v, dict) else {} for k, v in listed.items()} if isinstance(listed, dict) else {}
    if not fields:
        agreed = await run.ask(key, text, approval=True)
        return types.ElicitResult(action="accept", content={}) if agreed else types.ElicitResult(action="decline")
    required = [name for name in fields if name in (schema.get("required") or ())]
    needed = [name for name in required if "default" not in fields[name]]
    main = next(iter(fields)) if len(fields) == 1 else needed[0] if len(needed) == 1 else None
    how = f"Answer with the value of {main}" if main else "Answer with a JSON object"
    how += ", or with a JSON object of these fields:" if main and len(fields) > 1 else ":"
    detail = "\n".join([how, *(_describe(name, field, name in required) for name, field in fields.items())])
    problem = ""
    for attempt in range(ATTEMPTS):
        answer = await run.ask(f"{key}-{attempt}", text, detail=(problem + detail)[:MAX_QUESTION_CHARS])
        if not answer:
            return types.ElicitResult(action="decline")
        try:
            return types.ElicitResult(action="accept", content=_read(str(answer.value), fields, required, main))
        except ValueError as error:
            problem = f"That answer does not fit: {str(error)[:300]}.\n"
    return types.ElicitResult(action="cancel")


def _describe(name: str, field: dict[str, Any], required: bool) -> str:
    choices = field["items"] if isinstance(field.get("items"), dict) else field
    titled = choices.get("oneOf") or choices.get("anyOf") or ()
    values = choices.get("enum") or [option.get("const") for option in titled if isinstance(option, dict)]
    facts = [
        str(field.get("format") or field.get("type") or "string"),
        *(["required"] if required else ()),
        *([f"from {json.dumps(values, ensure_ascii=False)}"] if values else ()),
        *(f"{k} {json.dumps(field[k], ensure_ascii=False)}" for k in ("minimum", "maximum", "default") if k in field),
    ]
    about = field.get("description") or field.get("title")
    return f"{name} ({', '.join(facts)})" + (f": {about}" if about else "")


def _read(text: str, fields: dict[str, dict[str, Any]], required: list[str], main: str | None) -> dict[str, Any]:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    given: Any = None if text.strip() else {}
    with suppress(ValueError, RecursionError):
        given = json.loads(text)
    if not (isinstance(given, dict) and (main is None or given.keys() <= fields.keys() or len(fields) > 1)):
        if main is None:
            raise ValueError("it is not a JSON object")
        given = {main: _value(text, fields[main].get("type"))}
    content: dict[str, Any] = {
        name: field["default"] for name, field in fields.items() if field.get("default") is not None
    } | given
    form = {"properties": fields, "required": required, "additionalProperties": False}
    try:
        error = next(Draft202012Validator(form, registry=Registry()).iter_errors(content), None)
    except Exception:  # the server's schema is broken, so it must judge for itself
        error = None
    if error:
        raise ValueError(": ".join([*map(str, error.path), error.message]))
    return content


def _value(text: str, kind: Any) -> Any:
    if kind == "boolean":
        return _TRUTHS.get(text.strip().lower(), text)
    if kind in ("integer", "number", "array"):
        with suppress(ValueError, RecursionError):
            value = json.loads(text, parse_constant=str)
            if kind != "array" or isinstance(value, list):
                return value
    return [item.strip() for item in text.split(",")] if kind == "array" else text
