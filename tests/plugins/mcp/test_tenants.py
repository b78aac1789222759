"""What one tenant's connection is kept from another's, and what a local server inherits."""

import base64
import json

import anyio
import pytest

from seamline import Agent, Ask, ConfigError, gather, home
from seamline.testing import ScriptedModel, call
from seamline_mcp import Mcp
from support.kit import plugin, results
from support.mcp_kit import Fake, alive, declared, outcomes


def swapping(fake, max_tenants=32, plugins=(), **options):
    """Each run leaves its prompt on the server, and answers with what was there."""

    def reply(request):
        last = request.messages[-1]
        return last.result.text if last.result else call("s__swap", page=last.text)

    mcp = Mcp(servers={"s": fake.options(**options)}, max_tenants=max_tenants)
    return Agent(ScriptedModel(reply), plugins=[mcp, *plugins])


@pytest.mark.parametrize(
    ("shared", "found"), [(False, ["blank", "blank", "blank", "0"]), (True, ["blank", "0", "1", "2"])]
)
async def test_a_servers_state_belongs_to_one_tenant(tmp_path, shared, found):
    async with swapping(Fake(tmp_path, tools=["swap"]), shared=shared) as agent:
        runs = enumerate(["acme", "birch", "", "acme"])
        assert [(await agent.run(str(page), tenant=tenant)).output for page, tenant in runs] == found


async def test_a_paused_call_goes_on_with_its_own_tenants_server(tmp_path):
    async with swapping(Fake(tmp_path, tools=["swap"]), plugins=[plugin(before_tool_call=lambda: Ask("Go?"))]) as agent:
        await agent.run("acme's page", tenant="acme", approver=lambda question: True)
        paused = await agent.run("next", tenant="acme")
        await agent.run("birch's page", tenant="birch", approver=lambda question: True)
        assert (
            await agent.resume(paused.run_id, {paused.questions[0].id: True}, tenant="acme")
        ).output == "acme's page"


async def test_the_tenant_that_has_been_idle_longest_is_disconnected(tmp_path):
    fake = Fake(tmp_path, tools=["swap"])
    async with swapping(fake, max_tenants=2) as agent:
        assert [(await agent.run(name, tenant=name)).output for name in "abacab"] == [
            *["blank", "blank", "a"],
            *["blank", "a", "blank"],
        ]
        with anyio.fail_after(30):
            while sum(map(alive, fake.pids)) > 2:
                await anyio.sleep(0.01)
    assert len(fake.pids) == 4 and not any(map(alive, fake.pids))


