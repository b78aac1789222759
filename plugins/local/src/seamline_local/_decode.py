"""From llama.cpp's chunks to a response."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any, Literal

from pydantic_core import from_json

from seamline import Call, Deltas, Message, ModelError, Reasoning, Response, Text, Usage
from seamline_local._tags import Splitter, calls_in, untagged_call

Json = dict[str, Any]
Form = Literal["text", "held", "envelope"]
"""How a reply's content is read: streamed as it is, not streamed, or as an envelope with a call or an answer."""


class ReplyEnded(Exception):
    """Raised by `Reply.receive` to stop a generation whose reply is already whole."""


class Reply:
    """One generation. `spent` is what earlier generations for the same request have used.

    `tools` names those that a model which writes `tagged` calls may call now.
    """

    def __init__(
        self,
        deltas: Deltas,
        form: Form,
        prompt_limit: int,
        spent: Usage,
        *,
        tagged: bool = False,
        tools: Collection[str] = (),
    ) -> None:
        self._tools = tools
        self._splitter = Splitter() if tagged and form != "envelope" else None
        self._tagged_calls: list[Call] = []
        self._deltas, self._form, self._prompt_limit, self._spent = deltas, form, prompt_limit, spent
        self._content = self._reasoning = self._streamed = ""
        self._calls: dict[int, dict[str, str]] = {}
        self._finish: str | None = None
        self._prompt_tokens = 0
        self._usage = spent

    def receive(self, chunk: Json) -> None:
        if error := chunk.get("error", chunk if "message" in chunk else None):
            if error.get("type") == "exceed_context_size_error":
                raise self._overflow(error["n_prompt_tokens"])
            raise ModelError(f"llama.cpp refused the request: {str(error.get('message')).strip()[:500]}")
        if progress := chunk.get("prompt_progress"):
            self._prompt_tokens = progress["total"]
            if self._prompt_tokens > self._prompt_limit:
                raise self._overflow(self._prompt_tokens)
        if (timings := chunk.get("timings")) and timings["predicted_n"] > 0:
            cached, output = timings["cache_n"], timings["predicted_n"]
            used = Usage(input_tokens=cached + timings["prompt_n"], output_tokens=output, cache_read_tokens=cached)
            self._usage = self._spent + used
            self._deltas.usage(self._usage)
        for choice in chunk.get("choices", ()):
            self._finish = choice.get("finish_reason") or self._finish
            self._add(choice["delta"])

    def response(self) -> Response:
        if self._finish is None:
            raise ModelError("llama.cpp ended the reply early. Try again.", "protocol", retryable=True)
        if self._splitter:
            self._split(self._splitter, "", is_last=True)
        if self._may_be_a_call():
            if call := untagged_call(self._content, self._tools):
                self._tagged_calls.insert(0, call)
                self._content = ""
            elif self._form == "text":
                self._deltas.text(self._content)
        text = self._content
        calls = [Call.parse(call["name"], call["arguments"]) for call in self._calls.values()] + self._tagged_calls
        if self._tagged_calls:
            text = text.rstrip()
        if self._form == "envelope":
            found, text = self._envelope(), ""
            if "answer" in found:
                answer = found["answer"]
                text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
                self._stream(text)
            elif found.get("name"):
                whole = self._envelope(partial=False)
                calls = [Call.parse(found["name"], whole["arguments"] if whole else self._content)]
        parts = [*([Reasoning(self._reasoning)] if self._reasoning else ()), *([Text(text)] if text else ()), *calls]
        return Response(
            Message("assistant", tuple(parts)), self._usage, "length" if self._finish == "length" else "stop"
        )

    def _add(self, delta: Json) -> None:
        if piece := delta.get("reasoning_content"):
            self._add_reasoning(piece)
        if piece := delta.get("content"):
            if self._splitter:
                self._split(self._splitter, piece)
            else:
                self._add_content(piece)
        for entry in delta.get("tool_calls") or ():
            call = self._calls.setdefault(entry["index"], {"name": "", "arguments": ""})
            call["name"] = entry["function"].get("name") or call["name"]
            if piece := entry["function"].get("arguments"):
                call["arguments"] += piece
                self._deltas.arguments(piece, index=list(self._calls).index(entry["index"]), name=call["name"])

    def _add_reasoning(self, piece: str) -> None:
        self._reasoning += piece
        self._deltas.reasoning(piece)

    def _add_content(self, piece: str) -> None:
        self._content += piece
        if self._form == "text" and not self._may_be_a_call():
            self._deltas.text(piece)
        elif self._form == "envelope" and isinstance(answer := self._envelope().get("answer"), str):
            self._stream(answer)
        else:
            self._deltas.arguments(piece)

    def _may_be_a_call(self) -> bool:
        """Such text is held back until the reply has ended."""
        return bool(self._splitter and self._tools) and self._content.startswith(("{", "<tools"))

    def _split(self, splitter: Splitter, piece: str, *, is_last: bool = False) -> None:
        sections = list(splitter.feed(piece, is_last=is_last))
        if not sections:  # a call is being written, and the stream is alive
            self._deltas.arguments(piece)
        for kind, text in sections:
            if kind == "call":
                self._tagged_calls += calls_in(text)
            elif self._tagged_calls:
                # A model that writes on after its calls makes up their results, and would later trust its own words.
                if text.strip() and not is_last:
                    self._finish, self._splitter = "stop", None
                    raise ReplyEnded
            elif kind == "reasoning" and (text.strip() or self._reasoning):
                self._add_reasoning(text)
            elif kind == "text" and text and (self._content or text.strip()):
                self._add_content(text if self._content else text.lstrip())

    def _stream(self, answer: str) -> None:
        if piece := answer[len(self._streamed) :]:
            self._streamed = answer
            self._deltas.text(piece)

    def _envelope(self, *, partial: bool = True) -> Json:
        try:
            found = from_json(self._content, allow_partial="trailing-strings" if partial else False)
        except ValueError:
            found = {"answer": self._streamed} if self._streamed and partial else {}
        return found if isinstance(found, dict) else {}

    def _overflow(self, tokens: int) -> ModelError:
        return ModelError(
            f"The conversation takes {tokens:,} tokens, and the model has room for {self._prompt_limit:,} and a reply. "
            "Shorten it, start a new session, or raise the option local.context_window.",
            "overflow",
        )
