"""HTML in which a string is text unless `tag` made it."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from seamline.cli import printable


class Markup(str):
    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def _render(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return escape(printable(content))
    return "".join([_render(item) for item in content or ()])


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """`name` may carry classes, as in "p.note". An attribute that is None or False is left out."""
    name, *classes = name.split(".")
    given = {"class": " ".join(classes) or None, **attributes}
    listed = "".join(
        f' {key.replace("_", "-")}="{escape(printable(str(value)))}"'
        for key, value in given.items()
        if value is not None and value is not False
    )
    return Markup(f"<{name}{listed}>" + ("" if name == "meta" else f"{_render(content)}</{name}>"))
