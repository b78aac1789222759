"""The most that a request can use, known before it is sent."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from seamline import Call, File, HostedUse, Image, Message, ModelInfo, Request, Run, ToolResult, Usage
from seamline_attachments import estimate_tokens
from seamline_budget._prices import Tariff, with_hosted_uses

IMAGE_TOKENS = 5_000
FILE_MARGIN = 4  # a file's estimate takes four bytes a token, and the worst case is one
HOSTED_USES = 10  # of hosted tools in one reply, unless the setting max_hosted_uses says otherwise
HOSTED_TOKENS = 15_000  # what one use adds to the input; recorded searches added 5,000 to 15,000
UNCAPPED_MARGIN = 3  # times as many fees are reserved where the service takes no cap on uses
FRAME_TOKENS = 16  # what a server puts around a message or a tool
TOOL_PROMPT_TOKENS = 600  # what a server adds to explain tools
LARGEST_OUTPUT_TOKENS = 1_048_576  # no model is known to write more
SAFE_OUTPUT_TOKENS = 8_192  # a limit that nearly every model takes
LEAST_OUTPUT_TOKENS = 16  # some servers refuse a lower limit


class WorstCase(NamedTuple):
    """Unless `limit_is_known`, `output_tokens` is only a ceiling that the model's own limit cannot be above.

    `input_usd` includes the hosted tools, with `hosted_uses` as their cap. `lower_caps` has it for smaller ones.
    """

    input_tokens: int
    output_tokens: int
    limit_is_known: bool
    input_usd: float = 0
    usd_per_output_token: float = 0
    hosted_uses: int | None = None
    lower_caps: tuple[tuple[int, float], ...] = ()
    uncapped_tools: tuple[str, ...] = ()

    @property
    def tokens(self) -> int:
        """What to hold under `max_tokens`, which a request may pass. The ceiling would let only one run at a time."""
        return self.input_tokens + (self.output_tokens if self.limit_is_known else SAFE_OUTPUT_TOKENS)

    @property
    def most(self) -> float:
        return self.input_usd + self.output_tokens * self.usd_per_output_token

    @property
    def least(self) -> float:
        input_usd = self.lower_caps[-1][1] if self.lower_caps else self.input_usd
        return input_usd + min(self.output_tokens, LEAST_OUTPUT_TOKENS) * self.usd_per_output_token

    @property
    def estimate(self) -> tuple[int, float]:
        """The tokens and dollars to count if nothing is ever heard of the request: its input, and a long reply."""
        output = min(self.output_tokens, SAFE_OUTPUT_TOKENS)
        return self.input_tokens + output, self.input_usd + output * self.usd_per_output_token

    def with_uses_within(self, usd: float) -> WorstCase:
        """With the highest cap on uses that leaves room for a long reply, or else the lowest."""
        case = self
        for uses, input_usd in self.lower_caps:
            if case.estimate[1] <= usd:
                break
            case = self._replace(hosted_uses=uses, input_usd=input_usd)
        return case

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


def _is_heard(message: Message, index: int) -> bool:
    return any(file.media_type.startswith(("audio/", "video/")) for file in _files(message, index))


def has_audio(request: Request) -> bool:
    return any(request.messages.map("budget audio", _is_heard))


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
    limit = min(filter(None, (request.settings.max_tokens, info.max_output_tokens)), default=None)
    hosted = request.settings.hosted_tools
    uses = (request.settings.max_hosted_uses or HOSTED_USES) if hosted else 0
    output_tokens = limit or info.context_window or LARGEST_OUTPUT_TOKENS
    case = WorstCase(tokens + uses * HOSTED_TOKENS, output_tokens, limit is not None)
    if tariff is None:
        return case

    audio = tokens if has_audio(request) else 0  # nothing tells how much of it is audio
    uncapped = tuple(tool for tool in hosted if tool not in info.capped_hosted_tools)

    def usage_with(uses: int) -> Usage:
        usage = _hosted_input(tokens, uses).replace(audio_input_tokens=audio)
        return with_hosted_uses(with_hosted_uses(usage, hosted, uses), uncapped, uses * UNCAPPED_MARGIN)

    case = case._replace(
        input_usd=_input_usd(tariff, usage_with(uses), may_cache_long),
        usd_per_output_token=_output_price(tariff, usage_with(uses).input_tokens),
    )
    if not hosted or not case.most:
        return case
    # Halving keeps the cap steady from turn to turn. A change costs Claude its cache and its earlier thinking.
    caps = [] if uncapped else [uses >> halvings for halvings in range(1, uses.bit_length())]
    lower_caps = tuple((cap, _input_usd(tariff, usage_with(cap), may_cache_long)) for cap in caps)
    return case._replace(hosted_uses=uses, lower_caps=lower_caps, uncapped_tools=uncapped)


def _hosted_input(tokens: int, uses: int) -> Usage:
    """After each use of a hosted tool the service reads the result, and from its cache all that came before."""
    read_again = uses * tokens + HOSTED_TOKENS * uses * (uses - 1) // 2
    return Usage(tokens + uses * HOSTED_TOKENS + read_again, cache_read_tokens=read_again)


def _input_usd(tariff: Tariff, usage: Usage, may_cache_long: bool) -> float:
    fresh = usage.input_tokens - usage.cache_read_tokens
    written = usage.replace(cache_write_tokens=fresh, audio_input_tokens=0)
    written_long = written.replace(long_cache_write_tokens=fresh if may_cache_long else 0)
    return max(tariff(each) or 0 for each in (usage, written, written_long))


def _output_price(tariff: Tariff, input_tokens: int) -> float:
    """Of one token. It is higher after a long prompt, and for a model that can answer with images or sound."""
    text = Usage(input_tokens, 10**6)
    dearest = max(tariff(text) or 0, tariff(text.replace(media_output_tokens=10**6)) or 0)
    return (dearest - (tariff(Usage(input_tokens)) or 0)) / 10**6
