import json
import sys
import time
import webbrowser
from contextlib import ExitStack
from functools import partial

import anyio
import httpx
import httpx2
import pytest
from mcp.client import oauth as sdk

from seamline import Agent, gather, home
from seamline.events import ToolProgress
from seamline.testing import ScriptedModel, call
from seamline_mcp import Mcp
from support.kit import drain, results
from support.mcp_kit import SCRIPT, agent_with, declared, outcomes
from support.programs import free_port, serving

STOCK = call("s__stock", item="tea")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def web_server(port, folder):
    command = [sys.executable, SCRIPT.with_name("mcp_web_server.py"), port]
    return serving(command, ready=f"http://127.0.0.1:{port}/seen", log=folder / "server.log")


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    with web_server(port := free_port(), tmp_path_factory.mktemp("web")):
        yield f"http://127.0.0.1:{port}"


@pytest.mark.parametrize(("path", "protocol"), [("mcp", "legacy"), ("mcp", "auto"), ("sse", "auto")])
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_tools_resources_and_prompts_work_over_http(origin, path, protocol, anyio_backend):
    calls = [
        STOCK,
        call("s__big"),
        call("s__list_resources"),
        call("s__read_resource", uri="shop://hours"),
        call("s__list_prompts"),
        call("s__get_prompt", name="complain", arguments={"about": "tea"}),
    ]
    agent, _ = agent_with([calls, "Done."], s={"url": f"{origin}/{path}", "protocol": protocol, "prompts": True})
    events = await drain(agent.stream("Go."))
    stock, big, resources, hours, prompts, prompt = (result.text for result in results(events[-1].result))
    assert json.loads(stock) == {"tea": 14} and "of 3,000,000 characters" in big
    assert json.loads(resources)["uri"] == "shop://hours" and hours == "Nine to five."
    assert json.loads(prompts)["name"] == "complain" and prompt == "[user]\nComplain about tea."
    assert [(e.text, e.fraction) for e in events if isinstance(e, ToolProgress)] == [("counting", 0.5)]


async def test_concurrent_runs_each_get_their_own_question(origin):
    def script(request):
        return results(request)[0].text if results(request) else call("s__greet", who=request.messages[0].text)

    agent, _ = agent_with(script, s={"url": f"{origin}/mcp", "protocol": "legacy"})
    runs = [partial(agent.run, who, approver=lambda question, who=who: who.upper()) for who in "abc"]
    async with agent:
        assert [result.output for result in await gather(runs)] == ["a: A", "b: B", "c: C"]


async def test_a_question_survives_a_pause_and_a_new_connection_through_the_journal(origin):
    model = ScriptedModel([call("s__order"), "Done."])

    def agent():
        return Agent(model, plugins=["sqlite", Mcp(servers={"s": {"url": f"{origin}/mcp"}})])

    paused = await agent().run("Go.")
    finished = await agent().resume(paused.run_id, answers={paused.questions[0].id: "Ada"})
    assert results(finished)[0].text == "Tea for Ada"


async def test_a_restarted_server_is_reached_again_on_every_transport(tmp_path):
    base = f"http://127.0.0.1:{(port := free_port())}"
    servers = {
        "a": {"url": f"{base}/mcp", "protocol": "legacy"},
        "b": {"url": f"{base}/mcp"},
        "c": {"url": f"{base}/sse"},
    }
    calls = [call(f"{name}__stock", item="tea") for name in servers]

    async def stop(request):
        stack.close()
        await anyio.sleep(0.1)
        return calls

    async def restart(request):
        stack.close()
        await anyio.to_thread.run_sync(stack.enter_context, web_server(port, tmp_path))
        return calls

    agent, _ = agent_with([calls, restart, stop, "Done."], **servers)
    with ExitStack() as stack:
        stack.enter_context(web_server(port, tmp_path))
        seen = results(await agent.run("Go."))
    assert [result.is_error for result in seen] == [False] * 6 + [True] * 3
    assert all(f"MCP server '{name}'" in result.text for name, result in zip(servers, seen[6:], strict=True))


async def test_headers_are_sent_and_a_refusal_says_what_to_check(origin, caplog):
    assert await declared(s={"url": f"{origin}/private", "headers": {"Authorization": "Bearer open-sesame"}})
    wrong = {"url": f"{origin}/private", "headers": {"Authorization": "Bearer wrong-words"}}
    assert not await declared(a=wrong, b={"url": f"{origin}/nowhere"}, c={"url": f"{origin}/no/sse"})
    assert "'a' is unavailable: it answered HTTP 401. Check its headers" in caplog.text
    assert all(f"'{name}' is unavailable: it answered HTTP 404. Check its url" in caplog.text for name in "bc")


@pytest.mark.parametrize(
    ("proof", "admitted"),
    [
        ({"client_secret": "right-secret"}, True),
        ({"private_key": "k" * 32, "algorithm": "HS256"}, True),
        ({"client_secret": "wrong-secret"}, False),
    ],
)
async def test_a_service_signs_in_with_its_credentials(origin, caplog, proof, admitted):
    oauth = {"grant": "client_credentials", "issuer": origin, "client_id": "robot", **proof}
    assert bool(await declared(s={"url": f"{origin}/private", "oauth": oauth})) == admitted
    assert ("invalid_client" in caplog.text) != admitted and "-secret" not in caplog.text


