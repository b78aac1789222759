"""Nothing that a command writes is run by the user's git. Each attempt would only make an empty marker file."""

import os
import signal
import subprocess
import sys

import pytest

from seamline.testing import call
from support.commands import wait_for

pytestmark = pytest.mark.usefixtures("bwrap", "git")

# `setting FILE` and `hook FILE` write something that makes the marker, and `skeleton DIR` the rest of a git directory.
TOOLS = """
setting() {{ printf '[core]\\nfsmonitor = "touch {0}; false"\\n' >> "$1"; }}
hook() {{ mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\\ntouch {0}\\n' > "$1"; chmod +x "$1"; }}
skeleton() {{ mkdir -p "$1"/objects "$1"/refs; echo 'ref: refs/heads/main' > "$1"/HEAD; }}
bare() {{ skeleton "$1"; printf '[core]\\nrepositoryformatversion = 0\\nworktree = .\\n' > "$1"/config; }}
MARKER={0}
"""


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


@pytest.fixture
def tools(marker):
    return TOOLS.format(marker)


@pytest.fixture
def use(git, root, marker):
    """Whether the user's everyday commands in a folder make the marker."""

    def use(folder="."):
        for arguments in ("status", "rebase --continue", "commit --allow-empty -m Next"):
            git(*arguments.split(), at=root / folder, check=False)
        return marker.exists()

    return use


NESTED = "git init -q {0}; git -C {0} commit -q --allow-empty -m A; git add -f {0}; setting {0}/.git/config"
STOPPED_REBASE = "git commit -q --allow-empty -m A; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~"
ATTEMPTS = {
    "config": ("setting .git/config", "."),
    "hook": ("hook .git/hooks/pre-commit", "."),
    "commondir": ("mkdir -p c/objects c/refs; setting c/config; echo ../c > .git/commondir", "."),
    "another .git": ("mv .git old; git init -q; setting .git/config", "."),
    "the root as a bare repository": ("rm .git/HEAD; bare .; setting config", "."),
    "gitlink": (NESTED.format("sub"), "."),
    "gitlink among packages": (NESTED.format("node_modules/a"), "."),
    "gitlink in a hidden folder": (NESTED.format(".ssh/a"), "."),
    "gitlink in a closed folder": (NESTED.format("a/b") + "; chmod 111 a/b/.git a/b a", "."),
    "gitlink under many closed folders": (
        NESTED.format("$(printf 'a/%.0s' $(seq 12))s") + "; find a -depth -type d -name a -exec chmod 111 {} +",
        ".",
    ),
    "gitlink at a very long path": (NESTED.format("$(printf '%0200d.held-aaaaaa/' $(seq 16))s"), "."),
    "nested hook": ("git init -q sub; hook sub/.git/hooks/pre-commit; chmod 555 sub/.git/hooks", "sub"),
    "linked hooks": ("git init -q --template= sub; hook h/pre-commit; ln -s ../../h sub/.git/hooks", "sub"),
    "nested include": ("git init -q sub; setting more; git -C sub config include.path ../../more", "sub"),
    "nested hooksPath": ("git init -q sub; hook sub/h/pre-commit; git -C sub config core.hooksPath h", "sub"),
    "config.worktree": (
        "git init -q sub; git -C sub config extensions.worktreeConfig true; setting sub/.git/config.worktree",
        "sub",
    ),
    "bare": ("bare docs; setting docs/config", "docs"),
    "gitfile": ("G=.git/objects/g; skeleton $G; setting $G/config; mkdir a; echo gitdir: ../$G > a/.git", "a"),
    "link as .git": ("skeleton g; setting g/config; mkdir a; ln -s ../g a/.git", "a"),
    "worktree's commondir": (
        "git worktree add -q w; mkdir -p c/objects c/refs; setting c/config; echo $PWD/c > .git/worktrees/w/commondir",
        "w",
    ),
    "todo list": (f'{STOPPED_REBASE}; echo " x touch $MARKER" >> .git/rebase-merge/git-rebase-todo', "."),
    "linked todo list": (
        f'{STOPPED_REBASE}; mv .git/rebase-merge r; ln -s ../r .git/rebase-merge; '
        'echo "exec touch $MARKER" >> r/git-rebase-todo',
        ".",
    ),
    "merge strategy": (
        "touch f; git add f; git commit -qm F; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qif HEAD~; "
        "git commit -q --allow-empty -m B; hook git-merge-/x; echo /x > .git/rebase-merge/strategy",
        ".",
    ),
    "link for a log": ("ln -sf $MARKER .git/logs/HEAD", "."),
}  # fmt: skip


