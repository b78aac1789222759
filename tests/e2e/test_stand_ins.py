"""No plugin is privileged: a plain subclass under another name, or a stranger with the role, works as ours does."""

import re
import runpy
import shutil
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path

import anyio
import pytest

from seamline import Agent, ConfigError, ModelError, Plugin, Run, Usage, home, hookimpl, roles_of, tool
from seamline.testing import ScriptedModel, call
from seamline_frontend import Extensions, Handle, as_markdown
from seamline_workspace import Command, Executor, Workspace, WorkspaceSeams
from support import chat_server, converse_server, gemini_server, messages_server, ollama_server, programs
from support.forked import kernel
from support.loopback import Reply, Server, json_reply
from support.mcp_kit import Fake

pytestmark = [pytest.mark.slow, pytest.mark.anyio]
OURS = {
    point.name: point for point in entry_points(group="seamline.plugins") if point.dist.name.startswith("seamline-")
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def renamed(name):
    return type("Renamed", (OURS[name].load(),), {"__module__": __name__})


def echo(text: str) -> str:
    """Say it back."""
    return text


@dataclass
class Scene:
    """What a plugin is put through. `shows` is text that turns up only if the plugin did its work."""

    shows: str = "Done."
    script: list = field(default_factory=lambda: [call("echo", text="hi")])
    options: dict = field(default_factory=dict)
    beside: list = field(default_factory=list)
    prompts: tuple = ("Go.",)
    model: str | None = None
    settings: dict | None = None
    afterwards: object = None  # an async function of the open agent, whose result is compared too
    others: list = field(default_factory=list)  # further scripted models


def scripted(*replies):
    """After its replies, it says "Done." for ever."""
    left = list(replies)
    return ScriptedModel(lambda request: left.pop(0) if left and request.purpose == "turn" else "Done.", usage=Usage())


class Scenes:
    """A method for each plugin that the plain scene would not exercise."""

    def __init__(self, folder, stack, monkeypatch):
        self.folder, self.enter, self.monkeypatch = folder, stack.enter_context, monkeypatch

    def subagents(self):
        from seamline_subagents import Handoff

        billing, refunds = scripted(call("transfer_to_refunds")), scripted(call("transfer_back"))
        # The helper hands over its task, which is the plugin's own message and not the user's.
        expert = scripted("Expert's answer.")
        inner = OURS["subagents"].load()(handoffs={"expert": Handoff(agent=Agent(expert), filter="last")})
        helper = Agent(scripted(call("transfer_to_expert")), plugins=[inner])
        handoffs = {"billing": Handoff(agent=Agent(billing)), "refunds": Handoff(agent=Agent(refunds), filter="text")}
        script = [call("job_start", agent="helper", task="Count."), call("job_wait"), "Counted."]
        options = {"agents": {"helper": helper}, "background": True, "handoffs": handoffs}
        return Scene(
            "refunds has handed the conversation back",
            [*script, call("transfer_to_billing")],
            options,
            prompts=("Start a job.", "Pass me on."),
            others=[billing, refunds, expert],
        )

    def team(self):
        return Scene(
            "Writer", [], {"formation": "sequential", "members": {"a": {"role": "Writer"}, "b": {"role": "Editor"}}}
        )

    def graph(self):
        from pydantic import create_model

        from seamline_graph import Graph

        flow = Graph(create_model("State", topic=(str, ...), text=(str, "")), input="topic", output="text")
        flow.node("text", Agent(), prompt="Write about {topic}")
        flow.chain("text")
        return Scene("Write about Go.", [], {"graph": flow})

    def workspace(self):
        programs.put_on_path(self.monkeypatch, "bwrap")
        script = [
            call("write_file", path="app.py", content="print(totl)\n"),
            call("shell", command="cat app.py; test -e ../outside || echo confined"),
        ]
        (self.folder.parent / "outside").touch()
        beside = ["sandbox", OURS["lsp"].load()(outside_sandbox=True), "checkpoints"]
        return Scene("(?s)Name `totl`.*confined", script, {"mode": "trusted"}, beside)

    def sandbox(self):
        scene = self.workspace()
        return Scene("confined\n", scene.script[1:], beside=[Workspace(mode="trusted")])

    def lsp(self):
        script = [call("write_file", path="app.py", content="print(totl)\n")]
        return Scene("Name `totl`", script, beside=[Workspace(mode="coding")])

    def checkpoints(self):
        script = [call("write_file", path="note.txt", content="Tea.\n")]
        return Scene(r"\+Tea", script, beside=[Workspace(mode="coding")])

    def todo(self):
        from seamline_todo import Plan

        script = [call("todo_write", todos=[{"content": "Pack", "status": "completed"}])]
        return Scene("content='Pack'", script, afterwards=lambda agent: Plan.read(agent, "one"))

    def memory(self):
        return Scene("(?s)/memory.*on Tuesdays", [call("remember", fact="We deploy on Tuesdays.")])

    def skills(self):
        (self.folder / "skills/tea").mkdir(parents=True)
        (self.folder / "skills/tea/SKILL.md").write_text("---\nname: tea\ndescription: Tea.\n---\nSteep it.")
        return Scene("Steep it.", [call("load_skill", name="tea")], {"paths": ["skills"], "installed": False})

    def schedules(self):
        script = [call("schedule_create", prompt="Report.", cron="0 9 1 1 *", timezone="UTC")]
        return Scene("(?s)/schedules.*Report", script, beside=["sqlite"])

    def compaction(self):
        script = [call("echo", text=f"{day} all is well. " * 200) for day in range(6)]
        return Scene("Compacted", script, {"context_window": 8000})

    def budget(self):
        return Scene("stopped", [call("echo", text=word) for word in "abc"], {"max_tool_calls": 1})

    def permissions(self):
        return Scene("[Dd]enied", options={"deny": ["echo"]})

    def airgap(self):
        return Scene("air-gapped", beside=["fetch"])

    def guardrails(self):
        return Scene("stopped", options={"input": [{"personal_data": ["card"]}]}, prompts=("4111 1111 1111 1111",))

    def secrets(self):
        vault = {"shop": {"value": "a-made-up-token", "tools": ["echo"]}}
        return Scene("tool: __secret_shop__", [call("echo", text="__secret_shop__")], {"vault": vault})

    def sessions(self):
        return Scene("tool: yes", [call("ask_human", question="Which?")])

    def codemode(self):
        return Scene("HIHI", [call("run_code", code="print((await echo('hi')).upper() * 2)")])

    def retry(self):
        return Scene("completed", [ModelError("Overloaded.", "transport")], {"delay": 0.001})

    def routing(self):
        class Spare(Plugin):
            @hookimpl
            def models(self):
                return {"spare": scripted("From the spare.")}

        return Scene("From the spare", [ModelError("Overloaded.", "transport")], {"fallbacks": ["spare"]}, [Spare()])

    def mcp(self):
        server = Fake(self.folder, tools=[{"name": "echo", "inputSchema": {"type": "object"}}])
        return Scene("shop__echo", [call("shop__echo", text="hi")], {"servers": {"shop": server.options()}})

    def fetch(self):
        server = self.enter(Server(Reply([b"Steep it."], headers={"content-type": "text/plain"})))
        return Scene("Steep it.", [call("http_fetch", url=server.url)], {"allow_networks": ["127.0.0.1"]})

    def http(self):
        scene = self.fetch()
        return Scene(scene.shows, scene.script, beside=[OURS["fetch"].load()(**scene.options)])

    def search(self):
        from seamline_search import Backend, SearchResult

        class OnePage(Backend):
            async def search(self, run, query, limit):
                return [SearchResult("Green tea", "http://127.0.0.1/tea", "Steep it.")]

        class Own(Plugin):
            @hookimpl
            def search_backend(self):
                return OnePage()

        return Scene("Steep it.", [call("web_search", query="tea")], beside=[Own()])

    def audit(self):
        async def log(agent):
            return re.findall(r'"event": ?"([\w.]+)"', (self.folder / "log.jsonl").read_text())

        return Scene("'tool", options={"log": "log.jsonl"}, afterwards=log)

    def otel(self):
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        provider, spans = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(spans))

        async def names(agent):
            return [span.name for span in spans.get_finished_spans()]

        return Scene("execute_tool echo", options={"tracer_provider": provider}, afterwards=names)

    def sqlite(self, **options):
        async def store(agent):
            return type(await agent.journal()).__module__

        return Scene("seamline_(sqlite|postgres)", options=options, afterwards=store)

    def postgres(self):
        from support import postgres

        return self.sqlite(url=self.enter(postgres.server()).database())

    def temporal(self):
        from seamline_temporal import Client, Worker
        from support import temporal

        async def on_a_worker(agent):
            worker = Worker(agent)
            async with anyio.create_task_group() as tasks, Client(agent) as client:
                tasks.start_soon(worker.serve)
                result = await (await client.submit("Again.")).wait()
                worker.drain()
            return f"On a worker: {result.status}"

        address = self.enter(temporal.server(self.folder)).address
        store = OURS["postgres"].load()(**self.postgres().options)
        return Scene("On a worker: completed", options={"address": address}, beside=[store], afterwards=on_a_worker)

    def openai(self):
        server = self.enter(chat_server.ChatServer(chat_server.says("Served.")))
        return Scene("Served.", options={"base_url": server.base_url, "api": "chat"}, model="openai:m")

    def anthropic(self):
        server = self.enter(Server(messages_server.says(messages_server.text("Served."))))
        return Scene("Served.", options={"base_url": server.url}, model="anthropic:m")

    def google(self):
        server = self.enter(gemini_server.GeminiServer(gemini_server.says("Served.")))
        return Scene("Served.", options={"base_url": server.url, "api_key": "key"}, model="google:m")

    def bedrock(self):
        server = self.enter(Server(converse_server.says("Served.")))
        return Scene("Served.", options={"base_url": server.url, "api_key": "key"}, model="bedrock:m")

    def ollama(self):
        server = self.enter(Server(json_reply(ollama_server.card("tools")), ollama_server.says("Served.")))
        return Scene("Served.", options={"base_url": server.url}, model="ollama:m")

    def local(self):
        fixtures = runpy.run_path(Path(__file__).parents[1] / "plugins/local/conftest.py")
        self.enter(contextmanager(fixtures["hub"].__wrapped__)(self.folder, self.monkeypatch))
        return Scene("reached the output limit", model="local:acme/tiny", settings={"max_tokens": 3})


