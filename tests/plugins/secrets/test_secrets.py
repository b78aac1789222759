import base64
import html
import json
import os
import shlex
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from pydantic import HttpUrl, SecretStr

from seamline import Agent, ConfigError, Finish, PolicyChanged, Run, tool
from seamline.testing import ScriptedModel, call, say
from seamline_secrets import Secret, Secrets
from support.chat_server import ChatServer, calls, says
from support.commands import kernel
from support.kit import approve, drain, entries, plugin, results

VALUE = "tok_9fQ2xLmV7rTzK4"
AWKWARD = "p@ss 'w\"/ö\\r&d<+>?~~~😀"
KEY = "__secret_api__"


def vault(value=VALUE, tools=("send",), pass_through=(), **options):
    return Secrets(vault={"api": Secret(value=value, tools=tools, **options)}, pass_through=pass_through)


@pytest.fixture
def got():
    return []


@pytest.fixture
def send(got):
    def send(token: str = "", url: str = "", extra: dict | None = None) -> str:
        got.append(extra or token)
        return f"sent {token}"

    return send


def once(secrets, function, **arguments):
    model = ScriptedModel([call(function.__name__, **arguments), say("Done.")])
    return results(Agent(model, tools=[function], plugins=[secrets]).run_sync("Go."))[0]


def shown(text, secrets):
    def read():
        return text

    return once(secrets, read).text


def test_it_is_found_through_its_entry_point():
    assert isinstance(Agent(ScriptedModel([]), plugins=["secrets"]).plugins["secrets"], Secrets)


async def test_only_the_tool_sees_the_value(got):
    def send(run: Run, token: str):
        got.append(token)
        run.progress(f"using {token}")
        run.record("used", token)
        raise RuntimeError(f"rejected {token}")

    seen = []

    async def watch(call, call_next):
        seen.append(result := await call_next())
        return result

    def read():
        return f"API={VALUE}"

    probe = plugin(before_tool_call=lambda call: seen.append(call), wrap_tool_call=watch)
    model = ScriptedModel([call("send", token=f"Bearer {KEY}"), call("read"), say("Done.")])
    agent = Agent(model, tools=[send, read], plugins=[vault(), probe])
    async with agent.stream("Go.") as stream:
        events = await drain(stream)

    assert got == [f"Bearer {VALUE}"]
    for record in (seen, events, await entries(agent, events[-1].result), [list(r.messages) for r in model.requests]):
        assert KEY in repr(record) and VALUE not in repr(record)
    assert VALUE not in repr(agent.describe()) + repr(agent.plugins) + agent.plugins["secrets"].model_dump_json()


def test_nested_and_typed_arguments_are_filled(send, got):
    def typed(token: SecretStr, url: HttpUrl):
        got.append((token.get_secret_value(), str(url)))

    once(vault(), send, extra={"headers": [{"key": KEY}]})
    once(vault(tools=["typed"]), typed, token=KEY, url="https://api.test/")
    once(vault(tools=["typed"], hosts=["api.test"]), typed, token="none", url=f"https://api.test/?k={KEY}")
    assert got == [
        {"headers": [{"key": VALUE}]},
        (VALUE, "https://api.test/"),
        ("none", f"https://api.test/?k={VALUE}"),
    ]


def test_a_tool_that_is_not_listed_does_not_run_and_the_model_learns_why(send, got):
    result = once(vault(tools=["deploy"]), send, extra={KEY: 1})
    assert result.is_error and f"send cannot use {KEY}: it is only for deploy" in result.text
    assert "no tool may have it" in once(vault(tools=[]), send, token=KEY).text
    assert got == []


def test_a_pass_through_tool_gets_the_placeholder_itself(send, got):
    once(vault(tools=["deploy"], pass_through=["send"]), send, token=KEY)
    assert got == [KEY]


def test_a_misspelt_placeholder_is_refused_only_where_a_secret_could_be_meant(send, got):
    assert f"send may use {KEY}" in once(vault(), send, token="__secret_apy__").text
    once(vault(tools=["deploy"]), send, token="__secret_key__ = 1")
    assert got == ["__secret_key__ = 1"]


def test_a_secret_can_be_tied_to_arguments(send, got):
    assert "in the argument token" in once(vault(arguments=["token"]), send, token=KEY, url=KEY).text
    once(vault(arguments=["token"]), send, token=KEY)
    assert got == [VALUE]


