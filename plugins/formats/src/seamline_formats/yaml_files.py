"""Reading YAML as values that know their line. Nothing is converted unasked, so `no`, `010` and `1.10` stay text."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from seamline import ConfigError, read_text, suggest

__all__ = ["Unquoted", "Value", "YamlError", "parse_yaml", "read_yaml"]

MAX_BYTES = 5_000_000
MAX_VALUES = 500_000
MAX_DEPTH = 50

_NO_TAG = "?"
_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|timestamp|seq|map)")
_NUMBER = re.compile(r"[-+]?(?:0|[1-9](?:_?[0-9]){0,99})(?P<fraction>(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?)")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


class YamlError(ConfigError):
    """A mistake in a YAML file. The message starts with the file and the line."""

    def __init__(self, path: Path, line: int, problem: str) -> None:
        super().__init__(f"{path}, line {line}: {problem}")


class Unquoted(str):
    """Text that was written without quotes, and so may also stand for a number, a boolean or null."""

    @property
    def value(self) -> Any:
        """What it stands for. Only true and false are booleans, and only decimals are numbers: not 010, or 1:30."""
        number = _NUMBER.fullmatch(self)
        if not number:
            return _WORDS.get(self.lower(), str(self))
        return float(self) if number["fraction"] else int(self)


@dataclass(frozen=True)
class Value:
    """A piece of text, a list or a table in a YAML file. A method that finds the wrong kind raises `YamlError`."""

    path: Path
    line: int
    """Counted from 1. For a value in a table, it is the line of its key."""
    content: str | list[Value] | dict[str, Value]

    @property
    def is_table(self) -> bool:
        return isinstance(self.content, dict)

    @property
    def is_null(self) -> bool:
        """Whether it is left empty, or is `null` or `~` without quotes."""
        return isinstance(self.content, Unquoted) and self.content.value is None

    @property
    def place(self) -> str:
        """How a message about it starts: "flow.yaml, line 3: "."""
        return str(self.error(""))

    def error(self, problem: str) -> YamlError:
        """An error to raise, which names this value's file and line."""
        return YamlError(self.path, self.line, problem)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Add this value's file and line to a `ConfigError` from the block, unless it names a line of the file."""
        try:
            yield
        except ConfigError as error:
            if str(error).startswith(f"{self.path}, line "):
                raise
            notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
            raise self.error(f"{error}{notes}") from error

    def as_typed(self) -> str:
        """The characters of a piece of text, even if they spell `null`."""
        if not isinstance(self.content, str):
            raise self.error("One piece of text belongs here. If it has a colon or starts with [ or {, quote it.")
        if self.is_null and not self.content:
            raise self.error("The value is missing. Give one, or if it starts with #, quote it.")
        return str(self.content)

    def text(self) -> str:
        """Like `as_typed`, but `null` and `~` count as a missing value."""
        text = self.as_typed()
        if self.is_null:
            raise self.error(f"The value is missing. Give one, or if you mean the text {text}, quote it.")
        return text

    def items(self) -> list[Value]:
        """A list's items. Anything else is a list of one."""
        return self.content if isinstance(self.content, list) else [self]

    def table(self, known: Collection[str] | None = None, required: Collection[str] = ()) -> dict[str, Value]:
        """A table's values by key. Null is an empty table. With `known`, any other key is refused."""
        content = {} if self.is_null else self.content
        if not isinstance(content, dict):
            choices = f" Choose from: {', '.join(known)}." if known else ""
            raise self.error(f"Lines like `KEY: value` belong here, with a space after the colon.{choices}")
        for key, value in content.items():
            if known is not None and key not in known:
                raise value.error(f"There is no key {key!r:.80} here. {suggest(key, known)}")
        for key in required:
            if key not in content:
                raise self.error(f"'{key}' is missing. Add it.")
        return dict(content)

    def data(self, unquoted: Callable[[Unquoted], Any] = lambda text: text.value) -> Any:
        """As plain lists, dictionaries and scalars. With `unquoted=str`, every scalar is text."""
        if isinstance(self.content, list):
            return [value.data(unquoted) for value in self.content]
        if isinstance(self.content, dict):
            return {key: value.data(unquoted) for key, value in self.content.items()}
        return unquoted(self.content) if isinstance(self.content, Unquoted) else self.content