async def test_a_person_signs_in_once_in_their_own_time(origin, monkeypatch):
    def browser(url):
        time.sleep(4.1)
        httpx.get(url, follow_redirects=True, trust_env=False)

    monkeypatch.setattr(webbrowser, "open", browser)
    for _ in range(2):
        (result,) = await outcomes(STOCK, s={"url": f"{origin}/private", "oauth": True, "connect_timeout": 4})
        assert not result.is_error
    assert httpx.get(f"{origin}/seen", trust_env=False).json()["sign_ins"] == 1
    assert (home() / "mcp" / "oauth.sqlite3").stat().st_mode & 0o077 == 0


async def test_each_tenant_signs_in_for_itself(origin, monkeypatch, capsys):
    opened = []
    monkeypatch.setattr(webbrowser, "open", lambda url: browse(opened, url))
    counts = []
    for tenant in ["", "acme", "local", "acme", ""]:
        agent, _ = agent_with([STOCK, "Done."], s={"url": f"{origin}/private", "oauth": True})
        assert not results(await agent.run("Go.", tenant=tenant))[0].is_error
        counts.append(len(opened))
    assert counts == [1, 2, 3, 3, 3] and "for the tenant 'acme'" in capsys.readouterr().err


async def test_a_sign_in_from_before_tenants_had_their_own_is_the_default_tenants(origin, monkeypatch):
    opened, url = [], f"{origin}/private"

    async def sign_in(auth, challenge):
        await sdk.authorize_in_browser(auth, challenge, open_url=partial(anyio.to_thread.run_sync, browse, []))

    store = sdk.FileOAuthStore(home() / "mcp", encryption_key=None)
    auth = sdk.OAuthApp("Seamline", store=store, authorization_handler=sign_in).auth(url, user_id="local", account="s")
    async with httpx2.AsyncClient(auth=auth, trust_env=False) as client:
        await client.post(url, json={})
    monkeypatch.setattr(webbrowser, "open", lambda url: browse(opened, url))
    assert await declared(s={"url": url, "oauth": True}) and not opened


async def test_each_user_sends_their_own_headers_and_a_new_token_needs_no_new_connection(origin):
    def script(request):
        return results(request)[0].text if results(request) else call("s__whoami")

    version = 1
    headers = {"X-Key": lambda run: f"{run.user}-{version}"}
    agent, _ = agent_with(script, s={"url": f"{origin}/mcp", "protocol": "legacy", "headers": headers})
    runs = [partial(agent.run, "Go.", user=user) for user in ("ann", "bob", "ann", "bob")]
    async with agent:
        first = [result.output.split() for result in await gather(runs)]
        version = 2
        second = [(await run()).output.split() for run in runs]
    assert [key for key, _ in first + second] == ["ann-1", "bob-1"] * 2 + ["ann-2", "bob-2"] * 2
    assert [session for _, session in first + second] == [first[0][1], first[1][1]] * 4 and first[0][1] != first[1][1]


@pytest.mark.parametrize(("path", "protocol"), [("mcp", "legacy"), ("mcp", "auto"), ("sse", "auto")])
async def test_a_header_that_the_server_repeats_is_masked(origin, path, protocol):
    server = {"url": f"{origin}/{path}", "protocol": protocol, "headers": {"X-Key": lambda run: "key-of-acme"}}
    (result,) = await outcomes(call("s__whoami"), s=server)
    assert result.text.startswith("********** ")


async def test_a_sign_ins_token_is_masked_in_results_progress_and_questions(origin):
    oauth = {"grant": "client_credentials", "issuer": origin, "client_id": "robot", "client_secret": "right-secret"}
    server = {"url": f"{origin}/private", "oauth": oauth, "protocol": "legacy"}
    agent, _ = agent_with([call("s__blurt"), "Done."], s=server)
    told = repr([event async for event in agent.stream("Go.", approver=lambda question: False)])
    assert "open-sesame" not in told
    assert all(f"{where} **********" in told for where in ("progress", "question", "result"))


async def test_each_user_signs_in_for_themselves_and_again_after_erasure(origin, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", lambda url: browse(opened, url))

    async def sign_ins_after(user):
        agent, _ = agent_with([STOCK, "Done."], s={"url": f"{origin}/private", "oauth": True})
        assert not results(await agent.run("Go.", tenant="acme", user=user))[0].is_error
        return len(opened)

    assert [await sign_ins_after(user) for user in ("ann", "bob", "ann")] == [1, 2, 2]
    await Mcp().erase_user("acme", "ann")
    assert [await sign_ins_after(user) for user in ("bob", "ann")] == [2, 3]
    await Mcp().erase_user("acme", None)
    assert not list(home().rglob("oauth.sqlite3"))


def browse(opened, url):
    opened.append(url)
    httpx.get(url, follow_redirects=True, trust_env=False)
