import os

import pytest

from seamline import Agent, Plugin, hookimpl
from seamline.testing import ScriptedModel, call, say
from seamline_workspace import Workspace

TOOLS = [("read_file", {}), ("list_files", {}), ("search_files", {"pattern": "far"})]
SECRETS = [".env", ".ENV", "app/.env.local", "prod.env", "tls/server.key", "id_ed25519", ".aws/config", ".git/config"]


class Relink(Plugin):
    """Turns a file into a link after the gates have passed it."""

    link: str
    target: str

    @hookimpl
    async def wrap_tool_call(self, call_next):
        os.unlink(self.link)
        os.symlink(self.target, self.link)
        return await call_next()


def reader(root, path):
    model = ScriptedModel([call("read_file", path=path), say("ok")])
    return Agent(model, plugins=[Workspace(root=root)]), model


@pytest.mark.parametrize(("name", "arguments"), TOOLS)
@pytest.mark.parametrize("path", ["../outside.txt", "{top}/outside.txt", "../root2", "../absent", "out", "up/*.txt"])
def test_nothing_outside_the_root_is_reached(root, use, name, arguments, path):
    (root.parent / "root2").write_text("far away")
    (root / "out").symlink_to("../outside.txt")
    (root / "up").symlink_to("..")
    result = use(name, path=path.format(top=root.parent), **arguments)
    assert result.is_error
    assert "outside the workspace" in result.text


def test_a_loop_does_not_hide_a_link_that_leads_outside(root, use):
    (root / "loop").symlink_to("loop")
    (root / "up").symlink_to("..")
    assert use("read_file", path="loop/../up/outside.txt").is_error


@pytest.mark.parametrize("path", ["{root}/d/a", "../root/d/a", "./d//a", "link", "folder/a", "../alias/d/a"])
def test_any_path_that_leads_inside_is_read(root, write, use, path):
    write({"d/a": "near"})
    (root / "link").symlink_to("d/a")
    (root / "folder").symlink_to(root / "d")
    (root.parent / "alias").symlink_to(root)
    assert use("read_file", path=path.format(root=root)).text == "near"


def test_a_walk_follows_no_link_and_lists_those_that_stay_inside(root, write, use):
    write({"a": "far from it"})
    for name, target in {
        "in": "a",
        "here": ".",
        "out": "../outside.txt",
        "up": "..",
        "loop": "loop",
        "no": "x",
    }.items():
        (root / name).symlink_to(target)
    assert use("list_files").text == "a\nhere/\nin"
    assert use("search_files", pattern="far").text == "a:1:far from it"


@pytest.mark.parametrize(("name", "arguments"), TOOLS)
def test_a_link_made_after_the_gate_does_not_lead_outside(root, write, use, name, arguments):
    write({"a": "near"})
    result = use(name, Relink(link=str(root / "a"), target="../outside.txt"), path="a", **arguments)
    assert "outside the workspace" in result.text


def test_a_link_made_after_the_gate_does_not_reveal_a_secret(root, write, use):
    write({"a": "near", ".env": "KEY=hunter2"})
    assert "not approved" in use("read_file", Relink(link=str(root / "a"), target=".env"), path="a").text


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize("path", [*SECRETS, "innocent"])
def test_a_secret_file_is_read_only_with_approval(root, write, path, approved):
    write(dict.fromkeys(SECRETS, "KEY=hunter2"))
    (root / "innocent").symlink_to(".env")
    agent, model = reader(root, path)
    paused = agent.run_sync("Go.")
    (question,) = paused.questions
    assert "may hold secrets" in question.reason
    agent.resume_sync(paused.run_id, answers={question.id: approved})
    assert ("hunter2" in model.requests[1].messages[-1].text) == approved


def test_an_approval_holds_for_one_target(root, write):
    write({".env": "KEY=1", "id_rsa": "hunter2"})
    agent, model = reader(root, ".env")
    paused = agent.run_sync("Go.")
    (root / ".env").unlink()
    (root / ".env").symlink_to("id_rsa")
    again = agent.resume_sync(paused.run_id, answers={paused.questions[0].id: True})
    assert [question.detail for question in again.questions] == [str(root / "id_rsa")]
    assert len(model.requests) == 1


@pytest.mark.parametrize("path", [".", "*", ".git", ".aws", "innocent", *SECRETS])
def test_a_search_never_shows_a_secret(root, write, use, path):
    write(dict.fromkeys(SECRETS, "KEY=hunter2"))
    (root / "innocent").symlink_to(".env")
    hit, miss = (use("search_files", pattern=pattern, path=path).text for pattern in ["KEY=h", "KEY=x"])
    assert "may hold secrets" in hit
    assert hit == miss


@pytest.mark.parametrize("path", [".env.example", "id_rsa.pub", ".env/lib/site.py", "environment.py", "secrets.py"])
def test_look_alikes_are_not_secret(write, use, path):
    write({path: "plain"})
    assert use("read_file", path=path).text == "plain"
    assert use("search_files", pattern="plain").text == f"{path}:1:plain"
