"""The typed answer so far, read from the text that a stream has shown."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from seamline._agent.builtins import after_reasoning
from seamline.events import Discard, Event, PartialOutput, Reply, Started, TextDelta

_OPENING = re.compile(r'\{\s*"')  # prose before the answer may have braces too


class PartialReader:
    """Takes a run's events. It sees only what its stream does, so an output guardrail holds it back too."""

    def __init__(self, wrapped: bool) -> None:
        self._wrapped = wrapped
        self._holder = ""  # the child that has the conversation, as after a handoff
        self._text = ""
        self._read_length = 0
        self._value: Any = None

    def after(self, event: Event) -> PartialOutput | None:
        if isinstance(event, Started) and event.foreground:
            self._holder = event.run_id
        if event.path and event.run_id != self._holder:
            return None
        if isinstance(event, Discard | Reply):
            self._text, self._read_length, self._value = "", 0, None
        elif isinstance(event, TextDelta):
            self._text += event.text
            # To read a long answer again at every word would cost the square of its length.
            is_due = len(self._text) - self._read_length > self._read_length // 200
            if (is_due or event.text.rstrip().endswith("}")) and self._read():
                return PartialOutput(self._value, run_id=event.run_id, agent=event.agent, path=event.path)
        return None

    def _read(self) -> bool:
        """True if the value has changed."""
        self._read_length = len(self._text)
        text = after_reasoning(self._text)
        opening = _OPENING.search(text)
        if opening is None:
            return False
        earlier = self._value
        with suppress(ValueError):
            value = from_json(text[opening.start() :], allow_partial="trailing-strings", allow_inf_nan=False)
            if value:
                self._value = value.get("value") if self._wrapped else value
        return bool(self._value != earlier)
