"""Messages and their parts. A part's `opaque` is JSON that only the provider that made the part understands."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from seamline._values.errors import ConfigError
from seamline._values.json_values import as_text, fields_as_json, freeze, scrub
from seamline._values.records import Record, Stored

MAX_IMAGE_BYTES = 20_000_000
MAX_FILE_BYTES = 20_000_000
MAX_ARGUMENT_DEPTH = 64
MAX_UNPARSED_CHARS = 100_000
_IMAGE_SIGNATURES = {"png": (0, b"\x89PNG"), "jpeg": (0, b"\xff\xd8\xff"), "gif": (0, b"GIF8"), "webp": (8, b"WEBP")}

Outcome = Literal["ok", "error", "invalid", "denied", "not_run", "timeout", "interrupted"]


class Citation(Stored):
    """A source that a model cites. `url` is empty for an attached file, and `quote` is the passage, if it is known."""

    url: str
    title: str = ""
    quote: str = ""


class Text(Stored):
    """Text in a message, with the sources that the model cites for it. It `is_json` if it was a dict or a model."""

    text: str
    opaque: Any = None
    citations: tuple[Citation, ...] = ()
    is_json: bool = False

    def __post_init__(self) -> None:
        self.__dict__["text"] = scrub(self.text)


class Reasoning(Stored):
    """What a model thought before it answered."""

    text: str
    opaque: Any = None

    def __post_init__(self) -> None:
        self.__dict__["text"] = scrub(self.text)


class Image(Stored):
    """An image in a message. `data` is base64."""

    data: str
    media_type: str
    opaque: Any = None

    @classmethod
    def from_bytes(cls, data: bytes) -> Image:
        """An image from a PNG, JPEG, GIF or WebP file of at most 20 MB."""
        if len(data) > MAX_IMAGE_BYTES:
            raise ConfigError(f"The image is larger than {MAX_IMAGE_BYTES // 10**6} MB. Scale it down.")
        for name, (offset, signature) in _IMAGE_SIGNATURES.items():
            if data.startswith(signature, offset):
                return cls(base64.b64encode(data).decode(), f"image/{name}")
        raise ConfigError("The data is not a PNG, JPEG, GIF or WebP image. Convert it to one of them.")


class File(Stored):
    """A document or a recording in a message, such as a PDF. `data` is base64."""

    data: str = field(repr=False)
    media_type: str
    name: str = ""
    opaque: Any = None

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str, name: str = "") -> File:
        """A file of at most 20 MB, with a media type such as "application/pdf"."""
        if not 0 < len(data) <= MAX_FILE_BYTES:
            limit = MAX_FILE_BYTES // 10**6
            raise ConfigError(f"{name or 'The file'} is empty or larger than {limit} MB. Attach a part that fits.")
        return cls(base64.b64encode(data).decode(), media_type.partition(";")[0].strip().lower(), scrub(name))

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> File:
        """A file from disk. Its media type comes from its suffix, and is plain text for a suffix that has none."""
        import mimetypes  # which is slow to start

        path = Path(path).expanduser()
        try:
            with path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        return cls.from_bytes(data, mimetypes.guess_type(path.name)[0] or "text/plain", path.name)

    @property
    def plain_text(self) -> str:
        """The content if it is UTF-8 text, else nothing."""
        try:
            return base64.b64decode(self.data).decode()
        except ValueError:
            return ""


class HostedUse(Stored):
    """One use of a tool that the provider runs itself. `input` and `output` are for people to read."""

    tool: str
    input: str = ""
    output: str = ""
    opaque: Any = None


Content = Text | Image | File


class Call(Stored):
    """A tool call as the model wrote it. The kernel gives it its `id`.

    One with an `error` is not run. If its arguments were not valid JSON, `unparsed` has their text, and a
    `transform_call` hook may repair it.
    """

    name: str
    arguments: dict[str, Any]
    id: str = ""
    error: str | None = None
    opaque: Any = None
    unparsed: str | None = None

    def __post_init__(self) -> None:
        self.__dict__.update(name=scrub(self.name), arguments=freeze(self.arguments))

    @classmethod
    def parse(cls, name: str, arguments: Any, opaque: Any = None) -> Call:
        """A call from what a server sent as arguments: JSON text, an object or nothing. It never raises."""
        try:
            return cls(name, _as_object(arguments), opaque=opaque)
        except (ValueError, RecursionError) as error:
            problem = f"The arguments are not a valid JSON object ({error}): {str(arguments)[:200]!r}."
            remedy = "Call the tool again with one complete object."
            is_kept = isinstance(arguments, str) and len(arguments) <= MAX_UNPARSED_CHARS
            return cls(name, {}, "", f"{problem} {remedy}", opaque, scrub(arguments) if is_kept else None)


def _as_object(value: Any) -> dict[str, Any]:
    for _ in range(2):  # some models encode the object twice
        if isinstance(value, str):
            value = json.loads(value.strip() or "{}", strict=False)
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError("found another JSON value")
    _check_depth(value, 0)
    json.dumps(value, allow_nan=False)  # Python reads NaN, which is not JSON
    return value


def _check_depth(value: Any, depth: int) -> None:
    if depth > MAX_ARGUMENT_DEPTH:
        raise ValueError(f"nested more than {MAX_ARGUMENT_DEPTH} deep")
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            _check_depth(child, depth + 1)


class ToolResult(Stored):
    """The result of a tool call. With `final`, the run finishes with `output` once the turn's calls are done.

    `outcome` says what happened. The tool ran for "ok" and "error". It did not for "invalid" (no such tool, or wrong
    arguments), "denied" and "not_run". After "timeout" and "interrupted", its effects are unknown.
    `is_error` is true for every outcome but "ok".
    """

    content: tuple[Content, ...]
    is_error: bool = False
    call_id: str = ""
    name: str = ""
    final: bool = False
    output: Any = None
    opaque: Any = None
    outcome: Outcome = "ok"

    def __post_init__(self) -> None:
        if not self.is_error:
            self.__dict__["outcome"] = "ok"
        elif self.outcome == "ok":
            self.__dict__["outcome"] = "error"

    @classmethod
    def of(cls, value: Any, *, is_error: bool = False) -> ToolResult:
        """A result from text, an image, a file, a list that mixes them, or any other value, which is given as JSON."""
        if isinstance(value, ToolResult):
            return value
        is_mixed = isinstance(value, list | tuple) and any(isinstance(item, Content) for item in value)
        parts = []
        for item in value if is_mixed else [value]:
            if not isinstance(item, Content):
                item = Text(as_text(item))
            parts.append(item)
        return cls(tuple(parts), is_error)

    @property
    def text(self) -> str:
        return "\n".join([part.text for part in self.content if isinstance(part, Text)])


def failure(outcome: Outcome, text: str) -> ToolResult:
    return ToolResult((Text(text),), is_error=True, outcome=outcome)


Part = Content | Reasoning | Call | ToolResult | HostedUse


class Message(Stored):
    """One message of a conversation, made of ordered parts. A `tool` message holds exactly one result.

    `author` is "user", "kernel", a plugin's name or, for a reply, the model's full name. When a wrapper made or changed
    a reply or a result, that plugin is the author, and `based_on` is the model or the tool's plugin, if there was one.
    A `draft` is text that was streamed before a cancel.
    """

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    author: str = ""
    draft: bool = False
    based_on: str = ""

    @classmethod
    def user(cls, content: Prompt, author: str = "user") -> Message:
        """A user's message from text, a dict or a model, or from a list of those, images and files."""
        items: Any = content
        if isinstance(content, Message):
            items = content.parts
        elif not isinstance(content, list | tuple):
            items = [content]
        parts = tuple(map(_as_part, items))
        if not all(isinstance(part, Content) for part in parts):
            raise ConfigError(f"A message is text, or a list of texts, images and files, not {content!r:.80}.")
        if all(isinstance(part, Text) and not part.text.strip() for part in parts):
            raise ConfigError("The message is empty. Give some text, an image or a file.")
        for part in parts:
            if isinstance(part, Image) and not part.media_type.startswith("image/"):
                raise ConfigError(f"An Image cannot be {part.media_type}. Use File.from_bytes(data, media_type).")
        return cls("user", parts, author)

    @property
    def model(self) -> str:
        """The model behind a reply, also if a plugin changed the reply. Its parts' `opaque` is that model's."""
        return self.based_on or self.author

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Text | ToolResult)])

    @property
    def citations(self) -> tuple[Citation, ...]:
        """The sources of all its text, each once."""
        return tuple(dict.fromkeys(c for part in self.parts if isinstance(part, Text) for c in part.citations))

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple([part for part in self.parts if isinstance(part, Call)])

    @property
    def result(self) -> ToolResult | None:
        """The result that a `tool` message holds."""
        if self.parts and isinstance(self.parts[0], ToolResult):
            return self.parts[0]
        return None

    @property
    def is_error(self) -> bool:
        return self.result is not None and self.result.is_error


Fields = Mapping[str, Any] | BaseModel
Prompt = str | Message | Fields | Sequence[str | Content | Fields]


def _as_part(item: Any) -> Any:
    if isinstance(item, str):
        return Text(item)
    if isinstance(item, Record):
        return item
    try:
        text = fields_as_json(item)
    except ValueError as error:
        raise ConfigError(f"The message has no JSON form: {error}") from None
    return item if text is None else Text(text, is_json=True)


def masked(parts: Sequence[Any], mask: Callable[[str], str]) -> tuple[Any, ...]:
    """The parts, with `mask` applied to those that are text, or files of text."""
    return tuple([_masked_part(part, mask) for part in parts])


def _masked_part(part: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(part, Text):
        return part.replace(text=mask(part.text))
    if isinstance(part, File):
        text = part.plain_text
        data = base64.b64encode(mask(text).encode()).decode() if text else part.data
        return part.replace(data=data, name=mask(part.name))
    return part


def without_reasoning(message: Message) -> Message:
    """The message without its reasoning: the very same object if it has none."""
    kept = tuple([part for part in message.parts if type(part) is not Reasoning])
    if len(kept) == len(message.parts):
        return message
    return message.replace(parts=kept)