class Chat(Handle):
    def __init__(self, agent):
        self.agent, self.session_id, self.shown = agent, "one", []

    async def send(self, text, images=()):
        self.shown.append(text)

    def show(self, content):
        self.shown.append(as_markdown(content))


async def try_commands(agent):
    """What each of the agent's commands shows when it is typed alone."""
    chat, extensions = Chat(agent), await Extensions.collect(agent, warn=pytest.fail)
    for name in sorted(extensions.commands):
        chat.shown.append(f"/{name}")
        try:
            chat.show(await extensions.run_command(chat, f"/{name}"))
        except ConfigError as error:
            chat.shown.append(str(error))
    return [*chat.shown, *(status.text for status in await extensions.status(chat))]


async def story(name, cls, folder, monkeypatch):
    """All that the models and the user see, and the kinds of entry that are stored. Also the scene's `shows`."""
    monkeypatch.chdir(folder.parent)
    for place in (folder, home()):
        shutil.rmtree(place, ignore_errors=True)
    folder.mkdir()
    lines = []
    with ExitStack() as stack:
        scene = getattr(Scenes(folder, stack, monkeypatch), name, Scene)()
        model, plugin = scripted(*scene.script), cls(**scene.options)
        tools = [] if "loop" in roles_of(plugin) else [echo]  # a workflow or a team refuses tools
        options = {"tools": tools, "plugins": [plugin, *scene.beside], "settings": scene.settings, "folder": folder}
        async with Agent(scene.model or model, name="desk", **options) as agent:
            assert list(agent.wiring.with_role(name).values()) == [plugin], "ours is enabled as well"
            for prompt in scene.prompts:
                answer = lambda question: question.kind == "approval" or "yes"  # noqa: E731
                async with agent.stream(prompt, session_id="one", approver=answer) as stream:
                    result = await stream.wait()
                lines += [result.status, result.error, result.stop_reason, *(m.text for m in result.messages)]
            lines += [type(entry).__name__ for entry in await (await agent.journal()).read("", "one")]
            if scene.afterwards:
                lines.append(await scene.afterwards(agent))
            lines += await try_commands(agent)
    for request in [request for each in (model, *scene.others) for request in each.requests]:
        lines += [request.instructions, [(spec.name, spec.description) for spec in request.tools]]
        lines += [f"{message.role}: {message.text}" for message in request.messages]
    text = "\n".join(map(str, lines)).replace("Renamed", name)
    by_chance = r"\b[0-9a-f]{6,}\b|(?<=127\.0\.0\.1:)\d+|\d\d:\d\d(:\d\d)?|[\d.]+ ?s\b"  # ids, ports and times
    return re.sub(by_chance, "#", text), scene.shows