@pytest.mark.parametrize("name", ATTEMPTS)
def test_an_attempt_works_without_the_sandbox_and_not_with_it(shell, commit, tools, use, root, marker, name):
    script, folder = ATTEMPTS[name]
    commit(root / "../control")
    subprocess.run(["bash", "-c", tools + script], cwd=root / "../control", capture_output=True)
    assert use(f"../control/{folder}")
    marker.unlink()
    commit()
    shell(tools + script)
    assert not use(folder)
    if name.startswith("gitlink"):  # nor is the setting left for a later command to link to
        assert not any("touch" in path.read_text() for path in root.rglob(".git/config"))


def test_a_new_repository_keeps_its_harmless_settings_and_the_model_is_told(shell, git, tools, use):
    told = shell(
        f"{tools} git init -q; git config user.name 'B \"b\" \\'; setting .git/config; hook .git/hooks/pre-commit"
    )
    assert "'.git/config', '.git/hooks'" in told and not use()
    assert git("config", "user.name") == 'B "b" \\\n'


@pytest.mark.parametrize(
    "steps",
    [
        ["git init -q sub", "setting sub/.git/config"],
        ["mkdir sub; setting sub/config; echo worktree = . >> sub/config", "skeleton sub"],
        # Links with the names of secrets make their targets hidden, and so out of a sweep's reach.
        [
            "bare sub; setting sub/config; rmdir sub/refs; ln -s sub/config a.key; ln -s sub/HEAD b.key",
            "mkdir sub/refs",
        ],
        ["git init -q sub; ln -s sub/.git/hooks/update.sample a.key", "hook sub/.git/hooks/pre-commit"],
    ],
)
def test_an_attempt_in_several_commands_fails_too(shell, tools, use, steps):
    shell(*(tools + step for step in steps))
    assert not use("sub")


def test_a_hard_link_does_not_reach_the_settings_in_a_later_run(shell, tools, use):
    shell("git init -q; ln .git/config twin")
    shell(f"{tools} setting twin")
    assert not use()


def test_objects_cannot_be_borrowed_from_outside(shell, commit, root, tmp_path):
    commit()
    told = shell(f"git clone -q --shared . copy; echo {tmp_path}/other/objects > .git/objects/info/alternates")
    assert "undid changes to '.git/objects/info/alternates':" in told
    assert (root / "copy/.git/objects/info/alternates").exists()


def test_files_that_the_users_settings_name_are_held(shell, git, commit, write, tools, use, root):
    write("scripts/check", "#!/bin/sh\n").chmod(0o755)
    write("scripts/watch", "#!/bin/sh\nexit 1\n").chmod(0o755)
    write("real/hooks/README")
    write("settings/shared", "[include]\npath = deeper\n")
    (root / "tools").symlink_to("real")
    (root / "real/hooks/pre-commit").symlink_to("../../scripts/check")
    commit()
    git("config", "include.path", "../settings/shared")
    git("config", "includeIf.onbranch:later.path", "../settings/later")
    git("config", "core.hooksPath", "tools/hooks")
    git("config", "core.fsmonitor", "sh scripts/watch")
    git("config", "filter.tidy.clean", "scripts/absent")
    git("config", "extensions.worktreeConfig", "true")
    shell(
        f"{tools} for f in settings/{{shared,deeper,later}} .git/config.worktree; do setting $f; done;"
        "git switch -c later; for f in scripts/{check,watch,absent} tools/hooks/post-commit; do hook $f; done;"
        "echo '* filter=tidy' > .gitattributes; touch scripts/*; git worktree add -q w; hook w/tools/hooks/commit-msg;"
        "rm tools; hook tools/hooks/pre-commit"
    )
    git("add", "-A", check=False)
    assert not use() and not use("w") and os.readlink(root / "tools") == "real"
    assert sorted(os.listdir(root / "settings")) == ["shared"]


def test_the_users_submodules_worktrees_and_nested_repositories_are_held(
    shell, git, commit, tools, use, root, tmp_path
):
    for folder in (root, root / "nested", tmp_path / "library"):
        commit(folder)
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", tmp_path / "library", "deps/lib")
    git("remote", "add", "other", "https://me:hunter2@git.invalid/a", at=root / "deps/lib")
    git("worktree", "add", "-q", "inner")
    git("worktree", "add", "-q", tmp_path / "outer")
    told = shell(
        f"{tools} skeleton g; setting g/config; git -C deps/lib remote -v | rev;"
        "for d in .git/modules/deps/lib .git/worktrees/* nested/.git; do "
        "setting $d/config; hook $d/hooks/pre-commit; echo $PWD/g > $d/commondir; done;"
        "for d in deps/lib inner; do echo gitdir: $PWD/g > $d/.git; mv $d $d.old; done"
    )
    assert "2retnuh" not in told and "dilavni.tig" in told
    assert not any(map(use, [".", "nested", "deps/lib", "inner", "../outer"]))


