"""Several edits in a call, context and filters in a search, and line numbers."""

import pytest

from seamline import Agent, Deny, Plugin, events, hookimpl
from seamline.testing import ScriptedModel, call, say
from seamline_permissions import Permissions, Rule
from seamline_workspace import Workspace
from support.kit import drain

TEXT = "one\r\ntwo\r\nthree\r\ntwo\r\n"


def test_several_edits_are_made_in_order_and_asked_about_as_one(root, write, act):
    write({"a": TEXT})
    edits = [
        {"old": "one", "new": "1"},
        {"old": "1\ntwo", "new": "1\n2"},
        {"old": "t", "new": "T", "replace_all": True},
    ]
    assert "-one\n-two\n-three\n-two\n+1\n+2\n+Three\n+Two" in act("edit_file", "ask", path="a", edits=edits).detail
    assert act("edit_file", "coding", path="a", edits=edits).text == "Edited 'a' in 4 places."
    assert (root / "a").read_bytes() == b"1\r\n2\r\nThree\r\nTwo\r\n"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"edits": [{"old": "one", "new": "1"}, {"old": "two", "new": "2"}]}, "Edit 2 of 2 failed, so none was made"),
        ({"edits": [{"old": "one"}]}, "new"),
        ({"edits": [{"old": "one", "new": "1", "path": "b"}]}, "path"),
        ({"edits": [{"old": "one", "new": "1"}], "replace_all": True}, "in each edit"),
        ({"edits": [{"old": "one", "new": "one "}] * 101}, "100 edits"),
        ({"edits": [{"old": "one", "new": "1"}], "old": "three", "new": "3"}, "in each edit"),
        ({"old": "one"}, "To delete the text"),
        ({}, "Give `old` and `new`"),
    ],
)
def test_a_bad_edit_changes_nothing(root, write, act, arguments, problem):
    write({"a": TEXT})
    result = act("edit_file", "coding", path="a", **arguments)
    assert result.is_error and problem in result.text and (root / "a").read_bytes() == TEXT.encode()


@pytest.mark.anyio
async def test_an_edit_that_nobody_was_asked_about_gives_its_diff(root, write):
    write({"a": TEXT})
    model = ScriptedModel([call("edit_file", path="a", old="three", new="3"), say("ok")])
    async with Agent(model, plugins=[Workspace(root=root, mode="coding")]).stream("Go.") as stream:
        (notice,) = [event for event in await drain(stream) if isinstance(event, events.Notice)]
    assert notice.data["diff"] == "--- a\n+++ a\n@@ -1,4 +1,4 @@\n one\n two\n-three\n+3\n two"


def test_context_is_shown_once_and_across_the_blocks_of_a_large_file(write, act):
    lines = [f"line {number:05}" for number in range(1, 12_001)]
    write({"big": "\n".join(lines)})
    found = act("search_files", "coding", pattern="0595[79]|00001|12000", context=2).text.split("\n")
    matches = {1, 5957, 5959, 12_000}  # the first block of 64 KB ends in line 5958
    numbers = [1, 2, 3, *range(5955, 5962), 11_998, 11_999, 12_000]
    assert found == [f"big:{n}:{lines[n - 1]}" if n in matches else f"big-{n}-{lines[n - 1]}" for n in numbers]
    assert "between 0 and 50" in act("search_files", "coding", pattern="x", context=-1).text


def test_context_shows_no_key(write, act):
    write({"settings.py": f"debug = True\nkey = 'sk-proj-{'aB3dE9' * 8}'\n"})
    assert "-2-key = '[secret withheld]'" in act("search_files", "coding", pattern="debug", context=1).text


@pytest.mark.parametrize(
    ("path", "glob", "names"),
    [
        (".", "*.{ts,tsx}", ["src/b.ts", "src/ui/c.tsx"]),
        ("src", "ui/*", ["src/ui/c.tsx"]),
        ("src", "src/*.ts", ["src/b.ts"]),
        (".", "!*.ts*", ["a.py"]),
    ],
)
def test_a_glob_picks_the_files_to_search(write, act, path, glob, names):
    write(dict.fromkeys(["a.py", "src/b.ts", "src/ui/c.tsx"], "x"))
    found = act("search_files", "coding", pattern="x", path=path, glob=glob).text
    assert found.split("\n") == [f"{name}:1:x" for name in names]


def test_a_file_that_was_read_with_line_numbers_counts_as_read(write, work):
    write({"a": "one\n\nthree\n"})
    part, whole, written = work(
        call("read_file", path="a", start_line=3, line_numbers=True),
        call("read_file", path="a", line_numbers=True),
        call("write_file", path="a", content="new\n"),
    )
    assert (part.text, whole.text) == ("3\tthree\n", "1\tone\n2\t\n3\tthree\n") and not written.is_error


@pytest.mark.parametrize(("simple", "more"), [(None, []), (False, ["glob", "context"])])
def test_a_read_only_workspace_has_simple_tools_unless_told(root, simple, more):
    Agent(model := ScriptedModel(["ok"]), plugins=[Workspace(root=root, simple_tools=simple)]).run_sync("Go.")
    assert list(model.requests[0].tools[2].schema["properties"]) == ["pattern", "path", *more]


def test_a_question_says_which_arguments_are_defaults(act):
    assert act("shell", "coding", command="ls", timeout=0, background=True).defaults == ("timeout",)
    assert act("edit_file", "ask", path=".env", old="a", new="b").defaults == ("replace_all", "edits")


def on_edits(kind, mode="bypass", **conditions):
    return Permissions(mode=mode, **{kind: [Rule(tool="edit_file", arguments=conditions)]})


def guard_against(word):
    class Guard(Plugin):
        @hookimpl
        def before_tool_call(self, call):
            return Deny(f"no {word}") if word in call.arguments["new"] else None

    return Guard()


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        (on_edits("deny", new="eval*"), "denied"),
        (on_edits("deny", old="two"), "denied"),
        (on_edits("deny", replace_all=True), "denied"),
        (on_edits("deny", old="one", new="eval*"), "ok"),  # no one edit has both
        (on_edits("ask", new="eval*"), "paused"),
        (on_edits("allow", "default", replace_all=False), "paused"),
        (on_edits("allow", "default", old=["one", "two"]), "ok"),
        (guard_against("eval"), "denied"),
        (guard_against("exec"), "ok"),
    ],
)
def test_a_rule_or_gate_on_one_edit_holds_for_each_of_several(root, write, gate, expected):
    write({"a": TEXT})
    edits = [{"old": "one", "new": "1"}, {"old": "two", "new": "eval(2)", "replace_all": True}]
    model = ScriptedModel([call("edit_file", path="a", edits=edits), say("ok")])
    agent = Agent(model, plugins=[Workspace(root=root, mode="coding"), gate])
    result = agent.run_sync("Go.")
    assert (result.status if result.questions else result.messages[2].result.outcome) == expected
    assert ((root / "a").read_bytes() != TEXT.encode()) == (expected == "ok")
    if expected == "paused":
        [question] = result.questions
        assert agent.resume_sync(result.run_id, {question.id: True}).messages[2].result.outcome == "ok"
