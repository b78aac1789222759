import codecs
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from seamline import Agent
from seamline.cli import is_trusted
from support.commands import kernel
from support.project import MISFIT, RAISES, WATCHED, empty_project


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    with empty_project(tmp_path, monkeypatch, capsys) as made:
        yield made


def statuses(done):
    return {row["name"]: row["status"] for row in done.json["plugins"]}


def test_list_tells_active_from_installed_and_broken(project):
    project.install("bad", RAISES)
    project.install("half", MISFIT)
    project.write("[plugins.todo]")
    done = project.kernel("plugins", "list", "--json")
    wanted = {"todo": "active", "retry": "installed", "bad": "broken", "half": "broken"}
    assert done.returncode == 0 and statuses(done).items() >= wanted.items()
    assert "'bad'" in done.stderr and "'half'" in done.stderr
    assert max(map(len, project.kernel("plugins", "list").stdout.splitlines())) <= 80


def test_list_works_when_a_configured_plugin_is_gone(project):
    project.write("[plugins.gone]")
    done = project.kernel("plugins", "list", "--json")
    assert "todo" in statuses(done) and "'gone'" in done.stderr and "plugins install" in done.json["error"]


def test_a_distribution_seen_twice_is_one_and_two_of_one_name_clash(project, monkeypatch):
    site = project.install("twice")
    (link := site.with_name("lib64")).symlink_to(site)
    monkeypatch.syspath_prepend(link)
    project.install("same", distribution="made-a")
    project.install("same", distribution="made-b")
    assert statuses(project.kernel("plugins", "list", "--json"))["twice"] == "installed"
    for arguments in (["list"], ["show", "same"], ["enable", "same"]):
        assert "made-a and made-b" in project.kernel("plugins", *arguments).stderr
    assert not project.file.exists()


def test_damaged_metadata_spoils_only_its_own_distribution(project):
    next(project.install("torn").glob("*/entry_points.txt")).write_bytes(b"[seamline.plugins]\n\xff\xfe")
    done = project.kernel("plugins", "list", "--json")
    assert "todo" in statuses(done) and "made_torn" in done.stderr


def test_show_gives_options_seams_and_tools(project):
    found = project.kernel("plugins", "show", "workspace", "--json").json
    assert '"readonly"' in next(option["type"] for option in found["options"] if option["name"] == "mode")
    assert "tools" in found["seams"] and {"name": "executor", "mode": "exclusive"} in found["declares"]
    assert "read_file" in [tool["name"] for tool in found["tools"]]
    project.install("thing")
    assert "size: integer = 3\n      How large it is." in project.kernel("plugins", "show", "thing").stdout
    assert "servers.NAME.command" in project.kernel("plugins", "show", "mcp").stdout


def test_show_masks_a_secret_and_marks_what_is_required(project):
    source = "from seamline import Plugin\nfrom pydantic import SecretStr\nclass Thing(Plugin):\n"
    project.install("keyed", source + "    url: str\n    key: SecretStr = 'hunter2'")
    shown = project.kernel("plugins", "show", "keyed").stdout
    assert "url: string (required)" in shown and "hunter2" not in shown + project.kernel("schema").stdout
    assert "needs url" in project.kernel("plugins", "enable", "keyed").stderr


@pytest.mark.parametrize("command", ["show", "enable", "disable"])
def test_a_misspelt_name_gets_a_suggestion(project, command):
    done = project.kernel("plugins", command, "sqlit")
    assert done.returncode == 2 and "'sqlite'" in done.stderr and not project.file.exists()


@pytest.mark.parametrize("source", [RAISES, MISFIT, "Thing = 3", "raise SystemExit"])
def test_a_broken_plugin_is_refused_but_can_be_disabled(project, source):
    project.install("bad", source)
    for command in ("show", "enable"):
        done = project.kernel("plugins", command, "bad", "--json")
        assert done.returncode == 2 and "'bad'" in done.json["error"]
    project.write("[plugins.bad]\n[plugins.gone]\n")
    assert [project.kernel("plugins", "disable", name).returncode for name in ("bad", "gone")] == [0, 0]
    assert "bad" not in Agent.from_file(project.file).plugins


def test_switching_keeps_comments_options_and_order(project):
    text = "# mine\n[plugins.budget] # why\nmax_tool_calls = 4 # few\n\n# about todo\n[plugins.todo]\n"
    project.file.write_text(text)
    project.kernel("plugins", "disable", "budget")
    assert project.file.read_text() == text.replace("why\n", "why\nenabled = false\n")
    project.kernel("plugins", "enable", "budget")
    project.kernel("plugins", "enable", "retry")
    assert project.file.read_text() == text.replace("why\n", "why\nenabled = true\n") + "\n[plugins.retry]\n"
    assert project.kernel("plugins", "enable", "retry", "--json").json["changed"] is False
    assert not is_trusted(project.folder)


