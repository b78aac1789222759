"""A conversation that was stored in OpenAI's formats, as messages for `history=`."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

from seamline import Call, ConfigError, File, HostedUse, Image, Message, Text, ToolResult
from seamline_http import as_object
from seamline_openai._citations import read_citations
from seamline_openai._content import Content
from seamline_openai._hosted import HOSTED_ITEMS, hosted_use
from seamline_openai._shapes import as_text, one_or_many

_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")


class _Broken(Exception):
    """What is wrong with a row, in words that follow its place."""


def read_messages(rows: Iterable[Any]) -> list[Message]:
    """Read messages of Chat Completions or items of Responses: dicts, or the objects of OpenAI's SDK.

    System messages at the start are left out, since the agent has its own instructions. So is reasoning, which is
    sealed for one model and account. Raises ConfigError, with the row's index, if the conversation is broken.
    """
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise ConfigError(f"read_messages needs a list of messages, not a {type(rows).__name__}. Parse the JSON first.")
    reader = _Reader()
    for index, row in enumerate(rows):
        try:
            reader.read(index, row.model_dump(exclude_none=True) if hasattr(row, "model_dump") else row)
        except _Broken as problem:
            raise ConfigError(f"The history is broken: message {index} {problem}. Fix or remove it.") from None
    reader.end_turn()
    return reader.messages


class _Reader:
    """A turn is one reply, which Responses spreads over several items, and the results of its calls in any order."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._parts: list[Content | HostedUse | Call] = []
        self._calls: list[tuple[int, Call]] = []  # with the index of their row
        self._results: dict[int, ToolResult] = {}  # by the call's position in the turn

    def read(self, index: int, row: Any) -> None:
        if not isinstance(row, Mapping):
            raise _Broken(f"is a {type(row).__name__}, where a dict is needed")
        kind, role = row.get("type") or "message", row.get("role")
        if kind == "function_call":
            self._add_call(index, row, row.get("call_id"))
        elif kind == "function_call_output":
            self._add_result(row.get("call_id"), row.get("output"))
        elif kind in HOSTED_ITEMS:
            self._add(hosted_use(dict(row)))
        elif kind == "reasoning":
            return
        elif kind != "message":
            raise _Broken(f"has the type {kind!r:.60}, which cannot be read")
        elif role == "assistant":
            self._add_reply(index, row)
        elif role in ("tool", "function"):  # the latter is the older form, which goes by the function's name
            self._add_result(row.get("tool_call_id") or row.get("name"), row.get("content"))
        elif role in ("user", "system", "developer"):
            self._add_input(role, _content(row.get("content")))
        else:
            raise _Broken(f"has the role {role!r:.60}, which is none of system, developer, user, assistant and tool")

    def end_turn(self) -> None:
        for position, (index, call) in enumerate(self._calls):
            if position not in self._results:
                raise ConfigError(
                    f"The history is broken: message {index} has the call {call.id!r:.80} of {call.name!r:.80}, "
                    "and its result does not follow. Add the result, or remove the call."
                )
        if self._parts:
            self.messages.append(Message("assistant", tuple(self._parts)))
        self.messages += [Message("tool", (self._results[position],)) for position in range(len(self._calls))]
        self._parts, self._calls, self._results = [], [], {}

    def _add_input(self, role: str, content: list[Content]) -> None:
        self.end_turn()
        if role != "user" and not self.messages:
            return
        if not any(not isinstance(part, Text) or part.text.strip() for part in content):
            raise _Broken("has no content")
        self.messages.append(Message("user", tuple(content), "user" if role == "user" else "history"))

    def _add_reply(self, index: int, row: Mapping[str, Any]) -> None:
        if "type" not in row:  # in Chat Completions, each message is a turn
            self.end_turn()
        for part in _content(row.get("content") or row.get("refusal")):
            if isinstance(part, Text) and row.get("annotations"):
                part = part.replace(citations=read_citations(one_or_many(row["annotations"])))
            self._add(part)
        for call in one_or_many(row.get("tool_calls") or []):
            self._add_call(index, as_object(call).get("function"), as_object(call).get("id"))
        if row.get("function_call"):
            self._add_call(index, row["function_call"], as_object(row["function_call"]).get("name"))

    def _add(self, part: Content | HostedUse | Call) -> None:
        if self._results:
            self.end_turn()
        self._parts.append(part)

    def _add_call(self, index: int, function: Any, call_id: Any) -> None:
        if not (isinstance(function, Mapping) and as_text(function.get("name")) and as_text(call_id)):
            raise _Broken("has a call without an id or a function's name")
        # Arguments that are not JSON are no fault of the history: the model wrote them so, and was answered.
        call = Call.parse(function["name"], function.get("arguments")).replace(id=call_id)
        self._add(call)
        self._calls.append((index, call))

    def _add_result(self, call_id: Any, content: Any) -> None:
        for position, (_, call) in enumerate(self._calls):
            if call.id == call_id and position not in self._results:
                parts = ToolResult.of(content).content if _is_data(content) else tuple(_content(content))
                self._results[position] = ToolResult(parts, call_id=call.id, name=call.name)
                return
        raise _Broken(f"is a result for {call_id!r:.80}, but no unanswered call before it has that id")


