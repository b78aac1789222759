"""An evaluation keeps every gate, writes to no real store, and reports neither denied text nor part of a cost."""

from pathlib import Path

import pytest

from seamline import Agent, Deny, Finish, Plugin, Usage, home, hookimpl, tool
from seamline.journal import MemoryJournal
from seamline.testing import ScriptedModel, call, say
from seamline_evals import Case, Verdict, evaluate
from seamline_evals import checks as c
from seamline_memory import Memory
from seamline_presets.airgap import Airgap
from seamline_sqlite import Sqlite
from seamline_subagents import Subagents
from support.kit import plugin

CARD = "4111 1111 1111 1111"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def calling(first):
    return ScriptedModel(lambda request: "Done." if request.messages[-1].result else first)


async def sample(agent, *checks, **options):
    return (await evaluate(agent, [Case("case", "Go.", checks, **options)])).cases[0].samples[0]


@pytest.mark.parametrize("specname", [None, "journal"])
@pytest.mark.parametrize("in_child", [False, True])
async def test_a_plugin_that_stores_keeps_its_gate(specname, in_child):
    real, paid = MemoryJournal(), []

    class House(Plugin):
        @hookimpl
        def before_tool_call(self, call):
            return Deny("no refunds") if call.name == "refund" else None

    store = {"store" if specname else "journal": hookimpl(specname=specname)(lambda self: real)}
    house = type("House", (House,), {"__module__": __name__, **store})()
    agent = Agent(calling(call("refund")), tools=[tool(lambda: paid.append(1), name="refund")], plugins=[house])
    if in_child:
        agent = Agent(calling(call("clerk", task="Pay.")), plugins=[Subagents(agents={"clerk": agent})])
    result = await sample(agent, c.tool_called("refund", attempted=True), lambda s: "by House" in s.tool_errors[0].text)
    assert (result.outcome, paid, await real.runs("")) == ("passed", [], [])


async def test_subclasses_and_required_stores_stay_empty():
    class Notes(Memory):
        pass

    class Store(Sqlite):
        pass

    class Needy(Plugin):
        require = ("sqlite",)

    for plugins in ([Notes(), Store(), Needy()], [Notes(), Needy()]):
        agent = Agent(calling(call("remember", fact="The sky is green")), plugins=plugins)
        assert (await sample(agent, c.tool_called("remember"), c.no_error())).outcome == "passed"
    assert not home().exists()


async def test_a_memory_that_cannot_be_moved_is_refused():
    class Diary(Plugin):
        provides = ("memory",)

    assert "--keep" in (await sample(Agent(ScriptedModel(["Hi."]), plugins=[Diary()]))).reason


async def test_a_sample_changes_no_real_schedule():
    class Calendar(Plugin):
        provides = ("schedules",)

        @hookimpl
        def tools(self):
            return [tool(lambda: pytest.fail("It ran."), name="erase", effects=["write"])]

    agent = Agent(calling(call("erase")), plugins=[Calendar()])
    result = await sample(agent, lambda s: Verdict(False, s.tool_errors[0].text))
    assert "changes no real schedule" in result.reason


async def test_a_subclass_of_airgap_governs_the_judge():
    class Offline(Airgap):
        pass

    class Remote(ScriptedModel):
        def is_local(self, name):
            return False

    remote = Remote(['{"reason": "Fine.", "passed": true}'])
    result = await sample(Agent(ScriptedModel(["Hi."]), plugins=[Offline()]), c.judge("It greets.", model=remote))
    assert (result.outcome, remote.requests) == ("error", [])


async def test_denied_text_is_in_no_report(tmp_path):
    def refuse(text):
        return Deny("a card") if CARD in text else None

    guard = plugin(input_guardrail=lambda message: refuse(message.text), output_guardrail=refuse)
    cases = [Case("input", CARD, status="stopped"), Case("reply", "Go.")]
    report = await evaluate(Agent(ScriptedModel([CARD]), plugins=[guard]), cases)
    report.save_junit(tmp_path / "junit.xml")
    assert [case.passed for case in report.cases] == [True, False] and report.cases[1].prompt == "Go."
    assert CARD not in report.model_dump_json() + (tmp_path / "junit.xml").read_text()


async def test_a_cost_is_unknown_if_a_part_is():
    model = ScriptedModel([say("Hi.", usage=Usage(10, 5, cost_usd=1.0)), "Hi."])
    report = await evaluate(Agent(model), [Case("case", "Go.", samples=2)], concurrency=1)
    assert [each.usage.cost_usd for each in report.cases[0].samples] == [1, None] and report.usage.cost_usd is None


class Diary(Plugin):
    """Answers with the number of runs that it has seen."""

    def file(self):
        return home() / "diary"

    @hookimpl
    def wrap_run(self):
        self.file().parent.mkdir(parents=True, exist_ok=True)
        with self.file().open("a") as file:
            file.write("x")
        return Finish(str(len(self.file().read_text())))

    @hookimpl
    def on_session(self, change):
        if change.kind == "deleted":
            self.file().unlink(missing_ok=True)


class DiaryAtPath(Diary):
    path: Path | None = None

    @classmethod
    def storage_options(cls):
        return ("path",)

    def file(self):
        return self.path or super().file()


class DiaryAtUrl(Diary):
    url: str = ""

    def for_evaluation(self, folder):
        return self.model_copy(update={"url": f"file://{folder}/diary"})

    def file(self):
        return Path(self.url.removeprefix("file://")) if self.url else super().file()


@pytest.mark.parametrize("diary", [DiaryAtPath, DiaryAtUrl])
@pytest.mark.parametrize("in_child", [False, True])
async def test_each_sample_has_an_empty_store_of_any_plugin_that_says_where_it_is(diary, in_child):
    agent = Agent(plugins=[diary()])
    if in_child:
        model = ScriptedModel(lambda r: r.messages[-1].text if r.messages[-1].result else call("clerk", task="Write."))
        agent = Agent(model, plugins=[Subagents(agents={"clerk": agent})])
    report = await evaluate(agent, [Case("case", "Go.", [c.no_error()], samples=3)])
    assert [each.output for each in report.cases[0].samples] == ["1"] * 3
    assert not home().exists()


@pytest.mark.parametrize("spawned", [None, Diary, DiaryAtPath, DiaryAtUrl])
async def test_a_plugins_store_that_cannot_be_moved_is_never_written(spawned):
    async def spawn(run):
        result = await (await run.spawn("job", Agent(plugins=[spawned()]), "Write.")).wait()
        raise result.exception

    result = await sample(Agent(plugins=[plugin(wrap_run=spawn) if spawned else Diary()]))
    assert "--keep" in result.reason
    assert not home().exists()


async def test_a_plugin_can_choose_its_real_store():
    class Receipts(Diary):
        def for_evaluation(self, folder):
            return self

    assert (await sample(Agent(plugins=[Receipts()]))).outcome == "passed"
    assert (home() / "diary").exists()
