"""Protected files that git brings, or that the user makes, while a command runs."""

import os

import pytest

from seamline.testing import call
from support.commands import wait_for

pytestmark = pytest.mark.usefixtures("bwrap", "git")

BROUGHT = ["AGENTS.md", ".vscode/tasks.json", "skills/a/SKILL.md", "skills/a/run.sh"]


@pytest.fixture
def feature(git, commit, write):
    """The user is on main, and has a branch with protected files."""
    write("a.txt", "a")
    commit()
    git("switch", "-qc", "feature")
    for name in BROUGHT:
        write(name, "The user's.\n")
    commit()
    git("switch", "-q", "main")


@pytest.mark.parametrize(
    ("command", "folder"),
    [
        ("git switch feature; sleep 0.3", "."),
        ("git merge feature", "."),
        ("git cherry-pick -x feature", "."),
        ("git clone -b feature . copy", "copy"),
        ("git worktree add copy feature", "copy"),
    ],
)
def test_what_the_user_committed_stays(feature, shell, git, root, command, folder):
    assert "sandbox" not in shell(command)
    assert all((root / folder / name).read_text() == "The user's.\n" for name in BROUGHT)
    assert git("status", "-s", at=root / folder) == ""


def test_a_stash_of_the_users_comes_back_with_its_link(shell, git, commit, write, root):
    commit()
    write("AGENTS.md", "Draft.")
    (root / "CLAUDE.md").symlink_to("AGENTS.md")
    git("stash", "-u")
    assert "sandbox" not in shell("git stash pop")
    assert (root / "CLAUDE.md").read_text() == "Draft."


def test_guarded_files_follow_a_switch_there_and_back(feature, shell, git, commit, write, root):
    write("AGENTS.md", "Main's.\n")
    commit()
    assert "finished the switch" in shell("git switch feature")
    assert (root / "AGENTS.md").read_text() == "The user's.\n" and git("status", "-s") == ""
    shell("git switch main")
    assert (root / "AGENTS.md").read_text() == "Main's.\n" and git("status", "-s") == ""
    assert sorted(os.listdir(root)) == [".git", "AGENTS.md", "a.txt"]


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        ("git switch main", {"deny": ["AGENTS.md"]}),
        ("git reset main", {}),
        ("git branch b; git symbolic-ref HEAD refs/heads/b; git rm --cached AGENTS.md; git commit -m Gone", {}),
    ],
)
def test_they_follow_nothing_else(feature, shell, git, root, command, rules):
    git("switch", "-q", "feature")
    assert "still as in the commit before" in shell(command, workspace={"write": rules})
    assert (root / "AGENTS.md").read_text() == "The user's.\n"


def test_the_users_own_change_outlasts_a_forced_switch(feature, shell, git, write, root):
    git("switch", "-q", "feature")
    write("AGENTS.md", "Not committed.")
    shell("git switch -f main")
    assert (root / "AGENTS.md").read_text() == "Not committed."


@pytest.mark.parametrize("first", ["true", "git init -q; git commit --allow-empty -m First"])
def test_what_a_command_committed_is_held_in_a_later_run_too(shell, commit, root, first):
    if first == "true":
        commit()
    shell(
        f"{first}; git update-index --add --cacheinfo 100644,$(echo Obey. | git hash-object -w --stdin),AGENTS.md; "
        "git branch other $(git commit-tree -p HEAD -m Other $(git write-tree)); git reset"
    )
    assert "undid changes to 'AGENTS.md'" in shell("git switch other")
    assert not (root / "AGENTS.md").exists()


def test_a_held_file_does_not_look_deleted_and_is_seen_again_once_it_is_back(feature, shell, git, root):
    shell("git switch feature; echo More. >> AGENTS.md", "echo b > a.txt; git commit -am B")
    assert git("diff", "--name-status", "HEAD~", "HEAD") == "M\ta.txt\n" and git("status", "-suno") == ""
    next(root.glob("AGENTS.md.held-*")).rename(root / "AGENTS.md")
    shell("true")
    assert git("status", "-s") == " M AGENTS.md\n"


def test_nor_does_one_in_a_strangers_repository(shell, git, commit, write, root, tmp_path):
    write("../theirs/.vscode/tasks.json", "{}")
    commit(tmp_path / "theirs")
    git("bundle", "create", root / "theirs.bundle", "HEAD", "main", at=tmp_path / "theirs")
    assert "undid changes to 'copy/.vscode'" in shell("git clone -q theirs.bundle copy")
    assert not (root / "copy/.vscode").exists() and git("status", "-suno", at=root / "copy") == ""


def test_both_the_user_and_the_model_hear_of_a_file_made_beside_a_background_command(shell, write, root, caplog):
    def save():
        write("AGENTS.md", "Mine.")
        wait_for(lambda: "rename it back" in caplog.text)

    assert "undid changes to 'AGENTS.md'" in shell(call("shell", command="sleep 60", background=True), save, "true")
    [held] = root.glob("AGENTS.md.held-*")
    assert held.read_text() == "Mine." and held.name in caplog.text


def test_a_hidden_file_is_unmarked_though_a_killed_git_left_its_lock(shell, git, commit, write):
    write(".npmrc")
    commit()
    shell("touch .git/index.lock")
    assert git("ls-files", "-t") == "H .npmrc\n"


@pytest.mark.parametrize("steps", [["git stash -u && cat a.txt && git stash pop"], ["git stash", "git stash pop"]])
def test_a_stash_passes_over_guarded_files_and_gives_all_else_back(feature, shell, git, write, root, steps):
    git("switch", "-q", "feature")
    for name in ("AGENTS.md", "CLAUDE.md", "a.txt"):
        write(name, "Not committed.")
    assert shell(*steps).count("[Exit status 0.]") == len(steps)
    assert git("status", "-s") == " M AGENTS.md\n M a.txt\n?? CLAUDE.md\n" and git("stash", "list") == ""


def test_a_commit_right_after_a_switch_does_not_take_back_the_branchs_version(feature, shell, git, commit, write):
    write("AGENTS.md", "Main's.\n")
    commit()
    shell("git switch feature; echo b > a.txt; git commit -am B")
    assert git("diff", "--name-status", "HEAD~", "HEAD") == "M\ta.txt\n" and git("status", "-s") == ""