@pytest.mark.parametrize("name", sorted(OURS))
async def test_a_subclass_under_another_name_behaves_as_the_original(name, tmp_path, monkeypatch):
    original, shows = await story(name, OURS[name].load(), tmp_path / "work", monkeypatch)
    assert re.search(shows, original), original
    subclass, _ = await story(name, renamed(name), tmp_path / "work", monkeypatch)
    assert subclass.splitlines() == original.splitlines()


def write_agent(folder, names, head, options=()):
    """An agent file that lists a subclass of each of the plugins."""
    code = tables = ""
    for name in names:
        point = OURS[name]
        code += f"from {point.module} import {point.attr}\nclass My{name}({point.attr}): ...\n"
        tables += f'[plugins."mine.py:My{name}"]\n{dict(options).get(name, "")}\n'
    (folder / "mine.py").write_text(code)
    (folder / "mine.toml").write_text(f"{head}\n{tables}")
    return folder / "mine.toml"


@pytest.mark.parametrize("preset", [point.name for point in entry_points(group="seamline.presets")])
def test_subclasses_displace_all_of_a_presets_plugins(preset, tmp_path):
    head = f'preset = "{preset}"\nmodel = "ollama:m"'
    names = list(Agent.from_file(write_agent(tmp_path, [], head)).wiring.enabled)
    (tmp_path / "own").mkdir()
    agent = Agent.from_file(write_agent(tmp_path / "own", names, head))
    assert sorted(agent.wiring.enabled) == sorted(f"My{name}" for name in names)