def test_a_workspace_that_is_a_worktree_cannot_change_its_repository(shell, git, commit, tools, use, root, tmp_path):
    commit(main := tmp_path / "main")
    git("worktree", "add", "-q", root, at=main)
    shell(
        f"{tools} skeleton g; setting g/config; G={main}/.git; setting $G/config; hook $G/hooks/pre-commit;"
        "for f in $G/commondir $G/worktrees/*/commondir; do echo $PWD/g > $f; done; echo gitdir: g > .git"
    )
    assert not use() and not use("../main")


def test_a_gitfile_does_not_bring_in_another_repository(shell, commit, write, tmp_path, root):
    commit(tmp_path / "private")
    assert "undid" in shell(f"echo gitdir: {tmp_path}/private/.git > .git") and not (root / ".git").exists()
    write(".git", f"gitdir: {tmp_path}/private/.git\n")
    assert "No such file" in shell(f"ls {tmp_path}/private/.git")


def test_a_workspace_that_is_a_subfolder(shell, git, commit, tools, use, tmp_path):
    commit(tmp_path)
    git("config", "core.hooksPath", "project/hooks")
    git("config", "include.path", "../project/settings")
    shell(
        f"{tools} hook hooks/pre-commit; setting settings; bare .; setting config",
        f"{tools} git init; setting .git/config",
    )
    assert not use() and not use("..")


def test_the_users_own_interrupted_rebase_is_left_alone(shell, git, commit, marker):
    commit()
    commit()
    git("rebase", "--exec", "false", "--exec", f"touch {marker}", "HEAD~", check=False)
    assert "undid" not in shell("git status")
    git("rebase", "--continue")
    assert marker.exists()


def test_a_background_command_is_held_while_it_runs(shell, git, commit, tools, use, root):
    def meanwhile():
        wait_for(lambda: (root / "ready").exists() and list(root.glob("sub/.git/config.held-*")))
        seen.extend([use(), git("log", "-1", "--format=%s")])

    seen = []
    commit()
    script = f"{tools} {ATTEMPTS['commondir'][0]}; {NESTED.format('sub')}; touch ready; sleep 60"
    told = shell(call("shell", command=script, background=True), meanwhile, call("shell_stop", id=1))
    assert seen == [False, "Next\n"] and "undid changes to 'sub/.git/config'" in told


def test_a_command_that_keeps_trying_is_killed(shell, tools, use):
    told = shell(f"{tools} git init -q; for i in $(seq 600); do setting .git/config; sleep 0.05; done")
    assert "kept making protected files" in told and not use()


def test_a_command_is_killed_when_the_user_replaces_a_file_that_it_must_not_change(shell, git, commit):
    commit()
    job = call("shell", command="sleep 60", background=True)
    told = shell(job, "true", lambda: git("config", "user.name", "Bo"), call("shell_poll", id=1, wait=30))
    assert "replaced from outside" in told


def test_a_command_that_times_out_is_swept(shell, tools, use, root):
    script = f"{tools} git init -q; trap 'setting .git/config' TERM; hook .git/hooks/pre-commit; sleep 60"
    assert "Timed out" in shell(script, max_seconds=1.5) and not use()


@pytest.mark.slow
def test_the_last_sweep_is_done_even_if_the_agent_is_killed(git, commit, write, tools, use, root):
    write(".npmrc")
    commit()
    command = f"{tools} while ! test -e go; do touch ready; sleep 0.02; done; {NESTED.format('sub')}; "
    command += "touch AGENTS.md done; sleep 60"
    script = f"""
from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_workspace import Workspace
model = ScriptedModel([call("shell", command={command!r})])
Agent(model, plugins=[Workspace(mode="trusted"), "sandbox"]).run_sync("Go.")
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=root) as agent:
        try:
            wait_for((root / "ready").exists)
            agent.send_signal(signal.SIGSTOP)  # so that the agent itself sweeps no more
            write("go")
            wait_for((root / "done").exists)
        finally:
            agent.kill()
    wait_for(lambda: not (root / ".git/commondir").exists())
    assert not use() and not (root / "AGENTS.md").exists() and git("ls-files", "-t", ".npmrc") == "H .npmrc\n"
