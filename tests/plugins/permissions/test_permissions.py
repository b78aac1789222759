import pytest

from seamline import Agent, Answer, Ask, ConfigError, Deny, Run, RunFailed, tool
from seamline.testing import ScriptedModel, call
from seamline_permissions import Match, Permissions, Rule
from support.chat_server import ChatServer, calls, says
from support.commands import kernel
from support.kit import approve, plugin, results

ALWAYS = Answer(True, always=True)


def having(effects, name="act", **options):
    return tool(lambda: "ran", name=name, effects=effects, **options)


@tool(effects=["write"])
def refund(order: str, cents: int | None = None, force: bool = False) -> str:
    return "ran"


@tool(effects=["execute"])
def shell(command: str) -> str:
    return "ran"


@tool(effects=["write"])
def save(path: str | list[str], options: dict | None = None) -> str:
    return "ran"


TOOLS = [refund, shell, save]


def agent_for(*script, tools=TOOLS, others=(), **options):
    return Agent(ScriptedModel([*script, "Done."]), tools=tools, plugins=[Permissions(**options), *others])


async def outcome(made, **options):
    result = await agent_for(made, **options).run("Go.")
    if result.status == "paused":
        return "ask"
    text = results(result)[0].text
    assert text == "ran" or text.startswith("Denied by"), text
    return "allow" if text == "ran" else "deny"


def approver(*answers):
    def ask(question):
        ask.questions.append(question)
        return answers[min(len(ask.questions), len(answers)) - 1]

    ask.questions = []
    return ask


def delegating(child):
    @tool(effects=())
    async def delegate(run: Run) -> str:
        result = await (await run.spawn("child", child, "Go.")).wait()
        return results(result)[0].text

    return delegate


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        ((), "allow allow allow allow"),
        (["read"], "allow allow allow allow"),
        (["read", "write"], "ask allow deny allow"),
        (["write", "execute"], "ask ask deny allow"),
        (["read", "network"], "ask ask deny allow"),
        (None, "ask ask deny allow"),
    ],
)
async def test_modes_decide_from_effects(effects, expected):
    modes = ["default", "accept_edits", "plan", "bypass"]
    assert [await outcome(call("act"), tools=[having(effects)], mode=mode) for mode in modes] == expected.split()


async def test_deny_beats_ask_beats_allow_and_plan_is_not_lifted():
    made = call("refund", order="A1")
    assert await outcome(made, allow=["ref*"]) == "allow"
    assert await outcome(made, allow=["ref*"], ask=["refund"], mode="bypass") == "ask"
    assert await outcome(made, allow=["ref*"], ask=["refund"], deny=["*"], mode="bypass") == "deny"
    assert await outcome(made, allow=["refund"], ask=["refund"], mode="plan") == "deny"


async def test_a_tool_off_the_allow_list_is_denied_but_not_hidden():
    model = ScriptedModel([call("shell", command="ls"), "Done."])
    result = await Agent(model, tools=TOOLS, plugins=[Permissions(only=["refund"], allow=["shell"])]).run("Go.")
    assert results(result)[0].text == "Denied by permissions: shell is not among the allowed tools: refund"
    assert [spec.name for spec in model.requests[1].tools] == ["refund", "shell", "save"]
    assert await outcome(call("refund", order="A"), only=["refund"]) == "ask"
    assert await outcome(call("refund", order="A"), only=[], mode="bypass") == "deny"


@pytest.mark.parametrize("name", ["atc", "atc*"])
async def test_a_misspelt_name_in_effects_fails_the_run_before_its_first_request(name):
    model = ScriptedModel([call("act"), "Done."])
    agent = Agent(model, tools=[having(["read"])], plugins=[Permissions(effects={name: ["write"]})])
    with pytest.raises(ConfigError, match=r"in effects matches no tool.*optional = true"):
        await agent.run("Go.")
    assert not model.requests


async def test_optional_effects_may_name_a_missing_tool_and_apply_to_one_that_is_there():
    effects = {name: {"effects": ["write"], "optional": True} for name in ("act", "later")}
    assert await outcome(call("act"), tools=[having(["read"])], effects=effects) == "ask"


async def test_effects_can_be_given_but_a_wildcard_overrides_no_declaration():
    assert await outcome(call("act"), tools=[having(None)], effects={"a*": ["read"]}) == "allow"
    assert await outcome(call("act"), tools=[having(["write"])], effects={"a*": ["read"]}) == "ask"
    assert await outcome(call("act"), tools=[having(["network"])], effects={"act": ["read"]}, mode="plan") == "allow"


