"""A call's arguments that arrive as values at paths, such as `$.items[0].name`."""

import json
import re
from itertools import pairwise
from typing import Any

from seamline_http import BadReply

MAX_DEPTH = 64
_STEP = re.compile(r"""\[(\d{1,9})\]|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\]|\.([^.\[]+)""")
Path = tuple[str | int, ...]


class StreamedArguments:
    """Builds the arguments, and writes them as JSON text piece by piece, as other services stream them."""

    def __init__(self) -> None:
        self._values: dict[Path, Any] = {}  # a string is kept as the list of its pieces
        self._path: Path = ()

    def add(self, partial: dict[str, Any]) -> str:
        """Take one value, or one piece of a string, and give the text that it adds."""
        path = _parse_path(partial.get("jsonPath"))
        piece = partial.get("stringValue")
        if not isinstance(piece, str):
            value = partial.get("numberValue", partial.get("boolValue"))
            if isinstance(value, list | dict):
                raise BadReply("an argument of the wrong type", partial)
            text = self._move_to(path) + json.dumps(value)
            self._values[path] = value
            return text
        text = ""
        if path != self._path or not self._in_string():
            text = self._move_to(path) + '"'
        if not isinstance(self._values.get(path), list):
            self._values[path] = []
        self._values[path].append(piece)
        return text + json.dumps(piece, ensure_ascii=False)[1:-1]

    def ending(self) -> str:
        """The text that closes all that is open."""
        return self._close(0) if self._path else ""

    def value(self) -> dict[str, Any]:
        root: dict[str, Any] = {}
        for path, value in self._values.items():
            holder: Any = root
            for step, following in pairwise(path):
                holder = _put(holder, step, [] if isinstance(following, int) else {})
            _put(holder, path[-1], "".join(value) if isinstance(value, list) else value)
        return root

    def _in_string(self) -> bool:
        return isinstance(self._values.get(self._path), list)

    def _close(self, depth: int) -> str:
        brackets = ["]" if isinstance(step, int) else "}" for step in reversed(self._path[depth:])]
        return "".join(['"', *brackets] if self._in_string() else brackets)

    def _move_to(self, path: Path) -> str:
        shared = 0
        while shared < min(len(path), len(self._path)) - 1 and path[shared] == self._path[shared]:
            shared += 1
        text = self._close(shared + 1) + "," if self._path else "{"
        for depth in range(shared, len(path)):
            step = path[depth]
            if depth > shared:
                text += "[" if isinstance(step, int) else "{"
            if isinstance(step, str):
                text += json.dumps(step, ensure_ascii=False) + ":"
        self._path = path
        return text


def _put(holder: Any, step: str | int, value: Any) -> Any:
    """What the holder has at this step, which is `value` if it had nothing."""
    if isinstance(holder, dict) and isinstance(step, str):
        return holder.setdefault(step, value)
    if not isinstance(holder, list) or not isinstance(step, int) or step > len(holder):
        raise BadReply("arguments whose pieces do not fit together", cut=True)
    if step == len(holder):
        holder.append(value)
    return holder[step]


def _parse_path(text: object) -> Path:
    steps: list[str | int] = []
    for index, single, double, plain in _STEP.findall(str(text)):
        steps.append(int(index) if index else plain or re.sub(r"\\(.)", r"\1", single or double))
    if not 0 < len(steps) <= MAX_DEPTH:
        raise BadReply("an argument with a path that cannot be read", str(text))
    return tuple(steps)
