"""Several presets at once, presets that bring their own files, and plugins in one file."""

import shlex
import shutil
import sys

import pytest

from seamline import Agent, ConfigError
from seamline.cli import AgentOptions
from support.commands import Terminal, install, kernel

PLUGINS = """
    from pathlib import Path
    from seamline import Plugin
    class Kit(Plugin):
        mode: str = ""
        paths: list[str] = []
        rules: dict[str, list[str]] = {}
        args: list[str] = []
    class Plan(Plugin): ...
    class BetterPlan(Plugin):
        provides = ("plan",)
    def __getattr__(name):
        if name.isupper():
            return Path(__file__).parent / name.lower() / "preset.toml"
        raise AttributeError(name)
"""
PRESETS = {
    "base": 'instructions = "Base."\n[plugins.plan]\n[plugins.kit]\nmode = "base"\nrules.deny = ["base"]',
    "left": """preset = "base"
        instructions = "Left."
        max_turns = 3
        plugins.kit = {mode = "left", paths = ["${PRESET_DIR}/skills"], rules.deny = ["a"], args = ["-m", "a"]}""",
    "right": """preset = "base"
        instructions = "Right."
        max_turns = 4
        plugins.kit = {paths = ["${PRESET_DIR}/skills"], rules.deny = ["b", "a"], args = ["-m", "b"]}
        profiles.own.plugins.kit.args = ["${SEAMLINE_PYTHON}", "${PRESET_DIR}", "$${PRESET_DIR}"]""",
    "both": 'preset = ["left", "right"]',
    "better": "[plugins.betterplan]",
    "needy": "[plugins.absent]\n[plugins.kit]\n[plugins.gone]",
}
GUARD = """
from seamline import Plugin, Run, hookimpl, tool
from seamline.testing import ScriptedModel, call

class Base(Plugin):
    word: str = "done"

class _Private(Plugin): ...

class Guard(Base):
    @hookimpl
    def tools(self):
        @tool
        async def pick(run: Run) -> str:
            answer = await run.ask("size", "Which size?", choices=["2", "Large"])
            return f"{self.word} {answer.value}"
        return [pick]

class Model(Plugin):
    @hookimpl
    def models(self):
        def reply(request):
            last = request.messages[-1]
            return call("pick") if last.role == "user" else last.text
        return {"echo": ScriptedModel(reply)}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    plugins = {"kit": "Kit", "plan": "Plan", "betterplan": "BetterPlan"}
    install(folder, "acme-packs", PLUGINS, plugins=plugins, presets={name: name.upper() for name in PRESETS})
    for name, text in PRESETS.items():
        (folder / name).mkdir()
        (folder / name / "preset.toml").write_text(text)
    return folder


@pytest.fixture
def load(site, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(site)

    def load(text, **options):
        (tmp_path / "a.toml").write_text(f'model = "openai:m"\n{text}')
        return Agent.from_file(tmp_path / "a.toml", **options)

    return load


@pytest.fixture
def guard(tmp_path):
    (tmp_path / "my-guard.py").write_text(GUARD)
    (tmp_path / "elsewhere").mkdir()
    return tmp_path / "my-guard.py"


def options(preset=None, plugins=(), sets=(), file=None):
    return AgentOptions(file, preset, None, "openai:m", plugins, sets, None, False, False)


@pytest.mark.parametrize("preset", ['["left", "right"]', '"both"', '["base", "left", "right", "left"]'])
def test_presets_side_by_side_add_their_lists_and_share_their_base(load, site, preset):
    agent = load(f"preset = {preset}")
    kit = agent.plugins["kit"]
    assert (kit.mode, agent.max_turns, kit.args) == ("left", 4, ["-m", "b"])
    assert kit.paths == [f"{site}/left/skills", f"{site}/right/skills"]
    assert kit.rules == {"deny": ["a", "b"]}
    assert agent.describe()["instructions"][0]["text"].split() == ["Left.", "Right."]


def test_a_files_list_keeps_what_a_pack_brings_unless_it_is_empty(load, site):
    kit = load('preset = "left"\nplugins.kit = {paths = ["mine"], rules.deny = ["c"]}').plugins["kit"]
    assert (kit.paths, kit.rules) == (["mine", f"{site}/left/skills"], {"deny": ["c"]})
    assert load('preset = "left"\nplugins.kit.paths = []').plugins["kit"].paths == []


def test_a_run_records_no_folder_of_the_installation(load, site):
    agent = load('preset = "right"', profile="own")
    assert agent.plugins["kit"].args == [sys.executable, f"{site}/right", "${PRESET_DIR}"]
    assert str(site) not in str(agent.policy) and sys.executable not in str(agent.policy)
    assert agent.policy != load('preset = ["left", "right"]', profile="own").policy


def test_a_later_presets_stand_in_displaces_an_earlier_ones_plugin(load):
    assert list(load('preset = ["base", "better"]').wiring.listed) == ["kit", "betterplan"]


def test_repeated_flags_are_recorded_and_printed(load):
    flags = options(("left", "right"))
    origin = flags.agent().origin
    assert flags.flags() == " --preset left --preset right"
    assert options().rebuild(origin).policy == flags.agent().policy
    assert options(["left"]).rebuild(origin).origin["preset"] == "left"


def test_one_command_installs_all_that_a_preset_lacks(load):
    with pytest.raises(ConfigError) as caught:
        load('preset = "needy"')
    program, *words = shlex.split(str(caught.value).split("`")[1])
    assert shutil.which(program) and words == ["plugins", "install", "absent", "gone"]


def test_a_files_plugins_are_found_from_where_the_flag_was_typed(guard, monkeypatch):
    monkeypatch.chdir(guard.parent)
    (guard.parent / "elsewhere/a.toml").write_text("")
    agent = options(plugins=["./my-guard.py"], sets=["Guard.word=hi"], file="elsewhere/a.toml").agent()
    assert list(agent.wiring.listed) == ["Guard", "Model"] and agent.plugins["Guard"].word == "hi"
    assert list(options("minimal", ["my-guard.py:Model"]).agent().wiring.listed) == ["Model"]


def test_an_agent_file_names_a_plugins_file(load, guard):
    assert load('[plugins."my-guard.py:Guard"]\nword = "hi"').plugins["Guard"].word == "hi"
    guard.with_name("one.py").write_text("from seamline import Plugin\nclass One(Plugin): ...")
    assert list(load('[plugins."./one.py"]').wiring.listed) == ["One"]
    with pytest.raises(ConfigError, match=r"several plugins.*my-guard\.py:Guard"):
        load('[plugins."my-guard.py"]')


@pytest.mark.parametrize(
    ("source", "problem"), [(None, "no file"), ("x = 1", "defines no plugin"), ("def (", "SyntaxError")]
)
def test_a_file_without_a_plugin_is_refused(tmp_path, source, problem):
    if source:
        (tmp_path / "bad.py").write_text(source)
    with pytest.raises(ConfigError, match=problem):
        options(plugins=[str(tmp_path / "bad.py")]).agent()


@pytest.mark.slow
def test_a_run_of_a_files_plugin_is_answered_from_another_folder(guard):
    paused = kernel(
        "run", "-m", "echo:x", "-p", "./my-guard.py", "--set", "Guard.word=a", "--json", "go", cwd=guard.parent
    )
    assert paused.json["questions"][0]["choices"] == ["2", "Large"] and '2. "Large"' in paused.stderr
    elsewhere = guard.parent / "elsewhere"
    assert kernel("answer", paused.json["run_id"], "Tiny", cwd=elsewhere).returncode == 2
    assert kernel("answer", paused.json["run_id"], "Large", cwd=elsewhere).stdout == "a Large\n"


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "chosen"), [("2", "2"), ("large", "Large")])
def test_a_terminal_asks_until_it_gets_a_choice(guard, typed, chosen):
    terminal = Terminal("run", "--preset", "minimal", "-m", "echo:x", "-p", str(guard), "go")
    terminal.expect("Choose [1-2")
    terminal.type(f"3\n{typed}\n")
    assert terminal.finish() == 0
    assert terminal.screen.count("Choose [") == 2 and f"done {chosen}" in terminal.screen


def test_a_journal_that_is_only_required_is_found(tmp_path):
    file = tmp_path / "durable.py"
    file.write_text(f"from seamline import Plugin\nclass Durable(Plugin):\n    require = ('{tmp_path}/store.py',)")
    (tmp_path / "store.py").write_text(
        "from seamline import Plugin, hookimpl\nclass Store(Plugin):\n    @hookimpl\n    def journal(self): ..."
    )
    flags = options("minimal", [str(file)])
    assert list(flags.journal_agent().wiring.filling("journal")) == ["Store"]
    assert f"-p {file}:Durable" in flags.flags()
