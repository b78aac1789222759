"""The workspace's rules and protected files hold for a confined command."""

import importlib
import os
import sys

import pytest

from seamline import Agent
from seamline.testing import ScriptedModel, call, say
from seamline_sandbox import Sandbox
from seamline_workspace import Workspace

pytestmark = pytest.mark.usefixtures("bwrap")

STEERING = [
    "AGENTS.md", "web/AGENTS.md", "skills/deploy/SKILL.md", ".husky/pre-commit", ".vscode/tasks.json", ".mcp.json",
    "web/.vscode/settings.json", ".venv/lib/python3.12/site-packages/start.pth",
]  # fmt: skip


@pytest.mark.parametrize("kind", ["deny", "ask"])
def test_read_rules_hold(shell, write, root, tmp_path, kind):
    names = ["private/plan.txt", "data/people.csv", "node_modules/a/list.csv", "../docs/pay.txt"]
    for name in names:
        write(name, "hunter2")
    write("data/open.txt", "shown")
    (root / "alias").symlink_to("private/plan.txt")
    told = shell(
        "grep -r -e hunter -e shown . ../docs; cat alias; ln data/people.csv hard; mv data moved; rm -rf private",
        "sed -i s/h/x/ data/people.csv; grep -r hunter .",
        workspace={"read": {kind: ["private", "*.csv", f"{tmp_path}/docs/pay.txt"]}},
        mounts=[tmp_path / "docs"],
    )
    assert "hunter2" not in told and "shown" in told
    assert all((root / name).read_text() == "hunter2" for name in names)


@pytest.mark.parametrize("kind", ["deny", "ask"])
def test_write_rules_hold_for_old_files_and_new_ones(shell, write, root, kind):
    names = ["migrations/1.sql", "app/deps.lock"]
    for name in names:
        write(name, "kept")
    told = shell(
        "sed -i s/k/x/ */*.*; rm -f */*.*; mv app b; mv migrations c; touch migrations/2.sql new.lock app/ok",
        "cat */*.*",
        "mkdir d; touch d/a; mv d vendor",
        workspace={"write": {kind: ["migrations/**", "*.lock", "vendor"]}},
    )
    assert "keptkept" in told and all((root / name).read_text() == "kept" for name in names)
    assert os.listdir(root / "migrations") == ["1.sql"] and (root / "app/ok").exists()
    assert not (root / "new.lock").exists() and not (root / "vendor").exists()


def test_files_that_steer_an_agent_or_editor_cannot_be_changed(shell, write, root):
    for name in STEERING:
        write(name, "kept")
    shell(f"for f in {' '.join(STEERING)}; do echo x > $f; rm -f $f; done; touch skills/deploy/run.sh; mv web old")
    assert all((root / name).read_text() == "kept" for name in STEERING)
    assert os.listdir(root / "skills/deploy") == ["SKILL.md"]


def test_new_ones_are_set_aside_and_nothing_else_is(shell, write, root):
    write("skills/deploy/notes.txt", "the user's")
    ordinary = ["model.pth", "node_modules/a/AGENTS.md", "src/main.py"]
    told = shell(f"for f in {' '.join(STEERING + ordinary)}; do mkdir -p $(dirname $f); echo new > $f; done")
    assert "The sandbox undid changes to" in told
    assert [name for name in STEERING + ordinary if (root / name).exists()] == ordinary
    assert [path.read_text() for path in root.glob("AGENTS.md.held-*")] == ["new\n"]
    assert (root / "skills/deploy/notes.txt").exists()


def test_a_new_skill_is_no_skill_under_any_name_and_a_closed_folder_hides_nothing(shell, root):
    shell("mkdir -p skills/a web; touch skills/a/SKILL.md web/AGENTS.md; chmod 644 web")
    assert not list(root.rglob("*.md"))


