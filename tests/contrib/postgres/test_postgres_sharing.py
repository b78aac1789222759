"""Spending and schedules, as two machines see them."""

from functools import partial

import anyio
import pytest

from seamline import Agent, Usage, gather
from seamline.testing import ScriptedModel
from seamline_budget import Budget, Charge, Reservation
from seamline_devkit.testing import check_plugin
from seamline_postgres import Postgres
from support.forked import kernel


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def ledgers(place):
    one, two = (Agent(plugins=["budget", Postgres(**place)]) for _ in range(2))
    async with one, two:
        yield [await agent.seams.spending_ledger(agent=agent) for agent in (one, two)]


def wanted(name, scope="day", *, tenant="t", session="s", day="2030-01-01", seconds=60):
    return Reservation(name, tenant, session, day, 1, 1, {scope: 3}, seconds)


def spent(usd, session="s", day="2030-01-01"):
    return Charge("t", session, day, "m\0", Usage(10, 5).replace(requests=1, cost_usd=usd))


async def test_racing_reservations_never_pass_the_limit(ledgers):
    grants = await gather([partial(ledgers[n % 2].reserve, wanted(str(n))) for n in range(20)])
    assert sorted(grant.status for grant in grants) == ["busy"] * 17 + ["granted"] * 3
    held = [str(n) for n, grant in enumerate(grants) if grant.usd]
    await ledgers[0].settle([spent(1), spent(1)], held)
    assert (await ledgers[1].reserve(wanted("last"))).status == "granted"
    await ledgers[1].settle([spent(1)], ["last"])
    assert await ledgers[0].reserve(wanted("more")) == ("refused", 0, "day", 3)


async def test_each_scope_counts_its_own_and_sums_are_exact(ledgers):
    await gather([partial(ledgers[n % 2].settle, [spent(0.1), spent(0, "u", "2030-01-02")]) for n in range(30)])
    first, second = await ledgers[0].charges("t")
    assert (first.model, first.usage.cost_usd, first.usage.input_tokens) == ("m\0", 3, 300)
    assert await ledgers[0].charges("t", since="2030-01-02") == [second]
    for scope, other in [("session", {"session": "x"}), ("day", {"day": "x"}), ("tenant", {"tenant": "x"})]:
        assert (await ledgers[1].reserve(wanted("a", scope))).status == "refused"
        assert (await ledgers[1].reserve(wanted("a", scope, **other))).status == "granted"


async def test_a_hold_lapses_unless_it_is_renewed(ledgers):
    await ledgers[0].renew(wanted("dead", seconds=0.01), 3)
    await anyio.sleep(0.02)
    assert (await ledgers[1].reserve(wanted("a"))).status == "granted"
    await ledgers[0].renew(wanted("dead"), 2)
    assert (await ledgers[1].reserve(wanted("b"))).status == "busy"


def test_the_commands_of_one_machine_see_what_another_did(place, tmp_path):
    budget = Budget(prices={"*": {"input": 1, "output": 1}}, max_day_usd=5)
    Agent(ScriptedModel(["Hello."]), plugins=[Postgres(**place), budget]).run_sync("Hi.")
    options = "".join(f'{name} = "{value}"\n' for name, value in place.items())
    (file := tmp_path / "shop.toml").write_text(f'name = "shop"\n[plugins.budget]\n[plugins.postgres]\n{options}')
    one, two = (partial(kernel, SEAMLINE_HOME=str(tmp_path / name)) for name in ("one", "two"))
    assert one("usage", "--json", "-f", file).json["total"]["cost_usd"] == 0.000015
    created = one("schedules", "create", "--every", "1h", "Report.", "-f", file)
    assert created.returncode == 0, created.stderr
    assert [row["prompt"] for row in two("schedules", "list", "--json", "-f", file).json["schedules"]] == ["Report."]
    assert not list(tmp_path.rglob("*.db"))


def test_it_passes_every_check(place):
    assert set(check_plugin("postgres", options=place).to_json()["checks"].values()) == {"passed"}
