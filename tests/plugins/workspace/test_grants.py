"""An answer of "always" to a command."""

import json
from pathlib import Path

import anyio
import pytest

from seamline import Agent, Answer, Plugin, ToolResult, home, hookimpl
from seamline.testing import ScriptedModel, call, say
from seamline_frontend import Extensions, Handle, rows_of
from seamline_sessions import Sessions
from seamline_workspace import Workspace
from support.forked import kernel

FIXTURE = Path(__file__).parent / "fixtures/grant-1.json"


class DryRun(Plugin):
    """The commands here are only judged."""

    @hookimpl(trylast=True, inherit=True)
    async def wrap_tool_call(self, call, call_next):
        return ToolResult.of("ran") if call.name == "shell" else await call_next()


def reply(request):
    last = request.messages[-1]
    return say("ok") if last.result else call("shell", command=last.text)


def coder(root, **options):
    return Agent(ScriptedModel(reply), plugins=[Workspace(**{"root": root, "mode": "coding", **options}), DryRun()])


def asked(agent, command, *, always=False, **how):
    """The question that a command raises, or None. It is denied unless it is answered with `always`."""
    questions = []

    def approver(question):
        questions.append(question)
        return Answer(always, always=always)

    assert agent.run_sync(command, approver=approver, **{"session_id": "s", **how}).status == "completed"
    return questions[0] if questions else None


@pytest.mark.parametrize(
    ("command", "offer"),
    [
        ("pytest -q tests 2>&1 | tail -5", "`pytest` or `tail`"),
        ("git diff HEAD~1", "`git diff`"),
        ("npm run build -- --watch", "`npm run build`"),
        ("npm test", "`npm test`"),
        ("uv run python -m pytest -x", "`uv run python -m pytest`"),
        ("python tools/gen.py --all", "`python tools/gen.py`"),
        *[
            (command, "exactly this command")
            for command in ("rm -rf build", "git push", "python -c 1", "sudo ls", "uv run bash", "npm run", "./x --y")
        ],
    ],
)
def test_the_offer_is_a_prefix_only_where_that_says_what_the_command_does(root, command, offer):
    assert offer in asked(coder(root), command).offer


def test_a_prefix_covers_its_command_and_nothing_slips_under_it(root, write):
    write({".env": "A=1", "src/a.py": ""})
    (root / "out").symlink_to("..")
    agent = coder(root, commands={"ask": ["git diff --cached"]})
    for command in ("git diff", "cat src/a.py", "make check", "rg word", "rm -r 'build*'"):
        assert asked(agent, command, always=True)
    covered = ["git diff --stat src", "git diff | cat", "cat 'a;b' 2>/dev/null", "make check -j2", "rm -r 'build*'"]
    assert [command for command in covered if asked(agent, command)] == []
    slipping = [
        *("git diff; touch x", "git diff && touch x", "git diff || touch x", "git diff & touch x", "git diff\ntouch x"),
        *("git diff | sh", "git diff $(touch x)", "git diff `touch x`", 'git diff "$(touch x)"', "git diff <(touch x)"),
        *("git diff > src/a.py", "git diff >> x", "git diff &> x", "git diff >& x", "cat <<E\n$(touch x)\nE"),
        *("env git diff", "sudo git diff", "xargs git diff", "sh -c 'git diff'", "PAGER=x git diff", "(git diff)"),
        *("git -c diff.external=x diff", "git diff --output=x", "git diff --ext-diff", "git difftool", "./git diff"),
        *("cat .env", "cat .en?", "cat ../outside.txt", "cat out/outside.txt", "cat ~/x", "cd src && cat a.py"),
        *("make check CC=x", "make clean", "rg --pre=x word", "git diff --cached", "rm -r build*", "cat $HOME"),
        "cat src/a.py #'\ncat .en? #'",
        "rg -if../outside.txt",
    ]
    assert [command for command in slipping if not asked(agent, command)] == []
    assert asked(agent, "cat .env").offer == ""


