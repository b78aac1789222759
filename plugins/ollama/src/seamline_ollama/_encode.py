"""A request, as the body of a call to /api/chat."""

from collections.abc import Sequence
from typing import Any

from seamline import File, HostedUse, Image, Message, ModelError, Reasoning, Request, Text, ToolSpec
from seamline_http import dump_json, file_as_text, hosted_use_as_text, nearest_effort
from seamline_ollama._card import Card
from seamline_ollama._schemas import one_call, parameters


class Encoder:
    def __init__(self, keep_alive: float | str | None) -> None:
        self._keep_alive = keep_alive
        self._tools: tuple[ToolSpec, ...] = ()
        self._encoded_tools = b""

    def encode(self, request: Request, card: Card, *, logprobs: bool) -> bytes:
        """Raises ModelError for what the model is known to be unable to do."""
        model, blind = request.model, card.info.images is False
        tools = offered(request)
        if tools and card.info.tools is False:
            raise ModelError(f"{model} cannot call tools. Use a model that can, or give it none.", "unsupported")
        if request.settings.hosted_tools:
            name = request.settings.hosted_tools[0]
            raise ModelError(f"Ollama has no hosted tool {name}. Remove it from hosted_tools.", "unsupported")
        if tools and tools is not self._tools:
            self._tools, self._encoded_tools = tools, b',"tools":%b' % dump_json([_tool(tool) for tool in tools])
        encoded = request.messages.map(("ollama", model, blind), lambda message, _: _message(message, model, blind))
        system = dump_json({"role": "system", "content": request.instructions}) + b"," if request.instructions else b""
        head = dump_json(self._fields(request, card, logprobs))[:-1]
        listed = self._encoded_tools if tools else b""
        return b"".join((head, listed, b',"messages":[', system, b",".join(encoded), b"]}"))

    def load(self, name: str, card: Card) -> bytes:
        """A request with no messages loads the model."""
        return dump_json(_given({**self._loading(name, card), "messages": []}))

    def _loading(self, name: str, card: Card) -> dict[str, Any]:
        """Ollama loads a model again whenever these change."""
        options = {"num_ctx": card.info.context_window}
        return {"model": name, "truncate": False, "shift": False, "keep_alive": self._keep_alive, "options": options}

    def _fields(self, request: Request, card: Card, logprobs: bool) -> dict[str, Any]:
        settings = request.settings
        fields = {**self._loading(request.model_name, card), "stream": True, "logprobs": logprobs or None}
        fields["think"] = _think(settings.reasoning, card)
        if tools := forced(request):
            fields["format"] = one_call(tools)
        elif not offered(request):
            fields["format"] = request.output_schema
        if not isinstance(more := settings.extra.get("options", {}), dict):
            raise ModelError("The setting extra.options is not a table. Write it like {top_k = 20}.")
        options = {
            **fields["options"],
            "num_predict": settings.max_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "seed": settings.seed,
            "stop": settings.stop or None,
            **more,
        }
        return _given({**fields, **settings.extra, "options": _given(options)})


def _think(wanted: str | None, card: Card) -> bool | str | None:
    if wanted and card.info.reasoning:
        return nearest_effort(wanted, ("low", "medium", "high")) if card.thinks_by_level else wanted != "none"
    if wanted == "none" and card.info.reasoning is None:  # any model accepts this
        return False
    return None


def change_of_effort(wanted: str | None, card: Card) -> str | None:
    """How the setting `reasoning` is changed for this model, in words that follow its name."""
    sent = _think(wanted, card)
    if wanted is None or sent == wanted or (wanted == "none" and not sent):
        return None
    if sent is None:
        return f'does not take reasoning = "{wanted}", so it is left out.'
    if sent is True:
        return f'has no levels of reasoning, so "{wanted}" only turns it on.'
    return f'does not take reasoning = "{wanted}", so it gets "{sent}".'


def offered(request: Request) -> tuple[ToolSpec, ...]:
    return () if request.settings.tool_choice == "none" else request.tools


def forced(request: Request) -> Sequence[ToolSpec]:
    """The tools of which the reply must call one, if it must."""
    if (choice := request.settings.tool_choice) in ("auto", "none"):
        return ()
    if tools := [tool for tool in request.tools if choice in ("required", tool.name)]:
        return tools
    names = ", ".join(tool.name for tool in request.tools) or "none"
    raise ModelError(f"tool_choice is '{choice}', which no tool can meet. The tools are: {names}.")


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _tool(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": parameters(tool.schema)}
    return {"type": "function", "function": function}


def _message(message: Message, model: str, blind: bool) -> bytes:
    if message.role == "assistant":
        return dump_json(_reply(message, own=message.model == model))
    result = message.result
    parts = result.content if result else message.parts
    readable = [part for part in parts if isinstance(part, Text | File)]
    text = "\n\n".join([part.text if isinstance(part, Text) else file_as_text(part) for part in readable])
    encoded: dict[str, Any] = {"role": message.role, "content": text}
    if images := [part.data for part in parts if isinstance(part, Image)]:
        if blind:
            raise ModelError(f"{model} cannot see images, and there is one to send. Use a vision model.", "unsupported")
        encoded["images"] = images
    if result:
        if result.is_error and not text.startswith("Error"):
            encoded["content"] = f"Error: {text}"
        elif not (text or images):
            encoded["content"] = "(no output)"
        encoded.update(tool_name=result.name, tool_call_id=result.call_id)
    return dump_json(encoded)


def _reply(message: Message, *, own: bool) -> dict[str, Any]:
    """Reasoning goes back only to the model that made it, in the place where it arrived."""
    reply: dict[str, Any] = {"role": "assistant", "content": message.text}
    hosted = [hosted_use_as_text(part) for part in message.parts if isinstance(part, HostedUse)]
    if hosted:  # another model's
        reply["content"] = "\n".join([*hosted, message.text])
    for part in message.parts:
        if own and isinstance(part, Reasoning):
            if part.opaque == {"field": "content"}:
                reply["content"] = f"<think>{part.text}</think>{reply['content']}"
            else:
                reply["thinking"] = reply.get("thinking", "") + part.text
    if calls := message.calls:
        reply["tool_calls"] = [
            {"id": call.id, "function": {"index": index, "name": call.name, "arguments": call.arguments}}
            for index, call in enumerate(calls)
        ]
    return reply
