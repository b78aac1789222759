"""The ledger's totals for each user, and what it forgets."""

import pytest

from seamline import Agent, Usage
from seamline_budget import Charge, Reservation
from seamline_postgres import Postgres

DAY = "2030-01-01"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def wanted(key, user, scope, day=DAY):
    return Reservation(key, "t", key, day, 1, 1, {scope: 2}, 60, user)


@pytest.mark.parametrize("scope", ["user", "user_day"])
async def test_each_user_has_their_own_room_until_they_are_forgotten(place, scope):
    async with Agent(plugins=["budget", Postgres(**place)]) as agent:
        ledger = await agent.seams.spending_ledger(agent=agent)
        await ledger.settle(
            [Charge("t", session, DAY, "m", Usage(cost_usd=1), user=session) for session in ("a1", "b2")]
        )
        attempts = [("one", "a1"), ("two", "a1"), ("three", "b2")]
        statuses = [(await ledger.reserve(wanted(key, user, scope))).status for key, user in attempts]
        assert statuses == ["granted", "busy", "granted"]
        await ledger.settle([Charge("t", "a1", DAY, "m", Usage(cost_usd=1), user="a1")], ["one"])
        assert (await ledger.reserve(wanted("two", "a1", scope))).status == "refused"
        tomorrow = await ledger.reserve(wanted("next", "a1", scope, "2030-01-02"))
        assert tomorrow.status == ("refused" if scope == "user" else "granted")
        assert await ledger.user_spending("t", "a1") == {DAY: 2}

        await ledger.forget_user("t", "a1")
        assert [await ledger.user_spending("t", user) for user in ("a1", "b2")] == [{}, {DAY: 1}]
        await ledger.forget_user("t", None)
        assert await ledger.user_spending("t", "b2") == {}
        for session in ("a1", "b2"):
            await ledger.forget_session("t", session)
        assert [(row.session_id, row.usage.cost_usd) for row in await ledger.charges("t")] == [("(deleted)", 3)]
