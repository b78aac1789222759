import pytest

from seamline import Agent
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
    """An agent whose model runs these commands, one after another."""

    def confined(*commands, **options):
        model = ScriptedModel([*(call("shell", command=command) for command in commands), say("Done.")])
        return Agent(model, plugins=[Workspace(root=root, mode="trusted"), Sandbox(**options)])

    return confined


@pytest.fixture
def shell(confined):
    """What the model is told about these commands."""

    def shell(*commands, **options):
        result = confined(*commands, **options).run_sync("Go.")
        assert result.status == "completed"
        return "\n".join(answer.text for answer in results(result))

    return shell
