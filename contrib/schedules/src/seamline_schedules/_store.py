"""The interface of a store of schedules."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Protocol

from seamline import Agent, SeamlineError, hookspec
from seamline_schedules._schedule import Schedule


class ScheduleStoreError(SeamlineError):
    """The store cannot be read or written."""


class ScheduleStore(ABC):
    """Keeps `Schedule.to_json()` by tenant and id. Each method is one durable act among all processes.

    Failures are ScheduleStoreError. `seamline_schedules.testing.ScheduleStoreContract` tests the rest.
    """

    @abstractmethod
    async def add(self, schedule: Schedule, limit: int) -> bool:
        """Store it, unless its tenant and agent have `limit` schedules with a `next_at`, which gives False.

        If the tenant has the id already, change nothing and give True.
        """

    @abstractmethod
    async def get(self, tenant: str, schedule_id: str) -> Schedule | None: ...

    @abstractmethod
    async def list(self, tenant: str, agent: str | None = None) -> Sequence[Schedule]:
        """The tenant's schedules for one agent or for all, in any order."""

    @abstractmethod
    async def due(self, agent: str, now: datetime) -> Sequence[Schedule]:
        """The agent's schedules, of every tenant, whose `wake_at` is `now` or earlier, the earliest first."""

    @abstractmethod
    async def replace(self, schedule: Schedule) -> bool:
        """Store it if the stored one's `revision` is one less. False if that is not so, or if none is stored."""

    @abstractmethod
    async def delete(self, tenant: str, schedule_id: str) -> None:
        """Harmless if there is none."""


class StoreSeams(Protocol):
    @hookspec("exclusive")
    def schedule_store(self, agent: Agent[Any]) -> ScheduleStore | None:
        """Return the store of schedules, or None to use a SQLite file under SEAMLINE_HOME.

        Runs while the lifespans are open, for each command, tool call and scheduler. `agent` has only the plugins that
        supply the store and the journal. Mark the hook `optional=True`, since it is used whether or not `schedules` is
        enabled.
        """
