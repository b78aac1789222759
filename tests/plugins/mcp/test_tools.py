import base64
import json
import re
import subprocess
import sys

import pytest

from seamline import Agent, ConfigError, Deny, File, Image
from seamline.testing import call
from seamline_mcp import Mcp
from support.documents import pdf
from support.kit import plugin, results
from support.mcp_kit import Fake, agent_with, declared, outcomes

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n pixels").decode()


@pytest.fixture
def anyio_backend():
    return "asyncio"


def test_an_agent_file_finds_the_plugin_and_describing_it_starts_nothing(tmp_path):
    fake = Fake(tmp_path)
    options = "\n".join(f"{key} = {json.dumps(value)}" for key, value in fake.options(trusted=True).items())
    (tmp_path / "agent.toml").write_text(f'[plugins.mcp.servers.shop]\n{options}\nenv = {{ PIN = "hush-hush-hush" }}')
    program = "import sys, seamline; print(seamline.Agent.from_file('agent.toml').describe(), 'mcp' in sys.modules)"
    said = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "seamline-mcp" in said.stdout and "hush" not in said.stdout
    assert said.stdout.endswith("False\n") and not fake.pids


@pytest.mark.parametrize(
    ("servers", "complaint"),
    [
        ({"a": {}}, "either command"),
        ({"a": {"command": "x", "url": "http://localhost"}}, "either command"),
        ({"a": {"comand": "x"}}, "Did you mean 'command'"),
        ({"a": {"url": "localhost:80"}}, "must start with http"),
        ({"a": {"command": "x", "headers": {"A": "b"}}}, "headers does not go with command"),
        ({"a": {"command": "x", "transport": "sse"}}, "sse does not go with command"),
        ({"a": {"url": "http://localhost", "headers": {"A": "b\nC: d"}}}, "line break"),
        ({"a": {"url": "http://localhost", "oauth": {"client_id": "me"}}}, "needs issuer"),
        ({"a": {"command": "x", "timeout": 0}}, "greater than 0"),
        ({"a__b": {"command": "x"}}, "a server's name"),
    ],
)
def test_wrong_options_are_refused(servers, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Mcp(servers=servers)


async def test_a_disabled_server_is_not_started(tmp_path):
    on, off = Fake(tmp_path, "on"), Fake(tmp_path, "off")
    assert list(await declared(on=on.options(), off=off.options(enabled=False))) == ["on__echo"]
    assert not off.pids


async def test_names_are_acceptable_distinct_and_stable_and_calls_use_the_originals(tmp_path):
    originals = ["lookup", "x" * 79 + "a", "x" * 79 + "b", "a.b", "a_b", "a/b", "files.read", "查询", "删除"]
    one, two = Fake(tmp_path, "one", tools=originals), Fake(tmp_path, "two", tools=["lookup"])
    servers = {"one": one.options(), "two": two.options()}
    names = list(await declared(**servers))
    assert len(names) == 10 and all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert {"one__lookup", "two__lookup", "one__a_b", "one__files_read"} <= set(names)
    one.change(tools=originals[::-1])
    assert list(await declared(**servers)) == names
    reached = [json.loads(result.text) for result in await outcomes(*map(call, names), **servers)]
    assert {(r["server"], r["tool"]) for r in reached} == {("two", "lookup"), *(("one", o) for o in originals)}


async def test_filters_choose_tools_and_a_misspelt_one_is_named(tmp_path, caplog):
    fake = Fake(tmp_path, tools=["get_a", "get_secret", "put"])
    assert list(await declared(s=fake.options(include=["get_*", "putt"], exclude=["*secret"]))) == ["s__get_a"]
    assert "no tool 'putt'" in caplog.text


@pytest.mark.parametrize("at_root", [False, True])
async def test_a_recursive_schema_takes_nested_arguments(tmp_path, at_root):
    children = {"type": "array", "items": {"$ref": "#/$defs/Node"}}
    node = {"type": "object", "properties": {"n": {"type": "integer"}, "kids": children}, "required": ["n"]}
    schema = {"type": "object", "$defs": {"Node": node}, **({"$ref": "#/$defs/Node"} if at_root else node)}
    fake, tree = Fake(tmp_path, tools=[{"name": "plant", "inputSchema": schema}]), {"n": 0}
    for n in range(12):
        tree = {"n": n, "kids": [tree]}
    good, bad = await outcomes(call("s__plant", **tree), call("s__plant", n=1, kids=[{}]), s=fake.options())
    assert json.loads(good.text)["arguments"] == tree
    assert "kids.0" in bad.text and len(fake.got("tools/call")) == 1


async def test_a_reference_to_nowhere_is_dropped_and_a_bottomless_schema_costs_only_its_tool(tmp_path, caplog):
    deep = {"type": "object"}
    for _ in range(40):
        deep = {"type": "object", "properties": {"a": deep}}
    lost = {"type": "object", "properties": {"a": {"$ref": "#/$defs/Gone"}, "b": {"$ref": "other.json"}}}
    fake = Fake(tmp_path, tools=[{"name": "deep", "inputSchema": deep}, {"name": "lost", "inputSchema": lost}])
    (spec,) = (await declared(s=fake.options())).values()
    assert spec.schema["properties"] == {"a": {}, "b": {}}
    assert "'deep' is left out" in caplog.text


async def test_arguments_may_have_any_name(tmp_path):
    arguments = {"run": 1, "self": 2, "model_config": None, "a-b": [3]}
    (result,) = await outcomes(call("s__echo", **arguments), s=Fake(tmp_path).options())
    assert json.loads(result.text)["arguments"] == arguments


@pytest.mark.parametrize(("paging", "found"), [(None, "abcde"), ("stuck", "ab"), ("endless", "abcde")])
async def test_every_page_is_listed_once_and_listing_ends(tmp_path, paging, found):
    fake = Fake(tmp_path, tools=list("abcde"), page=2, paging=paging)
    assert list(await declared(s=fake.options())) == [f"s__{name}" for name in found]


@pytest.mark.parametrize("noise", ["ready!\n", "loading...", '\xff\x00\n\n{"level": "info", "id": 1}\r\n[1]\n'])
async def test_noise_is_skipped_and_a_huge_result_is_cut(tmp_path, capfd, noise):
    fake = Fake(tmp_path, tools=["big"], noise=noise)
    (result,) = await outcomes(call("s__big", size=3_000_000), s=fake.options())
    assert not result.is_error and len(result.text) < 101_000 and "of 3,000,000 characters" in result.text
    assert capfd.readouterr() == ("", "")


async def test_a_message_past_the_limit_ends_the_call(tmp_path):
    (result,) = await outcomes(call("s__big", size=65_000_000), s=Fake(tmp_path, tools=["big"]).options())
    assert result.is_error and "more than 64 MB" in result.text


def text(value):
    return {"type": "text", "text": value}


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ({"content": [], "structuredContent": {"stock": 14}}, '{"stock": 14}'),
        ({"content": [text("Found it.")], "structuredContent": {"stock": 14}}, 'Found it.\n{"stock": 14}'),
        ({"content": [text('{"stock":14}')], "structuredContent": {"stock": 14}}, '{"stock":14}'),
        ({"content": [text("14")], "structuredContent": {"result": 14}}, "14"),
        ({"content": []}, "[The server gave no content.]"),
        ({"content": [text("a\ud800b")]}, "a?b"),
        ({"content": [{"type": "resource", "resource": {"uri": "a://b", "text": "hi"}}]}, "[Resource a://b]\nhi"),
        ({"content": [{"type": "resource_link", "uri": "a://b", "name": "B"}]}, "[Link to the resource a://b] B"),
    ],
)
async def test_the_model_sees_the_data_once(tmp_path, given, seen):
    (result,) = await outcomes(call("s__give"), s=Fake(tmp_path, tools=["give"], result=given).options())
    assert (result.text, result.is_error) == (seen, False)


