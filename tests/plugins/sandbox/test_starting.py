"""Without confinement nothing starts."""

import pytest

from seamline import ConfigError
from seamline_sandbox import Sandbox


def program(path, script):
    path.parent.mkdir()
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path.parent)


def test_a_missing_bubblewrap_is_refused_with_a_remedy(shell, root, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="apt install bubblewrap"):
        shell(": > ran")
    assert not (root / "ran").exists()


def test_a_bubblewrap_that_cannot_confine_is_refused_in_its_own_words(shell, root, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", program(tmp_path / "bin/bwrap", "echo 'setting up uid map: denied' >&2; exit 1"))
    with pytest.raises(ConfigError, match=r"uid map: denied\n.*user namespaces.*\n.*profile bwrap /.*/bin/bwrap "):
        shell(": > ran")
    assert not (root / "ran").exists()


def test_an_old_bubblewrap_is_refused_with_the_update_that_mends_it(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", program(tmp_path / "bin/bwrap", "echo 'bwrap: Unknown option --ro-bind-fd' >&2; exit 1"))
    with pytest.raises(ConfigError, match=r"Ubuntu 24\.04's 0\.9 .* security updates"):
        shell("true")


@pytest.mark.parametrize(("options", "status"), [({}, "completed"), ({"network": True}, "paused")])
def test_coding_asks_about_a_confined_command_only_if_the_network_is_open(bwrap, confined, options, status):
    assert confined("true", workspace={"mode": "coding"}, **options).run_sync("Go.").status == status


def test_a_bubblewrap_that_a_command_could_have_written_is_not_run(shell, root, monkeypatch):
    monkeypatch.setenv("PATH", program(root / "bin/bwrap", f": > {root}/ran"))
    with pytest.raises(ConfigError, match="outside the workspace"):
        shell("true")
    assert not (root / "ran").exists()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"hosts": ["https://example.org/"]}, "is not a host"),
        ({"hosts": ["*"]}, "is not a host"),
        ({"hosts": ["example.org"], "network": True}, "Keep one"),
        ({"hosts": ["example.org"], "image": "alpine"}, "list of hosts"),
        ({"image": "--privileged"}, "image"),
        ({"engine": "podman"}, "needs an image"),
        ({"max_memory_mb": 0}, "max_memory_mb"),
        ({"env": {"A=B": "c"}}, "env"),
    ],
)
def test_bad_options_are_explained(options, problem):
    with pytest.raises(ConfigError, match=problem):
        Sandbox(**options)
