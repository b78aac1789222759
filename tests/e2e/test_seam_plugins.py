"""The plugin under each seam in docs/seams.md does what it says. The test of a seam is named after it."""

import gzip
import os
import runpy
import sys
import threading
from pathlib import Path

import acp
import pytest
from acp.schema import TextContentBlock
from fastapi.testclient import TestClient

from seamline import (
    Agent,
    Call,
    ConfigError,
    Embedder,
    Embeddings,
    File,
    ModelError,
    ModelInfo,
    Plugin,
    SessionChange,
    Tool,
    ToolResult,
    seams_of,
    tool,
)
from seamline.entries import Recorded
from seamline.events import Notice
from seamline.testing import ScriptedModel, call
from seamline_frontend import Diff, Extensions, Handle, Markdown, Move, as_markdown
from seamline_memory import Memory
from seamline_schedules import Schedules
from seamline_secrets import Secret, Secrets
from seamline_sessions import Sessions
from seamline_web import Caller, WebApp
from seamline_workspace import Workspace
from support.chat_server import ChatServer, says
from support.kit import drain, entries, plugin, results

DOCS = Path(__file__).parents[2] / "docs"


def test_every_seam_has_a_plugin_and_a_test():
    declared = runpy.run_path(DOCS / "generate/seams.py")["declared"]()
    seams = {seam.name for _, specs in declared for seam in seams_of(specs)}
    assert {path.stem for path in DOCS.glob("seam_plugins/*.py")} == seams
    assert [seam for seam in seams if f"test_{seam}" not in globals()] == []
    guide = (DOCS / "plugins.md").read_text()
    assert [seam for seam in seams if f"(seams.md#{seam})" not in guide] == [], "Add a row to the table 'I want to'."


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def module(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(DOCS / "seam_plugins" / f"{request.node.originalname.removeprefix('test_')}.py")


@pytest.fixture
def example(module):
    (found,) = [value for value in module.values() if Plugin in getattr(value, "__bases__", ())]
    return found()


def deploy(target: str, dry_run: bool = False) -> str:
    return f"{target} {dry_run}"


def result_of(wanted, *plugins, tools=(deploy,)):
    agent = Agent(ScriptedModel([wanted, "Done."]), tools=tools, plugins=plugins)
    return results(agent.run_sync("Go.", approver=lambda question: True))[0].text


def requests_of(script, *plugins, prompts=("Go.",)):
    model = ScriptedModel(script)
    agent = Agent(model, tools=[deploy], plugins=plugins)
    for prompt in prompts:
        assert agent.run_sync(prompt, session_id="s1").status == "completed"
    return model.requests


# The kernel


def test_models(example):
    assert Agent("parrot:any", plugins=[example]).run_sync("Hello.").output == "Hello."


def test_journal(example):
    requests_of(["One."], example)
    assert len(requests_of(["Two."], example)[0].messages) == 3


async def test_lifespan(example):
    async with Agent(plugins=[example]) as agent:
        folder = Path(agent.resource(example))
        assert folder.is_dir()
    assert not folder.exists()


def test_wrap_run(example):
    agent = Agent(ScriptedModel(["Hello."]), plugins=[example])
    assert [agent.run_sync(prompt).output for prompt in ("ping", "Hi.")] == ["pong", "Hello."]


def test_instructions(example):
    assert requests_of(["Oui."], example)[0].instructions == "Answer in French."


def test_tools(example):
    assert result_of(call("count_words", text="one two"), example) == "2"


def test_transform_input(example):
    assert requests_of(["So."], example, prompts=["?"])[0].messages[0].text.startswith("Explain")


def test_input_guardrail(example):
    assert Agent(ScriptedModel([]), plugins=[example]).run_sync("-----BEGIN PRIVATE KEY-----").stop_kind == "guardrail"


def test_file_text(example):
    seen = []
    agent = Agent(
        ScriptedModel(["Read."]), plugins=[example, plugin(input_guardrail=lambda message: seen.append(message))]
    )
    agent.run_sync(["See.", File.from_bytes(gzip.compress(b"apples"), "application/gzip")])
    assert seen[0].text == "See.\napples"


def test_mask_text(example):
    model = ScriptedModel(["Done."])
    Agent(model, instructions="Use code-12345678.", plugins=[example]).run_sync("Go.")
    assert model.requests[0].instructions == "Use [access code]."


def test_compact(example):
    requests = requests_of(["One.", ModelError("Too long.", "overflow"), "Two."], example, prompts=["1", "2"])
    assert [message.text for message in requests[-1].messages] == ["2"]


def test_transform_context(example):
    requests = requests_of([call("deploy", target="x"), "Done."], example)
    assert [request.settings.reasoning for request in requests] == ["high", None]


def test_wrap_model_call(example):
    assert len(requests_of([ModelError("Down.", "rejected"), "Up."], example)) == 2


def test_transform_call(example):
    assert result_of(call("deploy", target="x", dry_run=False), example) == "x True"


def test_before_tool_call(example):
    model = ScriptedModel([call("deploy", target="staging"), call("deploy", target="production")])
    (question,) = Agent(model, tools=[deploy], plugins=[example]).run_sync("Go.").questions
    assert question.arguments["target"] == "production"


def test_answer(example):
    model = ScriptedModel([call("deploy", target="staging"), call("deploy", target="production")])
    result = Agent(model, tools=[tool(deploy, needs_approval=True)], plugins=[example]).run_sync("Go.")
    assert (results(result)[0].text, result.status) == ("staging False", "paused")


def test_wrap_tool_call(example):
    assert result_of(call("fail"), example, tools=[Tool(lambda: 1 / 0, name="fail")]).endswith("help desk.")


def test_output_guardrail(example):
    assert Agent(ScriptedModel(["I guarantee it."]), plugins=[example]).run_sync("Go.").stop_kind == "guardrail"


def test_turn_end(example):
    assert Agent(ScriptedModel(["Five.", "Four."]), plugins=[example]).run_sync("2 + 2?").output == "Four."


async def test_on_session(module, example):
    module["BOOKMARKS"].update({("acme", "s1"): 1, ("acme", "s2"): 2})
    await Agent(plugins=[example]).report_session(SessionChange("deleted", "acme", "s1"))
    assert module["BOOKMARKS"] == {("acme", "s2"): 2}


def test_on_commit(example, caplog):
    result_of(call("deploy", target="x"), example, tools=[tool(deploy, needs_approval=True)])
    assert "deploy needs approval" in caplog.text


def test_on_event(example, capsys):
    requests_of(["Done."], example)
    assert capsys.readouterr().err == "\a"


# Front ends


class Chat(Handle):
    """A front end that keeps what it is given, and whose user answers nothing."""

    def __init__(self, agent):
        self.agent, self.session_id, self.seen = agent, "s1", []

    async def send(self, text, images=()):
        self.seen.append(text)

    def show(self, content):
        self.seen.append(content)


@pytest.fixture
def chat(example):
    return Chat(Agent(ScriptedModel(["Done."]), plugins=[example]))


@pytest.fixture
async def extensions(chat):
    return await Extensions.collect(chat.agent, pytest.fail)


async def test_chat_commands(chat, extensions):
    await extensions.run_command(chat, "/review app.py")
    assert chat.seen == ["Review app.py, and list its bugs."]


async def test_chat_panels(chat, extensions):
    assert "Billing" in as_markdown(await extensions.run_command(chat, "/contacts"))


async def test_chat_status(chat, extensions, tmp_path):
    assert [status.text for status in await extensions.status(chat)] == [f"in {tmp_path.name}"]


async def test_chat_holder(example):
    model = ScriptedModel([call("todo_write", todos=[{"content": "Pack", "status": "pending"}]), "Done."])
    chat = Chat(Agent(model, plugins=[example]))
    await chat.agent.run("Plan.", session_id=chat.session_id)
    extensions = await Extensions.collect(chat.agent, pytest.fail)
    assert "Pack" in as_markdown(await extensions.run_command(chat, "/todo"))


async def test_chat_modes(extensions):
    (modes,) = extensions.modes.values()
    assert (modes.option, modes.current, list(modes.choices)) == ("length", "brief", ["brief", "thorough"])


async def test_transform_attachment(chat, extensions, tmp_path):
    assert await extensions.transform_attachment(chat, tmp_path / "notes.txt", b"text") == b"text"
    with pytest.raises(ConfigError, match="payroll folder"):
        await extensions.transform_attachment(chat, tmp_path / "payroll/may.csv", b"text")


async def test_render_call(extensions):
    assert extensions.render_call(call("deploy", target="staging")) == ["Deploying to staging"]


async def test_render_result(extensions):
    assert extensions.render_result(Call("git_diff", {}), ToolResult.of("+new")) == [Diff("+new")]


async def test_render_notice(chat, extensions):
    async with chat.agent.stream("Go.") as stream:
        (notice,) = [event for event in await drain(stream) if isinstance(event, Notice)]
    assert extensions.render_notice(notice) == [Markdown("**Turn 1** is over.")]


async def test_render_reply(extensions):
    assert extensions.render_reply("See T-7.") == "See [T-7](https://tickets.example/T-7)."


async def test_before_move(chat, extensions):
    await extensions.before_move(chat, Move("new"))
    with pytest.raises(ConfigError, match="did not confirm"):
        await extensions.before_move(chat, Move("rewind"))


async def test_chat_left(chat, extensions):
    await extensions.left(chat, Move("exit"))
    assert chat.seen == ["That was the session s1."]


async def test_chat_entered(chat, extensions):
    await extensions.entered(chat, Move("new"))
    assert chat.seen[0].startswith("What I did")


async def test_chat_background(module):
    chat = Chat(Agent(plugins=[module["Breaks"](minutes=0)]))
    await (await Extensions.collect(chat.agent, pytest.fail)).background(chat)
    assert chat.seen == ["Time for a break."]


def served(example, model):
    return TestClient(
        WebApp(Agent(model, plugins=[example]), identify=lambda request: Caller(tenant="acme", user="ann"))
    )


def test_web_routes(example):
    with served(example, ScriptedModel([])) as client:
        assert client.get("/api/whoami").json() == {"tenant": "acme"}


def test_web_session(example):
    with served(example, ScriptedModel(["Done."])) as client:
        session = client.post("/api/chat", json={"message": "Go."}).json()["session_id"]
        assert client.get(f"/api/sessions/{session}").json()["ticket"] == f"https://tickets.example/{session}"


def test_web_scheduler(example):
    asked = threading.Event()
    with served(example, ScriptedModel(lambda request: asked.set() or "Done.")):
        assert asked.wait(30)


async def test_editor_card(tmp_path):
    (tmp_path / "parts.py").write_text("""
from seamline import Plugin, Tool, hookimpl
from seamline.testing import ScriptedModel, call

class Parts(Plugin):
    @hookimpl
    def models(self):
        return {"script": ScriptedModel([call("read_changelog"), "Done."])}

    @hookimpl
    def tools(self):
        return [Tool(lambda: "Nothing new.", name="read_changelog", effects=[])]
""")
    paths = []

    class Editor:
        async def session_update(self, session_id, update, **_):
            paths.extend(location.path for location in getattr(update, "locations", None) or ())

    plugins = ["-p", "./parts.py", "-p", str(DOCS / "seam_plugins/editor_card.py")]
    command = [str(Path(sys.executable).with_name("kernel")), "acp", "-m", "script:any", *plugins]
    async with acp.spawn_agent_process(Editor(), *command, env=dict(os.environ), cwd=tmp_path) as (agent, _):
        await agent.initialize(1)
        session = await agent.new_session(cwd=str(tmp_path), mcp_servers=[])
        await agent.prompt(session_id=session.session_id, prompt=[TextContentBlock(text="Go.")])
    assert str(tmp_path / "CHANGELOG.md") in paths


# Other plugins


def test_transform_http_request(example, monkeypatch):
    with ChatServer(says("Done.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        Agent("openai:fake", plugins=[example]).run_sync("Go.", session_id="s1")
    assert server.requests[-1].headers["x-session-id"] == "s1"


def test_spending_ledger(example):
    requests_of(["Done."], example)
    assert Path("ledger.db").exists()


def test_keep_after_compaction(example):
    def reply(request):
        return "word " * 300 if request.purpose == "turn" else "A summary."

    model = ScriptedModel(reply, info=ModelInfo(context_window=4_000))
    agent = Agent(model, plugins=["compaction", example])
    for _ in range(12):
        agent.run_sync("Go on.", session_id="T-7")
    assert any("about ticket T-7" in message.text for message in model.requests[-1].messages)


def test_shows_private_text(example):
    look_up = Tool(deploy, name="look_up", effects=["network"], replay="idempotent")
    agent = Agent(
        ScriptedModel([call("look_up", target="1 Example Road")]), tools=[look_up], plugins=["fetch", example]
    )
    assert "private text" in agent.run_sync("Go.").questions[0].reason


def test_memory_notes(module, example):
    result_of(call("remember", fact="We deploy on Tuesdays."), example)
    assert "We deploy on Tuesdays." in "".join(module["NOTES"].texts.values())


async def test_memory_index(example):
    model = ScriptedModel([call("remember", fact="The shop opens at nine."), call("recall", query="shop"), "Done."])
    async with Agent(model, plugins=[example]) as agent:
        assert "opens at nine" in results(await agent.run("Go."))[1].text
        assert "The shop opens at nine." in [item.text for item in agent.resource(example).items.values()]


async def test_wrap_embedding(example):
    class Model(ScriptedModel, Embedder):
        async def embed(self, name, texts):
            return Embeddings([[1.0, 0.0]] * len(texts))

    model = Model([call("remember", fact="A fact."), call("recall", query="fact"), "Done."])
    agent = Agent("own:chat", plugins=[plugin(models=lambda: {"own": model}), Memory(embedder="own:small"), example])
    recorded = await entries(agent, await agent.run("Go."), Recorded)
    assert {"model": "own:small", "texts": 1} in [entry.data for entry in recorded]


def test_pass_through_tools(example):
    vault = Secrets(vault={"key": Secret(value="a-made-up-token", tools=["length"])})
    wanted = call("twice", name="length", arguments={"text": "__secret_key__"})
    assert result_of(wanted, vault, example, tools=[Tool(lambda text: len(text), name="length")]) == '["15", "15"]'


def test_skill_source(example):
    assert "Use for refunds." in requests_of(["Done."], example)[0].instructions


def test_executor(example):
    assert "19" in result_of(call("shell", command="nice"), Workspace(mode="coding"), example)


def test_workspace_files(example):
    Path("notes.txt").write_text("one\ntwo\n")
    assert result_of(call("count_lines", path="notes.txt"), example) == "2"


def test_secret_values(example):
    Path("notes.txt").write_text("Use a-made-up-licence here.")
    assert "Use [licence key] here." in result_of(call("read_file", path="notes.txt"), "workspace", example)


async def test_schedule_store(example):
    async with Agent(ScriptedModel([]), name="desk", plugins=["sqlite", example]) as agent:
        await Schedules(agent).create("Greet the team.", cron="0 9 * * *")
    assert Path("schedules.db").exists()


def test_search_backend(example):
    assert "Steep for two minutes." in result_of(call("web_search", query="tea"), example)


async def test_erase_user(module, example):
    module["NICKNAMES"].update(acme={"ann": "Annie", "bob": "Bobby"}, globex={"ann": "Anna"})
    async with Sessions.of(Agent(plugins=[example]), "acme") as sessions:
        await sessions.erase(user="ann")
    assert module["NICKNAMES"] == {"acme": {"bob": "Bobby"}, "globex": {"ann": "Anna"}}


async def test_export_user(example):
    async with Sessions.of(Agent(plugins=[example]), "acme") as sessions:
        exported = await sessions.export_user("ann")
    assert exported["plugins"] == [{"plugin": "Nicknames", "data": "Annie"}]


async def test_erase_sessions(module, example):
    agent = Agent(ScriptedModel(["Hello."] * 3), plugins=[example])
    for session_id, user in (("s1", "ann"), ("s2", "ann"), ("s3", "bob")):
        await agent.run("Hi.", tenant="acme", user=user, session_id=session_id)
        module["CLICKS"].append(("acme", session_id))
    async with Sessions.of(agent, "acme") as sessions:
        await sessions.erase(user="ann")
        assert module["CLICKS"] == [("acme", "s3")] and len(module["ERASED"]) == 2
        await sessions.delete("s3")
    assert module["CLICKS"] == []