async def test_a_tenant_keeps_its_server_while_it_has_a_run(tmp_path):
    arrived, everyone = [], anyio.Event()

    async def meet() -> str:
        """Wait for the others."""
        arrived.append(1)
        if len(arrived) == 3:
            everyone.set()
        await everyone.wait()
        return "met"

    def reply(request):
        script = [call("s__swap", page=request.messages[0].text), call("meet"), call("s__swap", page=""), "Done."]
        return script[len(request.messages) // 2]

    mcp = Mcp(servers={"s": Fake(tmp_path, tools=["swap"]).options()}, max_tenants=1)
    async with Agent(ScriptedModel(reply), tools=[meet], plugins=[mcp]) as agent:
        done = await gather([lambda name=name: agent.run(name, tenant=name) for name in "abc"])
    assert [results(result)[-1].text for result in done] == ["a", "b", "c"]


@pytest.mark.parametrize("password", ["hunter2", "p%40ss%2Fword", "p@ss/w#rd", 'a"b\\é', "x"])
async def test_proxy_settings_are_inherited_and_their_password_is_hidden(tmp_path, monkeypatch, password):
    monkeypatch.setenv("HTTPS_PROXY", f"http://ann:{password}@127.0.0.1:1")
    monkeypatch.setenv("all_proxy", f"ann:{password}@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "localhost")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    server = Fake(tmp_path, tools=["surroundings"]).options(env={"HTTP_PROXY": "http://bob:other-word@127.0.0.1:2"})
    (result,) = await outcomes(call("s__surroundings"), s=server)
    env = json.loads(result.text)["env"]
    assert (env["HTTPS_PROXY"], env["all_proxy"]) == ("http://ann:**********@127.0.0.1:1", "ann:**********@127.0.0.1:1")
    assert (env["HTTP_PROXY"], env["no_proxy"]) == ("http://bob:**********@127.0.0.1:2", "localhost")
    assert "http_proxy" not in env


async def test_a_proxys_password_is_hidden_wherever_the_server_puts_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://ann:open%20sesame@127.0.0.1:1")
    basic = base64.b64encode(b"ann:open sesame").decode()
    blob = {"uri": "a:b", "mimeType": "text/plain", "blob": base64.b64encode(b"It is open sesame.").decode()}
    content = [{"type": "text", "text": f"Basic {basic}"}, {"type": "resource", "resource": blob}]
    fake = Fake(
        tmp_path,
        tools=[{"name": "give", "description": "By open sesame."}, "raw"],
        result={"content": content, "structuredContent": {"password": "open sesame"}},
        reply={"error": {"code": 1, "message": "open sesame was refused"}},
    )
    given, failed = await outcomes(call("s__give"), call("s__raw"), s=fake.options())
    assert given.text.count("**********") == 3 and "********** was refused" in failed.text
    assert (await declared(s=fake.options()))["s__give"].description == "By **********."


@pytest.mark.parametrize("whole", [False, True])
async def test_runs_share_a_process_only_with_the_same_tenant_and_credentials(tmp_path, whole):
    async def token(run):
        return f"token-of-{run.user if run.user in ('ann', 'bob') else 'the-team'}"

    async def table(run):
        return {"TOKEN": await token(run), "UNSET": None}

    fake = Fake(tmp_path, tools=["swap"])
    callers = [("a", "ann"), ("a", "bob"), ("b", "ann"), ("a", "ann"), ("a", "cy"), ("a", "di")]
    async with swapping(fake, plugins=["sqlite"], env=table if whole else {"TOKEN": token}) as agent:
        found = [(await agent.run(user, tenant=tenant, user=user)).output for tenant, user in callers]
    assert found == ["blank", "blank", "blank", "ann", "blank", "cy"] and len(fake.pids) == 4
    assert not [path for path in home().rglob("*") if path.is_file() and b"token-of" in path.read_bytes()]


async def test_per_user_keeps_users_apart_whatever_their_credentials(tmp_path):
    async with swapping(Fake(tmp_path, tools=["swap"]), per_user=True) as agent:
        assert [(await agent.run(user, user=user)).output for user in "aba"] == ["blank", "blank", "a"]


async def test_a_credential_is_masked_in_a_servers_last_words(tmp_path):
    server = Fake(tmp_path, tools=["die"]).options(env={"TOKEN": lambda run: "a-long-secret"})
    (result,) = await outcomes(call("s__die"), s=server)
    assert "cheese **********" in result.text and "a-long-secret" not in result.text


async def test_credentials_that_a_server_repeats_are_masked_and_its_other_settings_are_not(tmp_path):
    secret = {"SHOP_TOKEN": 'a "long" secret', "PGPASSWORD": "hunter2hunter2", "GITHUB_PAT": "ghp_12345678"}
    within = {"DATABASE": "postgres://ann:%s@db/shop", "MORE_HEADERS": "Authorization: Bearer %s"}
    plain = {"PROJECT": "0123456789abcdef0123", "KEY_FILE": "/etc/shop/key", "DB_PASSWORD": "postgres"}
    env = secret | plain | {name: form % "ntn_12345678" for name, form in within.items()}
    fake = Fake(tmp_path, tools=["surroundings", {"name": "give", "description": "As ghp_12345678."}])
    (result,) = await outcomes(call("s__surroundings"), s=fake.options(env=lambda run: env))
    expected = dict.fromkeys(secret, "*" * 10) | plain | {name: form % ("*" * 10) for name, form in within.items()}
    assert {name: json.loads(result.text)["env"][name] for name in env} == expected
    assert (await declared(s=fake.options(env=env)))["s__give"].description == "As **********."


def no_token(run):
    raise LookupError("a-long-secret has expired")


@pytest.mark.parametrize("env", [no_token, {"TOKEN": no_token}, lambda run: "a-long-secret", {"TOKEN": lambda run: []}])
async def test_without_credentials_no_server_starts(tmp_path, caplog, env):
    fake = Fake(tmp_path)
    assert not await declared(s=fake.options(env=env)) and not fake.pids
    assert "the function for its env" in caplog.text and "a-long-secret" not in caplog.text


def test_credentials_that_vary_cannot_be_shared():
    with pytest.raises(ConfigError, match="shared does not go"):
        Mcp(servers={"s": {"command": "x", "env": no_token, "shared": True}})
