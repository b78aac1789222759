from typing import ClassVar

import pytest
from pydantic import SecretStr

from seamline import Agent, Ask, ConfigError, Deny, Plugin, hookimpl, hookspec, tool
from seamline.testing import ScriptedModel, call
from support.kit import entries, plugin, results


def order(*plugins, seam="turn_end"):
    return [name for name in Agent(plugins=plugins).wiring.filling(seam) if name != "agent"]


def placed(name, before=(), after=(), **options):
    def turn_end(self): ...

    return type(name, (Plugin,), {"before": before, "after": after, "turn_end": hookimpl(**options)(turn_end)})()


def test_there_are_twenty_two_seams_in_six_modes():
    seams = Agent().describe()["seams"]
    assert (len(seams), len({seam["mode"] for seam in seams})) == (22, 6)


def test_hooks_run_in_list_order_unless_moved():
    a, b = placed("A"), placed("B")
    assert (order(a, b), order(b, a)) == (["A", "B"], ["B", "A"])
    last, first = [placed(n, trylast=True) for n in ("L1", "L2")], [placed(n, tryfirst=True) for n in ("F1", "F2")]
    assert order(*last, a, *first) == ["F1", "F2", "A", "L1", "L2"]
    assert order(placed("Inner", after=("B", "absent")), a, b, placed("Outer", before=("B",))) == [
        "Outer",
        "B",
        "Inner",
        "A",
    ]


def test_an_ordering_loop_is_named():
    with pytest.raises(ConfigError, match="A -> B -> A"):
        order(placed("A", after=("B",)), placed("B", after=("A",)))


class Limit(Plugin):
    cents: int = 0

    @hookimpl(when=lambda self: self.cents)
    def before_tool_call(self, call=None):
        return Deny(f"{self.cents} for {call.name}")


async def test_equal_plugins_both_run_and_get_parameters_that_have_defaults():
    agent = Agent(
        ScriptedModel([call("f"), "ok"]), tools=[tool(lambda: 1, name="f")], plugins=[Limit(cents=5), Limit(cents=5)]
    )
    assert results(await agent.run("go"))[0].text == "Denied by Limit: 5 for f\nDenied by Limit#2: 5 for f"


def test_an_option_switches_a_hook_off():
    assert order(Limit(), seam="before_tool_call") == []


class Unmarked(Plugin):
    def before_tool_call(self): ...


class Yields(Plugin):
    @hookimpl
    async def lifespan(self):
        yield


@pytest.mark.parametrize(
    ("plugins", "message"),
    [
        (
            [plugin(before_tool_cal=lambda: None)],
            "'Probe' has a hook 'before_tool_cal'.*Did you mean 'before_tool_call'",
        ),
        ([plugin(turn_end=lambda turns: None)], "takes 'turns'.*Did you mean 'turn'"),
        (
            [plugin("A", compact=lambda: None), plugin("B", compact=lambda: None)],
            "'A' and 'B' both use the seam 'compact'",
        ),
        (
            [plugin(n, tools=lambda: [tool(lambda: 1, name="read")]) for n in "AB"],
            "'A' and 'B' both provide the tool 'read'",
        ),
        ([Unmarked()], "Mark it with @hookimpl"),
        ([Yields()], "yields in 'lifespan'"),
        (["workspce"], "Did you mean 'workspace'"),
        ([object()], "is not a plugin"),
    ],
)
async def test_mistakes_are_named_before_any_model_call(plugins, message):
    model = ScriptedModel(["ok"])
    with pytest.raises(ConfigError, match=message):
        await Agent(model, plugins=plugins).run("go")
    assert model.requests == []


def test_a_misspelt_option_in_python_is_named():
    with pytest.raises(ConfigError, match=r"no option 'cnets'.*Did you mean 'cents'"):
        Limit(cnets=1)


def test_required_plugins_and_the_models_own_are_enabled_and_a_clone_keeps_them():
    agent = Agent("openai:m")
    assert list(agent.plugins) == ["agent", "http", "retry", "attachments", "openai"]
    assert agent.clone(model="openai:other").plugins["http"] is agent.plugins["http"]
    with pytest.raises(ConfigError, match="Did you mean 'openai'"):
        Agent("opnai:m")
    with pytest.raises(AttributeError, match="clone"):
        agent.model = "other"


class ShopSeams:
    @hookspec("collect")
    def offers(self, run): ...
    @hookspec("exclusive")
    def till(self): ...
    @hookspec("gate")
    def may_sell(self, item): ...
    @hookspec("pipeline")
    def price(self, item, cents): ...
    @hookspec("around")
    def wrap_sale(self, cents, call_next): ...
    @hookspec("notify")
    def sold(self, item): ...


class Shop(Plugin):
    seams: ClassVar = ShopSeams

    @hookimpl
    async def wrap_run(self, run):
        from seamline import Finish

        async def sell(cents):
            return f"sold for {cents}"

        await run.seams.sold(item="tea")
        return Finish(
            [
                await run.seams.offers(),
                await run.seams.till(),
                (await run.seams.may_sell(item="tea")).reason,
                await run.seams.price(item="tea", cents=100),
                await run.seams.wrap_sale(cents=100, call_next=sell),
            ]
        )


async def test_a_plugin_declares_seams_in_every_mode():
    halves = {"price": lambda cents: cents // 2, "wrap_sale": lambda cents, call_next: call_next(cents=cents - 1)}
    first = plugin("A", offers=lambda run: run.id, may_sell=lambda: Ask("ask"), sold=lambda: 1 / 0, **halves)
    second = plugin("B", offers=lambda: None, may_sell=lambda: Deny("deny"), till=lambda: "B's", **halves)
    agent = Agent(plugins=[first, Shop(), second])
    assert (await agent.run("go", run_id="r")).output == [["r"], "B's", "deny", 25, "sold for 98"]
    assert order(first, Shop(), second, seam="price") == ["A", "B"]


def test_an_optional_hook_needs_no_seam():
    class Fills(Plugin):
        @hookimpl(optional=True)
        def offers(self): ...

    assert (order(Fills()), order(Fills(), Shop(), seam="offers")) == ([], ["Fills"])


async def test_secret_options_are_never_recorded_or_described():
    class Client(Plugin):
        pin: SecretStr
        api_key: str
        headers: dict[str, str]
        url: str
        max_tokens: int = 5

    client = Client(
        pin="hunter1", api_key="hunter2", headers={"Authorization": "hunter3"}, url="db://me:hunter4@host/x"
    )
    agent = Agent(ScriptedModel(["ok"]), plugins=[client])
    written = repr([await entries(agent, await agent.run("go")), agent.describe()])
    assert "hunter" not in written
    assert "'max_tokens': 5" in written


def test_describe_opens_nothing_unless_asked_and_survives_instructions_that_need_deps():
    opened = []
    server = plugin(lifespan=lambda call_next: opened.append(1) or call_next())
    agent = Agent(ScriptedModel([]), instructions=lambda run: run.deps.name, plugins=[server])
    assert "AttributeError" in agent.describe()["instructions"][0]["error"]
    assert opened == []
    agent.describe(connect=True)
    assert opened == [1]


async def test_a_plugins_method_can_be_a_tool():
    class Greeter(Plugin):
        word: str = "hello"

        @tool(effects=[])
        def greet(self, name: str):
            return f"{self.word} {name}"

        @hookimpl
        def tools(self):
            return [self.greet]

    agent = Agent(ScriptedModel([call("greet", name="you"), "ok"]), plugins=[Greeter(word="hi")])
    assert results(await agent.run("go"))[0].text == "hi you"