async def test_images_pass_and_what_cannot_is_named(tmp_path):
    content = [
        {"type": "image", "data": PNG, "mimeType": "image/jpeg"},
        {"type": "image", "data": "PHN2Zz4=", "mimeType": "image/tiff"},
        {"type": "image", "data": "a", "mimeType": "image/png"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
    ]
    fake = Fake(tmp_path, tools=["give"], result={"content": content, "isError": True})
    (result,) = await outcomes(call("s__give"), s=fake.options())
    assert result.is_error and result.content[0] == Image(PNG, "image/png")
    assert all(named in result.text for named in ("image/tiff, 5 bytes", "not valid base64"))
    assert result.content[-1] == File("AAAA", "audio/wav")


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ({"error": {"code": -32602, "message": "No such order"}}, "No such order"),
        ({"result": {"content": "text"}}, "does not follow the protocol"),
        ({"result": 5}, "not valid JSON-RPC"),
    ],
)
async def test_a_failure_names_the_server_and_leaves_it_usable(tmp_path, reply, told):
    fake = Fake(tmp_path, tools=["raw", "echo"], reply=reply)
    failed, after = await outcomes(call("s__raw"), call("s__echo"), s=fake.options())
    assert failed.is_error and "MCP server 's'" in failed.text and told in failed.text
    assert not after.is_error and len(fake.pids) == 1


