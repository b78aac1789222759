import os
import subprocess
import sys

import pytest

from seamline import Agent, ConfigError, PolicyChanged, Question, Run, tool
from seamline.testing import ScriptedModel, call, say
from seamline_workspace import Executor, Workspace
from support.kit import plugin


class Confining(Executor):
    confines = True


def confining():
    return plugin(executor=lambda: Confining())


def verdict(outcome):
    return "ask" if isinstance(outcome, Question) else "deny" if outcome.is_error else "allow"


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("readonly", "allow deny deny deny deny"),
        ("ask", "allow ask ask ask ask"),
        ("coding", "allow ask allow deny ask"),
        ("trusted", "allow allow allow ask allow"),
    ],
)
def test_each_mode(root, write, act, mode, expected):
    write({"a": "x"})
    (root / "out").symlink_to("../outside.txt")
    outcomes = [
        act("read_file", mode, path="a"),
        act("read_file", mode, path="out"),
        act("write_file", mode, path="b", content="y"),
        act("edit_file", mode, path="out", old="far", new="near"),
        act("shell", mode, command="true"),
    ]
    assert list(map(verdict, outcomes)) == expected.split()
    assert (root.parent / "outside.txt").read_text() == "far away\n"


def test_what_is_outside_is_named_by_its_whole_path(root, act):
    outside = root.parent / "outside.txt"
    assert act("search_files", "trusted", pattern="far", path="..").text == f"{outside}:1:far away"
    assert str(outside) in act("list_files", "trusted", path="..").text.splitlines()
    assert verdict(act("read_file", "trusted", path="/proc/self/environ")) == "ask"


@pytest.mark.parametrize(
    "path",
    [
        *["agent.toml", "sub/Agent.toml", ".env", ".git/config", ".git/hooks/pre-commit", "sub/.git/hooks/x"],
        *["state/journal.db", "innocent", "hooks/pre-push", "id_rsa"],
        *["AGENTS.md", "web/agents.md", "CLAUDE.md", ".agents/skills/a/run.sh", "skills/new/SKILL.md"],
        *[".husky/pre-commit", ".pre-commit-config.yaml", ".vscode/tasks.json", "a.code-workspace", ".mcp.json"],
        *["lib/site-packages/x.pth", "sitecustomize.py", "x-1.dist-info/entry_points.txt", "bare/HEAD"],
    ],
)
def test_protected_files_ask_whatever_the_rules(root, act, monkeypatch, path):
    monkeypatch.setenv("SEAMLINE_HOME", str(root / "state"))
    (root / "innocent").symlink_to("agent.toml")
    (root / ".git").mkdir()
    (root / ".git/hooks").symlink_to("../hooks")
    options = {"mode": "trusted", "write": {"allow": ["**"]}}
    assert verdict(act("write_file", options, path=path, content="x")) == "ask"
    assert verdict(act("shell", options, command=f"echo x > {path}")) == "ask"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *[(path, "ask") for path in ("mine.toml", "kit_a/tools.py", "kit_a/__init__.py", "kit_a.py", "kit_b.py")],
        *[(path, "ask") for path in ("child.toml", "kit_c.py")],
        *[(path, "ask") for path in ("kit_rates.py", "kit_rates/__init__.py", "kit_lazy.py", "kit_lazier.py")],
        *[(path, "ask") for path in ("kit_of_child.py", "__pycache__/kit_rates.cpython-399.pyc", "server.py")],
        *[(path, "allow") for path in ("other.py", "kit_a/other.py", "pyproject.toml")],
    ],
)
def test_the_agent_file_and_what_it_names_ask(root, write, monkeypatch, path, expected):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write(
        {
            "mine.toml": 'model = "fake:x"\ntools = ["kit_a.tools:hello"]\n[plugins.workspace]\nmode = "coding"\n'
            '[plugins."kit_b:Fake"]\nfile = "child.toml"',
            "child.toml": 'tools = ["kit_c:later"]\n[plugins.mcp.servers.a]\ncommand = "python"\nargs = ["server.py"]',
            "kit_c.py": "import kit_of_child",
            "kit_lazy.py": "from kit_lazier import *",
            **dict.fromkeys(["kit_rates.py", "kit_lazier.py", "kit_of_child.py", "server.py", "other.py"], ""),
            "kit_a/__init__.py": "",
            "kit_a/tools.py": "import kit_rates\ndef hello() -> str:\n    'Greet.'\n    import kit_lazy",
            "kit_b.py": "from seamline import *\nfrom seamline.testing import *\n"
            "class Fake(Plugin):\n    file: str\n    @hookimpl\n    def models(self):\n"
            f"        return {{'fake': ScriptedModel([call('read_file', path={path!r}), "
            f"call('write_file', path={path!r}, content=''), say('ok')])}}",
        }
    )
    try:
        result = Agent.from_file(root / "mine.toml").run_sync("Go.")
    finally:
        for name in [name for name in sys.modules if name.startswith("kit_")]:
            del sys.modules[name]
    assert result.status == {"ask": "paused", "allow": "completed"}[expected]


