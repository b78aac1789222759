"""The official SDK's client against the real command. Most tests share one server, each with a session of its own."""

import asyncio
import base64
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import anyio
import pytest
from acp import RequestError, schema

from seamline import Agent
from seamline_acp import _wire
from seamline_sqlite import Sqlite
from support import commands
from support.forked import kernel

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
PARTS = '''
import json, os, subprocess, sys
import anyio
from seamline import Ask, Citation, Deny, HostedUse, Message, ModelError, Plugin, Response, Run, Text, hookimpl, tool
from seamline.testing import ScriptedModel, call, say

print("noise on import")

def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"

@tool(external=True, effects=())
def locate() -> dict:
    """Ask the browser."""

def noisy() -> str:
    """Print in every way."""
    print("noise from print")
    os.write(1, b"noise from a descriptor\\n")
    subprocess.run(["sh", "-c", "echo noise from a process; cat"])
    return "read " + repr(sys.stdin.read())

async def hang(run: Run) -> str:
    """Never finish."""
    run.progress("hanging")
    await anyio.sleep_forever()

def reply(request):
    """A prompt 'TOOL {arguments}' calls the tool, and all else is repeated."""
    last = request.messages[-1]
    if request.purpose != "turn":
        return "A summary."
    if last.text == "die":
        os.kill(os.getpid(), 9)
    if "Be the desk." in request.instructions:
        return "Desk here."
    if last.result:
        return f"Got: {last.text}"
    name, brace, rest = last.text.partition(" {")
    if brace:
        return call(name, **json.loads("{" + rest))
    if last.text == "model":
        return request.model
    if last.text == "cite":
        sources = (Citation("https://tea.example/a_(b)", "Tea [1]"), Citation("javascript:alert(1)", "Trick"))
        return Response(Message("assistant", (HostedUse("web_search", "tea"), Text("Steep.", citations=sources))))
    if last.text == "fail":
        return ModelError("the server is down", "rejected")
    if last.text in ("length", "refusal"):
        return say("Well", finish=last.text)
    parts = [getattr(part, "text", None) or part.media_type for part in last.parts]
    return say("Heard: " + "|".join(parts), reasoning="Let me think.")

class Model(ScriptedModel):
    async def list_models(self):
        return ["x", "y"]

class Script(Plugin):
    @hookimpl
    def models(self):
        return {"script": Model(reply)}

    @hookimpl
    async def wrap_model_call(self, run, call_next):
        text = run.messages[-1].text
        if text.startswith("stop: "):
            run.stop(text)
        if text == "slow":
            run.emit("waiting", {"text": "Still waiting for the model."})
        return await call_next()

    @hookimpl
    def on_commit(self, run, entries):
        if any(getattr(entry, "status", "") == "cancelled" for entry in entries):
            open(os.path.join(os.path.dirname(__file__), f"{run.id}.cancelled"), "w").close()

    @hookimpl
    def file_text(self):
        return "A claim."  # the guardrail lets no file pass unread

    @hookimpl
    def input_guardrail(self, message):
        return {"risky": Ask("that is risky"), "rude": Deny("that is rude")}.get(message.text)
'''
AGENT = """
model = "script:x"
shutdown_grace = 0.2
tools = ["parts:refund", "parts:noisy", "parts:hang", "parts:locate"]
[plugins."parts:Script"]
[plugins.sqlite]
[plugins.todo]
[plugins.sessions]
[plugins.permissions]
[plugins.workspace]
mode = "ask"
[plugins.subagents.agents.clerk]
tools = ["parts:refund"]
[plugins.subagents.handoffs.desk]
instructions = "Be the desk."
[plugins.subagents.handoffs.planner]
plugins.todo = {}
plugins.compaction = {}
"""


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