def _is_data(content: Any) -> bool:
    """Whether a result was stored as the tool returned it, and not as text or parts."""
    if isinstance(content, list):
        kinds = (*_TEXT_TYPES, "image_url", "input_image", "file", "input_file", "input_audio")
        return not content or any(as_object(part).get("type") not in kinds for part in content)
    return not isinstance(content, str | None)


def _content(content: Any) -> list[Content]:
    if content is None or content == "":
        return []
    if not isinstance(content, str | list):
        raise _Broken("has content that is neither text nor a list of parts")
    return [Text(part) if isinstance(part, str) else _part(as_object(part)) for part in one_or_many(content)]


def _part(part: dict[str, Any]) -> Content:
    kind = part.get("type")
    if kind in _TEXT_TYPES:
        text = part.get("text", part.get("refusal"))
        if not isinstance(text, str):
            raise _Broken(f"has a part of the type {kind!r} with no text")
        return Text(text, citations=read_citations(one_or_many(part.get("annotations") or [])))
    if kind in ("image_url", "input_image"):
        address = as_text(as_object(part.get("image_url")).get("url") or part.get("image_url") or part.get("file_id"))
        return _attached(address, "image/") if address.startswith("data:") else _elsewhere("An image", address)
    if kind in ("file", "input_file"):
        fields = as_object(part.get("file")) or part
        name, data = as_text(fields.get("filename")), as_text(fields.get("file_data"))
        if not data:
            return _elsewhere("A file", name or as_text(fields.get("file_url") or fields.get("file_id")))
        return _attached(data if data.startswith("data:") else f"data:application/pdf;base64,{data}", name=name)
    if kind == "input_audio":
        audio = as_object(part.get("input_audio"))
        media_type = "audio/mpeg" if audio.get("format") == "mp3" else f"audio/{audio.get('format')}"
        return _attached(as_text(part.get("audio_url")) or f"data:{media_type};base64,{as_text(audio.get('data'))}")
    raise _Broken(f"has a part of the type {kind!r:.60}, which cannot be read")


def _attached(url: str, expected: str = "", name: str = "") -> Image | File:
    label, _, encoded = url.removeprefix("data:").partition(",")
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
        if expected and label.startswith(expected):
            return Image.from_bytes(data)
        return File.from_bytes(data, label, name)
    except (ValueError, ConfigError) as error:
        raise _Broken(f"has an attachment that cannot be read ({str(error).partition('. ')[0]})") from None


def _elsewhere(what: str, address: str) -> Text:
    """Nothing is fetched, so what the history only names becomes a note."""
    return Text(f"[{what} was attached here, and is not available: {address}]")