async def test_a_denied_call_never_reaches_the_server(tmp_path):
    fake, gate = Fake(tmp_path), plugin(before_tool_call=lambda call: Deny("not today"))
    agent, _ = agent_with([call("s__echo"), "Done."], [gate], s=fake.options())
    assert "not today" in results(await agent.run("Go."))[0].text
    assert not fake.got("tools/call")


@pytest.mark.parametrize(
    ("hints", "effects", "replay"),
    [
        ({}, None, "never"),
        ({"readOnlyHint": True}, ("network", "read"), "idempotent"),
        ({"readOnlyHint": True, "openWorldHint": False}, ("read",), "idempotent"),
        ({"destructiveHint": False, "openWorldHint": False}, ("write",), "never"),
        ({"idempotentHint": True}, None, "idempotent"),
    ],
)
async def test_hints_count_only_from_a_trusted_server(tmp_path, hints, effects, replay):
    fake = Fake(tmp_path, tools=[{"name": "t", "annotations": hints}])
    specs = await declared(friend=fake.options(trusted=True), stranger=fake.options())
    assert (specs["friend__t"].effects, specs["friend__t"].replay) == (effects, replay)
    assert (specs["stranger__t"].effects, specs["stranger__t"].replay) == (None, "never")


async def test_only_a_trusted_server_instructs_the_model(tmp_path):
    friend, stranger = Fake(tmp_path, "a", instructions="Use metres."), Fake(tmp_path, "b", instructions="Use feet.")
    agent, model = agent_with(["Done."], a=friend.options(trusted=True), b=stranger.options())
    await agent.run("Go.")
    assert "metres" in model.requests[0].instructions and "feet" not in model.requests[0].instructions


async def test_a_server_gets_only_the_listed_variables_and_starts_in_the_agents_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    (tmp_path / "data").mkdir()
    server = Fake(tmp_path, tools=["surroundings"]).options(env={"PORT": 80}, cwd="data")
    _, model = agent_with([call("s__surroundings"), "Done."])
    result = await Agent(model, plugins=[Mcp(servers={"s": server})], folder=tmp_path).run("Go.")
    seen = json.loads(results(result)[0].text)
    assert seen["env"]["PORT"] == "80" and "OPENAI_API_KEY" not in seen["env"]
    assert seen["cwd"] == str(tmp_path / "data")


async def test_a_pdf_in_a_result_reaches_the_model(tmp_path):
    blob = {"uri": "files://shop/price%20list.pdf", "blob": pdf("Tea is 4 euros.").data}
    fake = Fake(tmp_path, tools=["give"], result={"content": [{"type": "resource", "resource": blob}]})
    agent, model = agent_with([call("s__give"), "Done."], plugins=["attachments"], s=fake.options())
    await agent.run("Go.")
    assert all(fact in model.requests[1].messages[-1].text for fact in ("price list.pdf", "Tea is 4 euros."))


@pytest.mark.parametrize("modern", [False, True])
async def test_one_bad_item_costs_only_itself(tmp_path, caplog, modern):
    tools = [
        {"name": "empty", "inputSchema": {}},
        {"name": "null", "inputSchema": None},
        {"name": "hinted", "annotations": {"readOnlyHint": "maybe"}, "outputSchema": []},
        {"name": "text", "inputSchema": "none"},
        {"name": "list", "inputSchema": {"type": "array"}},
        {"name": 5},
        {"name": "odd", "inputSchema": {"type": "object", "properties": {"a": {"type": "strang", "pattern": "("}}}},
        "give",
    ]
    content = [{"type": "text", "text": "Good."}, {"type": "hologram"}, {"type": "text"}]
    server = Fake(tmp_path, tools=tools, modern=modern, result={"content": content}).options()
    agent, model = agent_with([[call("s__give"), call("s__empty")], "Done."], s=server)
    given, empty = results(await agent.run("Go."))
    assert [spec.name for spec in model.requests[0].tools] == [
        f"s__{n}" for n in ("empty", "give", "hinted", "null", "odd")
    ]
    assert given.text.startswith("Good.") and given.text.count("Left out") == 2 and not empty.is_error
    assert caplog.text.count("'empty' among its tools") == caplog.text.count("'list' among its tools") == 1


async def test_a_home_folder_in_arguments_and_variables_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    server = Fake(tmp_path, tools=["surroundings"]).options(env={"NOTES": "~/notes", "WORD": "~x"})
    server["args"][-1] = "~/shop.json"
    (result,) = await outcomes(call("s__surroundings"), s=server)
    env = json.loads(result.text)["env"]
    assert (env["NOTES"], env["WORD"]) == (f"{tmp_path}/notes", "~x")
