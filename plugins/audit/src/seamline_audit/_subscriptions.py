"""Handing events to the functions whose patterns match their names."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from seamline import events

NAMES = sorted(
    kind.type
    for kind in vars(events).values()
    if isinstance(kind, type) and issubclass(kind, events.Event) and kind not in (events.Event, events.ArgumentsDelta)
)
logger = logging.getLogger("seamline.audit")


def check_pattern(pattern: str) -> None:
    if "." not in pattern and not any(fnmatchcase(name, pattern) for name in NAMES):
        raise ValueError(f"'{pattern}' matches no event. The names are {', '.join(NAMES)} and PLUGIN.NAME")


async def publish(subscribers: Mapping[str, Callable[[Any], object]], event: events.Event) -> None:
    names = [event.type, f"{event.plugin}.{event.name}"] if isinstance(event, events.Notice) else [event.type]
    for pattern, function in subscribers.items():
        if any(fnmatchcase(name, pattern) for name in names):
            try:
                if inspect.isawaitable(given := function(event)):
                    await given
            except Exception as error:
                logger.warning("audit: the subscriber to '%s' raised %s.", pattern, type(error).__name__, exc_info=True)
