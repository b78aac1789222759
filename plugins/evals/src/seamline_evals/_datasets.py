"""Data sets in CSV and JSON Lines, read into the values that a YAML file of the same cases would have."""

from __future__ import annotations

import csv
import difflib
import io
import json
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from seamline import ConfigError, read_text
from seamline_formats.yaml_files import Unquoted, Value, YamlError, parse_yaml

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
MAX_BYTES, MAX_ROWS, MAX_DEPTH, MAX_TITLE_ROWS = 50_000_000, 100_000, 50, 20
Row = dict[str, Value]
log = logging.getLogger("seamline.evals")

# What other tools call these columns. A name counts only if the data set lacks ours, and the first one found wins.
_ALSO_CALLED = {
    "name": ("id", "case"),
    "prompt": ("input", "inputs", "question", "query", "messages"),
    "expected": ("expected_output", "expected_answer", "ideal", "reference", "ground_truth", "target", "answer"),
    "tags": ("tag",),
    "attachments": ("attachment",),
}
_LISTS = ("tags", "attachments", "tool_order", "agent_order", "node_order")
_NESTED = ("checks", "answers", "turns", "shape", "metadata")
_JSON_SPACE = re.compile(r"[\s,\ufeff]*")


class Columns:
    """Which key of a case each column stands for. `chosen` has the columns that the user has named, by key."""

    def __init__(self, known: Collection[str], chosen: Mapping[str, str]) -> None:
        self._known = known
        self._chosen = {key: _plain(name) for key, name in chosen.items()}
        self.unused: dict[str, None] = {}

    def has_prompt(self, names: Collection[str]) -> bool:
        return any(self._column_for(key, set(map(_plain, names))) for key in ("prompt", "turns"))

    def _column_for(self, key: str, present: Collection[str]) -> str | None:
        if key in self._chosen:
            return self._chosen[key] if self._chosen[key] in present else None
        free = (name for name in (key, *_ALSO_CALLED.get(key, ())) if name not in self._chosen.values())
        return next((name for name in free if name in present), None)

    def keys(self, names: Collection[str], place: Value) -> dict[str, str]:
        """By name, for the columns that stand for a key. A name that looks like a mistyped key is refused."""
        by_plain: dict[str, str] = {}
        for name in filter(str.strip, names):
            if _plain(name) in by_plain:
                raise place.error(f"There are two columns named {name!r:.80}. Rename one.")
            by_plain[_plain(name)] = name
        keys = {}
        for key in self._known:
            column = self._column_for(key, by_plain)
            if column:
                keys[by_plain.pop(column)] = key
        missing = [key for key in self._known if key not in keys.values()]
        for plain, name in by_plain.items():
            near = name not in self.unused and difflib.get_close_matches(plain[:80], missing, 1, 0.85)
            if near:
                raise place.error(f"Is the column {name!r:.80} meant to be '{near[0]}'? Name it that, or less like it.")
            self.unused[name] = None
        return keys


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_rows(path: Path, known: Collection[str], chosen: Mapping[str, str]) -> list[Value]:
    """A table of a case's keys for each row. Columns that stand for no key are under "metadata"."""
    text = read_text(path, max_bytes=MAX_BYTES)
    fenced = re.fullmatch(r"```\w*(\n.*\n)```\s*", text, re.DOTALL)  # as copied from a chat or a README
    if fenced:
        text = fenced[1]
    columns = Columns(known, chosen)
    read = _csv_rows if path.suffix.lower() in (".csv", ".tsv") else _json_rows
    rows: list[Value] = []
    for row in read(path, text, columns):
        if len(rows) == MAX_ROWS:
            raise row.error(f"A data set takes {MAX_ROWS:,} rows. Split it.")
        rows.append(row)
    if not rows:
        raise ConfigError(f"{path} has no cases. Add a row for each.")
    if columns.unused:
        log.warning(
            "%s: no case's key is named %.300s, so only a check in Python reads them.", path, list(columns.unused)
        )
    return rows


def _row(place: Value, cells: Row, keys: Mapping[str, str]) -> Value:
    fields = {keys[name]: value for name, value in cells.items() if name in keys}
    others = {name: value for name, value in cells.items() if name not in keys}
    for key in fields.keys() & _LISTS:
        fields[key] = _as_list(fields[key], key)
    if others:
        given = fields["metadata"].table() if "metadata" in fields else {}
        fields["metadata"] = Value(place.path, place.line, given | others)
    return Value(place.path, place.line, fields)


