import os
import subprocess

import pytest

from support.commands import KERNEL, install, kernel
from support.project import RAISES, WATCHED


@pytest.fixture
def complete(tmp_path):
    install(tmp_path / "site", "slow", WATCHED, commands={"dawdle": "Thing"}, plugins={"dawdler": "Thing"})
    install(tmp_path / "site", "bad", RAISES, commands={"bad": "Thing"})

    def offered(line):
        words = {"COMP_WORDS": f"kernel {line}", "COMP_CWORD": str(line.count(" ") + 1)}
        done = kernel(cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"), _KERNEL_COMPLETE="bash_complete", **words)
        assert (done.returncode, done.stderr) == (0, "") and not (tmp_path / "imported").exists()
        return done.stdout.split()

    return offered


def test_commands_complete_without_being_imported(complete):
    assert {"plain,run", "plain,dawdle", "plain,bad", "plain,doctor"} <= set(complete(""))


@pytest.mark.parametrize(
    ("line", "offer"),
    [
        ("run -p daw", "plain,dawdler"),
        ("plugins enable daw", "plain,dawdler"),
        ("init --preset cod", "plain,coding"),
        ("doctor --conn", "plain,--connect"),
        ("run -f ag", "file,ag"),
    ],
)
def test_flags_and_their_values_complete(complete, line, offer):
    assert complete(line) == [offer]


def test_a_broken_command_offers_nothing(complete):
    assert complete("bad --") == []


def test_bash_completes_with_the_documented_line():
    script = """
        eval "$(_KERNEL_COMPLETE=bash_source kernel)"
        COMP_WORDS=(kernel doc) COMP_CWORD=1
        _kernel_completion kernel
        echo "${COMPREPLY[@]}"
    """
    path = os.pathsep.join([os.path.dirname(KERNEL), os.environ["PATH"]])
    done = subprocess.run(["bash", "-c", script], env={**os.environ, "PATH": path}, capture_output=True, text=True)
    if "older than 4.4" in done.stderr:
        pytest.skip("completion needs bash 4.4")
    assert done.stdout == "doctor\n"
