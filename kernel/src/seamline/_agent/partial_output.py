"""The typed answer so far, read from the text that a stream has shown."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from seamline._agent.builtins import after_reasoning
from seamline.events import Discard, Event, PartialOutput, Reply, TextDelta


class PartialReader:
    """Takes a run's events. It sees only what its stream does, so an output guardrail holds it back too."""

    def __init__(self, wrapped: bool) -> None:
        self._wrapped = wrapped
        self._text = ""
        self._read_length = 0
        self._value: Any = None

    def after(self, event: Event) -> PartialOutput | None:
        if event.path:
            return None
        if isinstance(event, Discard | Reply):
            self._text, self._read_length, self._value = "", 0, None
        elif isinstance(event, TextDelta):
            self._text += event.text
            # To read a long answer again at every word would cost the square of its length.
            is_due = len(self._text) - self._read_length > self._read_length // 200
            if (is_due or event.text.rstrip().endswith("}")) and self._read():
                return PartialOutput(self._value, run_id=event.run_id, agent=event.agent)
        return None

    def _read(self) -> bool:
        """True if the value has changed."""
        self._read_length = len(self._text)
        _, brace, rest = after_reasoning(self._text).partition("{")
        earlier = self._value
        with suppress(ValueError):
            value = from_json(brace + rest, allow_partial="trailing-strings", allow_inf_nan=False)
            if value:
                self._value = value.get("value") if self._wrapped else value
        return bool(self._value != earlier)
