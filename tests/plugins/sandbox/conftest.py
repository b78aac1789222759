import subprocess

import pytest

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call, say
from seamline_sandbox import Sandbox
from seamline_workspace import Workspace
from support import programs
from support.kit import results


@pytest.fixture
def bwrap(monkeypatch):
    programs.put_on_path(monkeypatch, "bwrap")


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


@pytest.fixture
def write(root):
    def write(name, text=""):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        return root / name

    return write


@pytest.fixture
def confined(root):
    """An agent whose model takes these steps: a command, a call, or a function that stands for what the user does."""

    def confined(*steps, workspace=None, **options):
        def meanwhile(number: int) -> str:
            """Let the user act."""
            steps[number]()
            return "Done."

        def reply(number, step):
            if isinstance(step, str):
                return call("shell", command=step)
            return call("meanwhile", number=number) if callable(step) else step

        model = ScriptedModel([*(reply(*each) for each in enumerate(steps)), say("Done.")])
        plugins = [Workspace(**{"root": root, "mode": "trusted"} | (workspace or {})), Sandbox(**options)]
        return Agent(model, tools=[tool(meanwhile)], plugins=plugins)

    return confined


@pytest.fixture
def shell(confined):
    """What the model is told about these commands."""

    def shell(*commands, **options):
        result = confined(*commands, **options).run_sync("Go.")
        assert result.status == "completed"
        return "\n".join(answer.text for answer in results(result))

    return shell


@pytest.fixture
def git(root, tmp_path, monkeypatch):
    """Runs git as the user would, outside the sandbox, with an identity in a home folder of its own."""
    (tmp_path / "user").mkdir()
    (tmp_path / "user/.gitconfig").write_text(
        "[user]\nname = Ann\nemail = ann@shop.invalid\n[init]\ndefaultBranch = main\n"
    )
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("GIT_EDITOR", "true")
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)

    def git(*arguments, at=root, check=True):
        done = subprocess.run(["git", "-C", at, *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    return git


@pytest.fixture
def commit(git, root):
    """Commits all that is in a folder, making it a repository if it is none."""

    def commit(at=root):
        at.mkdir(parents=True, exist_ok=True)
        git("init", "-q", at=at)
        git("add", "-A", at=at)
        git("commit", "-q", "--allow-empty", "-m", "By the user", at=at)

    return commit
