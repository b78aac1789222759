import os
import stat

import anyio
import pytest

from seamline import Agent
from seamline.testing import ScriptedModel, call, say
from seamline_workspace import Workspace
from support.kit import approve, plugin, results


def test_a_file_is_made_with_its_folders(root, act):
    assert not act("write_file", "coding", path="a/b/c.txt", content="é\r\nx").is_error
    assert (root / "a/b/c.txt").read_bytes() == "é\r\nx".encode()
    assert os.listdir(root / "a/b") == ["c.txt"]


def test_a_write_keeps_permissions_and_links(root, write, work):
    write({"run": "old"})
    (root / "run").chmod(0o750)
    (root / "link").symlink_to("run")
    work(call("read_file", path="run"), call("write_file", path="link", content="new"))
    assert (root / "link").is_symlink()
    assert ((root / "run").read_text(), stat.S_IMODE((root / "run").stat().st_mode)) == ("new", 0o750)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(root, write, act, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    write({"a": "old"})
    monkeypatch.setattr(os, "fsync", full)
    assert "no space left" in act("edit_file", "coding", path="a", old="old", new="new").text
    assert (os.listdir(root), (root / "a").read_text()) == (["a"], "old")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"one\r\ntwo\r\nend\r\n", "one\ntwo", "1\n2\n3", b"1\r\n2\r\n3\r\nend\r\n"),
        (b"one\r\ntwo", "two", "2\n3", b"one\r\n2\r\n3"),
        (b"one\r\ntwo\r\n", "\ntwo", "", b"one\r\n"),
        (b"one\ntwo\n", "one\r\ntwo", "1\r\n2", b"1\n2\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nB\nc\nd", b"a\r\nB\nB\nc\r\nd\n"),
        (b"gr\xfc\xdf\nx = 1", "x = 1", "x = 2", b"gr\xfc\xdf\nx = 2"),
        (b"\xef\xbb\xbfa\x0c\rb", "b", r"\1", b"\xef\xbb\xbfa\x0c\r\\1"),
        *[
            ("\ufeffone\r\ntwo".encode(codec), "one\ntwo", "é\n2", "\ufeffé\r\n2".encode(codec))
            for codec in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
        ],
    ],
)
def test_an_edit_changes_only_what_was_asked(root, write, act, before, old, new, after):
    write({"a": before})
    assert act("edit_file", "coding", path="a", old=old, new=new).text == "Edited 'a'."
    assert (root / "a").read_bytes() == after


def test_every_occurrence_is_replaced_on_request(root, write, act):
    write({"a": "x\r\nx\r\nx"})
    assert "3 places" in act("edit_file", "coding", path="a", old="x", new="yy", replace_all=True).text
    assert (root / "a").read_bytes() == b"yy\r\nyy\r\nyy"


@pytest.mark.parametrize("mode", ["coding", "ask"])
@pytest.mark.parametrize(
    ("before", "old", "problem"),
    [
        (b"x x x", "x", "occurs 3 times"),
        (b"aaa", "aa", "occurs 2 times"),
        (b"abc", "z", "is not in"),
        (b"\tif a:", "    if a:", "It has '\\t' where you gave ' '"),
        ("say(\u201chi\u201d)".encode(), 'say("hi")', "U+201C LEFT DOUBLE QUOTATION MARK"),
        ("x = 1\nit\u2019s 3\u20134".encode(), "it\u2019s 3-4", "line 2. It has '\u2013' (U+2013 EN DASH)"),
        ("a\u00a0b".encode(), "a b", "NO-BREAK SPACE"),
        (b"def f():\n    x = 1\n    return total\n", "    x = 1\n    return totals", "reads:\n    x = 1\n"),
        (b"a = 1 \nb = 2\n", "a = 1\nb = 2", "It has ' ' where you gave '\\n'"),
        (b"abc", "", "empty"),
        (b"gr\xfcn", "gr\ufffdn", "not UTF-8"),
        (b"\x00\x01\x02abc", "abc", "binary"),
        (b"\xff\xfea\x00b", "a", "damaged"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why_and_asks_nobody(root, write, act, mode, before, old, problem):
    write({"a": before})
    assert problem in act("edit_file", mode, path="a", old=old, new="new").text
    assert (root / "a").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "arguments"), [("write_file", {"content": "x"}), ("edit_file", {"old": "a", "new": "b"})]
)
@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("pipe", "pipe"),
        ("loop", "loops"),
        (".", "folder"),
        ("new/", "folder"),
        ("huge", "is over"),
        ("locked", "read-only"),
        ("locked/a", "not a folder"),
        ("a\0", "not a valid path"),
    ],
)
def test_what_is_no_ordinary_file_is_refused(root, act, name, arguments, path, problem):
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    (root / "locked").touch(0o444)
    (root / "huge").touch()
    os.truncate(root / "huge", 10**9)
    result = act(name, "coding", path=path, **arguments)
    assert result.is_error
    assert problem in result.text


