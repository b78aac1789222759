"""Mistakes that the kernel passes over in silence, each beside a plugin that does the same thing rightly."""

import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing
from datetime import UTC, date, datetime
from time import sleep
from typing import ClassVar

import anyio
import pytest

from seamline import Plugin, Text, home, hookimpl, tool
from seamline_devkit.testing import check_plugin

pytestmark = pytest.mark.slow


def plugin(**members):
    return type("Mine", (Plugin,), {"__module__": __name__, **members})


def optional(function):
    return hookimpl(optional=True)(function)


def write(name, text="."):
    with (home() / name).open("a") as file:
        file.write(text)


def insert():
    with closing(sqlite3.connect("log.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS log (line)")
        db.execute("INSERT INTO log VALUES (1)")


def connect():
    with socket.create_server(("127.0.0.1", 0)) as own:
        socket.create_connection(own.getsockname()).close()


def around_runs(effect):
    async def wrap_run(self, run, call_next):
        effect(run)
        return await call_next()

    return plugin(wrap_run=hookimpl(wrap_run))


def says(text):
    return plugin(instructions=hookimpl(lambda self: text()))


def rewrites_calls(change):
    return plugin(transform_call=hookimpl(lambda self, call: change(call)))


def keeps_prompts(on_session):
    def input_guardrail(self, run, message):
        if not run.replaying:
            write(run.session_id, message.text)

    return plugin(input_guardrail=hookimpl(input_guardrail), on_session=hookimpl(on_session))


class NeedsItsResource(Plugin):
    @hookimpl
    async def lifespan(self, call_next):
        await call_next("open")

    @hookimpl
    def instructions(self, run):
        return run.resource.upper()


class Requires(Plugin):
    requires: ClassVar = ("http",)


MISTAKES = {
    "misspelt optional hook": (plugin(chat_comands=optional(lambda self: None)), "hooks", "'chat_commands'"),
    "optional kernel hook": (plugin(transform_inputs=optional(lambda self: None)), "hooks", "'transform_input'"),
    "optional hook's argument": (plugin(chat_status=optional(lambda self, chats: None)), "hooks", "mean 'chat'"),
    "argument where none is": (plugin(chat_panels=optional(lambda self, run: None)), "hooks", "no arguments"),
    "unmarked optional hook": (plugin(chat_commands=lambda self: None), "hooks", "optional=True"),
    "before": (plugin(before=("budgett",)), "hooks", "mean 'budget'"),
    "after, by class name": (plugin(after=("Budget",)), "hooks", "mean 'budget'"),
    "provides": (plugin(provides=("workspce",)), "hooks", "mean 'workspace'"),
    "no comma": (plugin(before="budget"), "hooks", "with the comma"),
    "requires": (Requires, "hooks", "mean 'require'"),
    "file in a replay": (around_runs(lambda run: write("log")), "replay", "changes the file log"),
    "database in a replay": (around_runs(lambda run: insert()), "replay", "log.db"),
    "network in a replay": (around_runs(lambda run: connect()), "replay", "uses the network"),
    "program in a replay": (around_runs(lambda run: subprocess.run(["true"])), "replay", "starts a program"),
    "resource in a replay": (NeedsItsResource, "replay", "`run.resource` is None"),
    "minutes": (says(lambda: time.strftime("It is %H:%M.")), "prefix", "run.add_message"),
    "UTC": (says(lambda: f"It is {datetime.now(UTC):%I %p}."), "prefix", "run.add_message"),
    "weekday": (says(lambda: f"It is {date.today():%A}."), "prefix", "run.add_message"),
    "date in a tool": (
        plugin(tools=hookimpl(lambda self: [tool(name="plan", description=str(date.today()))(lambda: "")])),
        "prefix",
        "tools change",
    ),
    "sleep": (around_runs(lambda run: time.sleep(0.001)), "blocking", "anyio.sleep"),
    "sleep in a sync observer": (plugin(on_event=hookimpl(lambda self: sleep(0))), "blocking", "line"),
    "program": (around_runs(lambda run: subprocess.run(["true"])), "blocking", "anyio.run_process"),
    "network": (around_runs(lambda run: connect()), "blocking", "async client"),
    "text alone": (plugin(transform_input=hookimpl(lambda self, message: message.text)), "rewriting", "drops"),
    "every part a text": (
        plugin(transform_input=hookimpl(lambda self, message: [part.text for part in message.parts])),
        "rewriting",
        "with an image",
    ),
    "missing argument": (rewrites_calls(lambda call: call.arguments["note"] and None), "rewriting", "KeyError"),
    "only the change": (rewrites_calls(lambda call: {"dry_run": True}), "rewriting", "spoils"),
    "in place": (rewrites_calls(lambda call: call.arguments.update(note="x")), "rewriting", "read-only"),
    "erases nothing": (keeps_prompts(lambda self: None), "sessions", "still in the file"),
    "erases only once": (
        keeps_prompts(lambda self, change: change.kind == "deleted" and (home() / change.session_id).unlink()),
        "sessions",
        "may come twice",
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_found_with_its_cause_and_remedy(mistake):
    faulty, check, words = MISTAKES[mistake]
    findings = check_plugin(faulty, ignore=[check, "blocking", "replay"]).findings
    assert any(each.check == check and words in f"{each.problem} {each.remedy}" for each in findings), findings


def test_a_transform_call_that_raises_is_reported_once():
    (finding,) = check_plugin(rewrites_calls(lambda call: 1 / 0), ignore=["rewriting"]).findings
    assert (finding.check, "ZeroDivisionError" in finding.problem) == ("rewriting", True)


def test_any_long_wait_is_found():
    waits = []

    def wait(run):
        if len(waits) < 4:  # the later checks need not be slow
            waits.append(threading.Event().wait(0.3))

    (finding,) = check_plugin(around_runs(wait), ignore=["blocking"]).findings
    assert "wrap_run holds up every other run" in finding.problem


class Careful(Plugin):
    before = ("budget", "loop")
    provides = ("archive",)

    @hookimpl(optional=True)
    def chat_status(self, chat):
        return "Careful"

    @hookimpl
    def instructions(self, run):
        return run.session_state.setdefault("began", f"This session began on {date.today()}.")

    @hookimpl
    async def wrap_tool_call(self, run, call, call_next):
        await run.step(f"log {call.id}", lambda: (sleep(0.001), write(run.session_id, str(call.arguments))))
        if not run.replaying:
            await anyio.run_process(["true"])
        return await call_next()

    @hookimpl
    def transform_input(self, message):
        return [part.text.strip() if isinstance(part, Text) else part for part in message.parts]

    @hookimpl
    def transform_call(self, call):
        return {**call.arguments, "dry_run": True} if call.name == "deploy" else None

    @hookimpl
    def on_session(self, change):
        if change.kind == "deleted":
            (home() / change.session_id).unlink(missing_ok=True)


def test_a_plugin_that_does_all_this_rightly_passes():
    assert set(check_plugin(Careful).skipped) == {"kernel-range", "import-cost"}


def test_a_name_that_may_be_an_absent_plugins_is_reported_but_is_no_finding():
    assert "'telegraph'" in check_plugin(plugin(after=("telegraph",))).skipped["hooks"]
    assert "'on_telegram'" in check_plugin(plugin(on_telegram=optional(lambda self: None))).skipped["hooks"]


def test_a_plugin_is_found_in_its_file(tmp_path):
    (tmp_path / "late.py").write_text("from seamline import Plugin\nclass Late(Plugin):\n    after = ('retri',)\n")
    with pytest.raises(AssertionError, match="mean 'retry'"):
        check_plugin(str(tmp_path / "late.py"))
