"""Messages and their parts. A part's `opaque` is JSON that only the provider that made the part understands."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Literal, TypeVar, overload

from seamline._values.errors import ConfigError
from seamline._values.records import Stored, freeze, plain, scrub

T = TypeVar("T")
MAX_IMAGE_BYTES = 20_000_000
MAX_ARGUMENT_DEPTH = 64
_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"WEBP": "webp"}


class Text(Stored):
    text: str
    opaque: Any = None

    def __post_init__(self) -> None:
        self.__dict__["text"] = scrub(self.text)


class Reasoning(Stored):
    text: str
    opaque: Any = None

    def __post_init__(self) -> None:
        self.__dict__["text"] = scrub(self.text)


class Image(Stored):
    """An image: `data` is base64."""

    data: str
    media_type: str
    opaque: Any = None

    @classmethod
    def from_bytes(cls, data: bytes) -> Image:
        """A PNG, JPEG, GIF or WebP image of at most 20 MB."""
        if len(data) > MAX_IMAGE_BYTES:
            raise ConfigError(f"The image is larger than {MAX_IMAGE_BYTES // 10**6} MB. Scale it down.")
        for signature, name in _SIGNATURES.items():
            if data.startswith(signature, 8 if name == "webp" else 0):
                return cls(base64.b64encode(data).decode(), f"image/{name}")
        raise ConfigError("The data is not a PNG, JPEG, GIF or WebP image. Convert it to one of them.")


class Call(Stored):
    """A tool call as the model wrote it. The kernel gives it its `id`; one with an `error` is never run."""

    name: str
    arguments: dict[str, Any]
    id: str = ""
    error: str | None = None
    opaque: Any = None

    def __post_init__(self) -> None:
        self.__dict__.update(name=scrub(self.name), arguments=freeze(self.arguments))

    @classmethod
    def parse(cls, name: str, arguments: Any, opaque: Any = None) -> Call:
        """A call from what a server sent as arguments: JSON text, an object or nothing. Never raises."""
        value = arguments
        try:
            for _ in range(2):  # some models encode the object twice
                value = json.loads(value.strip() or "{}", strict=False) if isinstance(value, str) else value
            if not isinstance(value := {} if value is None else value, dict):
                raise ValueError("found another JSON value")
            if _too_deep(value):
                raise ValueError(f"nested more than {MAX_ARGUMENT_DEPTH} deep")
            json.dumps(value, allow_nan=False)
        except (ValueError, RecursionError) as error:
            problem = f"The arguments are not a valid JSON object ({error}): {str(arguments)[:200]!r}."
            return cls(name, {}, error=f"{problem} Call the tool again with one complete object.", opaque=opaque)
        return cls(name, value, opaque=opaque)


def _too_deep(value: Any, depth: int = 0) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > MAX_ARGUMENT_DEPTH or any(_too_deep(child, depth + 1) for child in children)


class ToolResult(Stored):
    """What a call gave. With `final`, the run finishes with `output` once the turn's calls are done."""

    content: tuple[Text | Image, ...]
    is_error: bool = False
    call_id: str = ""
    name: str = ""
    final: bool = False
    output: Any = None
    opaque: Any = None

    @classmethod
    def of(cls, value: Any, *, is_error: bool = False) -> ToolResult:
        """A result from text, an image, a list that mixes them, or any value that has a JSON form."""
        if isinstance(value, ToolResult):
            return value
        mixed = isinstance(value, list | tuple) and any(isinstance(item, Text | Image) for item in value)
        items = value if mixed else [value]
        return cls(tuple([item if isinstance(item, Text | Image) else Text(as_text(item)) for item in items]), is_error)

    @property
    def text(self) -> str:
        return "\n".join([part.text for part in self.content if isinstance(part, Text)])


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)


Part = Text | Image | Reasoning | Call | ToolResult


