"""Daily work with the real git, under the real bubblewrap."""

import os

import pytest

from seamline import ConfigError
from seamline.testing import call

pytestmark = pytest.mark.usefixtures("bwrap", "git")


def all_passed(told, commands=1):
    assert told.count("[Exit status 0.]") == commands, told
    assert not any(word in told.lower() for word in ("warning", "error", "denied")), told


def test_a_new_repository_can_be_made_configured_and_removed(shell, git, root, write):
    write("a.txt")
    write(".env", "KEY=hunter2")
    write(".aws/credentials", "hunter2")
    told = shell(
        "git init -q && git init -q scratch",
        "rm -rf scratch && git add -A && git commit -qm First",
        "git branch -M trunk && git remote add origin https://git.invalid/a.git && git config pull.rebase true",
    )
    all_passed(told, 3)
    assert git("log", "--format=%an %ae %D", "--name-only") == "Ann ann@shop.invalid HEAD -> trunk\n\na.txt\n"
    assert git("config", "remote.origin.url") == "https://git.invalid/a.git\n"


def test_branch_stash_rebase_and_gc_in_the_users_repository(shell, git, commit, root, write):
    write("a.txt", "one\n")
    write("web/AGENTS.md")
    write("web/page.txt")
    commit()
    git("config", "core.editor", "vim")
    before = set(os.listdir(root / ".git"))
    told = shell(
        "git switch -qc topic && echo two > a.txt && git stash -q && git stash pop -q && git commit -qam Two",
        "git switch -q main && echo three > a.txt && git mv web/page.txt page.txt && git commit -qam Three",
        "git switch -q topic && ! git rebase main >/dev/null 2>&1",
        "echo both > a.txt && git add -A && git rebase --continue && git rebase -qi --exec 'touch tested' main",
        "git tag v1 && git gc -q && git log --oneline && git worktree list",
    )
    all_passed(told, 5)
    assert git("log", "--format=%s").split("\n")[:2] == ["Two", "Three"] and git("status", "-s") == "?? tested\n"
    assert not {"commondir", "config.worktree"} & (set(os.listdir(root / ".git")) - before)


def test_a_remote_branch_can_be_checked_out_merged_and_deleted(shell, git, commit, root, tmp_path):
    commit(tmp_path / "origin")
    git("branch", "topic", at=tmp_path / "origin")
    git("clone", "-q", tmp_path / "origin", ".")
    all_passed(shell("git switch -q topic && git commit -q --allow-empty -m A && git switch -q - && git merge topic"))
    assert "[Exit status 0.]" in shell("git branch -d topic") and git("branch") == "* main\n"


def test_the_users_conditional_identity_aliases_and_ignores_apply_without_their_credentials(shell, commit, write, root):
    home = root.parent / "user"
    (home / "work").write_text("[user]\nemail = work@shop.invalid\n")
    (home / "ignore").write_text("*.swp\n")
    with (home / ".gitconfig").open("a") as file:
        file.write(
            f'[includeIf "gitdir:{root}/"]\npath = work\n[core]\nexcludesFile = ~/ignore\n[alias]\nst = status -s\n'
        )
        file.write("[commit]\ngpgSign = false\n[http]\nextraHeader = hunter2\n[github]\ntoken = hunter2\n")
    commit()
    write("a.swp")
    told = shell("git commit -q --allow-empty -m Mine && git log -1 --format=%ae && git st; git config -l | rev")
    assert told.startswith("work@shop.invalid\n") and "a.swp" not in told and "2retnuh" not in told


HIDDEN = [".aws/config", ".npmrc", "api/tls [old].key", "private/plan.txt"]


@pytest.mark.parametrize("background", [False, True])
def test_a_hidden_file_never_looks_deleted_or_changed(shell, git, commit, root, write, background):
    for name in (*HIDDEN, "a.txt", "mine.key"):
        write(name, "hunter2\n")
    commit()
    git("update-index", "--skip-worktree", "mine.key")
    write(".npmrc", "the user's own edit\n")
    write("api/new [1].pem")
    work = 'test -z "$(git status -s)" && echo b > a.txt && git stash -qu && git stash pop -q && git commit -qam B'
    work += " && touch c.txt && git add -A && git commit -qm C && git reset -q --hard && git diff --exit-code HEAD"
    steps = [call("shell", command=work, background=True), call("shell_poll", id=1, wait=30)] if background else [work]
    all_passed(shell(*steps, workspace={"read": {"deny": ["private/**"]}}))
    assert git("diff", "--name-status", "HEAD~2", "HEAD") == "M\ta.txt\nA\tc.txt\n"
    assert git("status", "-s") == ' M .npmrc\n?? "api/new [1].pem"\n'
    assert [row for row in git("ls-files", "-t").splitlines() if row[0] != "H"] == ["S mine.key"]


