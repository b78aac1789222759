"""The seams through which plugins take part in erasing and exporting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from seamline import Agent, Plugin, SessionChange, hookspec


class ErasureSeams:
    """Mark these hooks `optional=True`. They are called whether or not the agent enables `sessions`."""

    @hookspec("collect")
    def erase_user(self, agent: Agent[Any], tenant: str, user: str | None) -> None:
        """Erase what you keep about a user outside their sessions.

        If `user` is None, erase what you keep for the whole tenant. Runs while the lifespans are open, once before the
        user's sessions are deleted and once after. If it raises, the erasure is reported as incomplete, and can be
        retried.
        """

    @hookspec("collect")
    def export_user(self, agent: Agent[Any], tenant: str, user: str) -> Any:
        """Return what you keep about a user, as JSON values or None. If it raises, the export fails."""

    @hookspec("collect")
    def erase_sessions(self, agent: Agent[Any], changes: Sequence[SessionChange]) -> None:
        """Erase many sessions of one tenant at once.

        This is an optimisation, for when erasing each session alone would mean reading all your data each time.
        `on_session` is still called afterwards with each of the same objects, even if this hook raises.
        """


class DeclaresErasure(Plugin):
    """Joins an agent for as long as its hooks on these seams are being called."""

    seams: ClassVar[type | None] = ErasureSeams
