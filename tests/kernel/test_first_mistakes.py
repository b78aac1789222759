"""The mistakes of a first day. Each message gives the cause, and a remedy that would work."""

import subprocess
import sys
from difflib import get_close_matches

import pytest
from pydantic import ValidationError

from seamline import Agent, ConfigError, Plugin, __version__
from seamline.cli import installed, main

SHOP = """
from seamline import Plugin, tool

@tool
def refund(order: str) -> str: ...

class RefundLimit(Plugin):
    max_cents: int = 5000

class Picker(Plugin):
    tools: list[str] = []
"""


@pytest.fixture
def error_of(tmp_path):
    (tmp_path / "first_shop.py").write_text(SHOP)

    def load(text):
        (tmp_path / "a.toml").write_text(text)
        with pytest.raises(ConfigError) as raised:
            Agent.from_file(tmp_path / "a.toml")
        return " ".join([str(raised.value), *getattr(raised.value, "__notes__", ())])

    return load


@pytest.fixture
def refusal_of(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as raised:
            main(arguments)
        assert raised.value.code == 2
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("[plugins.sqllite]", "Did you mean 'sqlite'?"),
        ("[plugins.Sqlite]", "Did you mean 'sqlite'?"),
        ("[plugins.coding]", 'preset = "coding"'),
        ("[plugins.RefundLimit]", '"shop:RefundLimit"'),
        ('preset = "codng"', "Did you mean 'coding'?"),
        ('model = "opnai:m"', "Did you mean 'openai'?"),
        ('model = "gpt-4o"', "PREFIX:gpt-4o"),
        ('model = "openai/gpt-4o"', "Did you mean 'openai:gpt-4o'?"),
        ("model = openai:m", "Text needs quotes"),
        ("[plugins.first_shop:RefundLimit]", "needs quotes"),
        ('plugins = ["sqlite"]', "[plugins.sqlite]"),
        ("temperature = 0.2", "under [settings]"),
        ('[plugins.sqlite]\ntools = ["first_shop:refund"]', "move it above the file's first table"),
        ('tools = ["first_shop:RefundLimit"]', "List it under `plugins`"),
        ('[plugins."first_shop:refund"]', "under `tools`"),
    ],
)
def test_a_slip_in_the_file_gets_its_own_remedy_and_no_advice_to_install(error_of, text, remedy):
    message = error_of(text)
    assert remedy in message
    assert "plugins install" not in message


@pytest.mark.parametrize("text", ["[plugins.weather]", 'preset = "weather"', 'model = "weather:m"'])
def test_a_name_that_is_no_typo_gets_the_command_that_installs_it(error_of, text):
    assert "plugins install weather" in error_of(text)


@pytest.mark.parametrize("groups", [["plugins"], ["presets"], ["plugins", "models"]])
def test_no_name_of_ours_would_be_taken_for_a_typo_of_another(groups):
    names = {name for group in groups for name in installed(group)}
    assert {name: near for name in names if (near := get_close_matches(name, names - {name}, 1, 0.8))} == {}


def test_a_plugins_own_option_is_not_called_misplaced(error_of):
    assert "move it" not in error_of('[plugins."first_shop:Picker"]\ntools = 3')


def test_an_unquoted_key_is_not_shown(error_of):
    assert "sk-private" not in error_of("[plugins.openai]\napi_key = sk-private")


def test_changing_a_plugin_says_where_state_belongs():
    class Counter(Plugin):
        count: int = 0

    with pytest.raises(ValidationError, match=r"run\.state"):
        Counter().count += 1


def test_a_command_without_its_group_is_found(refusal_of):
    assert "Did you mean 'plugins install'?" in refusal_of("install", "lsp")


def test_a_list_of_choices_says_that_it_is_cut(refusal_of):
    assert " more." in refusal_of("plugins", "uninstall", "zzzz")


def test_a_folder_that_is_no_project_is_refused(refusal_of, tmp_path, monkeypatch):
    (tmp_path / "uv").touch(0o755)  # the command needs an installer, which it never gets to call
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "or a wheel" in refusal_of("plugins", "install", str(tmp_path))


def test_the_command_runs_as_a_module():
    done = subprocess.run([sys.executable, "-m", "seamline", "--version"], capture_output=True, text=True)
    assert done.stdout == f"seamline {__version__}\n"
