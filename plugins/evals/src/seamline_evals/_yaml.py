"""A YAML file as values that know their line. No text is converted, so `no`, `010` and `1.10` stay as typed."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from seamline import ConfigError
from seamline_evals._matching import Unquoted

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 5_000_000, 500_000, 50


class Misplaced(ConfigError):
    def __init__(self, path: Path, line: int, problem: str) -> None:
        super().__init__(f"{path}, line {line}: {problem}")


@dataclass(frozen=True)
class Value:
    """`content` is text, a list of values, or a dictionary of values."""

    path: Path
    line: int
    content: str | list[Value] | dict[str, Value]

    def error(self, problem: str) -> Misplaced:
        return Misplaced(self.path, self.line, problem)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            raise error if isinstance(error, Misplaced) else self.error(str(error)) from None

    def text(self) -> str:
        if not isinstance(self.content, str):
            raise self.error("One piece of text belongs here. If it has a colon or starts with [ or {, quote it.")
        if isinstance(self.content, Unquoted) and not self.content:
            raise self.error("The value is missing. If it starts with #, quote it.")
        return str(self.content)

    def scalar(self) -> Any:
        """For a number or a switch, where quotes make no difference."""
        word = self.text().strip().lower()
        if re.fullmatch(r"[0-9]{0,20}\.[0-9]+|[0-9]{1,3}(_[0-9]{3}){1,5}", word):
            return float(word) if "." in word else int(word)
        return {"yes": True, "no": False, "on": True, "off": False}.get(word, Unquoted(word).value)

    def items(self) -> list[Value]:
        return self.content if isinstance(self.content, list) else [self]

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, Value]:
        if not isinstance(self.content, dict):
            raise self.error(f"Lines like `KEY: value` belong here, with a space after the colon. {_choices(known)}")
        for key, value in self.content.items():
            if key not in known:
                near = difflib.get_close_matches(key[:80].lower(), known, 1)
                raise value.error(
                    f"{key!r:.80} is unknown. " + (f"Did you mean '{near[0]}'?" if near else _choices(known))
                )
        for key in required:
            if key not in self.content:
                raise self.error(f"'{key}' is missing. Add it.")
        return self.content

    def data(self, *, resolved: bool = False) -> Any:
        if isinstance(self.content, list):
            return [value.data(resolved=resolved) for value in self.content]
        if isinstance(self.content, dict):
            return {key: value.data(resolved=resolved) for key, value in self.content.items()}
        return self.content.value if resolved and isinstance(self.content, Unquoted) else self.content


def _choices(known: Collection[str]) -> str:
    return f"Choose from: {', '.join(known)}."


class _Builder:
    """Counts what it builds, since aliases can make a short file endless."""

    def __init__(self, path: Path) -> None:
        self.path, self.count = path, 0

    def build(self, node: yaml.Node, line: int, depth: int = 0) -> Value:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            raise Misplaced(self.path, line, f"A file takes {MAX_VALUES:,} values, {MAX_DEPTH} deep. Split it.")
        if not re.fullmatch(r"tag:yaml\.org,2002:(str|seq|map)", node.tag):
            raise Misplaced(self.path, line, f"The tag {node.tag!r:.80} means nothing here. Quote the text.")
        if isinstance(node, yaml.ScalarNode):
            return Value(self.path, line, node.value if node.style else Unquoted(node.value))
        if isinstance(node, yaml.SequenceNode):
            return Value(
                self.path, line, [self.build(item, item.start_mark.line + 1, depth + 1) for item in node.value]
            )
        own: dict[str, Value] = {}
        for key, item in node.value:
            name = self.build(key, at := key.start_mark.line + 1, depth + 1).text()
            if name in own:
                raise Misplaced(
                    self.path, at, f"{name!r:.80} is given twice. Remove one, or start a new item with a dash."
                )
            own[name] = self.build(item, at, depth + 1)
        for merged in own.pop("<<").items() if "<<" in own else ():
            if not isinstance(merged.content, dict):
                raise merged.error("Only lines like `KEY: value` can be merged.")
            own = merged.content | own
        return Value(self.path, line, own)


def read_documents(path: Path) -> list[Value]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if raw[MAX_BYTES:]:
        raise ConfigError(f"{path} is larger than {MAX_BYTES:,} bytes. Split it into several files.")
    try:
        source = re.sub(r"\r+\n?", "\n", raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
        nodes = [node for node in yaml.compose_all(source, yaml.BaseLoader) if node.value != ""]
    except UnicodeDecodeError as error:
        raise Misplaced(path, raw[: error.start].count(b"\n") + 1, "Save the file as UTF-8.") from None
    except yaml.reader.ReaderError as error:
        raise Misplaced(path, source[: error.position].count("\n") + 1, "Remove the control character.") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, source, error) from None
    except RecursionError:
        raise ConfigError(f"{path} is nested more than {MAX_DEPTH} deep. Flatten it.") from None
    builder = _Builder(path)
    return [builder.build(node, node.start_mark.line + 1) for node in nodes]


def _syntax_error(path: Path, source: str, error: yaml.MarkedYAMLError) -> Misplaced:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    for number, text in enumerate(source.split("\n")[:line], 1):
        if text.startswith("```"):
            return Misplaced(path, number, "This is a Markdown code fence. Remove it.")
        if re.match(r" *[\t\xa0]|[- ]*\w+:[\t\xa0]", text):
            return Misplaced(path, number, "YAML takes no tab or no-break space here. Type plain spaces.")
    context = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    remedy = "Check the indentation, and put text that has a colon or a backslash in single quotes."
    return Misplaced(path, line, f"This is not YAML: {error.problem}{context}. {remedy}")
