import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from seamline import Agent, RunFailed, Usage, home
from seamline.testing import ScriptedModel
from seamline_budget import Budget, Charge, Reservation, SqliteLedger
from support.forked import kernel
from support.kit import plugin

FIXTURE = Path(__file__).with_name("ledger-format-1.sql")
PRICES = {"*": {"input": 0, "output": 1000}}
SPENDER = """
import sys, anyio
from seamline import Agent, ModelInfo, Usage
from seamline.testing import ScriptedModel
from seamline_budget import Budget

async def reply(request):
    if sys.argv[1] == "hang":
        print("holding", flush=True)
        await anyio.sleep_forever()
    await anyio.sleep(0.01)
    return "Hi."

model = ScriptedModel(reply, usage=Usage(1, 50), info=ModelInfo(max_output_tokens=50))
budget = Budget(max_day_usd=2, prices={"*": {"input": 0, "output": 1000}}, reservation_seconds=float(sys.argv[2]))
agent = Agent(model, plugins=[budget])
print("ready", flush=True)
sys.stdin.readline()
while agent.run_sync("Go.").status == "completed":
    pass
print(len(model.requests), "genai_prices" in sys.modules)
"""
CRASHING = """
import os
from seamline import Agent, Plugin, Run, hookimpl, tool
from seamline.testing import ScriptedModel, call

def refund() -> int:
    with open("refunds", "a") as file:
        file.write("x")
    return os._exit(9) if (size := os.path.getsize("refunds")) == 2 else size

@tool(replay="idempotent")
async def delegate(run: Run) -> str:
    child = await run.spawn("child", Agent(ScriptedModel(lambda _: call("refund")), tools=[refund]), "Go.")
    return (await child.wait()).status

class Fake(Plugin):
    @hookimpl
    def models(self):
        return {"fake": ScriptedModel([call("delegate")])}
"""


def spender(*arguments):
    command = [sys.executable, "-c", SPENDER, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def release(processes):
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * len(processes)
    for process in processes:
        print(file=process.stdin, flush=True)


def load_fixture(more=""):
    home().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(home() / "ledger.db")) as db:
        db.executescript(FIXTURE.read_text() + more)
    return home() / "ledger.db"


def agent(*plugins, **options):
    return Agent(
        ScriptedModel(lambda _: "Hi.", usage=Usage(1, 90)), plugins=[Budget(prices=PRICES, **options), *plugins]
    )


def test_racing_processes_spend_exactly_the_days_limit():
    release(processes := [spender("spend", "60") for _ in range(4)])
    outputs = [process.communicate(timeout=90)[0].split() for process in processes]
    assert sum(int(requests) for requests, _ in outputs) == 40
    assert {imported for _, imported in outputs} == {"False"}
    assert sum(charge.usage.cost_usd for charge in anyio.run(SqliteLedger().charges, "")) == pytest.approx(2)
    assert (home() / "ledger.db").stat().st_mode & 0o777 == 0o600


def test_a_reservation_lasts_while_its_process_lives_and_no_longer():
    with spender("hang", "1") as process:
        try:
            release([process])
            assert process.stdout.readline() == "holding\n"
            assert agent(max_day_usd=2, max_seconds=1.5).run_sync("Go.").usage.requests == 0
        finally:
            process.kill()
    assert agent(max_day_usd=2, max_seconds=30).run_sync("Go.").output == "Hi."


async def test_sessions_and_tenants_have_their_own_totals():
    spend = agent(max_session_usd=0.1, max_tenant_usd=0.19)
    places = [("a", "1"), ("a", "1"), ("a", "2"), ("a", "3"), ("b", "1")]
    results = [await spend.run("Go.", tenant=tenant, session_id=session) for tenant, session in places]
    reasons = [result.stop_reason and result.stop_reason.split()[0] for result in results]
    assert reasons == [None, "max_session_usd", None, "max_tenant_usd", None]


