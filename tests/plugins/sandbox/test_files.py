"""What a command sees and changes, under the real bubblewrap."""

import os
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

import seamline
from seamline import Agent, ConfigError
from seamline.testing import ScriptedModel, call, say
from seamline_sandbox import Sandbox
from seamline_workspace import Command, Workspace
from support.kit import plugin, results

pytestmark = pytest.mark.usefixtures("bwrap")


def test_the_entry_point_confines_an_agent_file_and_protects_it(root, write):
    text = '[plugins.workspace]\nmode = "trusted"\n[plugins.sandbox]\n'
    model = ScriptedModel([call("shell", command="echo made > new.txt; echo >> agent.toml"), say("Done.")])
    result = Agent.from_file(write("agent.toml", text), model=model).run_sync("Go.")
    assert "Read-only file system" in results(result)[0].text
    assert (root / "new.txt").read_text() == "made\n"
    assert (root / "agent.toml").read_text() == text


def test_only_the_workspace_and_listed_mounts_are_there(shell, root, tmp_path):
    for name in ("unlisted", "docs", "cache"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(f"from-{name}\n")
    (root / "link").symlink_to(tmp_path / "unlisted")
    told = shell(
        "cat ../*/file link/file; for d in unlisted docs cache; do echo new > ../$d/file; done",
        mounts=[tmp_path / "docs"],
        writable=[tmp_path / "cache"],
    )
    assert "from-docs" in told and "from-cache" in told and "from-unlisted" not in told
    after = [(tmp_path / name / "file").read_text() for name in ("unlisted", "docs", "cache")]
    assert after == ["from-unlisted\n", "from-docs\n", "new\n"]


def test_the_system_is_read_only_and_there_are_no_privileges(shell):
    told = shell(
        "for p in / /usr /etc /dev /proc/sys/kernel/hostname /tmp; do test -w $p && echo writable:$p; done; "
        "test -e /etc/shadow && echo writable:shadow; grep -E 'CapEff|NoNewPrivs' /proc/self/status"
    )
    assert [line for line in told.splitlines() if "writable:" in line] == ["writable:/tmp"]
    assert "CapEff:\t0000000000000000" in told and "NoNewPrivs:\t1" in told


def test_the_environment_is_clean(shell, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2")
    told = shell("env; tr '\\0' '\\n' < /proc/1/environ", env={"COLOUR": "dark blue"})
    assert "hunter2" not in told and "HOME=/tmp\n" in told and "COLOUR=dark blue" in told


def test_a_command_inherits_no_descriptor(shell):
    assert "[0 1 2 3]" in shell("echo [$(ls /proc/self/fd)]", hosts=["localhost:1"])  # 3 is the listing's own


SECRETS = [".env", "api/.env.local", "deploy/Site.PEM", ".ssh/work", ".docker/config.json", "a,b c/id_rsa", ".npmrc"]


def test_secret_files_cannot_be_read_changed_or_renamed(shell, root, write):
    for name in SECRETS:
        write(name, "hunter2")
    write(".env.example", "shown-example")
    write("tests/fake.key", "shown-fixture")
    write("node_modules/tls/roots.pem", "shown-bundle")
    told = shell(
        "mv .env moved; mv .docker other; ln .npmrc hard; echo x > api/.env.local; grep -r -e hunter -e shown .",
        "grep -r hunter .",
        reveal=["tests/*.key"],
    )
    assert "hunter2" not in told and told.count("shown-") == 3
    assert all((root / name).read_text() == "hunter2" for name in SECRETS)


@pytest.mark.parametrize("name", SECRETS)
def test_those_are_the_files_that_the_workspace_asks_about(root, write, name):
    write(name)
    model = ScriptedModel([call("read_file", path=name)])
    assert Agent(model, plugins=[Workspace(root=root)]).run_sync("Go.").status == "paused"


def test_a_secret_that_appears_between_commands_is_hidden(shell):
    assert "hunter2" not in shell("mkdir api; echo hunter2 > api/prod.env", "cat api/prod.env")


@pytest.mark.parametrize("place", ["project/state", "shared/state"])
def test_seamline_home_is_hidden_wherever_it_is_mounted(shell, tmp_path, monkeypatch, place):
    monkeypatch.setenv("SEAMLINE_HOME", str(tmp_path / place))
    (tmp_path / place).mkdir(parents=True)
    (tmp_path / "shared").mkdir(exist_ok=True)
    (seamline.home() / "journal").write_text("hunter2")
    told = shell(f"cat ../{place}/journal; touch ../{place}/new", mounts=[tmp_path / "shared"])
    assert "hunter2" not in told and told.count("Permission denied") == 2
    assert not (seamline.home() / "new").exists()


def test_git_works_but_its_hooks_and_configuration_stay(shell, root, write):
    subprocess.run(["git", "init", "-q", "--template=", root], check=True)
    subprocess.run(["git", "-C", root, "remote", "add", "origin", "https://me:hunter2@git.invalid/a"], check=True)
    before = (root / ".git/config").read_text()
    write("a.txt")
    told = shell(
        "git add -A && git -c user.name=A -c user.email=a@b.invalid commit -m First; git remote -v",
        "git config core.pager x; echo x >> .git/config; mkdir -p .git/hooks; touch .git/hooks/pre-commit; mv .git g",
    )
    assert "1 file changed" in told and "https://git.invalid/a" in told and "hunter2" not in told
    assert (root / ".git/config").read_text() == before
    assert not (root / ".git/hooks").exists()


def test_a_protected_file_cannot_be_made_and_nothing_is_left_in_its_place(shell, root):
    shell("rmdir .env; echo KEY=1 > .env; touch ordinary")
    assert os.listdir(root) == ["ordinary"]


async def test_a_placeholder_lasts_until_the_last_command_ends(root):
    async def overlap(run):
        executor, files = await run.seams.executor(), await run.seams.workspace_files()
        command = Command("true", root, {}, read_only=[root / "absent"], files=files)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(executor.launch(command))
            async with executor.launch(command):
                pass
            seen.append((root / "absent").exists())
        seen.append((root / "absent").exists())

    seen = []
    plugins = [Workspace(root=root), Sandbox(), plugin(instructions=overlap)]
    await Agent(ScriptedModel([say("Done.")]), plugins=plugins).run("Go.")
    assert seen == [True, False]


def test_a_failing_test_can_be_fixed_with_the_python_that_runs_the_agent(shell, write, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    write("test_sum.py", "def test_sum():\n    assert 1 + 1 == 33\n")
    test = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q"
    told = shell(test, f"sed -i s/33/2/ test_sum.py; {test}")
    assert told.index("1 failed") < told.index("1 passed")


def test_the_projects_virtual_environment_comes_first(shell, root):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    assert f"{root}/.venv\n" in shell("python -c 'import sys, ssl, sqlite3; print(sys.prefix); print(0)'")


def test_an_edited_virtual_environment_mounts_nothing_but_a_python(shell, write, tmp_path):
    (tmp_path / "private/bin").mkdir(parents=True)
    (tmp_path / "private/bin/notes").write_text("hunter2")
    write(".venv/pyvenv.cfg", f"home = {tmp_path}/private/bin\n")
    assert "No such file" in shell("cat ../private/bin/notes")


def test_too_many_secrets_refuse_the_command(shell, write, root):
    for number in range(501):
        write(f"{number}.key")
    assert "sandbox.reveal" in shell("touch ran") and not (root / "ran").exists()


def test_bad_mounts_are_refused_at_the_start(shell, root, tmp_path):
    (root / "data").symlink_to(tmp_path)
    for path, problem in [(tmp_path / "absent", "does not exist"), ("/", "narrower"), (root / "data", "target")]:
        with pytest.raises(ConfigError, match=problem):
            shell("true", mounts=[path])


def test_a_background_command_does_not_weaken_the_next(root):
    model = ScriptedModel(
        [
            call("shell", command="sleep 30", background=True),
            call("shell", command="for f in .env agent.toml; do rmdir $f; echo x > $f; done"),
            say("Done."),
        ]
    )
    result = Agent(model, plugins=[Workspace(root=root, mode="trusted"), Sandbox()]).run_sync("Go.")
    assert results(result)[1].text.count("Is a directory") == 2
    assert os.listdir(root) == []


def test_variables_that_the_workspace_passes_arrive_unless_they_name_a_missing_place(root, monkeypatch):
    monkeypatch.setenv("SHOP_MODE", "quiet")
    monkeypatch.setenv("SHOP_DATA", "/srv/shop")
    model = ScriptedModel([call("shell", command="echo [$SHOP_MODE$SHOP_DATA]"), say("Done.")])
    result = Agent(model, plugins=[Workspace(root=root, mode="trusted", pass_env=["SHOP_*"]), Sandbox()]).run_sync("Go")
    assert "[quiet]" in results(result)[0].text


def test_everyday_programs_find_what_they_need(shell):
    told = shell("id -un && getent hosts localhost && echo a b | awk '{print $2 $1}' && cat <(echo [$#]) >/dev/stdout")
    assert "localhost" in told and "ba\n[0]\n" in told


def test_the_workspace_is_found_by_its_role(root):
    class Desk(Workspace):
        """The workspace under another name."""

    model = ScriptedModel([call("shell", command="touch made ../outside"), say("Done.")])
    Agent(model, plugins=[Desk(root=root, mode="trusted"), "sandbox"]).run_sync("Go.")
    assert (root / "made").exists() and not (root.parent / "outside").exists()
