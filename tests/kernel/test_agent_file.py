import pytest

from seamline import Agent, ConfigError
from seamline.entries import RunStarted
from seamline.testing import ScriptedModel
from support.commands import install
from support.kit import entries

PLUGINS = """
    from pathlib import Path
    from seamline import Plugin, hookimpl
    class One(Plugin):
        a: str = ""
        b: int = 0
        @hookimpl
        def compact(self): ...
    class Two(One): ...
    class Other(Plugin):
        items: list[str] = []
    class Heir(Other): ...
    class StandIn(Plugin):
        provides = ("other",)
    class Shared(Plugin): ...
    class Left(Shared):
        @hookimpl
        async def wrap_run(self): ...
    class Right(Shared): ...
    class Loop(Plugin):
        @hookimpl
        async def wrap_run(self): ...
    LEFT = Path(__file__).with_name("left.toml")
    BASE, LOOP = Path(__file__).with_name("base.toml"), Path(__file__).with_name("loop.toml")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    names = {"one": "One", "two": "Two", "other": "Other", "left": "Left"}
    install(folder, "acme-things", PLUGINS, plugins=names, presets={"base": "BASE", "loop": "LOOP", "left": "LEFT"})
    (folder / "left.toml").write_text("[plugins.left]")
    (folder / "base.toml").write_text('max_turns = 7\n[plugins.one]\na = "preset"\nb = 1\n[plugins.other]')
    (folder / "loop.toml").write_text('preset = "loop"')
    return folder


@pytest.fixture
def load(site, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(site)

    def load(text, encoding="utf-8"):
        (tmp_path / "a.toml").write_bytes(f'model = "openai:m"\n{text}'.encode(encoding))
        return Agent.from_file(tmp_path / "a.toml")

    return load


def own(agent):
    return list(agent.wiring.listed)


def test_a_file_enables_exactly_what_it_lists(load, tmp_path):
    agent = load("[plugins.other]\n[plugins.one]")
    assert (own(agent), agent.folder, agent.name) == (["other", "one"], tmp_path, "a")


def test_a_file_overrides_drops_and_displaces_a_presets_plugins(load):
    agent = load('preset = "base"\n[plugins.one]\nb = 2')
    assert (agent.max_turns, agent.plugins["one"].a, agent.plugins["one"].b) == (7, "preset", 2)
    assert own(load('preset = "base"\n[plugins.other]\nenabled = false')) == ["one"]
    assert own(load('preset = "base"\n[plugins.two]')) == ["other", "two"]
    with pytest.raises(ConfigError, match="'one' and 'two'"):
        load("[plugins.one]\n[plugins.two]")
    with pytest.raises(ConfigError, match="loop -> loop"):
        load('preset = "loop"')


@pytest.mark.parametrize(
    ("preset", "listed", "expected"),
    [
        ("base", "Heir", ["one", "Heir"]),
        ("base", "StandIn", ["one", "StandIn"]),
        ("left", "Loop", ["Loop"]),
        ("left", "Right", ["left", "Right"]),  # a common base class is no reason
    ],
)
def test_a_listed_plugin_displaces_the_presets_plugin_whose_role_it_has(load, preset, listed, expected):
    assert own(load(f'preset = "{preset}"\n[plugins."acme_things:{listed}"]')) == expected


def test_variables_are_read_and_recorded_unexpanded(load, monkeypatch):
    monkeypatch.setenv("WORD", "hunter2")
    written = ["${WORD}!", "${ABSENT:-usual}", "$${WORD}"]
    agent = load(f"[plugins.other]\nitems = {written}")
    assert agent.plugins["other"].items == ["hunter2!", "usual", "${WORD}"]
    assert next(p["options"] for p in agent.describe()["plugins"] if p["name"] == "other") == {"items": written}


def test_a_variable_that_is_not_set_is_named_by_the_errors_cause(load):
    with pytest.raises(ConfigError) as raised:
        load('[plugins.other]\nitems = ["${ABSENT}"]')
    assert raised.value.__cause__.args == ("ABSENT",)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_load(load, encoding):
    agent = load('instructions = """\r\nSoyez bref.\r\nÇa va."""\r\n', encoding)
    assert agent.describe()["instructions"][0]["text"] == "Soyez bref.\nÇa va."


def test_another_encoding_is_refused_with_its_line(load):
    with pytest.raises(ConfigError, match="line 2, is not UTF-8"):
        load('instructions = "Ça va"', "cp1252")


def test_two_folders_may_each_have_a_module_of_one_name(tmp_path):
    for name in ("east", "west"):
        (folder := tmp_path / name).mkdir()
        (folder / "stock.py").write_text(f"def count():\n    '{name}'")
        (folder / "a.toml").write_text('model = "openai:m"\ntools = ["stock:count"]')
        assert Agent.from_file(folder / "a.toml").describe()["tools"][0]["description"] == name


async def test_a_clone_knows_its_file_but_its_runs_do_not_claim_that_the_file_rebuilds_it(load, tmp_path):
    clone = load("").clone(model=ScriptedModel(["ok"]))
    assert clone.origin["file"] == str(tmp_path / "a.toml")
    assert (await entries(clone, await clone.run("go"), RunStarted))[0].origin is None