def test_a_sessions_grant_is_taken_after_a_pause_and_stays_in_its_session(root):
    agent = coder(root)
    paused = agent.run_sync("pytest", session_id="s")
    agent.resume_sync(paused.run_id, answers={paused.questions[0].id: Answer(True, always=True)})
    assert not asked(agent, "pytest -x") and asked(agent, "pytest -x", session_id="other")


def test_a_childs_grant_holds_for_the_conversation(root):
    async def delegate(run, task):
        return (await (await run.spawn("child", coder(root), task)).wait()).output

    async def act():
        questions = []

        def approver(question):
            questions.append(question)
            return Answer(True, always=True)

        for task in ("pytest", "pytest -x"):
            await parent.act(lambda run, task=task: delegate(run, task), session_id="s", approver=approver)
        return questions

    parent = coder(root)
    assert len(anyio.run(act)) == 1 and not asked(parent, "pytest -q")


def test_a_projects_grant_is_one_users_in_one_folder(root, tmp_path):
    assert "for this project" in asked(coder(root, remember="project"), "pytest", always=True, user="ann").offer
    assert list(root.iterdir()) == []
    assert not asked(coder(root), "pytest -x", user="ann")
    assert asked(coder(root), "pytest", user="bob") and asked(coder(root), "pytest", user="ann", tenant="acme")
    assert asked(coder(tmp_path), "pytest", user="ann")
    assert asked(coder(root, remember="never"), "pytest", user="ann").offer == ""


def test_erasing_a_user_takes_their_grants(root):
    agent = coder(root, remember="project")
    for user in ("ann", "bob"):
        asked(agent, "pytest", always=True, user=user, session_id=user)

    async def erase():
        async with agent:
            await Sessions(await agent.journal(), agent=agent).erase(user="ann")

    anyio.run(erase)
    assert [grant["user"] for grant in kernel("grants", "list", "--json").json["grants"]] == ["bob"]


def test_the_model_cannot_write_a_grant_unasked(root, act, monkeypatch):
    monkeypatch.setenv("SEAMLINE_HOME", str(root / "state"))
    assert "needs approval" in act("write_file", "coding", path="state/grants/a/b.json", content="{}").reason


def test_the_command_line_adds_lists_and_takes_back(root):
    assert kernel("grants", "add", "npm test", cwd=root).returncode == 0
    assert kernel("grants").stdout == f"{root}\n  npm test ...\n" and not asked(coder(root), "npm test -- -u")
    assert kernel("grants", "remove", "npm", cwd=root).returncode == 2
    assert kernel("grants", "remove", "npm test", cwd=root).returncode == 0
    assert asked(coder(root), "npm test")


def test_format_1_is_read_and_a_newer_one_is_refused_untouched():
    file = home() / "grants/a/b.json"
    file.parent.mkdir(parents=True)
    file.write_bytes(FIXTURE.read_bytes())
    assert kernel("grants").stdout == "/home/ann/shop\n  npm test ...\n"
    file.write_text(newer := json.dumps({"format": 2}))
    done = kernel("grants", "remove", "--all")
    assert done.returncode == 2 and "newer Seamline" in done.stderr and file.read_text() == newer


class Desk(Handle):
    session_id = "s"

    async def send(self, text, images=()): ...

    def show(self, content): ...


def test_the_panel_keeps_a_grant_for_the_project_and_takes_it_back(root):
    chat = Desk()
    chat.agent = coder(root)

    async def do(action):
        extensions = await Extensions.collect(chat.agent, pytest.fail)
        (row,) = rows_of(await extensions.run_command(chat, "/grants"))
        await extensions.run_command(chat, f"/do {action} 1")
        return row.text, row.status

    asked(chat.agent, "pytest", always=True)
    assert anyio.run(do, "revoke") == ("pytest ...", "for this session")
    assert asked(chat.agent, "pytest", always=True)
    anyio.run(do, "keep")
    assert not asked(coder(root), "pytest")
    assert anyio.run(do, "revoke") == ("pytest ...", "for this project")
    assert asked(chat.agent, "pytest")
