"""A conversation, as Gemini's `contents`.

Each message is encoded once, as a fragment that either adds parts to the content before it or closes that one and
opens the next. So a turn's results become one content by plain joining.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from seamline import Call, File, HostedUse, Image, Message, Reasoning, Text, ToolResult
from seamline_http import dump_json, file_as_text, hosted_use_as_text, is_silent

NO_SIGNATURE = "skip_thought_signature_validator"
"""Google's stand-in for the signature of a call that this model did not make."""
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_.:-]")
_TYPES_IN_RESULTS = ("image/png", "image/jpeg", "image/webp", "application/pdf")
_USER, _MODEL = b'{"role":"user","parts":[', b'{"role":"model","parts":['
_OPENING = _USER + b'{"text":"(continued)"}]},'
Json = dict[str, Any]


class Style(NamedTuple):
    """All that the encoding of a message depends on, beside the conversation."""

    model: str
    server: str | None
    """None if nothing that the server signed may go back."""
    modern: bool
    file_types: tuple[str, ...]
    hosted_tools: tuple[str, ...]
    """Those whose parts can go back."""
    stale: int
    """How many of the first messages go as if there were no `server`."""


def wire_name(name: str) -> str:
    """A name that the service takes: one that begins with a letter or an underscore."""
    name = _NOT_IN_NAMES.sub("_", name)
    return (name if name[:1].isalpha() or name.startswith("_") else f"_{name}")[:128]


def fragment(messages: Sequence[Message], index: int, style: Style) -> bytes:
    message = messages[index]
    if is_silent(message):
        return b""
    before = index - 1
    while before >= 0 and is_silent(messages[before]):
        before -= 1
    opening = _MODEL if message.role == "assistant" else _USER
    if before < 0:
        joint = _OPENING + opening if message.role == "assistant" else opening
    elif messages[before].role == message.role:
        joint = b","
    else:  # results and a user's words do not share a content
        joint = b"]}," + opening
    if message.role == "tool":
        return joint + _result(messages, index, style)
    if index < style.stale:
        style = style._replace(server=None)
    if message.role == "assistant":
        return joint + dump_json(_reply(message, style))[1:-1]
    return joint + dump_json(_prompt(message.parts, style) or [{"text": "(empty)"}])[1:-1]


def _prompt(parts: Iterable[object], style: Style) -> list[Json]:
    encoded: list[Json] = []
    for part in parts:
        if isinstance(part, Text) and part.text:
            encoded.append({"text": part.text})
        elif isinstance(part, File) and part.media_type not in style.file_types:
            encoded.append({"text": file_as_text(part)})
        elif isinstance(part, Image | File):
            encoded.append({"inlineData": {"mimeType": part.media_type, "data": part.data}})
    return encoded


def _kept(part: Any, message: Message, style: Style) -> Json:
    """What the service sent beside a part, if it is this model's on this server."""
    kept = part.opaque
    if message.model == style.model and isinstance(kept, dict) and style.server and kept.get("server") == style.server:
        return kept
    return {}


def _reply(message: Message, style: Style) -> list[Json]:
    parts: list[Json] = []
    needs_signature = style.modern  # the first call does
    for part in message.parts:
        kept = _kept(part, message, style)
        signed = {"thoughtSignature": kept["signature"]} if "signature" in kept else {}
        if isinstance(part, Text) and (part.text or signed):
            parts.append({"text": part.text, **signed})
        elif isinstance(part, Reasoning) and message.model == style.model and (part.text or signed):
            parts.append({"text": part.text, "thought": True, **signed})
        elif isinstance(part, Call):
            if needs_signature and not signed:
                signed = {"thoughtSignature": NO_SIGNATURE}
            needs_signature = False
            parts.append({"functionCall": {**_identity(part, message, style), "args": part.arguments}, **signed})
        elif isinstance(part, HostedUse) and kept and part.tool in style.hosted_tools:
            parts += kept["parts"]
        elif isinstance(part, HostedUse) and not _is_only_grounding(part, message, style):
            parts.append({"text": hosted_use_as_text(part)})
    return parts


def _is_only_grounding(use: HostedUse, message: Message, style: Style) -> bool:
    """Whether this model searched with no part to show for it. It never wrote a note, and might copy one."""
    return message.model == style.model and use.opaque is None and bool(message.text.strip())


def _identity(call: Call, message: Message, style: Style) -> Json:
    """A call's name, and its id if the service gave it one. Its result has the same."""
    identity = {"name": wire_name(call.name)}
    if given := _kept(call, message, style).get("id"):
        identity["id"] = given
    return identity


def _result(messages: Sequence[Message], index: int, style: Style) -> bytes:
    """After a turn's last result comes a content with the attachments that could not go inside the results."""
    start = index
    while messages[start - 1].role == "tool":
        start -= 1
    if start <= style.stale:  # a result has an id only if its call has
        style = style._replace(server=None)
    reply, result = messages[start - 1], messages[index].result
    assert result
    calls = reply.calls
    inside, outside = _attachments(result, style)
    text = "\n".join([part["text"] for part in _prompt(result.content, style) if "text" in part])
    if outside:
        text = f"{text}\n[Its attachments follow the results.]".lstrip()
    response = _identity(calls[index - start], reply, style)
    response["response"] = {"error" if result.is_error else "output": text}
    if inside:
        response["parts"] = inside
    encoded = dump_json({"functionResponse": response})
    if index - start + 1 < len(calls):
        return encoded
    following: list[Json] = []
    for number, message in enumerate(messages[start : index + 1], 1):
        if message.result and (attachments := _attachments(message.result, style)[1]):
            following += [{"text": f"[Attached by result {number}, of {message.result.name}:]"}, *attachments]
    if following:
        encoded += b"]}," + _USER + dump_json(following)[1:-1]
    return encoded


def _attachments(result: ToolResult, style: Style) -> tuple[list[Json], list[Json]]:
    """Those that go inside the result, and those that follow it."""
    inside: list[Json] = []
    outside: list[Json] = []
    for part in _prompt(result.content, style):
        if "inlineData" in part:
            fits = style.modern and part["inlineData"]["mimeType"] in _TYPES_IN_RESULTS
            (inside if fits else outside).append(part)
    return inside, outside
