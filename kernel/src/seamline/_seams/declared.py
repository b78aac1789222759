"""Calling the seams that plugins declare."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from seamline._seams import dispatch
from seamline._seams.wiring import Wiring
from seamline._values.errors import ConfigError, suggest
from seamline._values.verdicts import Deny


class Seams:
    """The seams that an agent's plugins declare, as async methods that take their arguments by name.

    A collect seam gives a list; an exclusive one, the result or None; a gate, the winning objection or None; and a
    pipeline, the last value. For an around seam, pass the innermost function as `call_next`; hooks pass changed
    arguments to theirs by name.
    """

    def __init__(self, wiring: Wiring, hooks: Callable[[str], Sequence[dispatch.Hook]]) -> None:
        self._declared = {name: seam.info for name, seam in wiring.seams.items() if seam.declared_by != "kernel"}
        self._hooks = hooks

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        if name not in self._declared:
            raise AttributeError(f"No enabled plugin declares a seam '{name}'. {suggest(name, self._declared)}")
        return partial(self._call, name)

    async def _call(self, name: str, /, **values: Any) -> Any:
        seam = self._declared[name]
        hooks = self._hooks(name)
        wanted = set(seam.parameters) - {"run"}
        if values.keys() != wanted:
            raise ConfigError(f"The seam '{name}' takes {sorted(wanted)}, not {sorted(values)}.")
        match seam.mode:
            case "collect":
                return [result for _, result in await dispatch.collect(hooks, values)]
            case "exclusive":
                # Of an ancestor's inherited hook and the run's own, the run's own counts.
                return await hooks[-1].call(values) if hooks else None
            case "gate":
                verdicts = [verdict for _, verdict in await dispatch.gate(hooks, values)]
                return min(verdicts, key=lambda verdict: not isinstance(verdict, Deny), default=None)
            case "pipeline":
                await dispatch.pipeline(hooks, values, seam.parameters[-1])
                return values[seam.parameters[-1]]
            case "around":
                return await _AroundFunction(hooks, values.pop("call_next")).enter(values)
        await dispatch.notify(hooks, values)
        return None


class _AroundFunction(dispatch.Around):
    def __init__(self, hooks: Sequence[dispatch.Hook], function: Callable[..., Awaitable[Any]]) -> None:
        super().__init__(hooks)
        self.function = function

    async def innermost(self, values: dispatch.Values) -> Any:
        return await self.function(**values)

    def inward(self, hook: dispatch.Hook, values: dispatch.Values, /, **changes: Any) -> dispatch.Values:
        return values | changes