@pytest.mark.parametrize("path", ["skills/a/scripts/run.sh", "ci/hooks/pre-push", "shared.cfg", "docs/notes.md"])
def test_what_a_skill_or_git_or_a_link_brings_in_asks(root, write, act, path):
    write({"skills/a/SKILL.md": "Do it."})
    (root / "AGENTS.md").symlink_to("docs/notes.md")
    for words in ("init -q", "config core.hooksPath ci/hooks", "config include.path ../shared.cfg"):
        subprocess.run(["git", *words.split()], cwd=root, check=True)
    assert verdict(act("write_file", "coding", path=path, content="x")) == "ask"
    assert verdict(act("write_file", "coding", path="ci/build.sh", content="x")) == "allow"


def test_an_object_that_poses_as_a_module_does_no_harm(act, monkeypatch):
    poser = type("Poser", (), {"__slots__": (), "__class__": type(sys)})()  # as cffi's libraries do
    monkeypatch.setitem(sys.modules, "poser", poser)
    assert verdict(act("write_file", "coding", path="a", content="x")) == "allow"


def test_a_command_may_name_head_and_the_agents_python(act):
    assert verdict(act("shell", "trusted", command=f"echo HEAD {os.__file__}")) == "allow"


def test_background_commands_stop_before_a_protected_file_is_written_beside_a_sandbox(work):
    *_, polled = work(
        call("shell", command="sleep 600", background=True),
        call("write_file", path="AGENTS.md", content="x"),
        call("shell_poll", id=1, wait=0),
        plugins=[confining()],
        approver=lambda question: True,
    )
    assert "since a protected file was changed" in polled.text


def test_other_plugins_get_the_rules_through_a_seam(root, write):
    write({"private/a": "", "src/a.lock": "", ".vscode/tasks.json": "", "AGENTS.md": "", "a.py": ""})
    names = ["private", "src", ".vscode", "AGENTS.md", "a.py", "new.lock"]

    async def look(run):
        files = await run.seams.workspace_files()
        assert files.unreadable(root, names) == {"private"}
        assert files.unwritable(root, names) == {".vscode", "AGENTS.md", "new.lock"}
        assert files.unwritable(root / ".vscode", ["any"]) == {"any"}
        return files.withhold("ghp_" + "a" * 36)

    model = ScriptedModel([say("ok")])
    workspace = Workspace(root=root, read={"deny": ["private/"]}, write={"deny": ["*.lock"]})
    Agent(model, plugins=[workspace, plugin(instructions=look)]).run_sync("Go.")
    assert model.requests[0].instructions == "[secret withheld]"