def test_an_approval_shows_a_diff(root, write, act):
    write({"a": "".join(f"{n}\n" for n in range(1, 21))})
    assert act("edit_file", "ask", path="a", old="10\n", new="ten\x1b[2K\n").detail.splitlines() == [
        f"--- {root}/a",
        f"+++ {root}/a",
        "@@ -7,7 +7,7 @@",
        *[" 7", " 8", " 9", "-10", "+ten\\x1b[2K", " 11", " 12", " 13"],
    ]
    assert (
        act("write_file", "ask", path="b", content="x\n").detail == f"--- /dev/null\n+++ {root}/b\n@@ -0,0 +1,1 @@\n+x"
    )


def test_a_long_diff_is_cut(write, act):
    write({"a": "a\nb\n" * 100_000})
    detail = act("edit_file", "ask", path="a", old="a\nb\n" * 100_000, new="b\nc\na\n" * 50_000).detail
    assert len(detail) < 51_000
    assert "is cut" in detail


def test_a_question_tells_nothing_of_what_a_secret_file_holds(write, act):
    write({".env": "KEY=hunter2\nA=1\n"})
    for old in ("A=1", "absent"):
        assert "hunter2" not in act("edit_file", "coding", path=".env", old=old, new="A=2").detail


def writer(root, *plugins):
    model = ScriptedModel([call("edit_file", path="a", old="old", new="mine"), say("ok")])
    return Agent(model, plugins=[Workspace(root=root, mode="ask"), *plugins])


def test_a_changed_diff_is_asked_about_again(root, write):
    write({"a": "old\nfirst\n"})
    paused = (agent := writer(root)).run_sync("Go.")
    write({"a": "old\nsecond\n"})
    again = agent.resume_sync(paused.run_id, answers=approve(paused))
    assert " second" in again.questions[0].detail
    assert (root / "a").read_text() == "old\nsecond\n"
    agent.resume_sync(paused.run_id, answers=approve(again))
    assert (root / "a").read_text() == "mine\nsecond\n"


def test_a_change_after_the_gate_is_not_overwritten(root, write):
    write({"a": "old\n"})

    async def meddle(call_next):
        write({"a": "theirs\n"})
        return await call_next()

    result = writer(root, plugin(wrap_tool_call=meddle)).run_sync("Go.", approver=lambda question: True)
    assert "not approved" in results(result)[0].text
    assert (root / "a").read_text() == "theirs\n"


@pytest.mark.parametrize("target", ["../outside.txt", "agent.toml"])
def test_a_link_made_after_the_gate_does_not_redirect_a_write(root, act, target):
    async def relink(call_next):
        (root / "a").symlink_to(target)
        return await call_next()

    assert act("write_file", "coding", plugin(wrap_tool_call=relink), path="a", content="x").is_error
    assert (root.parent / "outside.txt").read_text() == "far away\n"
    assert os.listdir(root) == ["a"]


async def test_concurrent_runs_keep_each_others_edits(root, write):
    write({"a": "abcdefgh"})
    async with anyio.create_task_group() as tasks:
        for letter in "abcdefgh":
            model = ScriptedModel([call("edit_file", path="a", old=letter, new=letter.upper()), say("ok")])
            tasks.start_soon(Agent(model, plugins=[Workspace(root=root, mode="coding")]).run, "Go.")
    assert (root / "a").read_text() == "ABCDEFGH"