def test_that_holds_in_a_nested_repository_and_when_the_index_is_rebuilt(shell, git, commit, root, write):
    write("lib/.aws/config")
    write("lib/a.txt")
    commit(root / "lib")
    write("lib/.env")
    shell("cd lib; echo b > a.txt; git add -A; git commit -m B; git read-tree --empty; git reset; git commit -am C")
    assert git("ls-tree", "-r", "--name-only", "HEAD", at=root / "lib") == ".aws/config\na.txt\n"
    assert git("log", "-1", "--format=%s", at=root / "lib") == "B\n"


def test_rules_reach_gits_own_files_only_if_they_name_them(shell, git, commit):
    commit()
    by_name = {"read": {"deny": ["logs", "config", "index"]}, "write": {"deny": ["*.lock", "refs"]}}
    all_passed(shell("git commit -q --allow-empty -m A && git reflog -1", workspace=by_name))
    assert "denied" in shell("cat .git/description", workspace={"read": {"deny": [".git/description"]}})
    shell("git commit --allow-empty -m B", workspace={"write": {"deny": [".git/**"]}})
    assert git("log", "-1", "--format=%s") == "A\n"


def test_a_workspace_that_is_a_worktree(shell, git, commit, root, tmp_path):
    commit(main := tmp_path / "main")
    (main / "notes").write_text("hunter2")
    git("worktree", "add", "-q", root, at=main)
    git("worktree", "add", "-q", tmp_path / "other", at=main)
    all_passed(
        shell("git log --oneline && touch a && git add a && git stash -q && git stash pop -q && git commit -qm A")
    )
    assert "hunter2" not in shell(f"cat {main}/notes; git worktree prune")
    assert git("log", "-1", "--format=%s") == "A\n" and git("status", "-s", at=tmp_path / "other") == ""


def test_a_workspace_that_is_a_submodule(shell, git, commit, root, tmp_path):
    commit(tmp_path / "library")
    root.rmdir()
    git("init", "-q", at=tmp_path)
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", tmp_path / "library", root.name, at=tmp_path)
    all_passed(shell('touch a && git add -A && git commit -qm A && test -z "$(git status -s)"'))
    assert git("log", "-1", "--format=%s") == "A\n"


def test_a_command_can_add_worktrees_clones_and_submodules(shell, git, commit, root):
    commit()
    told = shell(
        "git worktree add -q tree && git clone -q --bare . copy.git && git clone -q copy.git clone",
        "cd clone && git -c protocol.file.allow=always submodule add -q $PWD/../copy.git lib && git commit -qm Lib",
        "git -C tree commit -q --allow-empty -m A && git worktree remove tree",
    )
    all_passed(told, 3)
    assert git("rev-parse", "--show-toplevel", at=root / "clone/lib") == f"{root}/clone/lib\n"


def test_the_repository_above_a_workspace_is_there_only_if_listed(shell, git, commit, root, tmp_path):
    (top := tmp_path / "top").mkdir()
    (top / "other.txt").write_text("theirs")
    (top / "prod.env").write_text("hunter2")
    commit(top)
    (top / "app").mkdir()
    inner = {"root": top / "app"}
    assert "sandbox.writable" in shell("git log", workspace=inner)
    with pytest.raises(ConfigError, match="for deleted"):
        shell("true", workspace=inner, writable=[top / ".git"])
    work = "touch a && git add -A && git commit -qam A && ! test -w ../other.txt && ! cat ../prod.env 2>/dev/null"
    all_passed(shell(work, workspace=inner, mounts=[top], writable=[top / ".git"]))
    assert git("diff", "--name-status", "HEAD~", at=top) == "A\tapp/a\n"