class Editor:
    """`choose` gives an option's id, or None to dismiss the question."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.updates, self.asked, self.choose, self.form = [], [], "allow", None

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, options))
        choice = await self.choose() if callable(self.choose) else self.choose
        outcome = schema.AllowedOutcome(option_id=choice) if choice else schema.DeniedOutcome()
        return schema.RequestPermissionResponse(outcome=outcome)

    async def create_elicitation(self, message, mode, **_):
        self.asked.append(message)
        return self.form or schema.CancelElicitationResponse()

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))

    async def new(self, cwd, *servers):
        self.session = (await self.agent.new_session(cwd=str(cwd), mcp_servers=list(servers))).session_id

    async def load(self, cwd, session):
        self.updates, self.session = [], session
        await self.agent.load_session(cwd=str(cwd), session_id=session, mcp_servers=[])

    async def send(self, *blocks):
        self.updates = []
        prompt = [schema.TextContentBlock(text=block) if isinstance(block, str) else block for block in blocks]
        return (await self.agent.prompt(session_id=self.session, prompt=prompt)).stop_reason

    async def call(self, name, /, **arguments):
        return await self.send(f"{name} {json.dumps(arguments)}")

    def kernel(self, *arguments):
        return kernel(*arguments, "-f", self.file, SEAMLINE_HOME=self.home)

    async def status(self):
        async with Agent(plugins=[Sqlite(path=self.journal)]) as agent:
            return (await (await agent.journal()).runs("", session_id=self.session))[0]


def project(folder, agent=AGENT):
    (folder / "parts.py").write_text(PARTS)
    (folder / "agent.toml").write_text(agent.replace("[plugins.sqlite]", '[plugins.sqlite]\npath = "journal.db"'))
    return folder / "agent.toml"


@asynccontextmanager
async def started(file, forms=False):
    editor = Editor()
    editor.file, editor.home, editor.journal = file, str(file.parent / "home"), file.parent / "journal.db"
    async with acp.spawn_agent_process(
        editor,
        commands.KERNEL,
        *("acp", "-f", str(file)),
        env={"SEAMLINE_HOME": editor.home},
        transport_kwargs={"stderr": None},
        use_unstable_protocol=True,
    ) as (editor.agent, editor.process):
        editor.info = await initialize(editor, forms)
        yield editor


async def initialize(editor, forms):
    elicitation = schema.ElicitationCapabilities(form=schema.ElicitationFormCapabilities()) if forms else None
    return await editor.agent.initialize(1, client_capabilities=schema.ClientCapabilities(elicitation=elicitation))


async def until(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.005)


@pytest.fixture(scope="module")
async def shared(tmp_path_factory):
    async with started(project(tmp_path_factory.mktemp("agent"))) as editor:
        yield editor


@pytest.fixture
async def editor(shared, tmp_path):
    shared.reset()
    await initialize(shared, forms=False)
    await shared.new(tmp_path)
    return shared


async def test_text_and_reasoning_stream(editor):
    assert editor.info.agent_capabilities.load_session and editor.info.agent_capabilities.session_capabilities.list
    assert await editor.send("one two") == "end_turn"
    assert [update.content.text for update in editor.of("agent_message_chunk")] == ["Heard:", " one", " two"]
    assert editor.text("agent_thought_chunk") == "Let me think."


async def test_tokens_are_reported_to_an_editor_that_supports_it(editor, tmp_path):
    await editor.call("refund", order="A1")
    assert editor.of("token_usage") == []

    supported = schema.ClientSessionCapabilities(token_usage=schema.TokenUsageCapabilities())
    await editor.agent.initialize(1, client_capabilities=schema.ClientCapabilities(session=supported))
    await editor.new(tmp_path)
    await editor.call("refund", order="A1")
    reported = [(sent.model, sent.usage.input_tokens, sent.usage.output_tokens) for sent in editor.of("token_usage")]
    assert reported == [("script:x", 10, 5)] * 2  # one for each model call


async def test_a_prompt_carries_images_and_resources(editor):
    await editor.send(
        schema.ImageContentBlock(data=PNG, mime_type="image/png"),
        schema.EmbeddedResourceContentBlock(resource={"uri": "file:///a.md", "text": "```x```"}),
        schema.EmbeddedResourceContentBlock(resource={"uri": "file:///b.png", "blob": PNG, "mimeType": "image/png"}),
        schema.ResourceContentBlock(name="c.py", uri="file:///c.py"),
    )
    assert editor.text() == "Heard: image/png|\n\nfile:///a.md:\n````\n```x```\n````\n|image/png|[c.py](file:///c.py)"


async def test_files_are_the_editors_with_locations_and_diffs(editor, tmp_path):
    (file := tmp_path / "a.txt").write_text("old\n")
    await editor.call("read_file", path="a.txt", start_line=1)
    (card,) = editor.of("tool_call")
    assert (card.kind, card.title) == ("read", "read_file a.txt")
    assert (card.locations[0].path, card.locations[0].line) == (str(file), 1)
    assert [update.status for update in editor.of("tool_call_update")] == ["in_progress", "completed"]

    await editor.call("write_file", path="a.txt", content="new\n")
    for shown in (editor.asked[0][0], editor.of("tool_call_update")[-1]):
        diff = shown.content[0]
        assert (diff.path, diff.old_text, diff.new_text) == (str(file), "old\n", "new\n")
    await editor.call("edit_file", path="a.txt", old="new", new="newer")
    assert (editor.asked[1][0].kind, editor.asked[1][0].content[0].new_text) == ("edit", "newer")
    assert file.read_text() == "newer\n"


async def test_a_secret_file_is_not_shown(editor, tmp_path):
    (tmp_path / ".env").write_text("KEY=hunter2\n")
    await editor.call("write_file", path=".env", content="KEY=other\n")
    assert editor.of("tool_call") and "hunter2" not in repr((editor.updates, editor.asked))


async def test_deny_then_always(editor):
    editor.choose = "deny"
    await editor.call("refund", order="A1")
    assert "Denied by" in editor.text() and editor.of("tool_call_update")[-1].status == "failed"
    call, options = editor.asked[0]
    assert call.tool_call_id == editor.of("tool_call")[0].tool_call_id and call.raw_input == {"order": "A1"}
    assert [option.kind for option in options] == ["allow_once", "allow_always", "reject_once"]
    editor.choose = "always"
    await editor.call("refund", order="A2")
    await editor.call("refund", order="A3")
    assert editor.text() == "Got: refunded A3" and len(editor.asked) == 2


async def test_an_option_that_was_not_offered_approves_nothing(editor):
    editor.choose = "always"
    await editor.send("risky")
    assert [option.kind for option in editor.asked[0][1]] == ["allow_once", "reject_once"]
    assert (await editor.status()).status == "paused" and "/resume" in editor.text()
    editor.choose = "allow"
    await editor.send("/resume")
    assert editor.text() == "Heard: risky" and editor.of("tool_call_update")[0].status == "completed"


async def test_a_childs_call_is_shown_and_asked_about(editor):
    await editor.call("clerk", task='refund {"order": "B1"}')
    assert editor.asked[0][0].title == "clerk > refund"
    assert len({card.tool_call_id for card in editor.of("tool_call")}) == 2
    assert editor.text() == "Got: Got: refunded B1"


async def test_the_answer_after_a_handoff_is_shown_once(editor):
    await editor.call("transfer_to_desk")
    assert [update.content.text for update in editor.of("agent_message_chunk")] == ["Desk", " here."]


async def test_after_a_handoff_the_plan_and_the_commands_are_the_holders(editor, tmp_path):
    await editor.call("todo_write", todos=[{"content": "Greet", "status": "pending"}])
    await editor.call("transfer_to_planner")
    assert editor.of("plan")[-1].entries == []
    assert "compact" in [command.name for command in editor.of("available_commands_update")[-1].available_commands]
    await editor.call("todo_write", todos=[{"content": "Refund", "status": "pending"}])
    assert [entry.content for entry in editor.of("plan")[-1].entries] == ["Refund"]
    await editor.agent.close_session(editor.session)
    await editor.load(tmp_path, editor.session)
    assert [entry.content for entry in editor.of("plan")[-1].entries] == ["Refund"]
    await editor.send("/compact")
    assert "shorten" in editor.text().lower()


async def test_ask_human_without_forms_takes_the_next_message(editor):
    assert await editor.call("ask_human", question="Which colour?") == "end_turn"
    assert "Which colour?" in editor.text() and not editor.asked
    await editor.send("Blue")
    assert editor.text() == "Got: Blue"
    await editor.call("ask_human", question="Which size?")
    await editor.send("/cancel")
    await editor.send("Hello")
    assert editor.text() == "Heard: Hello"


async def test_ask_human_with_a_form(editor, tmp_path):
    await initialize(editor, forms=True)
    await editor.new(tmp_path)
    editor.form = schema.AcceptElicitationResponse(content={"answer": "Red"})
    await editor.call("ask_human", question="Which colour?")
    assert (editor.asked, editor.text()) == (["Which colour?"], "Got: Red")
    editor.form = schema.DeclineElicitationResponse()
    await editor.call("ask_human", question="Which size?")
    assert "declined" in editor.text()


async def test_cancelling_keeps_the_session(editor):
    turn = asyncio.create_task(editor.call("hang"))
    await until(lambda: "hanging" in repr(editor.updates))
    with pytest.raises(RequestError, match="still answering"):
        await editor.send("too soon")
    await editor.agent.cancel(editor.session)
    assert await turn == "cancelled" and editor.of("tool_call_update")[-1].status == "failed"
    assert (await editor.send("again"), editor.text()) == ("end_turn", "Heard: again")


@pytest.mark.parametrize("first", ["cancel", "dismiss"])
async def test_cancelling_at_a_question(editor, first):
    async def choose():
        if first == "cancel":
            await editor.agent.cancel(editor.session)

    editor.choose = choose
    assert await editor.call("refund", order="A1") == "cancelled"
    if first == "dismiss":
        assert (await editor.status()).status == "paused"
        await editor.agent.cancel(editor.session)
        await until(lambda: editor.of("tool_call_update"))
    assert (await editor.status()).status == "cancelled"


async def test_how_a_turn_ends(editor):
    assert [await editor.send(text) for text in ("length", "refusal", "rude")] == ["max_tokens", "refusal", "refusal"]
    assert "that is rude" in editor.text()
    with pytest.raises(RequestError, match="the server is down"):
        await editor.send("fail")
    assert await editor.send("hello") == "end_turn"


async def test_the_words_of_a_stop_do_not_decide_its_kind(editor):
    for words in ("the database refused the connection", "max_tokens", "Denied by the output limit"):
        assert await editor.send(f"stop: {words}") == "end_turn"
        assert words in editor.text()


async def test_a_wait_for_the_model_is_shown(editor):
    await editor.send("slow")
    assert "Still waiting for the model." in editor.text()


async def test_giving_up_a_paused_run_reaches_the_agents_hooks(editor):
    await editor.call("ask_human", question="Which size?")
    await editor.send("/cancel")
    assert (editor.file.parent / f"{(await editor.status()).run_id}.cancelled").exists()


async def test_closing_a_session_leaves_its_run_resumable(editor, tmp_path):
    turn = asyncio.create_task(editor.call("hang"))
    await until(lambda: "hanging" in repr(editor.updates))
    await editor.agent.close_session(editor.session)
    assert (await turn, (await editor.status()).status) == ("cancelled", "stopped")
    with pytest.raises(RequestError, match="no session"):
        await editor.agent.load_session(cwd=str(tmp_path), session_id=editor.session[:-1], mcp_servers=[])
    await editor.load(tmp_path, editor.session)
    assert await editor.send("/resume") == "end_turn"
    assert (await editor.status()).status == "completed"


async def test_denied_text_is_not_replayed(editor, tmp_path):
    await editor.send("rude")
    await editor.load(tmp_path, editor.session)
    assert editor.of("user_message_chunk") == []


async def test_a_dead_run_is_told_as_interrupted(editor, tmp_path):
    assert editor.kernel("run", "--session", "dead", "die").returncode == -9
    await editor.load(tmp_path, "dead")
    assert "The run was interrupted." in editor.text()


async def test_a_run_of_another_folder_does_not_go_on_in_this_one(editor, tmp_path):
    arguments = ("run", "--session", "afar", 'refund {"order": "D1"}', "-f", editor.file)
    assert kernel(*arguments, cwd=tmp_path, SEAMLINE_HOME=editor.home).returncode == 3
    await editor.load(tmp_path, "afar")
    with pytest.raises(RequestError, match="began in the folder"):
        await editor.send("/resume")
    assert not editor.asked


@pytest.mark.slow
async def test_a_subclass_of_the_workspace_gets_the_editors_folder(tmp_path):
    file = project(tmp_path, 'model = "script:x"\n[plugins."parts:Script"]\n[plugins."own:Files"]')
    (tmp_path / "own.py").write_text("from seamline_workspace import Workspace\nclass Files(Workspace): pass")
    (tmp_path / "open").mkdir()
    (tmp_path / "open" / "a.txt").write_text("in the editor's folder")
    async with started(file) as editor:
        await editor.new(tmp_path / "open")
        await editor.call("read_file", path="a.txt")
        assert "in the editor's folder" in editor.text()


@pytest.mark.slow
async def test_childrens_workspaces_start_at_the_editors_folder(tmp_path):
    agent = """
