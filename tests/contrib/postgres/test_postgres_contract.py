import pytest

from seamline import Agent
from seamline.testing.journal import JournalContract
from seamline_postgres import Postgres, PostgresJournal
from seamline_schedules.testing import ScheduleStoreContract


class TestPostgresJournal(JournalContract):
    @pytest.fixture
    def anyio_backend(self):
        """The other files use asyncio."""
        return "trio"

    @pytest.fixture
    async def journal(self, place):
        async with PostgresJournal(**place, pool_size=2) as journal:
            yield journal

    @pytest.fixture
    async def peer(self, place):
        async with PostgresJournal(**place, pool_size=2) as peer:
            yield peer


class TestPostgresSchedules(ScheduleStoreContract):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    async def store(self, place):
        async with Agent(plugins=["schedules", Postgres(**place)]) as agent:
            yield await agent.seams.schedule_store(agent=agent)

    @pytest.fixture
    async def peer(self, place):
        async with Agent(plugins=["schedules", Postgres(**place)]) as agent:
            yield await agent.seams.schedule_store(agent=agent)