def test_the_journal_is_not_read_without_asking(root, write, act, monkeypatch):
    monkeypatch.setenv("SEAMLINE_HOME", str(root / "state"))
    write({"state/log": "private"})
    assert verdict(act("read_file", "trusted", path="state/log")) == "ask"
    assert verdict(act("shell", "trusted", command="cat state/log")) == "ask"
    for path in (".", "state", "state/log"):
        assert ":private" not in act("search_files", "trusted", pattern="private", path=path).text


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("src/deep/a.py", "allow"),
        ("src/a.lock", "ask"),
        ("src/vendor/a.lock", "deny"),
        ("src/link", "deny"),
        ("src/../b", "ask"),
        ("../common/a", "allow"),
        ("../common2/a", "ask"),
    ],
)
def test_rules_refine_writing(root, act, path, expected):
    (root / "src").mkdir()
    (root / "src/link").symlink_to("vendor/x")
    rules = {"allow": ["/nowhere", "./src", "../common/*"], "ask": ["*.lock"], "deny": ["vendor/"]}
    assert verdict(act("write_file", {"mode": "ask", "write": rules}, path=path, content="x")) == expected


def test_rules_on_reading_hold_for_searches_and_edits(root, write, act):
    write({"private/a": "far", "b.csv": "far", "c": "far"})
    options = {"mode": "coding", "read": {"deny": ["private"], "ask": ["*.csv"], "allow": [f"{root.parent}/*.txt"]}}
    verdicts = [verdict(act("read_file", options, path=path)) for path in ("private/a", "b.csv", "../outside.txt")]
    assert verdicts == ["deny", "ask", "allow"]
    assert act("search_files", options, pattern="far").text.count(":far") == 1
    assert verdict(act("edit_file", options, path="private/a", old="far", new="x")) == "deny"


COMMANDS = {"allow": ["echo", "git --version", "true *"], "ask": ["echo careful"], "deny": ["touch", "git push"]}


@pytest.mark.parametrize(
    ("expected", "command"),
    [
        *[("allow", c) for c in ("echo hi", "echo 'a; $(id)' | true && echo \"b|c\"", "echo a 2>&1 >/dev/null # ; id")],
        *[("ask", f"echo a{link}id") for link in (";", " && ", "||", " | ", " & ", "\n", "#; ", " \\\\\n", " # \\\n")],
        *[("ask", f"echo {word}") for word in ("$(id)", "`id`", '"$(id)"', "<(id)", "${x:-a}", "$'\\''; id #'", "'")],
        *[("ask", f"echo a {to}") for to in ("> b", ">>b", "&>b", ">&b", "<> b", "< ../outside.txt", "<<E\nE", ".env")],
        *[
            ("ask", c)
            for c in ("echoes", "./echo", "PATH=. echo", "git status", "echo() { id; }", "echo 'careful'", ">b")
        ],
        *[
            ("deny", c)
            for c in ("touch b", "echo; /bin/touch b", "A=1 env to'uch' b", 'echo "$(touch b)"', "(touch b)")
        ],
        *[
            ("deny", c)
            for c in ("git -C . push", "sh -c 'true; touch b'", "if true; then touch b; fi", "echo `touch b`")
        ],
    ],
)
def test_an_allowed_command_allows_nothing_else(write, act, expected, command):
    write({".env": "A=1"})
    assert verdict(act("shell", {"mode": "ask", "commands": COMMANDS}, command=command)) == expected


@pytest.mark.parametrize(("target", "expected"), [("notes", "allow"), ("agent.t*", "ask"), ("../outside.txt", "ask")])
def test_a_redirection_is_judged_as_a_write(write, act, target, expected):
    write({"agent.toml": ""})
    assert verdict(act("shell", {"mode": "coding", "commands": COMMANDS}, command=f"echo > {target}")) == expected


def test_input_to_a_command_is_judged_too(act):
    assert verdict(act("shell_send", {"mode": "coding", "commands": COMMANDS}, id=1, text="echo\n")) == "ask"
    assert "deny rule" in act("shell_send", {"mode": "trusted", "commands": COMMANDS}, id=1, text="touch b\n").text