def test_a_presets_plugin_is_dropped_from_a_new_file(project):
    project.kernel("plugins", "disable", "retry")
    assert tomllib.loads(project.file.read_text()) == {"preset": "default", "plugins": {"retry": {"enabled": False}}}
    assert "retry" not in Agent.from_file(project.file).plugins and is_trusted(project.folder)


@pytest.mark.parametrize(
    "text",
    [
        "plugins = {todo = {}} # note",
        "plugins.todo.enabled = true # note",
        "[plugins]\ntodo = {} # note",
        '[ plugins . "todo" ] # note',
        'instructions = """\n[plugins.todo]\n""" # note\n[plugins.todo]',
    ],
)
def test_any_spelling_of_the_tables_is_edited(project, text):
    project.file.write_text(text)
    project.kernel("plugins", "disable", "todo")
    project.kernel("plugins", "enable", "retry")
    wanted = tomllib.loads(text) | {"plugins": {"todo": {"enabled": False}, "retry": {}}}
    assert tomllib.loads(project.file.read_text()) == wanted and "# note" in project.file.read_text()


def test_encoding_line_ends_mode_and_link_are_kept(project):
    (real := project.folder / "real.toml").write_bytes(codecs.BOM_UTF16_BE + "# é\r\n".encode("utf-16-be"))
    real.chmod(0o640)
    project.file.symlink_to(real)
    project.kernel("plugins", "enable", "todo")
    assert real.read_bytes() == codecs.BOM_UTF16_BE + "# é\r\n\r\n[plugins.todo]\r\n".encode("utf-16-be")
    assert project.file.is_symlink() and real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("data", [b"[plugins", b"plugins = 3", b"[plugins]\ntodo = true", b"# \xe9", b"preset = 1"])
def test_a_bad_file_is_left_alone(project, data):
    project.file.write_bytes(data)
    done = project.kernel("plugins", "disable", "todo")
    assert done.returncode == 2 and "agent.toml" in done.stderr and project.file.read_bytes() == data


def test_a_profile_is_switched_alone(project):
    project.file.write_text("[plugins.todo]\n[profiles.quick]\nmax_turns = 2\n")
    assert "'quick'" in project.kernel("plugins", "disable", "todo", "--profile", "quik").stderr
    project.kernel("plugins", "disable", "todo", "--profile", "quick")
    listing = ["plugins", "list", "--json", "-f", project.file]
    assert statuses(project.kernel(*listing))["todo"] == "active"
    assert statuses(project.kernel(*listing, "--profile", "quick"))["todo"] == "installed"


def test_disabling_what_another_requires_warns(project):
    project.file.write_text("[plugins.workspace]\n[plugins.sandbox]\n")
    assert "'sandbox' requires 'workspace'" in project.kernel("plugins", "disable", "workspace").stderr


def test_editing_imports_neither_unused_plugins_nor_the_folders_code(project):
    project.install("slow", WATCHED)
    (project.folder / "shop.py").write_text(WATCHED)
    for arguments in (["enable", "todo"], ["enable", "shop:Thing"], ["disable", "Thing"]):
        assert project.kernel("plugins", *arguments).returncode == 0
    assert tomllib.loads(project.file.read_text())["plugins"]["shop:Thing"] == {"enabled": False}
    assert not (project.folder / "imported").exists()


@pytest.mark.parametrize("installed", [["one", "two"], ["two", "one"]])
def test_plugins_run_in_the_order_enabled(project, installed):
    for name in installed:
        project.install(name)
    for name in ("two", "one"):
        project.kernel("plugins", "enable", name)
    assert [name for name in Agent.from_file(project.file).plugins if name in installed] == ["two", "one"]


def test_edits_at_the_same_moment_all_count(tmp_path):
    names = ["todo", "retry", "budget"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: kernel("plugins", "enable", f"shop:{name}", cwd=tmp_path), names))
    assert len(tomllib.loads((tmp_path / "agent.toml").read_text())["plugins"]) == len(names)


def test_showing_one_plugin_imports_no_other(project):
    project.install("slow", WATCHED)
    assert "todo_write" in project.kernel("plugins", "show", "todo").stdout
    assert not (project.folder / "imported").exists()
