"""What `on_session` hooks are told."""

from __future__ import annotations

from typing import Literal

from seamline._values.records import Record


class SessionChange(Record):
    """A session's beginning or end. A fork names its `source`, and a deletion the sessions of its `children`.

    `user` owns the session, and is empty if nobody does.
    """

    kind: Literal["created", "forked", "deleted"]
    tenant: str
    session_id: str
    source: str | None = None
    children: tuple[str, ...] = ()
    user: str = ""
