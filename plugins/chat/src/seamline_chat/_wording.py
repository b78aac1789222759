"""How calls, questions and usage look. All text from outside passes through `plain`."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.table import Table
from rich.text import Text

from seamline import File, HostedUse, Image, Question, Usage
from seamline.cli import printable

DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def short(text: str, width: int = 160) -> str:
    line = " ".join(text[: 4 * width].split())
    return line if len(line) <= width and len(text) <= 4 * width else line[: width - 1] + "…"


def table(rows: Iterable[Sequence[str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    for first, *rest in rows:
        grid.add_row(plain(first, "cyan"), *map(plain, rest))
    for column in grid.columns:
        column.overflow = "fold"
    return grid


def who(path: Sequence[str]) -> str:
    return "".join(f"{name} > " for name in path)


def call_line(path: Sequence[str], name: str, arguments: Mapping[str, Any]) -> Text:
    given = " ".join(f"{key}={short(json.dumps(value, ensure_ascii=False), 80)}" for key, value in arguments.items())
    return Text.assemble(("● ", "cyan"), plain(short(who(path) + name), "bold"), " ", plain(short(given), "dim"))


def hosted_line(path: str, use: HostedUse) -> Text:
    detail = f"(run by the provider) {short(use.input)}"
    return Text.assemble(("● ", "cyan"), plain(short(path + use.tool), "bold"), " ", plain(detail, "dim"))


def attached_lines(parts: Iterable[object]) -> list[str]:
    lines = []
    for part in parts:
        if isinstance(part, Image):
            lines.append("(an image)")
        elif isinstance(part, File):
            lines.append(f"(a file: {short(part.name or part.media_type)})")
    return lines


def usage_line(usage: Usage) -> str:
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    cost = "" if usage.cost_usd is None else f" · ${usage.cost_usd:.4f}"
    return f"{usage.input_tokens:,} in{cached} · {usage.output_tokens:,} out{cost}"


def _visible(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


def _is_shown_by(lines: set[str], value: Any) -> bool:
    """Whether it holds only texts, as a list of edits does, and each line of them is among these."""
    if isinstance(value, str):
        return lines.issuperset(value.splitlines())
    if isinstance(value, Mapping):
        value = list(value.values())
    return isinstance(value, list | tuple) and all(_is_shown_by(lines, item) for item in value)


def question_lines(question: Question) -> Iterator[Text]:
    """All that is being approved, less empty defaults, and long arguments of which the diff shows each line."""
    first, *more = question.reason.split("\n")
    yield plain(
        f"? {_visible(who(question.path))}{question.tool + ': ' if question.tool else ''}{first}", "bold yellow"
    )
    yield from (plain(f"  {line}", "yellow") for line in more)
    detail = question.detail.removesuffix("\n").split("\n") if question.detail else []
    is_diff = any(line.startswith("@@") for line in detail)
    changed = {line[1:] for line in detail} if is_diff else set()
    for name, value in (question.arguments or {}).items():
        if name in question.defaults and not value:
            continue
        written = json.dumps(value, ensure_ascii=False)
        if is_diff and len(written) > 60 and _is_shown_by(changed, value):
            yield plain(_visible(f"  {name} = (in the diff)"))
        elif isinstance(value, str) and "\n" in value.strip():
            yield plain(_visible(f"  {name} ="))
            # The margin keeps a line from passing for one of ours.
            yield from (Text.assemble(("    ┃ ", "dim"), plain(_visible(line))) for line in value.split("\n"))
        else:
            yield plain(_visible(f"  {name} = {written}"))
    for line in detail:
        yield Text.assemble(("  │ ", "dim"), plain(_visible(line), DIFF_STYLES.get(line[:1], "") if is_diff else ""))
    for number, choice in enumerate(question.choices, 1):
        yield Text.assemble((f"  {number}  ", "cyan"), plain(_visible(choice)))
    if question.offer:
        yield plain(f"  Always would allow {_visible(question.offer)}", "dim")
