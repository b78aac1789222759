import pytest

from seamline import Agent
from seamline.testing import ScriptedModel, call, say
from seamline_workspace import Workspace
from support.kit import results


@pytest.fixture
def root(tmp_path):
    (tmp_path / "outside.txt").write_text("far away\n")
    (folder := tmp_path / "root").mkdir()
    return folder


@pytest.fixture
def write(root):
    def write(files):
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)

    return write


@pytest.fixture
def use(root):
    """Makes one call through an agent, and gives the result that the model receives."""

    def use(name, *plugins, **arguments):
        model = ScriptedModel([call(name, **arguments), say("ok")])
        assert Agent(model, plugins=[Workspace(root=root), *plugins]).run_sync("Go.").status == "completed"
        return model.requests[1].messages[-1].result

    return use


@pytest.fixture
def act(root):
    """Makes one call under a mode or options. Gives the question that it raises, else the result."""

    def act(name, options, *plugins, **arguments):
        model = ScriptedModel([call(name, **arguments), say("ok")])
        options = {"mode": options} if isinstance(options, str) else options
        outcome = Agent(model, plugins=[Workspace(root=root, **options), *plugins]).run_sync("Go.")
        return outcome.questions[0] if outcome.questions else model.requests[1].messages[-1].result

    return act


@pytest.fixture
def work(root):
    """Plays replies in one run, in `coding` unless told otherwise, and gives the results.

    A function among them stands for what the user does at that moment.
    """

    def work(*steps, plugins=(), approver=None, **options):
        waiting = [*steps, say("ok")]

        def reply(request):
            while callable(waiting[0]):
                waiting.pop(0)()
            return waiting.pop(0)

        model = ScriptedModel([reply] * sum(not callable(step) for step in waiting))
        agent = Agent(model, plugins=[Workspace(**{"root": root, "mode": "coding", **options}), *plugins])
        outcome = agent.run_sync("Go.", approver=approver)
        assert outcome.status == "completed"
        return results(outcome)

    return work