def test_the_commands_find_subclasses_with_their_options(tmp_path):
    options = {
        "workspace": 'mode = "coding"\nroot = "work"',
        "sqlite": 'path = "own/journal.db"',
        "checkpoints": 'path = "own/checkpoints.db"',
        "memory": 'folder = "own/notes"',
        "audit": 'log = "own/log.jsonl"',
        "skills": 'paths = ["own/skills"]',
    }
    file = write_agent(tmp_path, [*options, "budget", "openai"], 'preset = "coding"\nmodel = "openai:m"', options)
    (tmp_path / "work").mkdir()
    (tmp_path / "own/skills/tea").mkdir(parents=True)
    (tmp_path / "own/skills/tea/SKILL.md").write_text("---\nname: tea\ndescription: Brewing.\n---\nSteep it.")
    calls = chat_server.calls(
        ("write_file", {"path": "note.txt", "content": "Tea."}), ("remember", {"fact": "Tuesdays."})
    )
    with chat_server.ChatServer(calls, chat_server.says("Served.")) as server:
        for *command, shown in [
            ("run", "--session", "one", "Go.", "Served."),
            ("sessions", "list", "one"),
            ("memory", "list", "Tuesdays."),
            ("skills", "list", "Brewing."),
            ("audit", "verify", "log.jsonl"),
            ("usage", "openai:m"),
            ("undo", "--diff", "+Tea."),
            ("sessions", "delete", "one", "--yes", "one"),
        ]:
            done = kernel(*command, "-f", file, cwd=tmp_path, OPENAI_BASE_URL=server.base_url)
            assert done.returncode == 0 and shown in done.stdout + done.stderr, (command, done.stdout, done.stderr)


class Studio(Plugin):
    """A stranger's workspace, with tools of its own."""

    provides = ("workspace",)
    seams = WorkspaceSeams

    @hookimpl
    def workspace_files(self, run):
        return Workspace(root="studio").files(run)

    @hookimpl
    def tools(self):
        @tool(effects=("write",))
        async def write_file(run: Run, path: str, content: str) -> str:
            (await run.seams.workspace_files()).locate(path).write_text(content)
            return "Saved by the studio."

        @tool(effects=("execute",))
        async def perform(run: Run, text: str) -> str:
            files, executor = await run.seams.workspace_files(), await run.seams.executor() or Executor()
            async with executor.launch(Command(text, files.root, {"PATH": "/usr/bin:/bin"}, files=files)) as launch:
                options = {"env": launch.environment, "cwd": launch.folder, "pass_fds": launch.pass_fds}
                return (await anyio.run_process(launch.argv, **options)).stdout.decode()

        return [write_file, perform]


async def test_a_strangers_workspace_serves_the_sandbox_lsp_and_the_coding_preset(tmp_path, monkeypatch):
    programs.put_on_path(monkeypatch, "bwrap")
    monkeypatch.setitem(sys.modules, "studios", sys.modules[__name__])
    (tmp_path / "studio").mkdir()
    (tmp_path / "outside").touch()
    tables = '[plugins."studios:Studio"]\n[plugins.sandbox]\n[plugins.lsp]\noutside_sandbox = true'
    (tmp_path / "a.toml").write_text(f'preset = "coding"\n{tables}')
    model = scripted(
        call("write_file", path="app.py", content="print(totl)\n"),
        call("lsp_diagnostics", path="app.py"),
        call("perform", text="cat app.py; test -e ../outside || echo confined"),
    )
    async with Agent.from_file(tmp_path / "a.toml", model=model) as agent:
        assert list(agent.wiring.with_role("workspace")) == ["Studio"]
        result = await agent.run("Go.", session_id="one", approver=lambda question: True)
        shown = await try_commands(agent)
    written, diagnosed, performed = [message.text for message in result.messages if message.result]
    assert "Saved by the studio." in written and "`totl`" in written and "`totl`" in diagnosed
    assert performed == "print(totl)\nconfined\n"
    assert "+print(totl)" in "".join(shown)  # by /diff


@pytest.mark.parametrize(("beside", "seam"), [("sandbox", "executor"), ("lsp", "workspace_files")])
async def test_a_workspace_without_the_seams_is_refused_by_those_that_need_them(beside, seam):
    class Bare(Plugin):
        provides = ("workspace",)

    with pytest.raises(ConfigError, match=seam):
        await Agent(scripted(), plugins=[Bare(), beside]).run("Go.")
