"""The seams and roles that a plugin may name without requiring the plugins that have them."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property

from seamline import ConfigError, Plugin, SeamInfo, roles_of, seams_of
from seamline.cli import installed
from seamline_devkit._installed import load, plugin_class


class Neighbours:
    """The installed plugins, and those in the checked one's module. They are imported only when first needed."""

    def __init__(self, checked: type[Plugin]) -> None:
        self._checked = checked

    @cached_property
    def _classes(self) -> list[type[Plugin]]:
        module = sys.modules.get(self._checked.__module__)
        classes = [value for value in vars(module).values() if isinstance(value, type)] if module else []
        for name in installed("plugins"):
            with suppress(ConfigError):  # a broken neighbour is not this plugin's fault
                classes.append(plugin_class(name))
        return [cls for cls in classes if issubclass(cls, Plugin) and cls is not self._checked]

    @cached_property
    def seams(self) -> dict[str, SeamInfo]:
        declared = [cls.seams for cls in self._classes if cls.seams]
        for name in installed("seams"):  # those of a front end, which is no plugin
            with suppress(ConfigError):
                declared.append(load("seams", name))
        return {seam.name: seam for specs in declared for seam in seams_of(specs)}

    @cached_property
    def roles(self) -> set[str]:
        return {"agent", "output", "loop", *installed("plugins")}.union(*map(roles_of, self._classes))


def looks_misspelt(name: str, known: Iterable[str]) -> bool:
    """An unknown name may belong to a plugin that is not installed, so only a near miss is a mistake."""
    return bool(get_close_matches(name.lower().removeprefix("seamline-"), [each.lower() for each in known], 1, 0.8))
