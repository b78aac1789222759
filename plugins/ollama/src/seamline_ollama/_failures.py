"""Ollama's errors have no codes. Their words say more than their status does."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from seamline import ModelError

_Kind = Literal["overflow", "unsupported", "quota", "rejected"]
_KNOWN: tuple[tuple[str, _Kind, str], ...] = (
    (
        r"exceed.{0,40}context (length|size)|context length.{0,20}exceed|exceeds the available context",
        "overflow",
        "Shorten the conversation, or raise the option ollama.context_window.",
    ),
    (r"does not support", "unsupported", "Use a model that does."),
    (r"requires more .{0,20}memory", "rejected", "Lower the option ollama.context_window, or use a smaller model."),
    (r"reached your .{0,20}usage limit", "quota", "Wait until the limit resets, or raise it."),
    (r"model ['\"].*['\"] not found", "rejected", "Check the name with `ollama list`, or fetch it with `ollama pull`."),
)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        said = str(error).rpartition(". ")[0]  # the last sentence is a general remedy
        for pattern, kind, remedy in _KNOWN:
            if error.kind not in ("authentication", "protocol") and re.search(pattern, said, re.IGNORECASE):
                raise ModelError(f"{said}. {remedy}", kind, status=error.status) from None
        raise
