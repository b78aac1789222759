"""Reads values out of a server's JSON, which may hold anything in any place."""

from typing import Any


def count(counts: dict[str, Any], name: str) -> int:
    value = counts.get(name)
    return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else 0


def one_or_many(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""
