"""A request, as the body of a Chat Completions call."""

from collections.abc import Sequence
from typing import Any

from seamline import Call, Image, Message, Reasoning, Text
from seamline_openai._content import NO_REPLY, data_url, invocation, output_format, result_text
from seamline_openai._encoder import Encoder
from seamline_openai._fit import Fitted
from seamline_openai._shapes import as_object


class ChatEncoder(Encoder):
    path, history_field = "chat/completions", b"messages"

    def _fields(self, fitted: Fitted) -> dict[str, Any]:
        traits = self.traits
        fields = {traits.max_tokens_field: fitted.max_tokens, **fitted.sampling}
        fields[traits.seed_field] = fields.pop("seed", None)
        if traits.stream_options:
            fields["stream_options"] = {"include_usage": True}
        if effort := fitted.effort:
            forms = {"reasoning": {"effort": effort}, "thinking": {"type": "enabled" if fitted.reasons else "disabled"}}
            fields[traits.reasoning_field] = forms.get(traits.reasoning_field, effort)
        if choice := fitted.tool_choice:
            named = choice not in ("none", "required")
            fields["tool_choice"] = {"type": "function", "function": {"name": choice}} if named else choice
        if fitted.output_schema is not None:
            schema = output_format(fitted.output_schema, can_be_strict=traits.strict)
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        return fields

    def _tool(self, declared: dict[str, Any]) -> dict[str, Any]:
        return {"type": "function", "function": declared}

    def _items(self, message: Message, index: int, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """An item depends only on its message and those before it, or on a turn's results, which come together."""
        if message.role == "assistant":
            return [self._reply(message)]
        bridge = [] if self.traits.user_after_result else [{"role": "assistant", "content": NO_REPLY}]
        if (result := message.result) is None:
            user = _user([part for part in message.parts if isinstance(part, Text | Image)])
            follows = bridge and index and messages[index - 1].role == "tool"
            return [*bridge, user] if follows and not _images_of_turn(messages, index - 1) else [user]
        text = "\n".join([part.text if isinstance(part, Text) else "[image: see below]" for part in result.content])
        item = {"role": "tool", "tool_call_id": result.call_id, "content": result_text(result, text)}
        # A result can hold only text, and nothing may come between a turn's results. So images follow the last one.
        last = index + 1 == len(messages) or messages[index + 1].role != "tool"
        return [item, *bridge, _user(images)] if last and (images := _images_of_turn(messages, index)) else [item]

    def _reply(self, message: Message) -> dict[str, Any]:
        """Reasoning and opaque data go back only to the model that made them, in the place where they arrived."""
        reply: dict[str, Any] = {"role": "assistant", **self.traits.reply_defaults}
        text, calls, thoughts = "", list[dict[str, Any]](), []
        own = message.model == self._model
        for part in message.parts:
            opaque = as_object(part.opaque) if own else {}
            if isinstance(part, Text):
                text += part.text
            elif isinstance(part, Call):
                extra = {"extra_content": opaque["extra_content"]} if "extra_content" in opaque else {}
                call = {"id": part.id, "type": "function", "function": invocation(part), **extra}
                calls.append(call if calls else self.traits.call_defaults | call)
            elif isinstance(part, Reasoning):
                if (field := opaque.get("field")) == "content":
                    text += f"<think>{part.text}</think>"
                elif field == "thinking":
                    thoughts.append({"type": "thinking", "thinking": [{"type": "text", "text": part.text}]})
                elif field in ("reasoning", "reasoning_content"):
                    reply[field] = part.text
                if details := opaque.get("reasoning_details"):
                    reply["reasoning_details"] = details
        if thoughts:
            reply["content"] = [*thoughts, {"type": "text", "text": text}] if text else thoughts
        else:
            reply["content"] = text or (None if calls else NO_REPLY)
        return reply | {"tool_calls": calls} if calls else reply


def _user(parts: Sequence[Text | Image]) -> dict[str, Any]:
    if len(texts := [part.text for part in parts if isinstance(part, Text)]) == len(parts):
        return {"role": "user", "content": "\n\n".join(texts)}
    content = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in parts
        if isinstance(part, Image) or part.text
    ]
    return {"role": "user", "content": content}


def _images_of_turn(messages: Sequence[Message], index: int) -> list[Text | Image]:
    parts: list[Text | Image] = []
    while index >= 0 and (result := messages[index].result) is not None:
        if images := [part for part in result.content if isinstance(part, Image)]:
            parts[:0] = [Text(f"From the result of {result.name} (call {result.call_id}):"), *images]
        index -= 1
    return parts