@pytest.mark.parametrize("piece", ["$(", '"', "'a", "eval ", "env ", "\\", "a/", "1", '"$(eval '])
def test_a_tangled_command_is_judged_all_the_same(act, piece):
    assert verdict(act("shell", "coding", command=piece * (20_000 // len(piece)))) == "ask"


def test_a_huge_command_is_refused(act):
    assert "Put it in a file" in act("shell", "trusted", command="x" * 100_001).text


def test_an_empty_rule_is_refused():
    with pytest.raises(ConfigError, match="no pattern"):
        Workspace(commands={"allow": [" "]})


def test_under_confinement_trusted_never_asks_about_a_command(act):
    options = {"mode": "trusted", "commands": COMMANDS}
    for command in ("echo careful", "echo agent.toml"):
        assert verdict(act("shell", options, command=command)) == "ask"
        assert verdict(act("shell", options, confining(), command=command)) == "allow"
    assert verdict(act("shell", options, confining(), command="touch b")) == "deny"


def test_under_confinement_coding_asks_only_by_its_rules(act):
    options = {"mode": "coding", "commands": COMMANDS}
    verdicts = [verdict(act("shell", options, confining(), command=c)) for c in ("true", "echo careful", "touch b")]
    assert verdicts == ["allow", "ask", "deny"]
    assert verdict(act("shell", "ask", confining(), command="true")) == "ask"


def test_a_resume_notices_that_confinement_is_gone(root):
    executors = [Executor(), Confining()]
    model = ScriptedModel([call("shell", command="true"), say("ok")])
    agent = Agent(model, plugins=[Workspace(root=root, mode="ask"), plugin(executor=lambda: executors[-1])])
    paused = agent.run_sync("Go.")
    executors.pop()
    with pytest.raises(PolicyChanged):
        agent.resume_sync(paused.run_id, answers={paused.questions[0].id: True})


@pytest.mark.parametrize(
    ("options", "step", "expected"),
    [
        ({}, call("write_file", path="b", content="x"), "read-only"),
        ({}, call("shell", command="true"), "read-only"),
        ({"read": {"deny": ["a"]}}, call("search_files", pattern="far"), "No matches"),
        ({"mode": "ask"}, call("write_file", path="b", content="x"), "Created"),
        ({"mode": "ask"}, call("shell", command="cat a"), "far"),
    ],
)
def test_a_child_is_held_to_its_parents_policy(root, write, options, step, expected):
    write({"a": "far"})
    child = Agent(model := ScriptedModel([step, say("ok")]), plugins=[Workspace(root=root, mode="trusted")])

    @tool
    async def delegate(run: Run) -> str:
        """Hand the work to the child."""
        return (await (await run.spawn("child", child, "Go.")).wait()).output

    asked = []
    parent = Agent(
        ScriptedModel([call("delegate"), say("ok")]), tools=[delegate], plugins=[Workspace(root=root, **options)]
    )
    parent.run_sync("Go.", approver=lambda question: asked.append(question) or True)
    assert expected in model.requests[1].messages[-1].text
    assert len(asked) == ("mode" in options)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *[(f"{reader} AGENTS.md", "allow") for reader in ("cat", "cat <", "sed -n 2,9p", "git diff --", "grep -n a")],
        ("cat AGENTS.md | head -n 3 && echo done", "allow"),
        *[
            (f"{writer} AGENTS.md", "ask")
            for writer in ("rm", "sed -i 1d", "sed -n 1p -i", "git log --output", "cat >")
        ],
        *[(command, "ask") for command in ("ls AGENTS.md | xargs rm", "rm $(ls AGENTS.md)", "cat .env")],
        ("cat AGENTS.md; rm AGENTS.md", "ask"),
    ],
)
def test_a_command_that_only_reads_a_protected_file_does_not_ask(write, act, command, expected):
    write({"AGENTS.md": "Be brief.", ".env": ""})
    assert verdict(act("shell", "trusted", command=command)) == expected