async def test_an_earlier_day_counts_for_the_tenant_only():
    await SqliteLedger().settle([Charge("", "s", "2020-01-01", "m", Usage(cost_usd=5))])
    assert (await agent(max_day_usd=1).run("Go.")).status == "completed"
    assert (await agent(max_tenant_usd=1).run("Go.")).status == "stopped"


async def test_a_cancelled_run_releases_its_reservation():
    with anyio.CancelScope() as scope:

        async def reply(request):
            scope.cancel()
            await anyio.sleep_forever()

        await Agent(ScriptedModel(reply), plugins=[Budget(prices=PRICES, max_tenant_usd=1)]).run("Go.")
    assert (await SqliteLedger().reserve(Reservation("r", "", "s", "d", 1, 1, {"tenant": 1}, 9))).status == "granted"


@pytest.mark.parametrize(("damage", "error"), [("newer", "has format 2.*Upgrade"), ("junk", "not a database")])
async def test_a_ledger_that_cannot_be_used_is_untouched_and_fails_only_runs_that_rely_on_it(damage, error, caplog):
    path = load_fixture("PRAGMA user_version = 2;")
    if damage == "junk":
        shutil.copy(FIXTURE, path)
    before = path.read_bytes()
    assert (await agent().run("Go.")).output == "Hi."
    assert "Spending is not being recorded" in caplog.text
    with pytest.raises(RunFailed, match=error) as failure:
        await agent(max_day_usd=1).run("Go.")
    assert (failure.value.result.usage.requests, path.read_bytes()) == (0, before)


async def test_a_plugin_can_give_another_ledger(tmp_path):
    other = SqliteLedger(tmp_path / "other.db")
    await agent(plugin(spending_ledger=lambda: other), max_day_usd=1).run("Go.")
    assert [charge.usage.cost_usd for charge in await other.charges("")] == [0.09]
    assert not (home() / "ledger.db").exists()


def test_usage_reports_a_first_format_ledger_by_model_session_and_day(tmp_path):
    load_fixture()
    report = kernel("usage", "--json", cwd=tmp_path).json
    assert [(row["model"], row["cost_usd"]) for row in report["models"]] == [("openai:a", 0.75), ("acme:b", None)]
    assert [(row["session"], row["requests"]) for row in report["sessions"]] == [("one", 3), ("two", 1)]
    assert [(row["day"], row["known_usd"]) for row in report["days"]] == [("2026-01-02", 0.25), ("2026-01-01", 0.5)]
    table = kernel("usage", "--since", "2026-01-02", cwd=tmp_path).stdout
    assert table.splitlines()[-1].split() == ["Total", "2", "1,100", "0", "110", "$0.2500", "+", "unknown"]


def test_the_command_in_a_stop_reason_goes_on_and_json_carries_the_cost(tmp_path):
    (tmp_path / "shop.py").write_text(
        "from seamline import Plugin, hookimpl\nfrom seamline.testing import ScriptedModel\n"
        "class Fake(Plugin):\n    @hookimpl\n    def models(self): return {'fake': ScriptedModel(['Hi.'])}\n"
    )
    (file := tmp_path / "a.toml").write_text('model = "fake:x"\n[plugins.sqlite]\n[plugins."shop:Fake"]\n')
    prices = 'budget.prices={"fake:x" = {input = 0, output = 1000}}'
    stopped = kernel(
        "run", "-f", file, "--set", "budget.max_usd=0.001", "--set", prices, "-p", "budget", "--json", "Go."
    )
    assert stopped.returncode == 4
    command = stopped.json["stop_reason"].partition("kernel ")[2].replace("=N", "=1").split()
    assert kernel(*command, "--json", cwd=tmp_path).json["usage"]["cost_usd"] == 0.005