class Message(Stored):
    """Ordered parts. A `tool` message holds exactly one result.

    `author` is "user", a plugin's name, "kernel" or, for a reply, the model's full name.
    A `draft` is text that was streamed before a cancel.
    """

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    author: str = ""
    draft: bool = False

    @classmethod
    def user(cls, content: Prompt, author: str = "user") -> Message:
        """A user's message from text, or from a list of texts and images."""
        given: Any = content.parts if isinstance(content, Message) else content
        items = given if isinstance(given, list | tuple) else [given]
        parts = tuple(Text(item) if isinstance(item, str) else item for item in items)
        if not all(isinstance(part, Text | Image) for part in parts):
            raise ConfigError(f"A message is text, or a list of texts and images, not {content!r:.80}.")
        if not any(isinstance(part, Image) or part.text.strip() for part in parts):
            raise ConfigError("The message is empty. Give some text or an image.")
        return cls("user", parts, author)

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Text | ToolResult)])

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple([part for part in self.parts if isinstance(part, Call)])

    @property
    def result(self) -> ToolResult | None:
        return self.parts[0] if self.parts and isinstance(self.parts[0], ToolResult) else None

    @property
    def is_error(self) -> bool:
        return self.result is not None and self.result.is_error


Prompt = str | Message | Sequence[str | Text | Image]


class Transcript(Sequence[Message]):
    """An immutable sequence of messages. A session's successive views share storage, so taking one costs nothing."""

    __slots__ = ("_items", "_length", "_mapped")

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._items = list(messages)
        self._length = len(self._items)
        self._mapped: dict[Hashable, list[Any]] = {}

    def map(self, key: Hashable, convert: Callable[[Message, int], T]) -> Sequence[T]:
        """`convert(message, index)` for each message, computed once per `key` however long the session grows.

        This is how a provider encodes only what is new. Use the result at once: it may grow with the session.
        """
        done = self._mapped.setdefault(key, [])
        for index in range(len(done), self._length):
            done.append(convert(self._items[index], index))
        return done if len(done) == self._length else done[: self._length]

    def _then(self, message: Message) -> Transcript:
        """The next view. Only the fold calls this, and only on its newest view."""
        self._items.append(message)
        view = object.__new__(Transcript)
        view._items, view._length, view._mapped = self._items, self._length + 1, self._mapped
        return view

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        found = range(self._length)[index]
        return self._items[found] if isinstance(found, int) else [self._items[i] for i in found]

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Message]:
        return islice(self._items, self._length)

    def __add__(self, more: Iterable[Message]) -> Transcript:
        return Transcript([*self, *more])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"Transcript({list(self)!r})"


def malformation(messages: Iterable[Message]) -> str | None:
    """Why a strict server would refuse these messages, or None."""
    waiting: list[str] = []
    seen: set[str] = set()
    role = None
    for index, message in enumerate(messages):
        if not isinstance(message, Message):
            return f"item {index} is not a Message"
        role, result = message.role, message.result
        if waiting:
            if role != "tool" or result is None or len(message.parts) > 1 or result.call_id != waiting[0]:
                return f"message {index} should be the result of call {waiting[0]}"
            waiting.pop(0)
        elif role == "tool" or any(isinstance(part, ToolResult) for part in message.parts):
            return f"message {index} is a result that follows no call"
        for call in message.calls:
            if role != "assistant" or not call.id or call.id in seen:
                return f"message {index} holds a call that is misplaced, or whose id is missing or used twice"
            seen.add(call.id)
            waiting.append(call.id)
    if waiting:
        return f"call {waiting[0]} has no result"
    return None if role in ("user", "tool") else "the last message is neither a user's nor a result"


def without_reasoning(messages: Iterable[Message]) -> Transcript:
    """Reasoning is signed against all that came before it, so it is stale once the prefix has changed."""
    return Transcript(
        m.replace(parts=kept)
        if len(kept := tuple(p for p in m.parts if type(p) is not Reasoning)) < len(m.parts)
        else m
        for m in messages
    )
