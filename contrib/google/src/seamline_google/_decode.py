"""The bytes of a `streamGenerateContent` reply, as a response."""

from collections.abc import Mapping
from typing import Any, Literal

from seamline import Deltas, HostedUse, Message, Response, Usage
from seamline_google._parts import FunctionCall, Grounding, Hosted, Json, Words
from seamline_http import BadReply, ErrorReply, EventReader, as_list, as_object, load_json

MAX_PARTS = 2000
_CUT = ("MAX_TOKENS", "CONTINUATION", "TOO_MANY_TOOL_CALLS")
_REFUSED = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "ESCALATION"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "PUP_LIMITED_DISABLED"),
)
# The model meant to go on, so the text before such an ending is no answer.
_GARBLED = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "MISSING_THOUGHT_SIGNATURE")
_NOT_KEPT = "\n[The model made an image or a recording here, which is not kept.]\n"


class GeminiDecoder:
    """Decodes one reply, reporting it to `deltas` as it arrives. Parts of unknown kinds are skipped.

    `names` has the tools that were declared under another name than their own.
    """

    def __init__(self, deltas: Deltas, *, server: str, names: Mapping[str, str], bills_each_query: bool) -> None:
        self._deltas, self._server, self._names = deltas, server, names
        self._bills_each_query = bills_each_query
        self._events = EventReader()
        self._parts: list[Words | FunctionCall | Hosted] = []
        self._words: Words | None = None  # the last part, if more text may join it
        self._calls = 0
        self._hosted: list[Hosted] = []
        self._grounding = Grounding()
        self._counts: Json = {}
        self._reason = self._explanation = ""
        self._blocked = False

    def feed(self, chunk: bytes) -> bool:
        counts = self._counts
        try:
            for name, data in self._events.feed(chunk):
                if name == "error":
                    raise ErrorReply(data)
                if data and data != b"[DONE]":
                    self._event(load_json(data))
        finally:
            if self._counts is not counts:
                self._deltas.usage(self._usage())
        return False  # no event marks the end: counts and sources may follow the finish reason

    def finish(self) -> Response:
        body = self._events.unstreamed()
        if body is not None:  # a gateway ignored `alt=sse`
            whole = load_json(body)
            for event in whole if isinstance(whole, list) else [whole]:
                self._event(event)
        reason = self._reason
        if not reason:
            raise BadReply("a reply that ended before it was complete", cut=True)
        message = Message("assistant", tuple(self._whole_parts()))
        detail = f"{reason}: {self._explanation}" if self._explanation else reason
        finish: Literal["stop", "length", "refusal"] = "stop"
        if self._blocked or reason in _REFUSED:
            finish = "refusal"
        elif reason in _CUT:
            finish = "length"
        elif reason in _GARBLED or (reason != "STOP" and not message.calls and not message.text.strip()):
            raise ErrorReply(f"the model gave no usable reply ({detail})")
        return Response(message, self._usage(), finish, "" if finish == "stop" else detail)

    def _event(self, event: Any) -> None:
        if type(event) is not dict:
            raise BadReply("an event that is not an object", event)
        counts = event.get("usageMetadata")
        if type(counts) is dict and "promptTokenCount" in counts:
            self._counts = counts
        candidates = event.get("candidates")
        if not candidates:
            self._event_without_content(event)
            return
        if type(candidates) is not list or type(candidates[0]) is not dict:
            raise BadReply("a candidate that is not an object", event)
        candidate = candidates[0]
        for part in as_list(as_object(candidate.get("content")).get("parts")):
            self._add(as_object(part))
        if "groundingMetadata" in candidate or "citationMetadata" in candidate:
            self._grounding.add(candidate)
        if candidate.get("finishReason") not in (None, "", "FINISH_REASON_UNSPECIFIED"):
            self._reason = str(candidate["finishReason"])
            self._explanation = str(candidate.get("finishMessage") or "")

    def _event_without_content(self, event: Json) -> None:
        feedback = as_object(event.get("promptFeedback"))
        if event.get("error"):
            raise ErrorReply(event)
        if feedback.get("blockReason"):
            self._blocked = True
            self._reason = str(feedback["blockReason"])
            self._explanation = str(feedback.get("blockReasonMessage") or "the prompt was blocked")
        elif "choices" in event or "type" in event:
            raise BadReply("an event of another format than Gemini's", event)

    def _add(self, part: Json) -> None:
        if "functionCall" in part:
            self._add_call(as_object(part["functionCall"]), part.get("thoughtSignature"))
        elif "text" in part:
            self._add_words(part["text"], part)
        elif "executableCode" in part or "toolCall" in part:
            self._add_hosted(part, is_result=False)
        elif "codeExecutionResult" in part or "toolResponse" in part:
            self._add_hosted(part, is_result=True)
        elif "inlineData" in part:
            self._add_words(_NOT_KEPT, {"thought": part.get("thought")})
        elif "thoughtSignature" in part:
            self._add_words("", part)

    def _add_words(self, text: Any, part: Json) -> None:
        if type(text) is not str:
            raise BadReply("a value for 'text' that is not text", part)
        signature, thought = part.get("thoughtSignature"), bool(part.get("thought"))
        if not text and not signature:
            return
        words = self._words
        if words is None or words.thought != thought or (signature and words.signature):
            words = Words(self._deltas, thought)
            self._begin(words)
            self._words = words
        if signature:
            words.signature = signature
        words.pieces.add(text)

    def _add_call(self, fields: Json, signature: Any) -> None:
        name = str(fields.get("name") or "")
        if name:
            self._begin(FunctionCall(self._deltas, self._calls, self._names.get(name, name)))
            self._calls += 1
        call = next((part for part in reversed(self._parts) if isinstance(part, FunctionCall)), None)
        if call and call.is_open:
            call.add(fields, signature)
        elif fields.get("args") or fields.get("partialArgs"):
            raise BadReply("arguments that belong to no tool call", fields)

    def _add_hosted(self, part: Json, *, is_result: bool) -> None:
        self._deltas.arguments(" ")  # with no name, this only shows that the stream is alive
        last = self._parts[-1] if self._parts else None
        if is_result and isinstance(last, Hosted):
            last.raw.append(part)
        else:
            self._hosted.append(Hosted(part))
            self._begin(self._hosted[-1])

    def _begin(self, part: Words | FunctionCall | Hosted) -> None:
        if len(self._parts) >= MAX_PARTS:
            raise BadReply(f"more than {MAX_PARTS} parts in one reply")
        self._parts.append(part)
        self._words = None

    def _whole_parts(self) -> list[Any]:
        parts: list[Any] = [part.part(self._server) for part in self._parts]
        grounding = self._grounding
        grounding.cite(parts)
        searches = [at for at, part in enumerate(parts) if isinstance(part, HostedUse) and part.tool == "web_search"]
        if searches:
            parts[searches[-1]] = parts[searches[-1]].replace(output=grounding.listing())
        elif grounding.queries:  # Vertex and older models tell of a search in no other way
            parts.insert(0, HostedUse("web_search", "\n".join(grounding.queries), grounding.listing()))
        return parts

    def _usage(self) -> Usage:
        counts = {name: n for name, n in self._counts.items() if type(n) is int and 0 <= n < 2**53}
        thought = counts.get("thoughtsTokenCount", 0)
        queries = {*self._grounding.queries, *[query for use in self._hosted for query in use.queries if query]}
        return Usage(
            input_tokens=counts.get("promptTokenCount", 0) + counts.get("toolUsePromptTokenCount", 0),
            output_tokens=counts.get("candidatesTokenCount", 0) + thought,
            reasoning_tokens=thought,
            cache_read_tokens=counts.get("cachedContentTokenCount", 0),
            web_searches=len(queries) if self._bills_each_query else min(len(queries), 1),
            code_executions=sum("executableCode" in use.raw[0] for use in self._hosted),
            audio_input_tokens=self._tokens_of("promptTokensDetails", "AUDIO"),
            audio_cache_read_tokens=self._tokens_of("cacheTokensDetails", "AUDIO"),
            media_output_tokens=self._tokens_of("candidatesTokensDetails", "AUDIO", "IMAGE"),
        )

    def _tokens_of(self, field: str, *modalities: str) -> int:
        details = map(as_object, as_list(self._counts.get(field)))
        counts = [detail.get("tokenCount") for detail in details if detail.get("modality") in modalities]
        return sum(count for count in counts if type(count) is int and 0 <= count < 2**53)
