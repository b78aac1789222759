"""Calling hooks, in each of the six modes. pluggy cannot await, so this does."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from seamline._values.errors import JournalError, Paused, PluginError, SeamlineError, Stopped, explain
from seamline._values.verdicts import Ask, Deny

log = logging.getLogger("seamline")
Values = dict[str, Any]


class Clock:
    """Elapsed time by plugin. A wrapper is not charged for what it wraps."""

    def __init__(self) -> None:
        self.running, self.seconds = False, defaultdict[str, float](float)

    def excusing(self, plugin: str, call_next: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        async def excused(*args: Any, **kwargs: Any) -> Any:
            began = perf_counter()
            try:
                return await call_next(*args, **kwargs)
            finally:
                self.seconds[plugin] -= perf_counter() - began

        return excused


@dataclass(frozen=True, slots=True)
class Hook:
    """An implementation. Bound to a run, it has its plugin's `run` and the `depth` of the run that enabled it."""

    plugin: str
    seam: str
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    inherit: bool | str
    run: Any = None
    depth: int = 0
    clock: Clock | None = None

    def __call__(self, values: Values) -> Any:
        arguments = {}
        for name in self.parameters:
            arguments[name] = self.run if name == "run" else values[name]
        return self.function(**arguments)

    async def call(self, values: Values, expected: Any = object) -> Any:
        if clock := self.clock if self.clock and self.clock.running else None:
            began = perf_counter()
            if "call_next" in values:
                values = {**values, "call_next": clock.excusing(self.plugin, values["call_next"])}
        try:
            result = self(values)
            if result is not None and hasattr(result, "__await__"):
                result = await result
        except Exception as error:
            self.blame(error)
            raise
        finally:
            if clock:
                clock.seconds[self.plugin] += perf_counter() - began
        if result is not None and not isinstance(result, expected):
            raise self.misbehaved(result)
        return result

    def blame(self, error: Exception) -> None:
        """Notes the innermost hook that a foreign exception came through, and leaves its type for wrappers to catch."""
        if not isinstance(error, SeamlineError) and not hasattr(error, "__notes__"):
            error.add_note(f"in {self.seam} of plugin '{self.plugin}'")

    def misbehaved(self, result: object) -> PluginError:
        return PluginError(
            f"Plugin '{self.plugin}' returned {result!r:.80} from {self.seam}. See that seam's contract."
        )


async def collect(hooks: Sequence[Hook], values: Values, expected: Any = object) -> list[tuple[Hook, Any]]:
    """Also serves an exclusive seam, which has at most one hook."""
    return [(hook, result) for hook in hooks if (result := await hook.call(values, expected)) is not None]


async def gate(hooks: Sequence[Hook], values: Values) -> list[tuple[Hook, Deny | Ask]]:
    objections: list[tuple[Hook, Deny | Ask]] = []
    for hook in hooks:
        try:
            if (verdict := await hook.call(values, (Deny, Ask))) is not None:
                objections.append((hook, verdict))
        except JournalError:
            raise
        except Exception as error:
            log.warning("The gate of plugin '%s' failed, which denies: %s", hook.plugin, explain(error), exc_info=True)
            objections.append((hook, Deny(f"the check failed ({explain(error)})")))
    return objections


async def pipeline(hooks: Sequence[Hook], values: Values, name: str, expected: Any = object) -> list[tuple[str, Any]]:
    """Leaves the last value in `values[name]`, and gives each plugin's change."""
    changes = []
    for hook in hooks:
        if (result := await hook.call(values, expected)) is not None:
            values[name] = result
            changes.append((hook.plugin, result))
    return changes


async def around(
    hooks: Sequence[Hook],
    values: Values,
    innermost: Callable[[Values], Awaitable[Any]],
    descend: Callable[..., Values],
    expected: Any = object,
    settle: Callable[[Awaitable[Any]], Awaitable[Any]] = lambda inner: inner,
) -> Any:
    """`descend(hook, values, *arguments of call_next)` gives the values for the next layer in."""
    if not hooks:
        return await innermost(values)
    hook = hooks[0]

    def call_next(*args: Any, **kwargs: Any) -> Awaitable[Any]:
        return settle(around(hooks[1:], descend(hook, values, *args, **kwargs), innermost, descend, expected, settle))

    result = await hook.call({**values, "call_next": call_next})
    if not isinstance(result, expected):
        raise hook.misbehaved(result)
    return result


async def notify(hooks: Sequence[Hook], values: Values) -> None:
    for hook in hooks:
        try:
            await hook.call(values)
        except (Paused, Stopped):
            pass  # a stop is also a flag, which the loop will see
        except Exception as error:
            log.warning("%s", explain(error), exc_info=True)