def test_a_childs_calls_stay_counted_after_a_crash(tmp_path):
    (tmp_path / "shop.py").write_text(CRASHING)
    (file := tmp_path / "a.toml").write_text(
        'model = "fake:x"\ntools = ["shop:delegate"]\n[plugins.sqlite]\n[plugins."shop:Fake"]\n'
        "[plugins.budget]\nmax_tool_calls = 4\n"
    )
    assert kernel("run", "-f", file, "--run-id", "r", "Go.", cwd=tmp_path).returncode == 9
    assert kernel("resume", "r", "--json", cwd=tmp_path).json["stop_reason"].startswith("max_tool_calls (4)")
    assert (tmp_path / "refunds").read_text() == "xxx"


DYING_IN_A_GATE = """
import os
from seamline import Agent, ModelInfo, Plugin, Run, Usage, hookimpl, tool
from seamline.testing import ScriptedModel, call

def spend(request):
    with open("requests", "a") as file:
        file.write("x")
    return call("refund")

def refund() -> None: ...

paid = ScriptedModel(spend, usage=Usage(1, 1000), info=ModelInfo(max_output_tokens=1000))

@tool(replay="idempotent")
async def delegate(run: Run) -> str:
    return (await (await run.spawn("child", Agent(paid, tools=[refund]), "Go.")).wait()).status

class Fake(Plugin):
    @hookimpl
    def models(self):
        return {"paid": paid, "free": ScriptedModel([call("delegate")], usage=Usage(1, 0))}

    @hookimpl
    def before_tool_call(self, call):
        if call.name == "refund":
            os._exit(9)
"""


@pytest.mark.parametrize("model", ["paid:x", "free:x"], ids=["own reply", "a child's reply"])
def test_a_reply_stays_paid_for_when_the_process_dies_in_a_gate(model, tmp_path):
    (tmp_path / "shop.py").write_text(DYING_IN_A_GATE)
    (file := tmp_path / "a.toml").write_text(
        f'model = "{model}"\ntools = ["shop:delegate", "shop:refund"]\n[plugins.sqlite]\n[plugins."shop:Fake"]\n'
        '[plugins.budget]\nmax_usd = 2\nprices = {"*" = {input = 0, output = 1000}}\n'
    )
    assert kernel("run", "-f", file, "--run-id", "r", "Go.", cwd=tmp_path).returncode == 9
    for _ in range(3):
        kernel("resume", "r", cwd=tmp_path)
    (tmp_path / "shop.py").write_text(DYING_IN_A_GATE.replace("os._exit(9)", "pass"))
    result = kernel("resume", "r", "--json", cwd=tmp_path).json
    assert result["stop_reason"].startswith("max_usd (2)")
    assert result["usage"]["cost_usd"] == len((tmp_path / "requests").read_text()) == 2


DYING_IN_A_REQUEST = DYING_IN_A_GATE.replace('return call("refund")', "os._exit(9)")


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        ("paid:x", "max_usd = 2"),
        ("free:x", "max_usd = 2"),
        ("paid:x", "max_tokens = 2000"),
        ("paid:x", "max_day_usd = 2"),
    ],
)
def test_a_request_that_its_process_does_not_survive_counts_against_the_limit(model, limit, tmp_path):
    (tmp_path / "shop.py").write_text(DYING_IN_A_REQUEST)
    (file := tmp_path / "a.toml").write_text(
        f'model = "{model}"\ntools = ["shop:delegate"]\n[plugins.sqlite]\n[plugins."shop:Fake"]\n'
        f'[plugins.budget]\n{limit}\nreservation_seconds = 0.1\nprices = {{"*" = {{input = 0, output = 1000}}}}\n'
    )
    start = ("run", "-f", file, "Go.")
    again = start if "day" in limit else ("resume", "r")  # the ledger needs no resume to know
    assert kernel(*start, "--run-id", "r", cwd=tmp_path).returncode == 9
    assert kernel(*again, cwd=tmp_path).returncode == 9
    result = kernel(*again, "--json", cwd=tmp_path).json
    assert result["stop_reason"].startswith(limit.partition(" ")[0])
    assert (tmp_path / "requests").read_text() == "xx"
    if again != start:
        assert result["usage"]["cost_usd"] is None
