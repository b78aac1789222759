"""The `__init__` of a record's class, compiled when it is first used. Most programs never make most kinds of record."""

from __future__ import annotations

import sys
from dataclasses import MISSING, fields
from typing import Any


class LazyConstructor:
    """Stands in a class as its `__init__`, and puts the real one there when it is looked up."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __get__(self, instance: object, owner: type) -> Any:
        constructor = _compile(self._cls)
        self._cls.__init__ = constructor
        return constructor.__get__(instance, owner)


def _compile(cls: Any) -> Any:
    """A constructor like a frozen dataclass's. It fills `__dict__` directly, which takes half the time."""
    positional: list[str] = []
    keywords: list[str] = []
    body = ["__values__ = self.__dict__"]
    for field in fields(cls):
        name = parameter = value = field.name
        if field.default is not MISSING or field.default_factory is not MISSING:
            parameter = f"{name}=__fields__['{name}'].default"
        if field.default_factory is not MISSING:
            value = f"__fields__['{name}'].default_factory() if {name} is MISSING else {name}"
        parameters = keywords if field.kw_only else positional
        parameters.append(parameter)
        body.append(f"__values__['{name}'] = {value}")
    if keywords:
        keywords.insert(0, "*")
    if hasattr(cls, "__post_init__"):
        body.append("self.__post_init__()")
    # With the names of the class's module, `typing.get_type_hints` can read the constructor's annotations.
    module = vars(sys.modules.get(cls.__module__, sys))
    namespace = {**module, "__fields__": cls.__dataclass_fields__, "MISSING": MISSING}
    exec(f"def __init__({', '.join(['self', *positional, *keywords])}): {'; '.join(body)}", namespace)
    constructor = namespace["__init__"]
    constructor.__qualname__ = f"{cls.__qualname__}.__init__"
    constructor.__annotations__ = {field.name: field.type for field in fields(cls)}
    return constructor