def _as_list(value: Value, key: str) -> Value:
    if not isinstance(value.content, str):
        return value
    if value.content.startswith("["):
        return _nested(value)
    separators = r"[;|\n]" if key == "attachments" else r"[,;|\n]"  # a file's name may have a comma
    parts = filter(None, map(str.strip, re.split(separators, value.content)))
    return Value(value.path, value.line, [Value(value.path, value.line, part) for part in parts])


def _nested(cell: Value) -> Value:
    """A cell that holds YAML or JSON, with the row's line in all its errors."""
    try:
        return _at(parse_yaml(cell.as_typed(), cell.path), cell.line)
    except YamlError as error:
        raise cell.error(f"A cell is not YAML or JSON: {str(error).removeprefix(f'{cell.path}, ')}") from None


def _at(value: Value, line: int) -> Value:
    content = value.content
    if isinstance(content, list):
        content = [_at(item, line) for item in content]
    elif isinstance(content, dict):
        content = {key: _at(item, line) for key, item in content.items()}
    return Value(value.path, line, content)


# CSV


def _records(path: Path, text: str, delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        remedy = 'A cell that starts with " ends with one, and any " inside it is written twice.'
        raise YamlError(path, line, f"This row is not CSV: {error}. {remedy}") from None


def _header(path: Path, text: str, columns: Columns) -> tuple[int, str, list[str]]:
    """The first row that names a column for the prompt, by whichever separator. A title may stand above it."""
    found = []
    for delimiter in ",;\t|":
        for _, (line, cells) in zip(range(MAX_TITLE_ROWS), _records(path, text, delimiter, strict=False), strict=False):
            if columns.has_prompt(cells):
                found.append((line, delimiter, cells))
                break
    if not found:
        raise ConfigError(
            f"{path} has no header row with a column named prompt (or input, or question). Name it so, or say which it "
            "is with `columns` in a YAML file."
        )
    return min(found, key=lambda header: (header[0], -len(header[2])))


def _csv_rows(path: Path, text: str, columns: Columns) -> Iterator[Value]:
    header_line, delimiter, names = _header(path, text, columns)
    keys = columns.keys(names, Value(path, header_line, ""))
    while not names[-1]:
        names = names[:-1]
    skipped = header_line - 1
    body = "\n" * skipped + text.split("\n", skipped)[-1]
    for line, texts in _records(path, body, delimiter, strict=True):
        place = Value(path, line, "")
        if texts[: len(names)] == names:  # the header, also where files were joined
            continue
        if any(texts[len(names) :]):
            raise place.error(
                f"This row has more cells than the header. Put quotes around text that has {delimiter!r}."
            )
        cells = {
            name: Value(path, line, Unquoted(cell)) for name, cell in zip(names, texts, strict=False) if name and cell
        }
        for name, cell in cells.items():
            if keys.get(name) in _NESTED:
                cells[name] = _nested(cell)
            elif keys.get(name) in ("expected", "equals") and cell.as_typed()[0] in "[{":
                with suppress(ValueError, RecursionError):  # else it is text that happens to start so
                    cells[name] = _value(place, json.loads(cell.as_typed()))
        yield _row(place, cells, keys)


# JSON Lines


def _json_rows(path: Path, text: str, columns: Columns) -> Iterator[Value]:
    """Objects one after another: a line each, spread over several, or in an array."""
    decoder = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else name)  # pandas' empty cell
    position, line = 0, 1
    while True:
        start = _JSON_SPACE.match(text, position).end()  # type: ignore[union-attr]
        if start == len(text):
            return
        line += text.count("\n", position, start)
        place = Value(path, line, "")
        try:
            data, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise place.error(f"This is not JSON: {error}. Write one object on each line, with no comments.") from None
        for item in data if isinstance(data, list) else [data]:
            if not isinstance(item, dict):
                raise place.error(f'Each case is an object, such as {{"prompt": "..."}}, not {item!r:.80}.')
            cells = {name: _value(place, value) for name, value in item.items() if value not in (None, "")}
            yield _row(place, cells, columns.keys(item, place))
        line += text.count("\n", start, position)


def _value(place: Value, data: Any, depth: int = 0) -> Value:
    if depth > MAX_DEPTH:
        raise place.error(f"This is nested more than {MAX_DEPTH} deep.")
    content: str | list[Value] | Row
    if isinstance(data, list):
        content = [_value(place, item, depth + 1) for item in data]
    elif isinstance(data, dict):
        content = {key: _value(place, item, depth + 1) for key, item in data.items()}
    else:
        content = data if isinstance(data, str) else Unquoted(json.dumps(data))
    return Value(place.path, place.line, content)