@pytest.mark.parametrize(
    ("url", "filled"),
    [
        ("https://api.test/x", True),
        ("HTTPS://API.test:443?q", True),
        ("https://a.b.corp.test", True),
        ("http://dev.test:8000/", True),
        ("http://api.test/", False),
        ("https://api.test:444/", False),
        ("https://api.test.other.test/", False),
        ("https://api.test@other.test/", False),
        ("https://api.test\\@other.test/", False),
        ("https://other.test/#https://api.test/", False),
        ("https://api.test/ https://other.test/", False),
        ("https://api.test/\nhttps://other.test/", False),
        ("https://notcorp.test/", False),
        (f"https://{KEY}.corp.test/", False),
        ("", False),
    ],
)
def test_a_secret_can_be_tied_to_hosts(send, got, url, filled):
    result = once(vault(hosts=["api.test", "*.corp.test", "http://dev.test:8000"]), send, token=KEY, url=url)
    assert got == [VALUE] * filled
    assert filled or "when url is at https://api.test or" in result.text


SPELLINGS = {
    "plain": str,
    "lower case": str.lower,
    "url": quote,
    "form": quote_plus,
    "url twice": lambda text: quote(quote(text)),
    "json": lambda text: json.dumps(text)[1:-1],
    "json with slashes": lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    "repr": lambda text: repr(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "html": html.escape,
    "shell": lambda text: shlex.quote(text).strip("'"),
    "hex": lambda text: text.encode().hex(),
    "spaced hex": lambda text: text.encode().hex(" ").upper(),
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "base64url": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
}


@pytest.mark.parametrize("value", [VALUE, AWKWARD], ids=["token", "awkward"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_value_from_any_tool_is_masked_in_common_encodings(value, spelling):
    assert shown(f"a [{SPELLINGS[spelling](value)}] z", vault(value)) == f"a [{KEY}] z"


@pytest.mark.parametrize("before", [48, 49, 50])
def test_a_value_is_masked_inside_longer_wrapped_base64(before):
    text = shown(base64.encodebytes(b"x" * before + VALUE.encode() + b"tail").decode(), vault())
    head, tail = text.split(KEY)
    assert len(head) <= before * 4 // 3 + 1 and len(tail.strip()) <= 9


def test_the_lines_of_a_key_are_masked_one_by_one():
    lines = ["-----BEGIN KEY-----", "MIIEvQIBADANBgkqhkiG9w0B", "AQEFAASCBKcwggSjAgEAAoIB", "-----END KEY-----"]
    numbered = "\n".join(f"{number}\t{line}" for number, line in enumerate(lines))
    assert shown(numbered, vault("\n".join(lines) + "\n")) == f"0\t{lines[0]}\n1\t{KEY}\n2\t{KEY}\n3\t{lines[3]}"


def test_a_value_that_holds_another_is_masked_whole():
    whole = f"db://admin:{VALUE}@inner/x"
    for tools in ([], ["read"]):
        both = Secrets(vault={"api": Secret(value=VALUE, tools=tools), "db": Secret(value=whole)})
        assert shown(f"{whole} {VALUE}", both) == f"__secret_db__ {KEY}"


def test_a_placeholder_is_not_masked_again():
    assert shown(f"{KEY} secret", vault("secret")) == f"{KEY} {KEY}"


def test_a_tools_final_output_is_masked():
    def finish():
        return Finish({"pin": 73519046, "note": ["is 73519046"]})

    agent = Agent(ScriptedModel([call("finish")]), tools=[finish], plugins=[vault("73519046")])
    assert agent.run_sync("Go.").output == {"pin": KEY, "note": [f"is {KEY}"]}


@pytest.mark.parametrize("children", [False, True])
async def test_a_childs_results_are_masked_and_it_gets_values_only_if_they_are_shared(send, got, children):
    def read():
        return VALUE.encode().hex()

    inner = ScriptedModel([call("read"), call("send", token=KEY), say("Done.")])

    async def delegate(run: Run):
        return (await (await run.spawn("child", Agent(inner, tools=[read, send]), "Go.")).wait()).output

    await Agent(
        ScriptedModel([call("delegate"), say("Done.")]), tools=[delegate], plugins=[vault(children=children)]
    ).run("Go.")

    first, second = results(inner.requests[-1])
    assert first.text == KEY
    assert (KEY in inner.requests[0].instructions) == children
    assert got == [VALUE] * children
    assert second.text == f"sent {KEY}" if children else "not shared with child agents" in second.text


def test_a_listed_tool_cannot_hand_the_value_to_another(send, got):
    async def relay(run: Run, token: str):
        return await run.call_tool("on", tool(send), {"token": token})

    assert f"send cannot use {KEY}" in once(vault(tools=["relay"]), relay, token=KEY).text
    assert got == []


def test_rotating_a_value_is_no_policy_change_but_widening_its_use_is(send, got):
    model = ScriptedModel([call("send", token=KEY), say("Done."), say("Again.")])
    agent = Agent(model, tools=[tool(send, needs_approval=True)], plugins=[vault(description="The shop")])
    paused = agent.run_sync("Go.")
    assert paused.questions[0].arguments["token"] == KEY

    wider = agent.clone(plugins=[vault(description="The shop", tools=["send", "shell"])])
    with pytest.raises(PolicyChanged, match="shell"):
        wider.resume_sync(paused.run_id, approve(paused))
    rotated = agent.clone(plugins=[vault("a-new-value", description="The shop")])
    rotated.resume_sync(paused.run_id, approve(paused))
    rotated.run_sync("More.", session_id=paused.session_id)

    assert got == ["a-new-value"]
    (instructions,) = {request.instructions for request in model.requests}
    assert f"- {KEY} (The shop): only for send" in instructions


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("api", {"value": "q7z"}, "under 6 characters"),
        ("api", {"value": VALUE * 1000}, "over 16,000"),
        ("api", {"value": VALUE, "tool": ["send"]}, "tools"),
        ("api", {"value": VALUE, "tools": ["git__*"]}, "in full"),
        ("api", {"value": VALUE, "hosts": ["api.test/v1"]}, "no path"),
        ("api", {"value": VALUE, "hosts": []}, "at least 1"),
        ("a b", {"value": VALUE}, "letters and digits"),
    ],
)
def test_bad_options_are_explained_without_the_value(name, options, problem):
    with pytest.raises(ConfigError, match=problem) as raised:
        Secrets(vault={name: options})
    assert options["value"] not in str(raised.value)


@pytest.mark.parametrize("source", ["environment", "flag"])
def test_no_value_reaches_the_database_the_output_or_the_provider(tmp_path, source):
    (tmp_path / "config.txt").write_text(f"token={VALUE}")
    (tmp_path / "shop.py").write_text(
        "from pathlib import Path\n"
        "def send(token: str):\n    Path('got').write_text(token)\n    raise ValueError(f'bad token {token}')\n"
        "def read():\n    raise OSError(Path('config.txt').read_text())\n"
    )
    (tmp_path / "agent.toml").write_text(
        'model = "openai:fake"\ntools = ["shop:send", "shop:read"]\n[plugins.sqlite]\n'
        '[plugins.secrets.vault.api]\nvalue = "${SHOP_TOKEN}"\ntools = ["send"]\n'
    )
    flags = ["--set", f"secrets.vault.api.value={VALUE}"] if source == "flag" else []
    with ChatServer(calls(("send", {"token": KEY}), ("read", {})), says("Done.")) as server:
        environment = {"OPENAI_BASE_URL": server.base_url, "OPENAI_API_KEY": "unused"}
        environment |= {} if flags else {"SHOP_TOKEN": VALUE}

        def command(*arguments):
            done = kernel(*arguments, "-f", "agent.toml", *flags, "--json", cwd=tmp_path, **environment)
            assert done.returncode == 0, done.stdout + done.stderr
            return done

        ran = command("run", "--debug", "Go.")
        outputs = [ran, command("describe"), command("runs", "inspect", ran.json["run_id"])]

    assert (tmp_path / "got").read_text() == VALUE
    stored = b"".join(path.read_bytes() for path in Path(os.environ["SEAMLINE_HOME"]).rglob("*") if path.is_file())
    printed = "".join(done.stdout + done.stderr for done in outputs).encode()
    for record in (stored, printed, b"".join(request.body for request in server.requests)):
        assert f"bad token {KEY}".encode() in record and f"token={KEY}".encode() in record
        assert VALUE.encode() not in record


async def test_a_value_that_the_user_pastes_becomes_its_placeholder():
    model = ScriptedModel(["Fine."])
    agent = Agent(model, plugins=[vault()])
    result = await agent.run(f"Is {VALUE} still good?")
    assert model.requests[0].messages[0].text == f"Is {KEY} still good?"
    assert VALUE not in repr(await entries(agent, result))
