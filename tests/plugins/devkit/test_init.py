import re
import tomllib
from importlib.metadata import entry_points

import pytest

from seamline import Agent
from seamline.cli import is_trusted
from support.chat_server import ChatServer, says
from support.commands import install, kernel
from support.project import RAISES, WATCHED, empty_project


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    with empty_project(tmp_path, monkeypatch, capsys) as made:
        yield made


def test_a_new_user_goes_from_init_to_an_answer(tmp_path):
    assert kernel("init", "-m", "openai:fake", cwd=tmp_path).returncode == 0
    with ChatServer(says("Hello.")) as server:
        done = kernel("run", "Hi", cwd=tmp_path, OPENAI_BASE_URL=server.base_url)
    assert (done.returncode, done.stdout) == (0, "Hello.\n")


@pytest.mark.parametrize("preset", sorted(entry_points(group="seamline.presets").names))
def test_the_commented_settings_are_the_presets_own(project, preset):
    assert project.kernel("init", "--preset", preset).returncode == 0
    text = project.file.read_text()
    assert tomllib.loads(text) == {"preset": preset}
    before = Agent.from_file(project.file)
    project.file.write_text(re.sub(r"(?m)^#(?=\S)", "", text))
    after = Agent.from_file(project.file)
    assert "max_turns" in tomllib.loads(project.file.read_text())
    assert (after.model, after.max_turns, list(after.plugins)) == (before.model, before.max_turns, list(before.plugins))
    assert all(dict(after.plugins[name]) == dict(before.plugins[name]) for name in before.plugins if name != "agent")


@pytest.mark.parametrize("make", ["touch", "mkdir", "link"])
def test_it_overwrites_nothing_and_then_trusts_nothing(project, make):
    project.file.symlink_to("elsewhere") if make == "link" else getattr(project.file, make)()
    done = project.kernel("init")
    assert done.returncode == 2 and "left as it is" in done.stderr
    assert not is_trusted(project.folder) and [path.name for path in project.folder.iterdir()] == ["agent.toml"]
    assert make != "touch" or project.file.read_text() == ""


def test_a_folder_with_a_dotenv_is_not_trusted(project):
    (project.folder / ".env").write_text("A=1")
    done = project.kernel("init", "--json")
    assert done.json["trusted"] is False and "kernel trust" in done.stderr
    assert project.file.exists() and not is_trusted(project.folder)


def test_a_file_of_another_name_does_not_vouch_for_the_folder(project):
    assert "-f other.toml" in project.kernel("init", "-f", "other.toml").stderr
    assert not is_trusted(project.folder)


def test_a_model_stays_text(project):
    project.kernel("init", "-m", model := 'opnai:a"\\ # ü')
    assert tomllib.loads(project.file.read_text("utf-8"))["model"] == model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--preset", "codng"], "'coding'"), (["-m", "a\nb"], "one line"), (["-f", "no/agent.toml"], "Cannot write")],
)
def test_bad_input_writes_nothing(project, arguments, message):
    done = project.kernel("init", *arguments, "--json")
    assert done.returncode == 2 and message in done.json["error"]
    assert not list(project.folder.iterdir())


def test_it_imports_no_plugin_and_names_a_missing_one(project):
    project.install("bad", RAISES)
    site = project.install("slow", WATCHED)
    (site / "ours.toml").write_text("[plugins.gone]\n[plugins.slow]")
    install(site, "made-preset", f"FILE = {str(site / 'ours.toml')!r}", presets={"ours": "FILE"})
    done = project.kernel("init", "--preset", "ours")
    assert done.returncode == 0 and "'gone' is missing" in done.stderr
    assert not (project.folder / "imported").exists()
