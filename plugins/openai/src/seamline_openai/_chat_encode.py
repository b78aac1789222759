"""A request, as the body of a Chat Completions call."""

from collections.abc import Sequence
from typing import Any

from seamline import Call, Deltas, File, HostedUse, Image, Message, Reasoning, Text
from seamline_http import as_object, hosted_use_as_text
from seamline_openai._call_ids import CallIds
from seamline_openai._chat_decode import ChatDecoder
from seamline_openai._content import AUDIO_FORMATS, NO_REPLY, Content, data_url, file_fields, invocation, result_text
from seamline_openai._encoder import Encoder
from seamline_openai._fit import Fitted
from seamline_openai._shapes import as_text


class ChatEncoder(Encoder):
    path, history_field = "chat/completions", b"messages"

    def decoder(self, fitted: Fitted, deltas: Deltas) -> ChatDecoder:
        return ChatDecoder(deltas)

    def _fields(self, fitted: Fitted) -> dict[str, Any]:
        traits = self.traits
        fields = {traits.max_tokens_field: fitted.max_tokens, **fitted.sampling}
        fields[traits.seed_field] = fields.pop("seed", None)
        if traits.stream_options and traits.streams:
            fields["stream_options"] = {"include_usage": True}
        if fitted.effort:
            fields |= _effort_fields(traits.reasoning_field, fitted.effort)
        if choice := fitted.tool_choice:
            named = choice not in ("none", "required")
            fields["tool_choice"] = {"type": "function", "function": {"name": choice}} if named else choice
        if schema := self._output_format(fitted):
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        return fields

    def _tool(self, declared: dict[str, Any]) -> dict[str, Any]:
        return {"type": "function", "function": declared}

    def _hosted_tool(self, name: str) -> dict[str, Any]:
        return self.traits.hosted_chat_tools[name]

    def _input(self, message: Message, index: int, messages: Sequence[Message], ids: CallIds) -> list[dict[str, Any]]:
        """An item depends only on its message and those before it, or on a turn's results, which come together."""
        bridge = [] if self.traits.user_after_result else [{"role": "assistant", "content": NO_REPLY}]
        result = message.result
        if result is None:
            user = _user(self._readable(message.parts))
            follows = bridge and index and messages[index - 1].role == "tool"
            return [*bridge, user] if follows and not self._attached_in_turn(messages, index - 1, ids) else [user]
        text = "\n".join(map(_in_result, self._readable(result.content)))
        item = {"role": "tool", "tool_call_id": ids.of(result.call_id), "content": result_text(result, text)}
        # A result can hold only text, and nothing may come between a turn's results. So the rest follows the last one.
        is_last = index + 1 == len(messages) or messages[index + 1].role != "tool"
        attached = self._attached_in_turn(messages, index, ids) if is_last else []
        return [item, *bridge, _user(attached)] if attached else [item]

    def _attached_in_turn(self, messages: Sequence[Message], index: int, ids: CallIds) -> list[Content]:
        parts: list[Content] = []
        while index >= 0 and (result := messages[index].result) is not None:
            attached = [part for part in self._readable(result.content) if not isinstance(part, Text)]
            if attached:
                parts[:0] = [Text(f"From the result of {result.name} (call {ids.of(result.call_id)}):"), *attached]
            index -= 1
        return parts

    def _reply(self, message: Message, ids: CallIds, *, own: bool) -> list[dict[str, Any]]:
        """Reasoning and opaque data go back in the place where they arrived."""
        reply: dict[str, Any] = {"role": "assistant", **self.traits.reply_defaults}
        text = ""
        calls: list[dict[str, Any]] = []
        thoughts: list[dict[str, Any]] = []
        details: list[dict[str, Any]] = []
        for part in message.parts:
            opaque = as_object(part.opaque) if own else {}
            if isinstance(part, Text):
                text += part.text
            elif isinstance(part, HostedUse) and (part.input or part.output):
                text += f"{hosted_use_as_text(part)}\n"
            elif isinstance(part, Call):
                call = _call(part, calls, details, ids, own=own)
                calls.append(call if calls else self.traits.call_defaults | call)
            elif isinstance(part, Reasoning):
                field = opaque.get("field")
                if field == "content":
                    text += f"<think>{part.text}</think>"
                elif field == "thinking":
                    thoughts.append({"type": "thinking", "thinking": [{"type": "text", "text": part.text}]})
                elif field in ("reasoning", "reasoning_content"):
                    reply[field] = part.text
                details += map(dict, opaque.get("reasoning_details", ()))
        if details:
            reply["reasoning_details"] = details
        if thoughts:
            reply["content"] = [*thoughts, {"type": "text", "text": text}] if text else thoughts
        else:
            reply["content"] = text or (None if calls else NO_REPLY)
        return [reply | {"tool_calls": calls} if calls else reply]


def _call(
    call: Call, calls: list[dict[str, Any]], details: list[dict[str, Any]], ids: CallIds, *, own: bool
) -> dict[str, Any]:
    """The call that follows `calls`. Signed `details` name it by its id, so they change if that has to."""
    function = invocation(call)
    opaque = as_object(call.opaque) if own else {}
    given = as_text(opaque.get("call_id"))
    is_repeat = any(earlier["id"] == given for earlier in calls)  # the signature is then the first call's
    signatures = [detail for detail in details if given and detail.get("id") == given and not is_repeat]
    call_id = ids.assign(call, function["name"], own=own, signed=bool(signatures))
    for detail in signatures:
        detail["id"] = call_id
    extra = {"extra_content": opaque["extra_content"]} if "extra_content" in opaque else {}
    return {"id": call_id, "type": "function", "function": function, **extra}


def _effort_fields(field: str, effort: str) -> dict[str, Any]:
    if field == "reasoning_effort":
        return {"reasoning_effort": effort}
    if field == "reasoning":
        return {"reasoning": {"effort": effort}}
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled"}, "reasoning_effort": effort if field == "thinking_and_effort" else None}


def _in_result(part: Content) -> str:
    if isinstance(part, Text):
        return part.text
    return "[image: see below]" if isinstance(part, Image) else "[file: see below]"


def _user(parts: Sequence[Content]) -> dict[str, Any]:
    texts = [part.text for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):
        return {"role": "user", "content": "\n\n".join(texts)}
    return {"role": "user", "content": [_part(part) for part in parts if not isinstance(part, Text) or part.text]}


def _part(part: Content) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if not isinstance(part, File):
        return {"type": "image_url", "image_url": {"url": data_url(part)}}
    if part.media_type.startswith("audio/"):
        audio_format = AUDIO_FORMATS.get(part.media_type, part.media_type.removeprefix("audio/"))
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": audio_format}}
    return {"type": "file", "file": file_fields(part)}
