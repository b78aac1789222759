"""What the two formats' requests share: each message and the tools are encoded once, and their bytes are reused."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from seamline import Deltas, File, Image, Message, Request, Response, Text, ToolSpec, Transcript
from seamline_http import Decoder, dump_json, file_as_text, schema_digest
from seamline_openai._call_ids import CallIds
from seamline_openai._content import Content, declaration, output_format
from seamline_openai._fit import Fitted, unsupported
from seamline_openai._rows import Traits


class Encoder(ABC):
    """Encodes the requests to one model."""

    path: ClassVar[str]
    history_field: ClassVar[bytes]

    def __init__(self, model: str, traits: Traits) -> None:
        self._model, self.traits = model, traits
        self._key = f"{model} {traits!r}"  # equal for agents that would encode a message alike
        self._tools: tuple[ToolSpec, ...] = ()
        self._encoded_tools = b""

    def encode(self, request: Request, fitted: Fitted, stale: int = 0) -> bytes:
        """The first `stale` messages go as another model's would: without reasoning, ids or hosted tools' blocks."""
        traits, messages = self.traits, request.messages
        ids = self._kept_ids(messages, stale, CallIds(numbered=traits.numbered_calls))

        def items(index: int) -> list[dict[str, Any]]:
            message = messages[index]
            if message.role != "assistant":
                return self._input(message, index, messages, ids)
            own = message.model == self._model and index >= stale
            return self._reply(message, ids, own=own)

        encoded = messages.map((self._key, stale), lambda _, index: dump_json(items(index))[1:-1])
        self._kept_ids(messages, stale, ids)  # again, since a transcript may clear its conversions to make room
        first = {"role": "system" if traits.system_role else "user", "content": request.instructions}
        if traits.cache_markers and traits.api == "chat":
            *others, last = items(len(messages) - 1)
            first, encoded = _marked(first), [*encoded[:-1], dump_json([*others, _marked(last)])[1:-1]]
        system = dump_json(first) + b"," if request.instructions else b""
        head = self._head(request, fitted)
        # One join, since in a long run each copy of the whole body costs as much as the rest of the encoding.
        pieces = list(encoded) or [b""]
        pieces[0] = b'%b,"%b":[%b%b' % (head, self.history_field, system, pieces[0])
        pieces[-1] += b"]}"
        return b",".join(pieces)

    def _head(self, request: Request, fitted: Fitted) -> bytes:
        """The body up to the conversation."""
        traits = self.traits
        if fitted.tools is not self._tools:
            tools = [self._tool(declaration(tool, traits)) for tool in fitted.tools]
            self._tools, self._encoded_tools = fitted.tools, b',"tools":%b' % dump_json(tools) if tools else b""
        fields = {"model": request.model_name, "stream": traits.streams, **self._fields(fitted)}
        takes_cache_key = traits.api == "responses" if traits.cache_key is None else traits.cache_key
        if takes_cache_key and request.session_id:  # a digest, since a session's id may be long, or name a person
            fields["prompt_cache_key"] = hashlib.sha256(request.session_id.encode(errors="replace")).hexdigest()[:32]
        fields |= traits.body
        for name, value in request.settings.extra.items():
            ours = fields.get(name)
            fields[name] = ours | value if isinstance(ours, dict) and isinstance(value, dict) else value
        encoded_tools = self._encoded_tools
        more = [*map(self._hosted_tool, fitted.hosted_tools), *(fields.pop("tools", None) or ())]
        if more:
            encoded_tools = (encoded_tools[:-1] + b"," if encoded_tools else b',"tools":[') + dump_json(more)[1:]
        return dump_json({name: value for name, value in fields.items() if value is not None})[:-1] + encoded_tools

    def _kept_ids(self, messages: Transcript, stale: int, new: CallIds) -> CallIds:
        """The conversation's ids, or else `new`. As a conversion, they last as long as the encoded messages do."""
        kept = messages.map((self._key, stale, "ids"), lambda *_: new)
        return kept[0] if kept else new

    def _output_format(self, fitted: Fitted) -> dict[str, Any] | None:
        schema, refused = fitted.output_schema, self.traits.refused_schemas
        if schema is None or (refused and schema_digest(schema) in refused):
            return None
        return output_format(schema, can_be_strict=self.traits.strict)

    def _readable(self, parts: Sequence[object]) -> list[Content]:
        """The content among some parts, with text for each file that the model does not read."""
        content: list[Content] = []
        for part in parts:
            if isinstance(part, Image):
                self._check_image(part)
            if isinstance(part, File) and part.media_type not in self.traits.file_types:
                content.append(Text(file_as_text(part)))
            elif isinstance(part, Content):
                content.append(part)
        return content

    def _check_image(self, image: Image) -> None:
        """The plugin `attachments` answers these errors by setting the image aside."""
        if self.traits.images is False:
            raise unsupported(self._model, "see images", "Leave the image out")
        size, limit = len(image.data.rstrip("=")) * 3 // 4, self.traits.max_image_bytes
        if size > limit:
            action = f"take an image of {size / 10**6:.3g} MB, since its limit is {limit / 10**6:.3g} MB"
            raise unsupported(self._model, action, "Scale it down")

    @abstractmethod
    def decoder(self, fitted: Fitted, deltas: Deltas) -> Decoder[Response]:
        """For the reply to a request that this encoded."""

    @abstractmethod
    def _fields(self, fitted: Fitted) -> dict[str, Any]: ...

    @abstractmethod
    def _tool(self, declared: dict[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def _hosted_tool(self, name: str) -> dict[str, Any]: ...

    @abstractmethod
    def _input(self, message: Message, index: int, messages: Sequence[Message], ids: CallIds) -> list[dict[str, Any]]:
        """A user's message or a result, as at least one item."""

    @abstractmethod
    def _reply(self, message: Message, ids: CallIds, *, own: bool) -> list[dict[str, Any]]:
        """A reply, as at least one item. Only the model's `own` gets its reasoning and opaque data back."""


def _marked(item: dict[str, Any]) -> dict[str, Any]:
    *others, last = [{"type": "text", "text": content}] if isinstance(content := item["content"], str) else content
    return {**item, "content": [*others, {**last, "cache_control": {"type": "ephemeral"}}]}
