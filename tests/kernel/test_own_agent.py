"""The user's own agent.toml and .env, and `kernel keys`."""

import json
import stat

import pytest

from seamline import Agent, home
from support.forked import kernel

MINE = """
import json, os
from seamline import Plugin, hookimpl, tool
from seamline.testing import ScriptedModel, call

@tool(needs_approval=True)
def variable(name: str) -> str:
    return os.environ.get(name, "unset")

class Echo(Plugin):
    word: str = "plain"

    @hookimpl
    def models(self):
        def reply(request):
            last = request.messages[-1]
            name, brace, rest = last.text.partition(" {")
            if brace and not last.result:
                return call(name, **json.loads("{" + rest))
            return f"{self.word} {request.model}: {last.text}"

        return {"echo": ScriptedModel(reply)}
"""
OWN = 'preset = "default"\nmodel = "echo:own"\ntools = ["mine:variable"]\n[plugins."mine:Echo"]\nword = "mine"\n'


@pytest.fixture(autouse=True)
def own(tmp_path, monkeypatch):
    home().mkdir(parents=True, exist_ok=True)
    (home() / "mine.py").write_text(MINE)
    (home() / "agent.toml").write_text(OWN)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def test_it_works_in_the_current_folder_with_the_code_beside_it(tmp_path):
    (tmp_path / "project/notes").write_text("here")
    (tmp_path / "project/mine.py").write_text("raise SystemExit('the clone ran')")
    assert kernel("run", 'read_file {"path": "notes"}').stdout == "mine echo:own: here\n"


def test_it_takes_no_code_from_an_untrusted_folder(tmp_path):
    (home() / "agent.toml").write_text(OWN.replace("mine:variable", "shlex:quote"))
    (tmp_path / "project/shlex.py").write_text("open('ran', 'w')")
    done = kernel("run", "hi")
    assert done.returncode == 2 and "not trusted" in done.stderr and not (tmp_path / "project/ran").exists()


def test_nor_does_an_empty_folder_named_like_its_module_open_that_folder_to_imports(tmp_path):
    (home() / "agent.toml").write_text(OWN.replace("mine:variable", "shlex:quote"))
    (tmp_path / "project/shlex").mkdir()
    assert "not trusted" in kernel("run", "hi").stderr


def test_its_model_is_the_default_with_its_providers_settings_and_only_on_the_command_line(tmp_path):
    (tmp_path / "bare.toml").write_text('instructions = "Be brief."')
    assert kernel("run", "-f", "../bare.toml", "hi").stdout == "mine echo:own: hi\n"
    assert kernel("run", "--preset", "minimal", "hi", SEAMLINE_MODEL="echo:set").stdout == "mine echo:set: hi\n"
    assert kernel("describe", "-f", "../bare.toml", "--json").json["tools"] == []
    assert Agent.from_file(tmp_path / "bare.toml").model != "echo:own"


def test_a_model_alone_keeps_the_default_preset():
    (home() / "agent.toml").write_text('model = "openai:some-model"\n')
    described = kernel("describe", "--json").json
    assert described["model"] == "openai:some-model" and "read_file" in [tool["name"] for tool in described["tools"]]


def test_a_resumed_run_has_its_own_folders_key_before_the_users(tmp_path):
    assert kernel("keys", "set", "SHOP_NAME", stdin="the user's\n").returncode == 0
    (tmp_path / "project/.env").write_text("SHOP_NAME=project")
    kernel("trust")
    paused = kernel("run", 'variable {"name": "SHOP_NAME"}', "--json").json
    assert kernel("approve", paused["run_id"], cwd=tmp_path).stdout == "mine echo:own: project\n"


def test_keys_are_private_exact_and_never_printed():
    (file := home() / ".env").write_text("# Mine.\nOTHER=1\nSHOP_KEY=old")
    value = "a\\b \"c\" 'd' ${HOME} #é\\n"
    said = [kernel("keys", "set", "SHOP_KEY", stdin=f"{value}\r\n"), kernel("keys")]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and file.read_text().startswith("# Mine.\nOTHER=1\nSHOP_KEY=")
    assert said[1].stdout == "OTHER\nSHOP_KEY\n" and "#é" not in said[0].stderr
    paused = kernel("run", "variable " + json.dumps({"name": "SHOP_KEY"}), "--json").json
    assert kernel("approve", paused["run_id"]).stdout == f"mine echo:own: {value}\n"
    assert kernel("keys", "remove", "SHOP_KEY").returncode == 0 and file.read_text() == "# Mine.\nOTHER=1\n"


@pytest.mark.parametrize(
    ("arguments", "piped"), [(["A=sk-secret"], ""), (["A", "sk-secret"], ""), (["A"], "sk-secret\nB=2")]
)
def test_a_bad_key_is_refused_without_being_repeated(arguments, piped):
    done = kernel("keys", "set", *arguments, stdin=piped)
    assert done.returncode == 2 and "sk-secret" not in done.stderr and not (home() / ".env").exists()