@pytest.mark.parametrize(
    ("name", "conditions", "arguments", "allows", "denies"),
    [
        ("refund", {"cents": {"max": 500}}, {"order": "A", "cents": 500}, True, True),
        ("refund", {"cents": Match(max=500)}, {"order": "A", "cents": 501}, False, False),
        ("refund", {"cents": {"min": 500}}, {"order": "A"}, False, True),
        ("refund", {"cents": "5*"}, {"order": "A", "cents": 7}, False, True),
        ("refund", {"order": ["A*", "B?"], "force": False}, {"order": "B1"}, True, True),
        ("refund", {"order": "A*", "force": True}, {"order": "A1"}, False, False),
        ("refund", {"order": "[A]"}, {"order": "A"}, False, False),
        ("refund", {"order": {"regex": r"A\d+"}}, {"order": "A12"}, True, True),
        ("refund", {"order": {"regex": r"A\d+"}}, {"order": "A12\n"}, False, False),
        ("refund", {"order": {"regex": "(a+)+b"}}, {"order": "a" * 50_000}, False, False),
        ("refund", {"order": "*a*a*a*a*a*a*b"}, {"order": "a" * 50_000}, False, False),
        ("shell", {"command": "git *"}, {"command": "git log a..b"}, True, True),
        ("shell", {"command": "git *"}, {"command": "git log; echo x"}, False, True),
        ("shell", {"command": "git *"}, {"command": "git log $(echo x)"}, False, True),
        ("shell", {"command": "git *"}, {"command": "git log\necho x"}, False, True),
        ("save", {"path": "docs/*"}, {"path": "docs/../app.py"}, False, True),
        ("save", {"path": "docs/*"}, {"path": "./x/../docs/a"}, False, True),
        ("save", {"path": "docs/*"}, {"path": ["docs/a", "app.py"]}, False, True),
        ("save", {"path": "docs/*"}, {"path": ["docs/a", "docs/b"]}, True, True),
        ("save", {"options.mode": "w"}, {"path": "a", "options": {"mode": "w"}}, True, True),
        ("save", {"options.mdoe": "w"}, {"path": "a", "options": {"mode": "w"}}, False, True),
        ("*", {"path": "*.env"}, {"command": "ls"}, False, False),
    ],
)
async def test_allow_rules_read_narrowly_and_deny_rules_widely(name, conditions, arguments, allows, denies):
    made, rule = call(name.replace("*", "shell"), **arguments), {"tool": name, "arguments": conditions}
    assert await outcome(made, allow=[rule]) == ("allow" if allows else "ask")
    assert await outcome(made, deny=[rule], mode="bypass") == ("deny" if denies else "allow")


async def test_a_predicate_decides_and_a_broken_one_denies():
    async def small(call):
        return call.arguments["cents"] < 10

    rules = [Rule(tool="refund", when=small)]
    made = [call("refund", order="A", cents=cents) for cents in (1, 10, None)]
    assert [await outcome(one, allow=rules) for one in made] == ["allow", "ask", "deny"]
    assert await outcome(made[0], deny=[Rule(tool="refund", when=lambda call: None)], mode="bypass") == "deny"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"deny": ["refnud"]}, "Did you mean 'refund'"),
        ({"ask": ["shel_*"]}, "matches no tool"),
        ({"deny": [{"tool": "refund", "arguments": {"cent": 1}}]}, "Did you mean 'cents'"),
        ({"deny": [{"tool": "*", "arguments": {"pth": "a"}}]}, "Did you mean 'path'"),
        ({"deny": [{"tool": "refund", "when": "no_such_module:check"}]}, "Cannot import"),
    ],
)
async def test_a_misspelt_rule_is_an_error_before_any_request(options, words):
    model = ScriptedModel([])
    with pytest.raises((ConfigError, RunFailed), match=words):
        await Agent(model, tools=TOOLS, plugins=[Permissions(mode="bypass", **options)]).run("Go.")
    assert not model.requests


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("shell(git *)", "can match no tool"),
        ({"tool": "shell", "argument": {}}, "arguments"),
        ({"tool": "shell", "arguments": {"command": {"regexp": "a"}}}, "'regex'"),
        ({"tool": "shell", "arguments": {"command": {"regex": "("}}}, "not valid"),
        ({"tool": "shell", "arguments": {"command": []}}, "at least 1"),
        ({"tool": "refund", "arguments": {"cents": {"min": 2, "max": 1}}}, "min is above max"),
    ],
)
def test_a_malformed_rule_is_refused(rule, words):
    with pytest.raises(ConfigError, match=words):
        Permissions(deny=[rule])


@pytest.mark.parametrize("options", [{"mode": "bypass"}, {"unattended": "allow"}, {"allow": ["*"]}])
async def test_the_questions_and_denials_of_others_stand(options):
    asks, denies = plugin(before_tool_call=lambda: Ask("sure?")), plugin(before_tool_call=lambda: Deny("no"))
    assert await outcome(call("act"), tools=[having(None, needs_approval=True)], **options) == "ask"
    assert await outcome(call("act"), tools=[having(None)], others=[asks], **options) == "ask"
    assert await outcome(call("act"), tools=[having(None)], others=[denies], **options) == "deny"