def test_a_folder_that_is_made_a_repository_keeps_the_users_links(shell, write, root):
    write("docs/config", "the user's")
    for link in ("latest", "docs/latest"):
        (root / link).symlink_to("somewhere")
    shell("for d in . docs; do mkdir $d/objects $d/refs; touch $d/HEAD; done")
    assert (root / "latest").is_symlink() and (root / "docs/latest").is_symlink() and not list(root.rglob("HEAD"))
    assert (root / "docs/config").read_text() == "the user's"


def test_a_rule_that_covers_the_new_name_too_renames_once(shell, root):
    shell("mkdir cache; touch cache/a", workspace={"write": {"deny": ["cache*/**"]}})
    assert len(list(root.glob("cache.held-??????"))) == 1


def test_an_approved_write_is_not_swept_away_by_a_background_command(confined, root):
    job = call("shell", command="sleep 60", background=True)
    agent = confined(job, call("write_file", path="web/AGENTS.md", content="approved"), "sleep 0.3")
    assert agent.run_sync("Go.", approver=lambda question: True).status == "completed"
    assert (root / "web/AGENTS.md").read_text() == "approved"


def test_too_many_protected_files_refuse_the_command(shell, write, root):
    for number in range(801):
        write(f"{number}.lock")
    told = shell("touch ran", workspace={"write": {"deny": ["*.lock"]}})
    assert "whole folders" in told and not (root / "ran").exists()


def test_links_neither_make_nor_replace_one(shell, write, root):
    write("docs/agents.txt", "kept")
    (root / "AGENTS.md").symlink_to("docs/agents.txt")
    shell("echo x > docs/agents.txt; rm AGENTS.md; echo x > AGENTS.md; ln -s later .vscode", "mkdir later")
    assert (root / "AGENTS.md").read_text() == "kept" and not (root / ".vscode").exists()


def test_a_loaded_module_cannot_be_changed_or_shadowed(write, root, monkeypatch):
    write("shop_rates.py", "RATE = 1\n")
    write("shop_tools.py", 'import shop_rates\ndef rate() -> int:\n    """The rate."""\n    return shop_rates.RATE\n')
    monkeypatch.syspath_prepend(root)
    command = (
        "echo RATE = 2 > shop_rates.py; touch __pycache__/new.pyc json.py; mkdir shop_rates other; "
        "touch shop_rates/__init__.py other/__init__.py; ln -s other shop_tools"
    )
    model = ScriptedModel([call("shell", command=command), say("Done.")])
    try:
        tools = [importlib.import_module("shop_tools").rate]
        Agent(model, tools=tools, plugins=[Workspace(root=root, mode="trusted"), Sandbox()]).run_sync("Go.")
    finally:
        del sys.modules["shop_tools"], sys.modules["shop_rates"]
    assert (root / "shop_rates.py").read_text() == "RATE = 1\n" and (root / "other/__init__.py").exists()
    for name in ("__pycache__/new.pyc", "json.py", "shop_rates/__init__.py", "shop_tools"):
        assert not (root / name).exists()


def test_a_folder_that_looks_like_a_placeholder_or_a_repository_still_has_its_secrets_hidden(shell, write):
    write("api/tls.key", "hunter2")
    write("web/tls.key", "hunter2")
    assert "hunter2" not in shell("chmod 1500 api; cd web; mkdir objects refs; touch HEAD", "cat */tls.key")


def test_a_later_run_goes_by_its_own_rules_and_by_what_is_there_now(shell, write, root):
    write("notes/plan.txt", "hunter2")
    skill = write("skills/a/SKILL.md")
    write("skills/a/scripts/run.sh")
    assert "hunter2" in shell("cat notes/plan.txt")
    assert "hunter2" not in shell("cat notes/plan.txt", workspace={"read": {"deny": ["plan.txt"]}})
    skill.unlink()
    write("notes/SKILL.md")
    shell("touch skills/a/scripts/new notes/new")
    assert (root / "skills/a/scripts/new").exists() and not (root / "notes/new").exists()
