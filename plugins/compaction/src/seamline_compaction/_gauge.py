"""What a session has learnt about a model: its window, and how its tokens compare with our estimates."""

from __future__ import annotations

import re
from typing import Any

from seamline import ModelError, ModelInfo, Run

_SMALLEST_SAMPLE = 400  # below this, a chat template's fixed cost would pass for a dense tokenizer
_PLAUSIBLE_RATES = (0.25, 6.0)
_DRIFT = 0.03  # a smaller change is not worth a journal entry
_SMALLEST_WINDOW = 256
_STATED_WINDOW = (
    r"(?:maximum (?:context|prompt) length is|has room for|tokens allowed \(|context size \(|\d tokens >)"
    r" ?(\d[\d,]{2,11})"
)


class Gauge:
    """A view on the plugin's state for one model. `window` is the user's word, if there is one."""

    def __init__(self, run: Run, model: str, window: int | None = None) -> None:
        self._run, self.model, self._given = run, model, window

    def _key(self, fact: str) -> str:
        return f"{fact} {self.model}"

    def _learnt(self, fact: str) -> Any:
        return self._run.session_state.get(self._key(fact))

    @property
    def rate(self) -> float:
        """Tokens per unit."""
        return float(self._learnt("rate") or 1)

    async def info(self) -> ModelInfo:
        try:
            return await self._run.model_info(self.model)
        except ModelError:
            return ModelInfo()

    async def _declared(self) -> int | None:
        """Asked once a run, since a provider may have to read a file or call a server."""
        state, key = self._run.state, self._key("window")
        if self._given is None and key not in state:
            info = await self.info()
            state[key] = min(filter(None, (info.context_window, info.max_input_tokens)), default=None)
        return self._given or state[key] or None

    async def window(self) -> int | None:
        """The window in units: the least that the user, the provider or a refusal has told."""
        declared = await self._declared()
        # A server's limit may be raised later, so what contradicts a declared window is believed for this run only.
        facts = self._run.state if declared else self._run.session_state
        limits = [tokens / self.rate for tokens in (declared, facts.get(self._key("stated"))) if tokens]
        if refused := facts.get(self._key("refused")):
            limits.append(refused)
        return int(min(limits)) if limits else None

    def accepted(self, units: int, tokens: int) -> None:
        rate = tokens / units if units >= _SMALLEST_SAMPLE else 0
        if _PLAUSIBLE_RATES[0] <= rate <= _PLAUSIBLE_RATES[1] and abs(rate / self.rate - 1) > _DRIFT:
            self._run.session_state[self._key("rate")] = round(rate, 3)
        for facts in (self._run.state, self._run.session_state):
            if units > facts.get(self._key("refused"), units):
                del facts[self._key("refused")]

    async def refused(self, units: int, error: ModelError) -> None:
        """The window is what the error says, or else less than the request."""
        facts = self._run.state if await self._declared() else self._run.session_state
        found = re.search(_STATED_WINDOW, str(error), re.IGNORECASE)
        if found and (stated := int(found[1].replace(",", ""))) >= _SMALLEST_WINDOW:
            facts[self._key("stated")] = stated
        elif units >= _SMALLEST_WINDOW:
            facts[self._key("refused")] = min(units, facts.get(self._key("refused"), units))
