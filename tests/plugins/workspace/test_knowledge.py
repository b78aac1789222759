"""write_file replaces only what the model has seen, as it is now."""

import pytest

from seamline import Agent, Finish, Run, Text
from seamline.testing import ScriptedModel, call, say
from seamline_guardrails import Guardrails, Redact
from seamline_sessions import Sessions
from seamline_workspace import Workspace
from support.kit import approve, plugin, results

READ, WRITE = call("read_file", path="a"), call("write_file", path="a", content="mine\n")


def agent(root, *replies, mode="coding", **options):
    """Each is new, and has only the journal in common with the last, as in another process."""
    return Agent(ScriptedModel([*replies, say("ok")]), plugins=[Workspace(root=root, mode=mode), "sqlite"], **options)


@pytest.mark.parametrize("mode", ["coding", "ask"])
def test_a_file_that_was_never_read_is_kept_and_nobody_is_asked(root, write, work, mode):
    write({"a": "theirs\n"})
    assert "have not read it" in work(WRITE, mode=mode)[0].text
    assert (root / "a").read_text() == "theirs\n"


@pytest.mark.parametrize("saved", ["new\n", "", "one\n"])
def test_a_save_after_the_read_is_kept_until_the_model_reads_again(root, write, work, saved):
    write({"a": "one\ntwo\n"})
    _, refused, read, written = work(READ, lambda: write({"a": saved}), WRITE, READ, WRITE)
    assert "has changed" in refused.text
    assert read.text == (saved or "[The file is empty.]")
    assert not written.is_error


def test_the_models_own_changes_need_no_new_read(root, work):
    edit = call("edit_file", path="a", old="mine", new="ours")
    assert not any(result.is_error for result in work(WRITE, WRITE, edit, WRITE))


def test_an_edit_does_not_pass_for_a_read(root, write, work):
    write({"a": "one\n"})
    edit = call("edit_file", path="a", old="one", new="1")
    assert work(READ, lambda: write({"a": "one\ntheirs\n"}), edit, WRITE)[-1].is_error
    assert (root / "a").read_text() == "1\ntheirs\n"


def test_a_read_in_the_same_reply_has_not_been_seen(root, write, work):
    write({"a": "theirs\n"})
    assert [result.is_error for result in work([READ, WRITE], WRITE)] == [False, True, False]


@pytest.mark.parametrize("text", ["".join(f"line {n}\n" for n in range(9000)), "the same\n" * 9000], ids=len)
def test_a_file_that_was_read_in_part_is_kept_until_the_rest_is_read(write, work, text):
    write({"a": text})
    _, refused, _, written = work(READ, WRITE, call("read_file", path="a", start_line=5000), WRITE)
    assert "would be lost" in refused.text
    assert not written.is_error


def test_a_read_outlasts_the_run_but_counts_in_no_other_session(root, write):
    write({"a": "one\n"})
    agent(root, READ).run_sync("Read.", session_id="one")
    assert results(agent(root, WRITE).run_sync("Write.", session_id="other"))[-1].is_error
    assert not results(agent(root, WRITE).run_sync("Write.", session_id="one"))[-1].is_error


async def test_a_fork_knows_what_was_read_before_it(root, write):
    write({"a": "one\n"})
    async with agent(root, READ) as first:
        await first.run("Read.", session_id="one")
        sessions = Sessions(await first.journal())
        await sessions.fork("one", new_id="whole")
        await sessions.fork("one", keep=0, new_id="empty")
    assert results(await agent(root, WRITE).run("Write.", session_id="empty"))[-1].is_error
    assert not results(await agent(root, WRITE).run("Write.", session_id="whole"))[-1].is_error


@pytest.mark.parametrize(("saved", "expected"), [("one\n", "mine\n"), ("theirs\n", "theirs\n")])
def test_a_save_while_the_approval_waits_is_kept(root, write, saved, expected):
    write({"a": "one\n"})
    paused = agent(root, READ, WRITE, mode="ask").run_sync("Go.")
    write({"a": saved})
    assert agent(root, mode="ask").resume_sync(paused.run_id, answers=approve(paused)).status == "completed"
    assert (root / "a").read_text() == expected


@pytest.mark.parametrize("saved", [False, True])
def test_a_save_while_the_approver_looks_is_kept(root, write, work, saved):
    def approver(question):
        if saved:
            write({"a": "theirs\n"})
        return True

    write({"a": "one\n"})
    work(READ, WRITE, mode="ask", approver=approver)
    assert (root / "a").read_text() == ("theirs\n" if saved else "mine\n")


