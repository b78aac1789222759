"""The journal and the providers that an agent's plugins supply."""

from __future__ import annotations

from collections.abc import Mapping

from seamline._journal.store import Journal
from seamline._seams.dispatch import collect
from seamline._seams.wiring import Wiring
from seamline._values.errors import ConfigError
from seamline._values.models import Provider


class Supplies:
    def __init__(self, agent: object, wiring: Wiring, memory: Journal) -> None:
        self._arguments = {"agent": agent}
        self._wiring = wiring
        self._memory = memory
        self._providers: dict[str, Provider] | None = None

    async def journal(self) -> Journal:
        """Asked for each time, since a journal lasts only as long as its plugin's lifespan."""
        found = await collect(self._wiring.hooks("journal"), self._arguments, Journal)
        return found[0][1] if found else self._memory

    async def providers(self) -> Mapping[str, Provider]:
        if self._providers is None:
            providers: dict[str, Provider] = {}
            authors: dict[str, str] = {}
            for hook, offered in await collect(self._wiring.hooks("models"), self._arguments, Mapping):
                for prefix in offered:
                    if authors.setdefault(prefix, hook.plugin) != hook.plugin:
                        rivals = f"Plugins '{authors[prefix]}' and '{hook.plugin}'"
                        raise ConfigError(f"{rivals} both serve the model prefix '{prefix}'. Disable one of them.")
                providers.update(offered)
            self._providers = providers
        return self._providers
