"""The seams through which plugins take part in erasing and exporting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from seamline import Agent, Plugin, SessionChange, hookspec


class ErasureSeams:
    """Fill these with `optional=True`. They are called whether or not the agent enables `sessions`."""

    @hookspec("collect")
    def erase_user(self, agent: Agent[Any], tenant: str, user: str | None) -> None:
        """Erase what you keep about a user outside any session. With None for a user, erase all the tenant's.

        Runs inside the lifespans, before the user's sessions are deleted and again after. If it raises, the erasure is
        reported as incomplete, and can be repeated.
        """

    @hookspec("collect")
    def export_user(self, agent: Agent[Any], tenant: str, user: str) -> Any:
        """Give what you keep about a user, as JSON values or None. If it raises, the export fails."""

    @hookspec("collect")
    def erase_sessions(self, agent: Agent[Any], changes: Sequence[SessionChange]) -> None:
        """Erase many sessions of one tenant at once, where each alone would cost a pass over all your data.

        It is only a shortcut: `on_session` follows with each of these very objects, also if this raises.
        """


class DeclaresErasure(Plugin):
    """Joins an agent for as long as its hooks on these seams are being called."""

    seams: ClassVar[type | None] = ErasureSeams
