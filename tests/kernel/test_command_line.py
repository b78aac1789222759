import graphlib
import json
import logging
import os
import shlex
import signal
import subprocess
import sys
import time

import grimp
import pytest

from seamline import home
from seamline.cli import AgentOptions, print_json
from support import forked
from support.commands import KERNEL, Terminal, install, kernel, wait_for

SHOP = """
import json, os, time
from pathlib import Path
from seamline import Citation, Finish, HostedUse, Message, ModelError, ModelInfo, Plugin, Response, Text, hookimpl, tool
from seamline.testing import ScriptedModel, call

@tool(needs_approval=True)
def refund(order: str) -> str:
    return "refunded"

@tool(external=True)
def locate() -> dict: ...

def nap() -> None:
    Path("napping").touch()
    time.sleep(60)

def pay() -> str:
    Path("paying").touch()
    while not Path("go").exists():
        time.sleep(0.01)
    print("nearly there", flush=True)
    with open("paid", "a") as file:
        file.write("once")
    return "paid"

def variables(names: list[str]) -> list:
    return [os.environ.get(name) for name in names]

def reply(request):
    last = request.messages[-1]
    if last.role == "user" and last.text.startswith("{"):
        return call((arguments := json.loads(last.text)).pop("tool"), **arguments)
    if last.text == "chatty":
        return ["word " * 300 + "the end.", call("refund", order="A1")]
    if last.text == "cite":
        text = Text("Steep it.", citations=(Citation("https://tea.example/", "Tea"),))
        return Response(Message("assistant", (HostedUse("web_search", "tea"), text)))
    if last.text == "count":
        return str(len(request.messages))
    if len(last.parts) > 1:
        return last.parts[1].media_type
    return ModelError("The model is down.") if last.text == "fail" else last.text

class Model(ScriptedModel):
    async def list_models(self):
        return ["x"]

    async def warm(self, name):
        Path(f"warm-{name}").touch()

class Echo(Plugin):
    word: str = ""

    @hookimpl
    def models(self):
        return {"echo": Model(reply, info=ModelInfo(tools=True, images=False, context_window=8192))}

class Mean(Plugin):
    @hookimpl
    def turn_end(self, run):
        run.state["details"] = {"count": 0}
        return Finish({"mean": float("nan"), "most": float("inf")})

class Halt(Plugin):
    @hookimpl
    def turn_end(self, run):
        run.stop("max_turns (7) was reached, so kernel resume is no use")

class Store(Plugin):
    @hookimpl(specname="journal")
    def store(self): ...
"""
AGENT = """model = "echo:x"
tools = ["shop:refund", "shop:nap", "shop:pay", "shop:variables"]
[plugins."shop:Echo"]
"""
REFUND = '{"tool": "refund", "order": "A1\\u001b[2J\\u202e"}'
GUARD = """
    from seamline import Plugin, hookimpl
    class Guard(Plugin):
        @hookimpl
        def before_tool_call(self): ...
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "a.toml").write_text(AGENT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return tmp_path


def run(*arguments, **options):
    return kernel("run", "-f", "a.toml", *arguments, **options)


def variables(*names):
    return json.dumps({"tool": "variables", "names": names})


def test_the_answer_alone_goes_to_standard_output():
    done = run("-", stdin=variables("UNSET"))
    assert (done.returncode, done.stdout) == (0, "[null]\n")
    assert "> variables" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "status"),
    [
        (["hello"], 0, "completed"),
        (["fail"], 1, "failed"),
        (["hello", "-p", "nonsense"], 2, "failed"),
        (["--nonsense"], 2, "failed"),
        ([REFUND], 3, "paused"),
        ([variables(), "--max-turns", "1"], 4, "stopped"),
    ],
)
def test_exit_statuses_and_one_json_object(arguments, code, status):
    done = run(*arguments, "--json")
    assert (done.returncode, done.json["status"]) == (code, status)
    assert done.json.keys() == {
        "status",
        "stop_reason",
        "stop_kind",
        "stopped_by",
        "output",
        "run_id",
        "session_id",
        "error",
        "usage",
        "questions",
    }
    assert (done.json["error"] is not None) == (status == "failed")
    assert "Traceback" not in done.stderr


def quickly(*arguments, **options):
    return forked.kernel("run", "-f", "a.toml", *arguments, **options)


def shell(line, **options):
    """RUN in the line stands for the command."""
    line = line.replace("RUN", shlex.join([KERNEL, "run", "-f", "a.toml"]))
    return subprocess.run(["sh", "-c", line], capture_output=True, text=True, timeout=120, **options)


def started(*arguments, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([KERNEL, "run", "-f", "a.toml", *arguments], text=True, **{**pipes, **options})


def test_json_says_who_stopped_a_run_and_what_a_question_is_about():
    stopped = quickly(variables(), "--max-turns", "1", "--json").json
    assert (stopped["stop_kind"], stopped["stopped_by"]) == ("max_turns", "kernel")
    assert "priced_part_usd" not in stopped["usage"]
    assert quickly(REFUND, "--json").json["questions"][0]["about"] == "call"


def test_advice_follows_the_kind_of_a_stop_and_not_its_wording():
    done = quickly("hello", "-p", "shop:Halt", "-p", "sqlite", "--run-id", "r")
    advice = done.stderr.splitlines()[-1]
    assert "kernel resume r " in advice and "-p sqlite" in advice and "--max-turns" not in advice
    assert "kernel resume s --max-turns 2 " in quickly(variables(), "-psqlite", "--run-id=s", "--max-turns=1").stderr


def test_all_that_json_prints_is_valid(capsys):
    assert quickly("hello", "-p", "shop:Mean", "--json").json["output"] == {"mean": "NaN", "most": "Infinity"}
    print_json({"scores": [float("nan"), 1], "odd": object()})
    assert json.loads(capsys.readouterr().out) == {"scores": ["NaN", 1], "odd": "<a object, which has no JSON form>"}


@pytest.mark.parametrize(
    ("arguments", "data", "prompt"),
    [
        (["Review."], "+ça\n", "Review.\n\n+ça\n"),
        (["Review.", "-"], "+a", "Review.\n\n+a"),
        (["-"], "+a", "+a"),
        ([], "+a", "+a"),
        (["Review."], "", "Review."),
        (["Review."], "\n", "Review."),
    ],
)
def test_a_redirected_file_joins_the_prompt(arguments, data, prompt):
    assert quickly(*arguments, "--json", stdin=data).json["output"] == prompt


def test_a_slow_pipe_is_explained_and_read_to_its_end():
    with started("Review.", stdin=subprocess.PIPE) as process:
        process.stdin.write("first ")
        process.stdin.flush()
        assert "< /dev/null" in process.stderr.readline()
        out, _ = process.communicate("second", timeout=60)
    assert out == "Review.\n\nfirst second\n"


@pytest.mark.parametrize("line", ["RUN hello <&-", "RUN hello 0>/dev/null", "RUN hello 2>&- </dev/null"])
def test_a_closed_stream_counts_as_the_null_device(line):
    done = shell(line)
    assert (done.returncode, done.stdout) == (0, "hello\n")


def test_input_is_text_or_is_refused(project):
    (project / "wide").write_text("ça", "utf-16")
    assert shell("RUN Review. < wide").stdout == "Review.\n\nça\n"
    refused = shell(r"printf 'a\n\347a' | RUN Review.")
    assert refused.returncode == 2 and "Standard input, line 2, is not UTF-8" in refused.stderr
    assert "larger than 20,000,000 bytes" in shell("yes | RUN Review.").stderr
    assert (quickly().returncode, quickly("-").returncode) == (2, 2)


@pytest.mark.parametrize("departure", ["SIGTERM", "SIGHUP", "closed pipe"])
def test_when_the_caller_leaves_a_started_tool_finishes_and_the_run_can_be_resumed(project, departure):
    def obey_hangups():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    with started("-p", "sqlite", "--run-id", "r", "--json", '{"tool": "pay"}', preexec_fn=obey_hangups) as process:
        wait_for((project / "paying").exists)
        if departure == "closed pipe":
            process.stderr.close()
        else:
            process.send_signal(getattr(signal, departure))
            time.sleep(0.3)  # on a busy machine the whole run could otherwise finish before the signal is handled
        (project / "go").touch()
        result = json.loads(process.stdout.read())
    assert (process.returncode, result["stop_kind"], result["stopped_by"]) == (4, "shutdown", "caller")
    assert forked.kernel("resume", "r").stdout == "paid\n"
    assert (project / "paid").read_text() == "once"


def test_under_nohup_a_hangup_stops_nothing(project):
    with started('{"tool": "pay"}', preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) as process:
        wait_for((project / "paying").exists)
        process.send_signal(signal.SIGHUP)
        (project / "go").touch()
        assert process.communicate(timeout=60)[0] == "paid\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_an_answer_that_cannot_be_written_is_a_failure():
    done = shell("RUN hello </dev/null >/dev/full")
    assert done.returncode == 1 and "No space left" in done.stderr and "Traceback" not in done.stderr


def options(file=None, preset=None, profile=None, model=None, plugins=(), sets=(), env_file=None):
    return AgentOptions(file, preset, profile, model, plugins, sets, env_file, False, False)


@pytest.fixture
def in_process(project, monkeypatch):
    """Undo what `AgentOptions` does to the process."""
    logger = logging.getLogger("seamline")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(os, "environ", dict(os.environ))


@pytest.mark.parametrize(
    "change",
    [
        {"sets": ["Echo.word=new"]},
        {"sets": ["shop:Echo.word=new"], "file": "a.toml"},
        {"model": "echo:y"},
        {"plugins": ["todo"]},
        {"profile": "other"},
        {"file": "b.toml"},
        {"preset": "default", "model": "openai:m"},
    ],
)
def test_flags_given_to_a_rebuilt_agent_last(project, in_process, change):
    (project / "a.toml").write_text(AGENT + '[profiles.other]\ninstructions = "Other."')
    (project / "b.toml").write_text('instructions = "B."\n' + AGENT)
    first = options("a.toml", sets=["Echo.word=old", "todo.enabled=false"]).agent()
    resuming = options(**change)
    assert resuming.journal_agent(missing_ok=True).wiring.filling("journal")
    changed = resuming.rebuild(first.origin)
    assert changed.policy != first.policy

    words = shlex.split(resuming.flags())
    printed = dict(zip(words[::2], words[1::2], strict=True))
    for later in (options(), options(printed.get("-f"), printed.get("--preset"), printed.get("--profile"))):
        rebuilt = later.rebuild(json.loads(json.dumps(changed.origin)))
        assert (rebuilt.policy, rebuilt.origin) == (changed.policy, changed.origin)


def test_the_printed_approval_keeps_a_change_that_was_accepted_on_resuming(project):
    quickly(REFUND, "-p", "sqlite", "--run-id", "r")
    changed = forked.kernel("resume", "r", "--set", "Echo.word=new", "-m", "echo:y", "--allow-changed")
    printed = next(line for line in changed.stderr.splitlines() if line.startswith("To continue: kernel approve"))
    done = forked.kernel(*shlex.split(printed)[3:], cwd=project.parent)
    assert (done.returncode, done.stdout) == (0, "refunded\n")


def test_flags_keep_their_meaning_in_another_folder(project, in_process):
    os.environ["SEAMLINE_HOME"] = "state"
    (project / "vars").write_text("")
    (project / "elsewhere").mkdir()
    with_file = options("a.toml", env_file="vars")
    without_file = options(sets=["sqlite.path=j.db"])
    before = with_file.flags(), without_file.flags()
    os.chdir("elsewhere")
    assert (with_file.flags(), without_file.flags()) == before
    assert with_file.agent().folder == without_file.journal_agent().folder == project
    assert home() == project / "state"


def test_a_journal_hook_is_found_whatever_its_method_is_called(project, in_process):
    assert list(options("a.toml", plugins=["shop:Store"]).journal_agent().wiring.filling("journal")) == ["Store"]


def test_debug_adds_the_traceback():
    assert "Traceback" in run("fail", "--debug").stderr


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("[plugins.workspce]", [], ["a.toml", "Did you mean 'workspace'"]),
        ('[plugins.workspace]\nrot = "."', [], ["[plugins.workspace]", "Did you mean 'root'"]),
        ('modle = "x"', [], ["a.toml", "Did you mean 'model'"]),
        ('model = "opnai:x"', [], ["a.toml", "Did you mean 'openai'"]),
        ('model = "openai:x"', [], ["OPENAI_API_KEY"]),
        ('preset = "defualt"', [], ["Did you mean 'default'"]),
        ("model = 'x'\nmax_turns = ", [], ["a.toml is not valid TOML"]),
        ('tools = ["shop:refnd"]', [], ["Did you mean 'refund'"]),
        ("[settings]\ntemprature = 1", [], ["Did you mean 'temperature'"]),
        (AGENT + 'word = "${NOT_SET}"', [], ["NOT_SET is not set"]),
        (AGENT, ["--set", "Echo.wrd=1"], ["Did you mean 'word'"]),
        (AGENT, ["--set", "word"], ["PLUGIN.OPTION=VALUE"]),
        (AGENT, ["-m", "eco:x"], ["Did you mean 'echo'"]),
        (AGENT, ["--env-file", "absent"], ["Cannot read"]),
    ],
)
def test_mistakes_exit_2_with_the_place_and_the_nearest_name(project, text, flags, expected):
    (project / "a.toml").write_text(text)
    done = run("hello", *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert all(part in done.stderr for part in expected), done.stderr


def test_escape_codes_never_reach_the_terminal():
    terminal = Terminal("run", "-f", "a.toml", "a\x1b]0;title\x07\x9b2J\rb")
    assert terminal.finish() == 0
    assert terminal.screen.strip() == r"a\x1b]0;title\x07\x9b2J\rb"
    assert run("a\x1b[2J", "--json").json["output"] == "a\x1b[2J"


@pytest.mark.parametrize(
    ("typed", "status", "shown"), [("y\n", 0, "refunded"), ("too late\n", 0, ": too late"), ("\x04", 3, "Paused")]
)
def test_a_terminal_asks_with_the_exact_arguments(typed, status, shown):
    terminal = Terminal("run", "-f", "a.toml", REFUND)
    terminal.expect("Approve?")
    assert r'order = "A1\u001b[2J\u202e"' in terminal.screen
    terminal.type(typed)
    assert terminal.finish() == status
    assert shown in terminal.screen and "\x1b" not in terminal.screen


def test_a_terminal_shows_what_came_before_a_question_before_it():
    terminal = Terminal("run", "-f", "a.toml", "chatty")
    terminal.expect("Approve?")
    assert terminal.screen.index("the end.") < terminal.screen.index("Question")
    terminal.type("y\n")
    assert terminal.finish() == 0


def test_ctrl_c_exits_130_without_a_traceback(project):
    command = [KERNEL, "run", "-f", "a.toml", "--json", '{"tool": "nap"}']
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        wait_for((project / "napping").exists)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=30)
    assert (process.returncode, json.loads(out)["status"]) == (130, "cancelled")
    assert "Traceback" not in err


def test_env_files_are_read_as_people_write_them_and_the_environment_wins(project):
    lines = [
        "export A=x",
        'B="y z" # note',
        "C=p#q",
        "D=k=v",
        "",
        "# comment",
        "E = 'a\\n$B' ",
        'F="1\\n2"',
        "G= # none",
        "H=file",
    ]
    (project / "vars").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    done = run("--env-file", "vars", variables(*"ABCDEFGH"), H="environment")
    assert json.loads(done.stdout) == ["x", "y z", "p#q", "k=v", "a\\n$B", "1\n2", "", "environment"]


def test_backslashes_in_an_env_file_are_kept_and_nothing_is_expanded(project, in_process):
    lines = [r"A='\\host\dir\'", r'B="C:\bin\app"', r"C=C:\new", "D=${A}", 'E="${A}"', 'F="one\ntwo"']
    (project / "vars").write_text("\n".join(lines))
    options("a.toml", env_file="vars").flags()
    expected = ["\\\\host\\dir\\", r"C:\bin\app", r"C:\new", "${A}", "${A}", "one\ntwo"]
    assert [os.environ[name] for name in "ABCDEF"] == expected


@pytest.mark.parametrize("line", ['B="hunter2', "hunter2", "B: hunter2", "B=“hunter2”", "$env:B=hunter2", "B=a\0"])
def test_a_bad_env_line_is_named_and_not_shown(project, line):
    (project / "vars").write_text(f"A=1\n\n\n{line}\n")
    done = quickly("--env-file", "vars", "hello")
    assert done.returncode == 2 and "line 4" in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("platform", "variables", "expected"),
    [
        ("linux", {}, "~/.local/share/seamline"),
        ("linux", {"XDG_DATA_HOME": "/data"}, "/data/seamline"),
        ("darwin", {"XDG_DATA_HOME": "/data"}, "~/Library/Application Support/seamline"),
    ],
)
def test_state_lives_in_the_platforms_data_folder(monkeypatch, platform, variables, expected):
    if platform not in (sys.platform, "darwin"):
        pytest.skip("the library picks its platform when it is imported")
    monkeypatch.setattr(os, "environ", {"HOME": "/home/ann", **variables})
    monkeypatch.setattr(sys, "platform", platform)
    assert str(home()) == expected.replace("~", "/home/ann")


def test_the_command_line_and_the_configuration_have_no_import_cycle():
    graph = grimp.build_graph("seamline", cache_dir=None)
    modules = {"seamline.cli", *graph.find_descendants("seamline.cli"), *graph.find_descendants("seamline._config")}
    imports = {module: graph.find_modules_directly_imported_by(module) & modules for module in modules}
    graphlib.TopologicalSorter(imports).prepare()  # which raises CycleError


def test_a_folders_own_files_need_trust(project):
    (project / "agent.toml").write_text(AGENT)
    (project / ".env").write_text("A=dotenv")
    refused = kernel("run", variables("A"))
    assert refused.returncode == 2 and "kernel trust" in refused.stderr
    assert not (project / "__pycache__").exists()
    assert run(variables("A")).stdout == "[null]\n"
    assert kernel("trust", "--json").json == {"trusted": [str(project)]}
    assert kernel("run", variables("A")).stdout == '["dotenv"]\n'
    kernel("trust", "--remove")
    assert kernel("describe").returncode == 2


def test_a_terminal_asks_for_trust_once(project):
    (project / "agent.toml").write_text(AGENT)
    terminal = Terminal("run", "hello")
    terminal.expect("Trust this folder?")
    terminal.type("y\n")
    assert terminal.finish() == 0
    assert kernel("run", "hello").stdout == "hello\n"


def test_the_trust_format_opens_and_a_newer_one_is_refused_untouched(project, request):
    kernel("trust")
    (record,) = (project / os.environ["SEAMLINE_HOME"] / "trusted").iterdir()
    record.write_text((request.path.parent / "fixtures/trust-1.json").read_text().replace("FOLDER", str(project)))
    assert kernel("trust", "--list").stdout == f"{project}\n"
    record.write_text(newer := '{"format": 2}')
    assert "newer Seamline" in kernel("trust").stderr
    assert record.read_text() == newer


def statuses(description):
    return {plugin["name"]: plugin["status"] for plugin in description["plugins"]}


@pytest.mark.parametrize(
    "source",
    [
        "raise ImportError('no luck')",
        "raise SystemExit('no luck')",
        GUARD + "        @hookimpl\n        def no_luck(self): ...",
    ],
)
def test_a_broken_plugin_breaks_only_the_agents_that_name_it(project, source):
    install(project / "site", "acme-guard", source, plugins={"guard": "Guard"})
    assert run("hello").returncode == 0
    listing = kernel("describe", "-f", "a.toml", "--json")
    assert (listing.returncode, statuses(listing.json)["guard"]) == (0, "broken")
    assert "'guard'" in listing.stderr and "luck" in listing.stderr
    assert run("hello", "-p", "guard").returncode == 2
    named = kernel("describe", "-f", "a.toml", "-p", "guard", "--json")
    assert (named.returncode, statuses(named.json)["guard"]) == (2, "broken")
    assert not any("guard" in seam["plugins"] for seam in named.json["seams"])
    assert run("hello", "-p", "guard", "--set", "guard.enabled=false").returncode == 0


def test_a_malformed_entry_point_is_named_and_breaks_no_other_agent(project):
    install(project / "site", "acme-guard", GUARD, plugins={"guard": "Not a name"})
    done = run("hello")
    assert done.returncode == 0
    assert "acme_guard" in done.stderr and "cannot be read" in done.stderr


def test_a_distribution_seen_twice_loads_once_and_a_clash_names_both(project):
    install(project / "site", "acme-guard", GUARD, plugins={"guard": "Guard"})
    (project / "lib64").symlink_to("site")
    done = kernel("describe", "-f", "a.toml", "-p", "guard", "--json", PYTHONPATH=f"{project}/site:{project}/lib64")
    guard = next(plugin for plugin in done.json["plugins"] if plugin["name"] == "guard")
    assert (guard["distribution"], guard["version"], guard["status"]) == ("acme-guard", "1.2.3", "active")
    install(project / "site", "rival-guard", GUARD, plugins={"guard": "Guard"})
    assert "acme-guard and rival-guard" in run("hello", "-p", "guard").stderr


def test_an_unused_plugin_is_not_imported_and_its_command_needs_no_enabling(project):
    source = """
        import click, pathlib
        pathlib.Path("imported").touch()
        hello = click.Command("hello", callback=lambda: print("hi"))
    """
    install(project / "site", "slow", source, plugins={"slow": "Slow"}, commands={"hello": "hello"})
    assert "hello" in kernel("--help").stdout
    assert kernel("--version").stdout.startswith("seamline ")
    assert run("hello").returncode == 0
    assert not (project / "imported").exists()
    assert kernel("hello").stdout == "hi\n"


def test_the_users_order_is_the_order(project):
    for name in "ab":
        install(project / "site", f"acme-{name}", GUARD, plugins={name: "Guard"})
    for first, second in ("ab", "ba"):
        seams = kernel("describe", "-f", "a.toml", "-p", first, "-p", second, "--json").json["seams"]
        assert next(seam["plugins"] for seam in seams if seam["name"] == "before_tool_call") == [first, second]


def test_without_a_file_the_model_is_the_flag_else_the_variable_else_local():
    assert kernel("describe", "--json").json["model"] == "local"
    assert kernel("describe", "--json", SEAMLINE_MODEL="openai:a").json["model"] == "openai:a"
    assert kernel("describe", "--json", "-m", "openai:b", SEAMLINE_MODEL="openai:a").json["model"] == "openai:b"
    assert max(map(len, kernel("describe").stdout.splitlines())) <= 80


def test_models_lists_and_warms(project):
    assert kernel("models", "-f", "a.toml").stdout.splitlines()[1].split() == ["echo:x", "yes", "no", "?", "8,192"]
    assert kernel("models", "-f", "a.toml", "--warm", "--json").json["models"][0]["name"] == "echo:x"
    assert (project / "warm-x").exists()


def test_a_schema_shapes_the_answer(project):
    (project / "s.json").write_text('{"type": "array", "items": {"type": "integer"}}', encoding="utf-8-sig")
    assert run("--schema", "s.json", "--json", "[1, 2]").json["output"] == [1, 2]
    assert run("--schema", "s.json", "words").returncode == 1
    (project / "s.json").write_text('{"name": "an example, not a schema"}')
    assert "not a JSON Schema" in run("--schema", "s.json", "x").stderr
    (project / "s.json").write_text('{"properties": {"total": {"type": "Integer"}}}')
    assert "$.properties.total.type" in quickly("--schema", "s.json", "x").stderr


def test_an_image_goes_with_the_prompt(project):
    (project / "a.png").write_bytes(b"\xff\xd8\xff a JPEG, whatever its name")
    assert run("--image", "a.png", "look").stdout == "image/jpeg\n"
    os.truncate(project / "a.png", 10**9)
    assert "larger than 20 MB" in run("--image", "a.png", "look").stderr
    assert "not a PNG" in run("--image", "a.toml", "look").stderr


def test_continue_goes_on_with_this_folders_last_session(project):
    def count(folder, *flags):
        return forked.kernel("run", "-f", project / "a.toml", "-p", "sqlite", *flags, "count", cwd=folder)

    (other := project / "other").mkdir()
    assert "no session to continue" in count(project, "-c").stderr
    answers = [
        count(project),
        count(other),
        count(project, "--user", "ann"),
        count(project, "-c"),
        count(project, "-c"),
    ]
    assert [done.stdout for done in answers] == ["1\n", "1\n", "1\n", "3\n", "5\n"]
    assert "keeps no sessions" in forked.kernel("run", "-f", "a.toml", "-c", "count").stderr


@pytest.mark.parametrize(
    ("name", "data", "outcome"),
    [
        ("claim.PDF", b"%PDF-1.4\n\xe2\xe3", "application/pdf"),
        ("app.ts", "let é".encode("utf-16"), "text/plain"),
        ("shot", b"\x89PNG\r\n\x1a\n\0", "image/png"),
        ("call.mp3", b"ID3\0", "audio/mpeg"),
        ("a.zip", b"PK\0", "a.zip is not text, a PDF"),
        ("a.txt", b"M\xfcller", "a.txt, line 1, is not UTF-8"),
        ("a.txt", b"", "a.txt is empty"),
    ],
)
def test_an_attachment_is_known_by_its_content(project, name, data, outcome):
    (project / name).write_bytes(data)
    done = forked.kernel("run", "-f", "a.toml", "--attachment", name, "What is this?")
    assert outcome in done.stdout + done.stderr and done.returncode == (2 if name.startswith("a.") else 0)


def test_events_are_lines_of_json_and_nothing_else():
    done = forked.kernel("run", "-f", "a.toml", "--events", variables("UNSET"))
    events = [json.loads(line) for line in done.stdout.splitlines()]
    by_type = {event["type"]: event for event in events}
    assert (events[0]["type"], events[-1]["type"], events[-1]["result"]["output"]) == ("started", "finished", "[null]")
    assert by_type["tool_started"]["arguments"] == {"names": ["UNSET"]} and "text_delta" in by_type
    assert by_type["tool_finished"]["result"]["content"][0]["text"] == "[null]"
    paused = forked.kernel("run", "-f", "a.toml", "--events", REFUND)
    assert paused.returncode == 3 and json.loads(paused.stdout.splitlines()[-1])["result"]["status"] == "paused"


def test_sources_are_shown_beside_the_answer():
    done = forked.kernel("run", "-f", "a.toml", "cite", "--json")
    assert done.stderr == "> web_search (run by the provider) tea\n[1] Tea https://tea.example/\n"
    assert done.json["citations"] == [{"url": "https://tea.example/", "title": "Tea", "quote": ""}]


def test_a_pause_for_a_result_gives_the_command_that_answers_it(project):
    (project / "b.toml").write_text(AGENT.replace("shop:nap", "shop:locate"))
    paused = forked.kernel("run", "-f", "b.toml", "-p", "sqlite", '{"tool": "locate"}')
    command = next(line for line in paused.stderr.splitlines() if line.startswith("To continue: kernel answer"))
    done = forked.kernel(*shlex.split(command.replace("JSON", "'{\"lat\": 1}'"))[3:])
    assert json.loads(done.stdout) == {"lat": 1}


def test_a_key_typed_ahead_answers_nothing_and_arguments_can_be_changed():
    terminal = Terminal("run", "-f", "a.toml", REFUND)
    terminal.type("y\n")
    terminal.expect("Approve?")
    terminal.type('e {"order": B2}\n')
    terminal.expect("not valid JSON")
    terminal.type('e {"order": "B2"}\n')
    assert terminal.finish() == 0 and '> refund {"order": "B2"}' in terminal.screen
