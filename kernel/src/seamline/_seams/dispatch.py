"""Calling hooks, in each of the six modes. pluggy cannot await, so this does."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from seamline._seams.markers import HookInfo
from seamline._values.errors import JournalError, Paused, PluginError, SeamlineError, Stopped, explain
from seamline._values.verdicts import Ask, Deny

log = logging.getLogger("seamline")
Values = dict[str, Any]
"""A seam's arguments, by name."""


class Clock:
    """The time spent in each plugin's hooks. It costs nothing until somebody sets it `running`."""

    def __init__(self) -> None:
        self.running = False
        self.seconds = defaultdict[str, float](float)

    async def charge(self, plugin: str, work: Awaitable[Any], sign: int = 1) -> Any:
        began = perf_counter()
        try:
            return await work
        finally:
            self.seconds[plugin] += sign * (perf_counter() - began)


@dataclass(slots=True, eq=False)  # not frozen, which would triple the cost of binding each hook to each run
class Hook:
    """One plugin's implementation of a seam.

    Once it is bound to a run, it has the `run` to pass, and the `depth` of the run whose agent enabled the plugin.
    """

    plugin: str
    info: HookInfo
    function: Callable[..., Any]
    run: Any = None
    depth: int = 0
    clock: Clock | None = None

    def call(self, values: Values, expected: Any = object) -> Awaitable[Any]:
        """Call it with those of the values that it takes. It must give None or an instance of `expected`."""
        clock = self.clock
        if not (clock and clock.running):
            return self._call(values, expected)
        call_next = values.get("call_next")
        if call_next:  # a wrapper is not charged for what it wraps
            values = values | {"call_next": lambda *args, **kw: clock.charge(self.plugin, call_next(*args, **kw), -1)}
        return clock.charge(self.plugin, self._call(values, expected))

    async def _call(self, values: Values, expected: Any) -> Any:
        arguments = {}
        for name in self.info.parameters:
            arguments[name] = self.run if name == "run" else values[name]
        try:
            result = self.function(**arguments)
            if result is not None and hasattr(result, "__await__"):
                result = await result
        except Exception as error:
            # Name the innermost hook that a foreign error came through, and leave its type for wrappers to catch.
            if not isinstance(error, SeamlineError) and not hasattr(error, "__notes__"):
                error.add_note(f"in {self.info.seam} of plugin '{self.plugin}'")
            raise
        if result is not None and not isinstance(result, expected):
            raise self.misbehaved(result)
        return result

    def misbehaved(self, result: object) -> PluginError:
        problem = f"Plugin '{self.plugin}' returned {result!r:.80} from {self.info.seam}."
        return PluginError(f"{problem} See that seam's contract for what it may return.")


class GateFailed(Deny):
    """The denial of a gate that raised, and so gave no verdict of its own."""

    error: Exception | None = None


async def collect(hooks: Sequence[Hook], values: Values, expected: Any = object) -> list[tuple[Hook, Any]]:
    """Each hook that gives something, with what it gives. This also serves an exclusive seam."""
    found = []
    for hook in hooks:
        result = await hook.call(values, expected)
        if result is not None:
            found.append((hook, result))
    return found


async def gate(hooks: Sequence[Hook], values: Values) -> list[tuple[Hook, Deny | Ask]]:
    """Each gate that objects, with its verdict."""
    objections: list[tuple[Hook, Deny | Ask]] = []
    for hook in hooks:
        try:
            verdict = await hook.call(values, (Deny, Ask))
        except JournalError:
            raise
        except Exception as error:
            log.warning("The gate of plugin '%s' failed, which denies: %s", hook.plugin, explain(error), exc_info=True)
            # A guardrail's error may quote the very text that must not be stored.
            cause = explain(error) if "call" in values else type(error).__name__
            verdict = GateFailed(f"the check failed ({cause})", error)
        if verdict is not None:
            objections.append((hook, verdict))
    return objections


async def pipeline(hooks: Sequence[Hook], values: Values, name: str, expected: Any = object) -> list[tuple[str, Any]]:
    """Each plugin that changes the value `name`, with its version. The last version is left in `values`."""
    changes = []
    for hook in hooks:
        result = await hook.call(values, expected)
        if result is not None:
            values[name] = result
            changes.append((hook.plugin, result))
    return changes


class Around:
    """One pass through the wrappers of a seam. A subclass says what is innermost, and what `call_next` takes."""

    expected: Any = object
    inward: Callable[..., Values]
    """A method `(hook, values, ARGUMENTS OF call_next)` that gives the values for the next layer in."""

    def __init__(self, hooks: Sequence[Hook]) -> None:
        self.hooks = hooks

    async def innermost(self, values: Values) -> Any:
        raise NotImplementedError

    def outward(self, hook: Hook, result: Any, received: list[Any]) -> Any:
        """What leaves a layer, given what its hook returned and all that the hook got from `call_next`."""
        return result

    async def enter(self, values: Values, layer: int = 0) -> Any:
        if layer == len(self.hooks):
            return await self.innermost(values)
        hook = self.hooks[layer]
        received = []

        async def call_next(*args: Any, **kwargs: Any) -> Any:
            inner = await self.enter(self.inward(hook, values, *args, **kwargs), layer + 1)
            received.append(inner)
            return inner

        result = await hook.call({**values, "call_next": call_next})
        if not isinstance(result, self.expected):
            raise hook.misbehaved(result)
        return self.outward(hook, result, received)


async def notify_all_or_raise(hooks: Sequence[Hook], values: Values) -> None:
    """Call every hook, and then raise if any failed."""
    failures = {}
    for hook in hooks:
        try:
            await hook.call(values)
        except Exception as error:
            failures[hook.plugin] = error
    if failures:
        listed = " ".join(f"Plugin '{plugin}' failed: {explain(error)}" for plugin, error in failures.items())
        raise PluginError(listed) from next(iter(failures.values()))


async def notify(hooks: Sequence[Hook], values: Values) -> None:
    for hook in hooks:
        try:
            await hook.call(values)
        except (Paused, Stopped):
            pass  # a stop is also a flag, which the loop will see
        except Exception as error:
            log.warning("%s", explain(error), exc_info=True)