model = "script:x"
[plugins."parts:Script"]
[plugins.sqlite]
[plugins.subagents.agents]
table = {plugins.workspace = {}}
narrow = {plugins.workspace = {root = "src"}}
in_a_file = "agents/plain.toml"
climbing = "agents/climbing.toml"
in_code = "own:reader"
fixed = {plugins.workspace = {root = 'FOLDER'}}
writer = {plugins.workspace = {mode = "ask"}}
"""
    file, opened = project(tmp_path, agent.replace("FOLDER", str(tmp_path))), tmp_path / "open"
    for folder in (tmp_path, tmp_path / "agents", tmp_path / "src", opened, opened / "src"):
        folder.mkdir(exist_ok=True)
        (folder / "a.txt").write_text(f"<{folder}>")
    (tmp_path / "agents/plain.toml").write_text("[plugins.workspace]")
    (tmp_path / "agents/climbing.toml").write_text('[plugins.workspace]\nroot = "../src"')
    (tmp_path / "own.py").write_text("from seamline import Agent\nreader = Agent(plugins=['workspace'])")
    roots = {"table": opened, "in_a_file": opened, "in_code": opened, "fixed": tmp_path}
    async with started(file) as editor:
        await editor.new(opened)
        for child, root in (roots | {"narrow": opened / "src", "climbing": opened / "src"}).items():
            await editor.call(child, task='read_file {"path": "a.txt"}')
            assert f"<{root}>" in editor.text(), child

        editor.choose = None  # the run pauses, and goes on outside the editor
        await editor.call("writer", task='write_file {"path": "b.txt", "content": "new"}')
        await editor.agent.close_session(editor.session)
    editor.kernel("approve", (await editor.status()).run_id)
    assert (opened / "b.txt").read_text() == "new" and not (tmp_path / "b.txt").exists()


@pytest.mark.slow
async def test_a_teams_members_work_in_the_editors_folder(tmp_path):
    team = '[plugins.team]\nformation = "sequential"\n[plugins.team.members.reader.plugins.workspace]'
    file = project(tmp_path, f'model = "script:x"\n[plugins."parts:Script"]\n{team}')
    (tmp_path / "open").mkdir()
    (tmp_path / "open" / "a.txt").write_text("in the editor's folder")
    async with started(file) as editor:
        await editor.new(tmp_path / "open")
        await editor.call("read_file", path="a.txt")
        assert "in the editor's folder" in editor.text()


async def test_a_history_tells_an_overwrite_from_a_new_file(editor, tmp_path):
    await editor.call("write_file", path="a.txt", content="old")
    await editor.call("write_file", path="a.txt", content="new\n")
    await editor.load(tmp_path, editor.session)
    diffs = [update.content[0] for update in editor.of("tool_call_update")]
    assert [(diff.old_text, diff.new_text) for diff in diffs] == [(None, "old"), ("old", "new\n")]
    assert {diff.path for diff in diffs} == {str(tmp_path / "a.txt")}


async def test_an_overwrite_of_a_file_that_is_not_compared_is_no_new_file(editor, tmp_path):
    (tmp_path / ".env").write_text("KEY=hunter2\n")
    await editor.call("read_file", path=".env")
    await editor.call("write_file", path=".env", content="KEY=other\n")
    live = editor.of("tool_call_update")[-1].content[0]
    await editor.load(tmp_path, editor.session)
    assert live.old_text == editor.of("tool_call_update")[-1].content[0].old_text == "[hidden]\n"


async def test_listing_and_loading_with_history_and_plan(editor, tmp_path):
    await editor.send("first words")
    todos = [{"content": "Read", "status": "completed"}, {"content": "Skip", "status": "cancelled"}]
    await editor.call("todo_write", todos=todos)
    plan = editor.of("plan")[-1]
    assert [(entry.content, entry.status) for entry in plan.entries] == [("Read", "completed")]
    await editor.agent.close_session(editor.session)

    listed = {info.session_id: info for info in (await editor.agent.list_sessions(cwd=str(tmp_path))).sessions}
    assert (listed[editor.session].title, listed[editor.session].cwd) == ("first words", str(tmp_path))
    assert editor.session not in repr(await editor.agent.list_sessions(cwd="/elsewhere"))
    await editor.load(tmp_path, editor.session)
    assert [update.session_update for update in editor.updates][:6] == [
        "user_message_chunk",
        "agent_thought_chunk",
        "agent_message_chunk",
        "user_message_chunk",
        "agent_message_chunk",  # the plugin hides its call
        "plan",
    ]
    assert editor.of("plan") == [plan]


async def test_a_run_that_paused_elsewhere_is_answered_here(editor, tmp_path):
    paused = editor.kernel("run", "--session", "shell", 'refund {"order": "C1"}')
    assert paused.returncode == 3 and "shell" in repr(await editor.agent.list_sessions(cwd=str(tmp_path)))
    await editor.load(tmp_path, "shell")
    assert "waiting for approval" in editor.text()
    (card,) = editor.of("tool_call")
    await editor.send("and thank them")
    assert editor.asked[0][0].tool_call_id == card.tool_call_id
    assert "refunded C1" in repr(editor.of("tool_call_update")) and editor.text() == "Heard: and thank them"


def mcp_server(folder, **env):
    (plan := folder / "plan.json").write_text('{"tools": ["surroundings"]}')
    script = Path(commands.__file__).with_name("mcp_server.py")
    variables = [schema.EnvVariable(name=name, value=value) for name, value in env.items()]
    return schema.McpServerStdio(name="My tools", command=sys.executable, args=[str(script), str(plan)], env=variables)


async def test_the_editors_mcp_servers(editor, tmp_path):
    await editor.new(tmp_path, mcp_server(tmp_path, SHAPE="${HOME} é", TOKEN="hunter2-hunter2"))
    await editor.call("My-tools__surroundings")
    seen = json.loads(editor.text().removeprefix("Got: "))
    assert seen["cwd"] == str(tmp_path) and {"SHAPE", "TOKEN"} <= seen["env"].keys()
    assert os.environ["HOME"] not in seen["env"]["SHAPE"]
    await editor.agent.close_session(editor.session)


async def test_modes_and_models_are_chosen_for_one_session(editor, tmp_path):
    opened = await editor.agent.new_session(cwd=str(tmp_path), mcp_servers=[])
    menus = {menu.id: (menu.current_value, [each.value for each in menu.options]) for menu in opened.config_options}
    assert menus["model"] == ("script:x", ["script:x", "script:y"]) and menus["workspace.mode"][0] == "ask"
    await editor.agent.set_session_mode(session_id=editor.session, mode_id="bypass")
    await editor.agent.set_config_option(config_id="workspace.mode", session_id=editor.session, value="coding")
    changed = await editor.agent.set_config_option(config_id="model", session_id=editor.session, value="script:y")
    assert [menu.current_value for menu in changed.config_options] == ["bypass", "coding", "script:y"]
    with pytest.raises(RequestError, match="The modes are default"):
        await editor.agent.set_session_mode(session_id=editor.session, mode_id="wild")
    await editor.send("model")
    assert editor.text() == "script:y"

    (tmp_path / "a").write_text("one\ntwo\n")
    await editor.call("edit_file", path="a", edits=[{"old": "one", "new": "1"}, {"old": "two", "new": "2"}])
    diff = editor.of("tool_call_update")[-1].content[0]
    assert not editor.asked and (diff.path, diff.old_text, diff.new_text) == (
        str(tmp_path / "a"),
        "one\ntwo\n",
        "1\n2\n",
    )
    await editor.send("/mode plan")
    assert editor.of("current_mode_update")[-1].current_mode_id == "plan"
    editor.session = opened.session_id
    await editor.send("model")
    assert editor.text() == "script:x"


async def test_the_folders_prompts_and_the_shell_are_commands(editor, tmp_path):
    (tmp_path / ".agents/prompts").mkdir(parents=True)
    (tmp_path / ".agents/prompts/review.md").write_text("Review $1.")
    await editor.new(tmp_path)
    await editor.send("/review a.py")
    assert "Heard: Review a.py." in editor.text()
    await editor.send("/shell echo hi")
    assert len(editor.asked) == 1 and "Exit status 0" in editor.text()


async def test_files_go_in_and_sources_come_out_also_in_a_history(editor, tmp_path):
    pdf = schema.BlobResourceContents(uri="file:///my%20claim.pdf", blob=base64.b64encode(b"%PDF-1.4").decode())
    audio = schema.AudioContentBlock(data="AAAA", mime_type="audio/wav")
    await editor.send("Read", schema.EmbeddedResourceContentBlock(resource=pdf), audio)
    assert editor.text() == "Heard: Read|application/pdf|audio/wav"
    await editor.send("cite")
    for _ in range(2):
        assert "1. [Tea \\[1\\]](https://tea.example/a_%28b%29)\n2. Trick\n" in editor.text()
        assert editor.of("tool_call")[0].title == "web_search (run by the provider) tea"
        await editor.load(tmp_path, editor.session)
    assert editor.of("user_message_chunk")[1].content.resource.uri == "attachment:my%20claim.pdf"


async def test_a_result_and_changed_arguments_are_taken(editor, tmp_path):
    await editor.call("locate")
    assert "result, as JSON" in editor.text()
    with pytest.raises(RequestError, match="not valid JSON"):
        await editor.send("north")
    await editor.send('{"lat": 1}')
    assert "lat" in editor.text()

    await initialize(editor, forms=True)
    await editor.new(tmp_path)
    choices = ["edit", "allow"]

    async def choose():
        return choices.pop(0)

    editor.choose, editor.form = choose, schema.AcceptElicitationResponse(content={"answer": '{"order": "B2"}'})
    await editor.call("refund", order="A1")
    assert "refunded B2" in editor.text()


async def test_bad_requests_name_their_cause(editor, tmp_path):
    agent = editor.agent
    for request, code, cause in [
        (lambda: agent.new_session(cwd="relative", mcp_servers=[]), -32602, "absolute path"),
        (lambda: agent.load_session(cwd=str(tmp_path), session_id="nope", mcp_servers=[]), -32002, "no session"),
        (lambda: agent.prompt(session_id="nope", prompt=[]), -32002, "not open"),
        (lambda: agent.list_sessions(cursor="x"), -32602, "not a cursor"),
        (lambda: editor.send(" "), -32602, "empty"),
        (lambda: editor.send(schema.ImageContentBlock(data="!", mime_type="image/png")), -32602, "base64"),
        (lambda: editor.send(schema.AudioContentBlock(data="", mime_type="audio/wav")), -32602, "empty"),
    ]:
        with pytest.raises(RequestError, match=cause) as raised:
            await request()
        assert raised.value.code == code
    assert await editor.send("still here") == "end_turn"


def test_only_protocol_reaches_standard_output_whatever_comes_in(tmp_path):
    """Also: an agent with no journal, whose sessions last as long as the process."""
    file = project(tmp_path, 'model = "script:x"\ntools = ["parts:noisy"]\n[plugins."parts:Script"]')
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([commands.KERNEL, "acp", "-f", file], **pipes) as process:
        heard = []

        def exchange(line):
            process.stdin.write(line + b"\n")
            process.stdin.flush()
            while "id" not in (message := json.loads(process.stdout.readline())):
                heard.append(message)
            return message

        def request(method, **params):
            return exchange(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode())

        for line in (b"{", b"\xff", b"[" * 100_000, b'{"id": NaN}'):
            assert exchange(line)["error"]["code"] == -32700
        for line in (b"[{}]", b"7", b"{}", b'{"id": [], "method": "x"}', b'{"id": 2, "method": []}', b"x" * 64_000_001):
            assert exchange(line)["error"]["code"] == -32600
        assert request("no/such")["error"]["code"] == -32601
        assert request("session/new", cwd=7)["error"]["code"] == -32602
        session = request("session/new", cwd=str(tmp_path), mcpServers=[])["result"]["sessionId"]
        for text in ("noisy {}", "half a character: \ud800"):
            reply = request("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])
            assert reply["result"]["stopReason"] == "end_turn"
        assert "read ''" in json.dumps(heard)
        assert [info["sessionId"] for info in request("session/list")["result"]["sessions"]] == [session]
        process.send_signal(signal.SIGTERM)
        rest, errors = process.stdout.read(), process.stderr.read()
    assert (process.returncode, rest, errors.count(b"noise")) == (0, b"", 4)


async def test_an_editor_that_reads_nothing_counts_as_gone(monkeypatch, capsys):
    monkeypatch.setattr(_wire, "MAX_UNREAD_BYTES", 1_000_000)
    (incoming, editor_writes), (editor_reads, outgoing) = os.pipe(), os.pipe()
    wire = _wire.Wire(incoming, outgoing)
    try:
        for _ in range(3):
            await wire.send({"text": "x" * 700_000})
        with anyio.fail_after(30):
            assert await wire.receive() is None
        assert "unread" in capsys.readouterr().err
    finally:
        os.close(editor_reads)
        os.close(editor_writes)
        await wire.close()
        os.close(outgoing)


async def test_an_editor_that_leaves_at_a_question_leaves_the_run_approvable(editor, tmp_path):
    """Last in the file, since it ends the shared server."""
    busy = editor.session
    hanging = asyncio.create_task(editor.call("hang"))
    await until(lambda: "hanging" in repr(editor.updates))
    await editor.new(tmp_path)
    editor.choose, editor.asked = anyio.sleep_forever, []
    turn = asyncio.create_task(editor.call("write_file", path="made.txt", content="yes"))
    await until(lambda: editor.asked)
    editor.process.stdin.close()
    assert await editor.process.wait() == 0
    await asyncio.gather(turn, hanging, return_exceptions=True)
    run = await editor.status()
    assert run.status == "paused"
    done = editor.kernel("approve", run.run_id)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "made.txt").read_text() == "yes"
    editor.session = busy
    assert (await editor.status()).status == "stopped"


@pytest.mark.slow
@pytest.mark.parametrize("forms", [False, True])
async def test_a_strangers_commands_panels_and_renderers(tmp_path, forms):
    shutil.copy(Path(commands.__file__).with_name("strangers.py"), tmp_path)
    todo = "MyTodo" if forms else "Chores"
    plugins = "".join(f'[plugins."strangers:{name}"]\n' for name in ("Kit", "Jottings", todo))
    async with started(project(tmp_path, AGENT.replace("[plugins.todo]\n", plugins)), forms) as editor:
        await editor.new(tmp_path)
        await until(lambda: editor.of("available_commands_update"))
        offered = {each.name: each for each in editor.of("available_commands_update")[0].available_commands}
        assert offered.keys() >= {"resume", "handoff", "jottings", "do"} and offered["pay"].input.root.hint == "WHOM"

        editor.choose, editor.form = "1", schema.AcceptElicitationResponse(content={"answer": "warm"})
        await editor.send("/tone")
        assert editor.text().strip() == "Chosen: warm"
        editor.form = schema.AcceptElicitationResponse(content={"answer": "blue"})
        await editor.send("/say pick {}")
        assert editor.text().strip() == "Got: blue"

        if forms:
            await editor.call("todo_write", todos=[{"content": "Wash", "status": "completed"}])
            assert [entry.content for entry in editor.of("plan")[-1].entries] == ["Wash"]
            for line in ("/jottings", "/do add", "/jottings"):
                await editor.send(line)
            assert "1. blue" in editor.text()
            return
        await editor.call("chores", done=["Wash"], left=["Dry"])
        assert [(entry.content, entry.status) for entry in editor.of("plan")[-1].entries] == [
            ("Wash", "completed"),
            ("Dry", "pending"),
        ]
        await editor.call("patch")
        (diff,) = editor.of("tool_call_update")[-1].content
        assert (diff.path, diff.old_text, diff.new_text) == (str(tmp_path / "x.py"), "same\n-- old\n", "same\nnew\n")
        await editor.send("/tmp (c)")
        assert editor.text() == "Heard: /tmp ©"

        editor.choose = "allow"
        await editor.send("/pay Ann")  # its renderer hides the call, but not from the approval
        assert editor.asked[-1][0].raw_input == {"to": "Ann"} and editor.text().strip() == "Paid: wired"
        for line, said in [("/crash", "ZeroDivisionError"), ("/mood glad", ""), ("/show", "glad\n\n\\<img")]:
            assert await editor.send(line) == "end_turn" and said in editor.text()

        async def cancelling():
            await editor.agent.cancel(editor.session)

        editor.choose = cancelling
        for line in ("/tone", "/pay Bob"):
            assert await editor.send(line) == "cancelled"
        assert await editor.send("hello") == "end_turn" and editor.text() == "Heard: hello"
        await editor.new(tmp_path)
        await editor.send("/show")
        assert "calm" in editor.text()
