"""Cron, interval and one-off runs of an agent, each occurrence run once."""

from seamline_schedules._plugin import Scheduling
from seamline_schedules._schedule import Occurrence, Schedule
from seamline_schedules._scheduler import Scheduler
from seamline_schedules._schedules import Schedules, UnknownSchedule
from seamline_schedules._sqlite import SqliteScheduleStore
from seamline_schedules._store import ScheduleStore, ScheduleStoreError

__all__ = [
    "Occurrence",
    "Schedule",
    "ScheduleStore",
    "ScheduleStoreError",
    "Scheduler",
    "Schedules",
    "Scheduling",
    "SqliteScheduleStore",
    "UnknownSchedule",
]
