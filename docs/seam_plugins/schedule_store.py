from seamline import Plugin, hookimpl
from seamline_schedules import SqliteScheduleStore


class ProjectSchedules(Plugin):
    """Keep the schedules in the agent's folder."""

    @hookimpl(optional=True)
    def schedule_store(self, agent):
        return SqliteScheduleStore(agent.folder / "schedules.db")
