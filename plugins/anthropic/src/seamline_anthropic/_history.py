"""A conversation that was stored in the format of Messages, as a history for a new session."""

import re
from base64 import b64decode
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from seamline import Call, ConfigError, File, Image, Message, Reasoning, Text, ToolResult
from seamline_anthropic._blocks import citations_of
from seamline_anthropic._hosted import is_hosted, with_uses

Json = dict[str, Any]


def read_messages(rows: Iterable[Mapping[str, Any] | BaseModel]) -> list[Message]:
    """Messages for `agent.run(history=...)`, from the `messages` of a request. The SDK's objects are read too.

    Signatures are left behind, since they hold only under the instructions and tools that they were made with.
    Raises ConfigError, with the place, for what cannot be read and for a call or a result that lacks the other.
    """
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise ConfigError(f"A history is a list of messages, not a {type(rows).__name__}. Pass the list itself.")
    reader = _Reader()
    for index, row in enumerate(rows):
        reader.add(f"messages[{index}]", row)
    return reader.finish()


def _broken(place: str, problem: str) -> ConfigError:
    return ConfigError(f"Cannot read the history at {place}: {problem}.")


class _Reader:
    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._awaited: dict[str, tuple[str, Call]] = {}  # the place and the call, by the id in the rows
        self._results: dict[str, ToolResult] = {}
        self._ids: set[str] = set()

    def add(self, place: str, row: object) -> None:
        fields = _fields(place, row)
        role = fields.get("role")
        if role not in ("user", "assistant"):
            remedy = "Use 'user' or 'assistant', and give a system prompt as the agent's instructions"
            raise _broken(place, f"its role is {role!r:.40}. {remedy}")
        blocks = _blocks(f"{place}.content", fields.get("content"))
        if role == "assistant":
            self._add_reply(blocks)
        else:
            self._add_prompt(place, blocks)

    def finish(self) -> list[Message]:
        self._close_turn()
        return self._messages

    def _add_reply(self, blocks: list[tuple[str, Json]]) -> None:
        earlier: tuple[Any, ...] = ()
        if self._messages and self._messages[-1].role == "assistant" and not self._results:
            earlier = self._messages.pop().parts  # the service too reads neighbours of one role as one message
        else:
            self._close_turn()
        items: list[object] = []
        for place, block in blocks:
            kind = block["type"]
            if kind == "text":
                sources = [_fields(place, source) for source in _list(place, block.get("citations") or [])]
                items.append(Text(_text(place, block, "text"), citations=citations_of(sources)))
            elif kind == "thinking":
                items.append(Reasoning(_text(place, block, "thinking")))
            elif kind == "tool_use":
                items.append(self._call(place, block))
            elif is_hosted(kind):
                items.append(to_jsonable_python(block, fallback=str))
            elif kind != "redacted_thinking":
                raise _broken(place, f"a reply cannot hold a block of type {kind!r:.40}. Remove it")
        parts = (*earlier, *[part.replace(opaque=None) for part in with_uses(items, {})])
        if parts:
            self._messages.append(Message("assistant", parts))

    def _call(self, place: str, block: Json) -> Call:
        given = _text(place, block, "id")
        if not given or given in self._awaited:
            raise _broken(place, "its id is empty, or is that of another call in the reply. Give each call its own")
        call = Call.parse(_text(place, block, "name"), block.get("input"))
        if call.error:
            raise _broken(place, "its input is not a JSON object. Give the arguments as one")
        # Some servers number their calls anew in each reply, but a session needs each id only once.
        own = re.sub(r"[^A-Za-z0-9_-]", "_", given)[:40]
        number = len(self._ids)
        while own in self._ids:
            own = f"imported_{number}"
            number += 1
        self._ids.add(own)
        call = call.replace(id=own)
        self._awaited[given] = (place, call)
        return call

    def _add_prompt(self, place: str, blocks: list[tuple[str, Json]]) -> None:
        parts = []
        for inner, block in blocks:
            if block["type"] == "tool_result":
                self._add_result(inner, block)
            else:
                parts += _content(inner, block)
        if any(not isinstance(part, Text) or part.text.strip() for part in parts):
            self._close_turn()
            self._messages.append(Message.user(parts))
        elif not any(block["type"] == "tool_result" for _, block in blocks):
            raise _broken(place, "it is empty. Remove it")

    def _add_result(self, place: str, block: Json) -> None:
        given = _text(place, block, "tool_use_id")
        if given not in self._awaited or given in self._results:
            raise _broken(place, f"no call awaits the result {given!r:.80}. Remove it, or put its call before it")
        _, call = self._awaited[given]
        parts = []
        for inner, item in _blocks(f"{place}.content", block.get("content") or ""):
            parts += _content(inner, item)
        self._results[given] = ToolResult(tuple(parts), bool(block.get("is_error")), call.id, call.name)

    def _close_turn(self) -> None:
        """Add the results of the last reply's calls, in the order of the calls."""
        for given, (place, _) in self._awaited.items():
            if given not in self._results:
                raise _broken(place, f"the call {given!r:.80} has no result. Add one right after it, or remove it")
            self._messages.append(Message("tool", (self._results[given],)))
        self._awaited, self._results = {}, {}


def _content(place: str, block: Json) -> list[Text | Image | File]:
    kind = block["type"]
    if kind == "text":
        return [Text(_text(place, block, "text"))]
    if kind == "search_result":
        passages = [_text(inner, item, "text") for inner, item in _blocks(place, block.get("content"))]
        return [Text("\n".join([f"{block.get('title')} ({block.get('source')})", *passages]))]
    if kind not in ("image", "document"):
        raise _broken(place, f"a prompt or a result cannot hold a block of type {kind!r:.40}. Remove it")
    source = _fields(f"{place}.source", block.get("source"))
    if source.get("type") == "content":
        return [Text(_text(inner, item, "text")) for inner, item in _blocks(place, source.get("content"))]
    if source.get("type") not in ("base64", "text"):
        raise _broken(place, f"the {kind} is only referred to, and nothing is fetched. Give its data in base64")
    data, media_type = _text(place, source, "data"), _text(place, source, "media_type")
    try:
        raw = data.encode() if source["type"] == "text" else b64decode("".join(data.split()), validate=True)
        if kind == "image":
            return [Image.from_bytes(raw)]
        return [File.from_bytes(raw, media_type, str(block.get("title") or ""))]
    except ConfigError as error:
        raise _broken(place, str(error).removesuffix(".")) from None
    except ValueError:
        raise _broken(place, "its data is damaged. Give the whole of it, in base64") from None


def _blocks(place: str, content: object) -> list[tuple[str, Json]]:
    """Each block, with its place."""
    if isinstance(content, str):
        return [(place, {"type": "text", "text": content})] if content else []
    blocks = []
    for index, item in enumerate(_list(place, content)):
        inner = f"{place}[{index}]"
        block = _fields(inner, item)
        _text(inner, block, "type")
        blocks.append((inner, block))
    return blocks


def _list(place: str, value: object) -> list[object]:
    if not isinstance(value, list | tuple):
        raise _broken(place, f"a list is needed, not {value!r:.60}")
    return list(value)


def _fields(place: str, value: object) -> Json:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True)
    if not isinstance(value, Mapping):
        raise _broken(place, f"an object is needed, not {value!r:.60}")
    return dict(value)


def _text(place: str, fields: Json, name: str) -> str:
    value = fields.get(name)
    if not isinstance(value, str):
        raise _broken(place, f"'{name}' must be text, not {value!r:.60}")
    return value
