"""The most that a request can use, known before it is sent."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from seamline import Call, File, HostedUse, Image, Message, ModelInfo, Request, Run, ToolResult, Usage
from seamline_attachments import estimate_tokens
from seamline_budget._prices import Tariff, with_hosted_uses

IMAGE_TOKENS = 5_000
FILE_MARGIN = 4  # a file's estimate takes four bytes a token, and the worst case is one
HOSTED_USES = 10  # reserved for each hosted tool, though nothing bounds them
HOSTED_TOKENS = 50_000  # for what those uses add to the input
FRAME_TOKENS = 16  # what a server puts around a message or a tool
TOOL_PROMPT_TOKENS = 600  # what a server adds to explain tools
LARGEST_OUTPUT_TOKENS = 1_048_576  # no model is known to write more
SAFE_OUTPUT_TOKENS = 8_192  # a limit that nearly every model takes
LEAST_OUTPUT_TOKENS = 16  # some servers refuse a lower limit


class WorstCase(NamedTuple):
    """Unless `limit_is_known`, `output_tokens` is only a ceiling that the model's own limit cannot be above."""

    input_tokens: int
    output_tokens: int
    limit_is_known: bool
    input_usd: float = 0
    usd_per_output_token: float = 0

    @property
    def tokens(self) -> int:
        """What to hold under `max_tokens`, which a request may pass. The ceiling would let only one run at a time."""
        return self.input_tokens + (self.output_tokens if self.limit_is_known else SAFE_OUTPUT_TOKENS)

    @property
    def most(self) -> float:
        return self.input_usd + self.output_tokens * self.usd_per_output_token

    @property
    def least(self) -> float:
        return self.input_usd + min(self.output_tokens, LEAST_OUTPUT_TOKENS) * self.usd_per_output_token

    def output_within(self, usd: float) -> int:
        if usd >= self.most or not self.usd_per_output_token:
            return self.output_tokens
        return max(int((usd - self.input_usd) / self.usd_per_output_token + 1e-6), 1)


def _bytes(value: Any) -> int:
    if not value:
        return 0
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return len(text.encode(errors="replace"))


def _part_size(part: Any) -> int:
    if isinstance(part, Image):
        return IMAGE_TOKENS
    if isinstance(part, File):  # its content is added by `_file_tokens`
        return FRAME_TOKENS
    if isinstance(part, HostedUse):
        return FRAME_TOKENS + _bytes(part.input) + _bytes(part.output) + _bytes(part.opaque)
    if isinstance(part, ToolResult):
        return FRAME_TOKENS + sum(map(_part_size, part.content))
    if isinstance(part, Call):
        return FRAME_TOKENS + _bytes(part.name) + _bytes(part.arguments) + _bytes(part.opaque)
    return _bytes(part.text) + _bytes(part.opaque)


def message_size(message: Message, index: int = 0) -> int:
    """A token holds at least a byte."""
    return FRAME_TOKENS + sum(map(_part_size, message.parts))


def _size(request: Request, messages: int) -> int:
    tools = sum(FRAME_TOKENS + _bytes([tool.name, tool.description, tool.schema]) for tool in request.tools)
    fixed = _bytes(request.instructions) + _bytes(request.output_schema) + (tools and tools + TOOL_PROMPT_TOKENS)
    return fixed + sum(request.messages.map("budget size", message_size)[:messages])


def _files(message: Message, index: int) -> list[File]:
    return [part for part in (message.result.content if message.result else message.parts) if isinstance(part, File)]


async def _file_tokens(request: Request, start: int) -> int:
    tokens = 0
    for files in filter(None, request.messages.map("budget files", _files)[start:]):
        for file in files:
            tokens += FILE_MARGIN * await estimate_tokens(file, ModelInfo(file_types=(file.media_type,)))
    return tokens


def remember(run: Run, request: Request, usage: Usage) -> None:
    """Keep the server's count, so that the next turn need only guess at what is new."""
    is_a_sum = usage.web_searches or usage.code_executions  # over the service's own steps
    if request.purpose == "turn" and usage.input_tokens and not is_a_sum:
        length = len(request.messages)
        run.session_state["counted"] = [request.model, length, _size(request, length), usage.input_tokens]
        if usage.long_cache_write_tokens:
            run.session_state["caches_long"] = True


async def worst_case(run: Run, request: Request, tariff: Tariff | None) -> WorstCase:
    tokens = _size(request, len(request.messages))
    may_cache_long = True  # until the server has shown that it does not
    uncounted_from = 0
    known = run.session_state.get("counted")
    if request.purpose == "turn" and known:
        model, length, size, counted = known
        if model == request.model and length <= len(request.messages) and _size(request, length) == size:
            tokens += counted - size
            uncounted_from = length
            may_cache_long = run.session_state.get("caches_long", False)
    tokens += await _file_tokens(request, uncounted_from)
    info = await run.model_info(request.model)
    tokens = min(tokens, info.context_window or tokens)
    hosted = request.settings.hosted_tools
    if hosted:
        tokens += HOSTED_TOKENS
    limit = min(filter(None, (request.settings.max_tokens, info.max_output_tokens)), default=None)
    case = WorstCase(tokens, limit or info.context_window or LARGEST_OUTPUT_TOKENS, limit is not None)
    if tariff is None:
        return case

    def cost(usage: Usage) -> float:
        return tariff(with_hosted_uses(usage, hosted, HOSTED_USES)) or 0

    plain = cost(Usage(tokens))
    written = Usage(tokens, cache_write_tokens=tokens)
    written_long = written.replace(long_cache_write_tokens=tokens if may_cache_long else 0)
    return case._replace(
        input_usd=max(plain, cost(written), cost(written_long)),
        usd_per_output_token=(cost(Usage(tokens, 10**6)) - plain) / 10**6,
    )
