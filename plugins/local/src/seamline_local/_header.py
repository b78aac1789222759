"""What a GGUF file says about its model. The `gguf` package's reader takes seconds over a large vocabulary."""

from __future__ import annotations

import mmap
import re
import struct
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from seamline import ConfigError
from seamline_local._tags import TAGS

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_CONTROL, _USER_DEFINED = 3, 4


@dataclass(frozen=True)
class Header:
    context_window: int | None
    knows_tools: bool
    markers: tuple[str, ...]
    """The tokens and tags that frame turns and tool calls."""
    tags_calls: bool = False
    """Whether its template takes tools as `xml_tools`, and leaves it to us to write and read the calls."""
    reasons: bool = False


def read_header(path: Path) -> Header:
    try:
        status = path.stat()
        return _read(path, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise ConfigError(f"Cannot read the model file {path}: {error.strerror}. Check the path.") from error
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError, struct.error) as error:
        raise ConfigError(f"{path} is not a whole GGUF file. Delete it and download it again.") from error


@lru_cache(maxsize=16)
def _read(path: Path, *version: int) -> Header:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        magic, _, _, count = struct.unpack("<4sIQQ", data.read(24))
        if magic != b"GGUF":
            raise ValueError("wrong signature")
        fields = {_value(data, _STRING): _value(data, _value(data, 4)) for _ in range(count)}
    templates = " ".join(fields.get(f"tokenizer.chat_template{variant}", "") for variant in ("", ".tool_use"))
    tokens = zip(fields.get("tokenizer.ggml.tokens", ()), fields.get("tokenizer.ggml.token_type", ()), strict=False)
    markers = [t for t, kind in tokens if len(t) > 2 and (kind == _CONTROL or (kind == _USER_DEFINED and "tool" in t))]
    tags_calls = "xml_tools" in templates and "tool_calls" not in templates
    return Header(
        fields.get(f"{fields['general.architecture']}.context_length"),
        bool(re.search(r"\btools\b", templates)) and "tool_call" in templates,
        (*markers, *(TAGS if tags_calls else ())),
        tags_calls=tags_calls,
        reasons="enable_thinking" in templates,
    )


def _value(data: mmap.mmap, kind: int) -> Any:
    if kind == _STRING:
        (size,) = struct.unpack("<Q", data.read(8))
        if size > len(data) - data.tell():
            raise ValueError("cut short")
        return data.read(size).decode(errors="replace")
    if kind == _ARRAY:
        kind, count = struct.unpack("<IQ", data.read(12))
        if kind not in _NUMBERS:
            return [_value(data, kind) for _ in range(count)]
        layout = f"<{count}{_NUMBERS[kind]}"
        return struct.unpack(layout, data.read(struct.calcsize(layout)))
    layout = f"<{_NUMBERS[kind]}"
    return struct.unpack(layout, data.read(struct.calcsize(layout)))[0]