@pytest.mark.parametrize(
    ("parent", "child", "expected"),
    [
        ([READ], [WRITE], "one\n"),
        ([], [READ], "one\n"),
        ([], [READ, WRITE], "mine\n"),
        ([READ], [READ, WRITE], "mine\n"),
    ],
)
@pytest.mark.parametrize("mode", ["coding", "ask"])
def test_a_child_and_its_parent_each_know_only_their_own_reads(root, write, parent, child, expected, mode):
    async def delegate(run: Run) -> str:
        """Delegate."""
        helper = Agent(ScriptedModel([*child, say("ok")]), plugins=[Workspace(root=root, mode="coding")])
        return (await (await run.spawn("child", helper, "Go.")).wait()).output

    write({"a": "one\n"})
    last = [] if parent and child == [WRITE] else [call("write_file", path="a", content="parent's\n")]
    agent(root, *parent, call("delegate"), *last, mode=mode, tools=[delegate]).run_sync("Go.", approver=lambda q: True)
    assert (root / "a").read_text() == expected


def test_a_program_with_no_model_may_replace_a_file(root, write):
    async def save(run):
        return Finish((await run.call_tool("save", "write_file", {"path": "a", "content": "mine"})).text)

    write({"a": "one\n"})
    Agent(plugins=[Workspace(root=root, mode="coding"), plugin(wrap_run=save)]).run_sync("Go.")
    assert (root / "a").read_text() == "mine"


def test_a_tool_may_read_a_file_and_write_it_back(root, write):
    async def shout(run: Run) -> str:
        """Shout."""
        text = (await run.call_tool("read", "read_file", {"path": "web/a"})).text
        return (await run.call_tool("write", "write_file", {"path": "web/a", "content": text.upper()})).text

    write({"web/a": "one\n", "web/AGENTS.md": "Use tabs."})
    result = agent(root, call("shout"), tools=[shout]).run_sync("Go.")
    assert any("Use tabs." in message.text for message in result.messages)
    assert (root / "web/a").read_text() == "ONE\n"


def shorten(request):
    last = request.messages[-1]
    if last.result and last.result.name == "read_file":
        cut = last.replace(parts=(last.result.replace(content=(Text("x = 1\n"),)),))
        return request.replace(messages=[*request.messages[:-1], cut])
    return None


@pytest.mark.parametrize(
    ("before", "shown", "plugins"),
    [
        (b"x = 1\nM\xfcller\n", "M\ufffdller", []),
        (b"x = 1\nann@example.com\n", "[redacted email]", [Guardrails(redact=Redact(personal_data=["email"]))]),
        (b"x = 1\nghp_" + b"a" * 36 + b"\n", "[secret withheld]", []),
        (b"x = 1\nthe rest\n", "", [plugin(transform_context=shorten)]),
    ],
)
def test_what_reading_hid_survives(root, write, work, before, shown, plugins):
    write({"a": before})
    back, edit = (
        call("write_file", path="a", content=f"x = 2\n{shown}\n"),
        call("edit_file", path="a", old="1", new="2"),
    )
    read, *later = work(READ, back, edit, back, plugins=plugins)
    assert shown in read.text
    assert [result.is_error for result in later] == [True, False, True]
    assert (root / "a").read_bytes() == before.replace(b"1", b"2")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_rewritten_file_keeps_its_encoding_and_line_ends(root, write, work, encoding):
    write({"a": "\ufeffone\r\né\r\n".encode(encoding)})
    work(READ, WRITE)
    assert (root / "a").read_bytes() == "\ufeffmine\r\n".encode(encoding)


@pytest.mark.parametrize(("old", "new"), [("x = 1", "x = '漢字'"), ("\\", "/")])
def test_an_edit_never_mixes_or_splits_the_characters_of_another_encoding(root, write, act, old, new):
    write({"a": (before := "# 表示\nx = 1\n".encode("shift_jis"))})
    assert "not in UTF-8" in act("edit_file", "coding", path="a", old=old, new=new).text
    assert (root / "a").read_bytes() == before


def test_a_binary_file_is_not_overwritten(root, write, work):
    write({"a": b"\0\1"})
    assert "not overwritten" in work(READ, WRITE)[1].text