def read_yaml(path: Path) -> Value:
    """The one document of a YAML file. An empty file gives a null value."""
    return parse_yaml(read_text(path, max_bytes=MAX_BYTES), path)


def parse_yaml(text: str, path: Path) -> Value:
    """The one document in this text. `path` is only named in errors."""
    try:
        nodes = list(yaml.compose_all(text, _Loader))
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise YamlError(path, line, "YAML allows no control character. Remove it.") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except (ValueError, OverflowError):  # PyYAML passes the number of an escape to chr() unchecked
        raise ConfigError(f"{path} has a \\U escape that is no character. Put that text in single quotes.") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested more than {MAX_DEPTH} deep. Flatten it.") from None
    builder = _Builder(path)
    documents = [builder.build(node, _line_of(node), 0) for node in nodes]
    documents = [document for document in documents if not document.is_null]
    if len(documents) > 1:
        raise documents[1].error("A second document starts here. Join the two, or use two files.")
    return documents[0] if documents else Value(path, 1, Unquoted())


class _Loader(yaml.BaseLoader):
    # PyYAML's default is !!str, which would hide whether the author wrote that
    DEFAULT_SCALAR_TAG = _NO_TAG  # type: ignore[misc]

    def fetch_more_tokens(self) -> None:
        if self.flow_level > 2 * MAX_DEPTH:  # PyYAML's time grows with the square of the open brackets
            raise RecursionError
        super().fetch_more_tokens()


def _line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


class _Builder:
    """Makes values of PyYAML's nodes. It counts them, since aliases can make a short file endless."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._count = 0

    def build(self, node: yaml.Node, line: int, depth: int) -> Value:
        self._count += 1
        if self._count > MAX_VALUES or depth > MAX_DEPTH:
            problem = f"A file takes {MAX_VALUES:,} values, nested {MAX_DEPTH} deep, with aliases. Split it."
            raise YamlError(self._path, line, problem)
        if node.tag != _NO_TAG and not _STANDARD_TAG.fullmatch(node.tag):
            problem = f"The tag {node.tag!r:.80} is not allowed. Remove it, or put the text in quotes."
            raise YamlError(self._path, line, problem)
        if isinstance(node, yaml.ScalarNode):
            quoted = node.style or node.tag.endswith(":str")
            return Value(self._path, line, node.value if quoted else Unquoted(node.value))
        if isinstance(node, yaml.SequenceNode):
            return Value(self._path, line, [self.build(item, _line_of(item), depth + 1) for item in node.value])
        return Value(self._path, line, self._table(node, depth + 1))

    def _table(self, node: yaml.Node, depth: int) -> dict[str, Value]:
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for key_node, value_node in node.value:
            key = self.build(key_node, _line_of(key_node), depth)
            value = self.build(value_node, key.line, depth)
            name = key.as_typed()
            if name == "<<" and isinstance(key.content, Unquoted):
                for other in value.items():
                    merged = other.table() | merged  # of two merged tables, the earlier wins
            elif name in own:
                raise key.error(f"{name!r:.80} is given twice. Remove one, or start a new item with a dash.")
            else:
                own[name] = value
        return merged | own


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> YamlError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    problem = str(error.problem)
    if error.context_mark:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    return YamlError(path, line, f"This is not YAML: {problem}. {_remedy(text, problem)}")


def _remedy(text: str, problem: str) -> str:
    """Text that is pasted from a page or a chat often has a mistake that is hard to see."""
    if "'\\t'" in problem:
        return "YAML takes no tab here. Indent with spaces."
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith("```"):
            return f"Line {number} is a Markdown code fence. Remove it."
        if re.match(r"( *|[^#:]*:)\xa0", line):
            return f"Line {number} has a no-break space. Type a plain one."
    return "Check the indentation, and put text that has a colon or a backslash in single quotes."
