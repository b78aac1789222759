"""What is refused before any server is asked."""

import json

import pytest

from seamline import Agent, ConfigError
from seamline.cli import main
from seamline.testing import ScriptedModel
from seamline_temporal import Client, Temporal, Worker
from support.programs import free_port


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"address": "https://user:SECRET@127.0.0.1:7233"}, "HOST:PORT"),
        ({"address": "127.0.0.1"}, "HOST:PORT"),
        ({"address": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"api_key": "SECRET\n"}, "no space or line break"),
        ({"tls_cert": "client.pem"}, "together"),
        ({"tls": False, "tls_ca": "ca.pem"}, "would be ignored"),
        ({"max_runs": 0}, "max_runs"),
        ({"task_queue": "a b"}, "task_queue"),
    ],
)
def test_a_bad_option_is_named_and_not_quoted(options, message):
    with pytest.raises(ConfigError, match=message) as raised:
        Temporal(**options)
    assert "SECRET" not in str(raised.value)


def test_machines_may_differ_in_their_options():
    model = ScriptedModel([])
    here, there = Temporal(), Temporal(address="127.0.0.1:1", api_key="key", max_runs=5, task_queue="q")
    assert Agent(model, plugins=[here]).policy == Agent(model, plugins=[there]).policy


@pytest.mark.parametrize("command", [["worker"], ["submit", "hello"]])
@pytest.mark.parametrize("journal", ["", "[plugins.sqlite]"])
def test_a_journal_that_is_not_shared_is_refused(tmp_path, capsys, command, journal):
    (file := tmp_path / "agent.toml").write_text(
        f'model = "openai:x"\n{journal}\n[plugins.temporal]\naddress = "127.0.0.1:{free_port()}"'
    )
    with pytest.raises(SystemExit) as exited:
        main([*command, "-f", str(file), "--json"])
    assert exited.value.code == 2 and "is not shared" in json.loads(capsys.readouterr().out)["error"]


@pytest.mark.parametrize("kind", [Client, Worker])
def test_the_plugin_must_be_enabled(kind):
    with pytest.raises(ConfigError, match=r"\[plugins.temporal\]"):
        kind(Agent(ScriptedModel([])))