async def test_what_a_question_becomes_with_nobody_there():
    choices = ["pause", "deny", "allow", "allow_all"]
    for needs, expected in ((False, "ask deny allow allow"), (True, "ask deny ask allow")):
        tools = [having(None, needs_approval=needs)]
        assert [await outcome(call("act"), tools=tools, unattended=c) for c in choices] == expected.split()
    asks = plugin(input_guardrail=lambda: Ask("sure?"))
    assert await outcome(call("act"), others=[asks], unattended="allow_all") == "ask"


async def test_an_approver_is_asked_whatever_unattended_says():
    result = await agent_for(call("shell", command="ls"), unattended="allow").run("Go.", approver=approver(False))
    assert results(result)[0].text.startswith("Denied by approver")


async def test_always_lasts_for_the_session_and_covers_the_same_turn():
    one, two = call("refund", order="A"), call("refund", order="B")
    agent, ask = agent_for([one, two], "Done.", two, "Done.", two), approver(ALWAYS)
    first = await agent.run("Go.", approver=ask)
    assert [question.offer for question in ask.questions] == ["every call of refund"]
    assert [r.text for r in results(await agent.run("Again.", session_id=first.session_id))][-1] == "ran"
    assert (await agent.run("Elsewhere.")).status == "paused"


async def test_always_on_resume_is_remembered_and_a_plain_yes_is_not():
    agent = agent_for(*[call("refund", order=order) for order in "ABC"])
    result = await agent.run("Go.")
    result = await agent.resume(result.run_id, approve(result))
    result = await agent.resume(result.run_id, {result.questions[0].id: ALWAYS})
    assert [r.text for r in results(result)] == ["ran"] * 3


async def test_always_covers_one_command_and_lifts_no_other_rule():
    script = [call("shell", command=command) for command in ("ls", "ls", "pwd")]
    script += [call("refund", order="A", cents=cents) for cents in (1, 2, 900)]
    ask, large = approver(ALWAYS), Rule(tool="refund", arguments={"cents": Match(min=500)})
    await agent_for(*script, ask=[large]).run("Go.", approver=ask)
    assert [q.arguments.get("command") or q.arguments["cents"] for q in ask.questions] == ["ls", "pwd", 1, 900]


@pytest.mark.parametrize(("remember", "answer", "asked"), [("call", ALWAYS, 2), ("never", True, 3)])
async def test_less_can_be_remembered(remember, answer, asked):
    ask = approver(answer)
    await agent_for(*[call("refund", order=o) for o in "AAB"], remember=remember).run("Go.", approver=ask)
    assert (len(ask.questions), bool(ask.questions[0].offer)) == (asked, remember != "never")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mode": "plan"}, "plan mode"),
        ({"deny": [{"tool": "refund", "optional": True, "reason": "no refunds"}]}, "no refunds"),
        ({"unattended": "deny"}, "nobody is there"),
        ({"unattended": "allow"}, "ran"),
    ],
)
async def test_children_are_held_to_their_parents_permissions(options, expected):
    child = agent_for(call("refund", order="A"), mode="bypass", unattended="allow_all")
    result = await agent_for(call("delegate"), tools=[delegating(child)], **options).run("Go.")
    assert expected in results(result)[0].text


async def test_always_given_in_one_child_holds_for_the_next():
    child, ask = Agent(ScriptedModel([call("refund", order="A"), "Done."] * 2), tools=TOOLS), approver(ALWAYS)
    result = await agent_for(call("delegate"), call("delegate"), tools=[delegating(child)]).run("Go.", approver=ask)
    assert ([r.text for r in results(result)], len(ask.questions)) == (["ran", "ran"], 1)


def test_an_agent_file_and_approve_always_across_processes(tmp_path):
    (tmp_path / "shop.py").write_text(
        "def refund(cents: int):\n    return f'sent {cents}'\n"
        "def large(call):\n    return call.arguments['cents'] > 99\n"
    )
    (file := tmp_path / "agent.toml").write_text(
        'model = "openai:fake"\ntools = ["shop:refund"]\n[plugins.sqlite]\n[plugins.permissions]\n'
        'deny = [{tool = "refund", when = "shop:large", reason = "too large"}]\n'
    )
    with ChatServer(*[calls(("refund", {"cents": cents})) for cents in (1, 2, 100)], says("Done.")) as server:
        paused = kernel("run", "-f", file, "--json", "Go.", OPENAI_BASE_URL=server.base_url)
        assert paused.returncode == 3, paused.stderr
        done = kernel("approve", "-f", file, paused.json["run_id"], "--always", OPENAI_BASE_URL=server.base_url)
    assert done.returncode == 0, done.stderr
    told = [message["content"] for message in server.bodies[-1]["messages"] if message["role"] == "tool"]
    assert told[:2] == ["sent 1", "sent 2"] and "too large" in told[2]
