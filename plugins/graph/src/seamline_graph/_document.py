"""Reading YAML so that every value knows its line, and a name such as `no` or `1.10` stays as it was typed."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import yaml

from seamline import ConfigError
from seamline_graph._state import nearest

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1_000_000, 100_000, 50
_TAG = "tag:yaml.org,2002:"
_PLAIN = {"str", "int", "float", "bool", "null", "timestamp", "map", "seq", "merge", "value"}


class Item:
    """A value of the file."""

    def __init__(self, path: Path, node: yaml.Node, line: int | None = None) -> None:
        self.path, self._node = path, node
        self.place = f"{path}, line {(node.start_mark.line if line is None else line) + 1}: "
        self.is_list, self.is_table = isinstance(node, yaml.SequenceNode), isinstance(node, yaml.MappingNode)
        self.is_empty = node.tag == _TAG + "null"

    def refuse(self, problem: str) -> NoReturn:
        raise ConfigError(self.place + problem)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            if str(error).startswith(f"{self.path}, line "):
                raise
            notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
            raise ConfigError(f"{self.place}{error}{notes}") from error

    def text(self) -> str:
        if self.is_empty:
            self.refuse("The value is missing. Give one, or remove the line.")
        if self.is_list or self.is_table:
            self.refuse("Text is expected here. Put it in quotes if it starts with { or [, or holds a colon.")
        return str(self._node.value)

    def items(self) -> list[Item]:
        """A list's items. Anything else is a list of one."""
        return [Item(self.path, node) for node in self._node.value] if self.is_list else [self]

    def table(self, known: Collection[str] | None = None) -> dict[str, Item]:
        if not self.is_table:
            return {} if self.is_empty else self.refuse("Lines of the form `key: value` are expected here.")
        own: dict[str, Item] = {}
        merged: dict[str, Item] = {}
        for key, value in self._node.value:
            item = Item(self.path, value, key.start_mark.line)
            if key.tag == _TAG + "merge":
                for other in item.items():
                    merged = other.table(known) | merged
            elif (name := Item(self.path, key).text()) in own:
                item.refuse(f"'{name}' is given twice. Remove or rename one.")
            elif known is not None and name not in known:
                item.refuse(f"There is no key {name!r:.80} here. {nearest(name, known)}")
            else:
                own[name] = item
        return merged | own

    def value(self) -> Any:
        """As JSON. Only true and false are booleans, and only decimals are numbers: not 010, and not 1:30."""
        if self.is_list:
            return [item.value() for item in self.items()]
        if self.is_table:
            return {key: item.value() for key, item in self.table().items()}
        text = self._node.value
        if self.is_empty or getattr(self._node, "style", None):
            return None if self.is_empty else text
        if number := re.fullmatch(r"[-+]?(?:0|[1-9](?:_?[0-9]){0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?", text):
            return float(text) if number[1] or number[2] else int(text)
        return {"true": True, "false": False}.get(text.lower(), text)


def read(path: Path) -> Item:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_BYTES:,} bytes. Is it the right file?")
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        text = re.sub(r"\r+\n?", "\n", text)
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node.tag != _TAG + "null"]
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: This is not UTF-8. Save the file as UTF-8.") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{path}, line {line}: YAML allows no control character. Remove it.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        hint = "Indent with spaces." if "'\\t'" in str(error.problem) else "Check the indentation and the quotes."
        if odd := re.search(r"(?m)(^ *|^[^#\n:]*:)\xa0", text):
            hint = f"Line {text.count(chr(10), 0, odd.end()) + 1} has a no-break space. Type a plain one."
        raise ConfigError(f"{path}, line {line}: This is not YAML: {error.problem}{start}. {hint}") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested more than {MAX_DEPTH} deep. Flatten it.") from None
    if not documents:
        raise ConfigError(f"{path}, line 1: The file is empty. A workflow needs `nodes`.")
    if documents[1:]:
        Item(path, documents[1]).refuse("A second document starts here. Keep one workflow in a file.")
    _bound(path, documents[0])
    return Item(path, documents[0])


def _bound(path: Path, root: yaml.Node) -> None:
    """Aliases can make a short file endless."""
    stack, seen = [(root, 0)], 0
    while stack:
        (node, depth), seen = stack.pop(), seen + 1
        if seen + len(stack) > MAX_VALUES or depth > MAX_DEPTH:
            Item(path, node).refuse(f"A workflow takes {MAX_VALUES:,} values, nested {MAX_DEPTH} deep, with aliases.")
        if node.tag.removeprefix(_TAG) not in _PLAIN:
            Item(path, node).refuse(f"The tag {node.tag!r:.80} is not allowed. Remove it, or put the text in quotes.")
        if isinstance(node, yaml.MappingNode):
            stack += [(part, depth + 1) for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            stack += [(part, depth + 1) for part in node.value]
