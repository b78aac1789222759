"""What the two formats' requests share: each message and the tools are encoded once, and their bytes are reused."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from seamline import Message, Request, ToolSpec
from seamline_http import dump_json
from seamline_openai._content import declaration
from seamline_openai._fit import Fitted, check_prompt, with_image_notes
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

    def encode(self, request: Request, fitted: Fitted) -> bytes:
        check_prompt(request.messages, self._model, self.traits)
        messages = request.messages.map((self._key, "images"), lambda m, _: with_image_notes(m, self.traits))

        def convert(_: Message, index: int) -> bytes:
            return dump_json(self._items(messages[index], index, messages))[1:-1]

        encoded = request.messages.map(self._key, convert)
        if fitted.tools is not self._tools:
            tools = [self._tool(declaration(tool, can_be_strict=self.traits.strict)) for tool in fitted.tools]
            self._tools, self._encoded_tools = fitted.tools, b',"tools":%b' % dump_json(tools) if tools else b""
        fields = {"model": request.model_name, "stream": True, **self._fields(fitted), **self.traits.body}
        for name, value in request.settings.extra.items():
            ours = fields.get(name)
            fields[name] = ours | value if isinstance(ours, dict) and isinstance(value, dict) else value
        encoded_tools = self._encoded_tools
        if more := fields.pop("tools", None):  # such as the service's own
            encoded_tools = (encoded_tools[:-1] + b"," if encoded_tools else b',"tools":[') + dump_json(more)[1:]
        head = dump_json({name: value for name, value in fields.items() if value is not None})[:-1]
        first = {"role": "system", "content": request.instructions}
        if self.traits.cache_markers and self.traits.api == "chat":
            *others, last = self._items(messages[-1], len(messages) - 1, messages)
            first, encoded = _marked(first), [*encoded[:-1], dump_json([*others, _marked(last)])[1:-1]]
        system = dump_json(first) + b"," if request.instructions else b""
        return b"".join((head, encoded_tools, b',"%b":[' % self.history_field, system, b",".join(encoded), b"]}"))

    @abstractmethod
    def _fields(self, fitted: Fitted) -> dict[str, Any]: ...

    @abstractmethod
    def _tool(self, declared: dict[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def _items(self, message: Message, index: int, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """One message, as at least one item."""


def _marked(item: dict[str, Any]) -> dict[str, Any]:
    *others, last = [{"type": "text", "text": content}] if isinstance(content := item["content"], str) else content
    return {**item, "content": [*others, {**last, "cache_control": {"type": "ephemeral"}}]}
