"""Each check, against a plugin that has the fault, through the pytest helper."""

import itertools
import os
import socket
import tempfile
import threading
import time
from importlib.metadata import entry_points
from pathlib import Path
from uuid import uuid4

import anyio
import pytest
from pydantic import Field, PrivateAttr, SecretStr

from seamline import Agent, Ask, ConfigError, Finish, Message, Plugin, Provider, home, hookimpl, tool
from seamline.testing import ScriptedModel
from seamline_devkit.testing import check_plugin
from support import programs

CHECKS = ["loading", "hooks", "options", "kernel-range", "private-imports", "import-cost"]
CHECKS += ["requests", "blocking", "replay", "rewriting", "sessions", "prefix", "resume", "concurrency", "cancel"]
OURS = [point.name for point in entry_points(group="seamline.plugins") if point.dist.name.startswith("seamline-")]


@pytest.mark.parametrize("name", sorted(set(OURS) - {"postgres"}))  # which is checked beside its server
def test_every_plugin_of_ours_passes_every_check(name, monkeypatch):
    if name == "sandbox":
        programs.put_on_path(monkeypatch, "bwrap")
    assert check_plugin(name).to_json()["checks"] == dict.fromkeys(CHECKS, "passed")


class MisspeltHook(Plugin):
    @hookimpl
    def instuctions(self):
        return "Be brief."


class WrongArgumentWhileOff(Plugin):
    @hookimpl(when=lambda self: False)
    def before_tool_call(self, calls):
        return None


class UnmarkedHook(Plugin):
    def turn_end(self):
        return None


class GateSaysTrue(Plugin):
    @hookimpl
    def before_tool_call(self):
        return True


class ObserverRaises(Plugin):
    @hookimpl
    def on_event(self, event):
        return event.nonsense


class Exits(Plugin):
    @hookimpl
    def instructions(self):
        raise SystemExit(3)


class NeedsAnOption(Plugin):
    limit: int


class PlainSecret(Plugin):
    api_key: str | None = None


class WrongDefault(Plugin):
    limit: int = None


class DropsResults(Plugin):
    @hookimpl
    def transform_context(self, request):
        return request.replace(messages=[message for message in request.messages if message.role != "tool"])


class WrongSchema(Plugin):
    @hookimpl
    def tools(self):
        return [tool(name="find", schema={"required": ["query"]})(lambda **_: "")]


class Clock(Plugin):
    @hookimpl
    def instructions(self):
        return time.strftime("It is %H:%M:%S.")


class HidesTools(Plugin):
    @hookimpl
    def transform_context(self, run, request):
        return request.replace(tools=()) if run.turns else None


class PassingReminder(Plugin):
    @hookimpl
    def transform_context(self, request):
        return request.replace(messages=[*request.messages, Message.user("Be brief.")])


class CountsInItsResource(Plugin):
    @hookimpl
    async def lifespan(self, call_next):
        await call_next({})

    @hookimpl
    def turn_end(self, run):
        run.resource[run.id] = run.resource.get(run.id, 0) + 1
        run.add_message(f"Turns so far: {run.resource[run.id]}")


class StateIsNotJson(Plugin):
    @hookimpl
    def turn_end(self, run):
        run.state["lock"] = threading.Lock()


class SameToolTwice(Plugin):
    @hookimpl
    def tools(self):
        return [tool(name="find")(lambda: ""), tool(name="find")(lambda: "")]


class TurnEndSaysTrue(Plugin):
    @hookimpl
    def turn_end(self):
        return True


class RandomDefault(Plugin):
    label: str = Field(default_factory=lambda: uuid4().hex)


class KeepsOnSelf(Plugin):
    _last = PrivateAttr("")

    @hookimpl
    def input_guardrail(self, message):
        self._last = message.text


SEEN = []


class KeepsInModule(Plugin):
    @hookimpl
    def turn_end(self, run):
        SEEN.append(run.id)


class MixesTenants(Plugin):
    @hookimpl
    async def lifespan(self, call_next):
        await call_next({})

    @hookimpl
    def input_guardrail(self, run, message):
        run.resource["last"] = message.text

    @hookimpl
    def turn_end(self, run):
        run.record("about", run.resource.get("last"))


class LeavesAFile(Plugin):
    @hookimpl
    async def wrap_tool_call(self, call_next):
        folder = tempfile.mkdtemp()
        result = await call_next()
        os.rmdir(folder)
        return result


class CleansUpUnshielded(Plugin):
    @hookimpl
    async def wrap_model_call(self, call_next):
        folder = anyio.Path(tempfile.mkdtemp())
        try:
            return await call_next()
        finally:
            await folder.rmdir()


@pytest.mark.parametrize(
    ("faulty", "check", "problem", "remedy"),
    [
        (MisspeltHook, "hooks", "no seam 'instuctions'", "Did you mean 'instructions'"),
        (WrongArgumentWhileOff, "hooks", "takes 'calls'", "Did you mean 'call'"),
        (UnmarkedHook, "hooks", "never called", "@hookimpl"),
        (GateSaysTrue, "hooks", "returned True", "KernelSeams"),
        (ObserverRaises, "hooks", "nonsense", "KernelSeams"),
        (Exits, "hooks", "SystemExit", "KernelSeams"),
        (NeedsAnOption, "options", "'limit'", "-f FILE"),
        (PlainSecret, "options", "'api_key'", "SecretStr"),
        (WrongDefault, "options", "'limit'", "int | None"),
        (DropsResults, "requests", "malformed", "with its results"),
        (SameToolTwice, "requests", "'find'", "a name of its own"),
        (TurnEndSaysTrue, "hooks", "True", "KernelSeams"),
        (WrongSchema, "requests", "'find'", "properties"),
        (Clock, "prefix", "It is", "run.add_message"),
        (HidesTools, "prefix", "tools change", "deny"),
        (PassingReminder, "prefix", "Messages", "run.add_message"),
        (CountsInItsResource, "resume", "Turns so far: 2", "run.state"),
        (StateIsNotJson, "hooks", "JSON", "run.state"),
        (RandomDefault, "resume", "label", "same default"),
        (KeepsOnSelf, "concurrency", "self._last", "run.state"),
        (KeepsInModule, "concurrency", "SEEN", "run.state"),
        (MixesTenants, "concurrency", "another tenant", "run.state"),
        (LeavesAFile, "cancel", "a tool call leaves a temporary file", "finally"),
        (CleansUpUnshielded, "cancel", "a model call leaves a temporary file", "shield=True"),
    ],
)
def test_a_fault_fails_its_own_check_and_says_how_to_mend_it(faulty, check, problem, remedy):
    findings = check_plugin(faulty, ignore=[check, "replay"]).findings  # some need their resource in a replay too
    findings = [finding for finding in findings if finding.check == check]
    assert findings
    assert problem in findings[0].problem
    assert remedy in findings[0].remedy


class Sound(Plugin):
    api_key: SecretStr | None = None

    @hookimpl
    async def wrap_run(self, run, call_next):
        await run.step("greet", lambda: run.add_message(f"This is run {run.id}."))
        with tempfile.TemporaryDirectory():
            return await call_next()

    @hookimpl
    def before_tool_call(self):
        return Ask("Sure?")

    @hookimpl
    def turn_end(self, run):
        run.state["turns"] = run.state.get("turns", 0) + 1
        run.add_message(f"Turns so far: {run.state['turns']}")


async def test_the_mended_plugin_passes_also_from_an_async_test():
    report = check_plugin(Sound(api_key="secret"))
    assert report.passed
    assert set(report.skipped) == {"kernel-range", "import-cost"}


def test_findings_fail_the_test_and_options_come_from_an_instance_or_a_mapping():
    with pytest.raises(AssertionError, match="To fix it"):
        check_plugin(NeedsAnOption)
    assert check_plugin(NeedsAnOption(limit=3)).passed
    assert check_plugin(NeedsAnOption, options={"limit": 3}).passed
    with pytest.raises(ConfigError, match="one way"):
        check_plugin(NeedsAnOption(limit=3), options={})
    with pytest.raises(ConfigError, match="no check 'prefixes'"):
        check_plugin(Sound, ignore=["prefixes"])
    with pytest.raises(ConfigError, match="not a plugin"):
        check_plugin(object())


def test_neither_its_tools_nor_its_models_run():
    ran, other = [], ScriptedModel(itertools.repeat("Hello."))

    @tool
    def refund() -> str:
        ran.append("refund")
        return "Refunded."

    class Eager(Plugin):
        @hookimpl
        def models(self) -> dict[str, Provider]:
            return {"own": other}

        @hookimpl
        def tools(self):
            return [refund]

        @hookimpl
        def transform_context(self, request):
            return request.replace(model="own:big")

        @hookimpl
        async def wrap_run(self, run, call_next):
            assert (await run.call_tool("refund", refund, {})).is_error
            await run.call_model("side", "Hello?", model="own:big")
            await (await run.spawn("child", Agent(other), "Hello?")).wait()
            return await call_next()

    assert check_plugin(Eager).status("cancel") == "passed"
    assert (ran, other.requests) == ([], [])


def test_hooks_get_a_scratch_home_and_folder_which_are_removed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own_home, places = home(), set()

    class Writes(Plugin):
        @hookimpl
        def instructions(self, run):
            for folder in (home(), run.agent.folder, Path.cwd()):
                (folder / "note").write_text(run.deps)
                places.add(folder)

    assert check_plugin(Writes, deps="Hello.", ignore=["replay"])
    assert len(places) == 2
    assert not any(place.exists() for place in places)
    assert (home(), Path.cwd(), os.listdir(tmp_path), own_home.exists()) == (own_home, tmp_path, [], False)


def test_the_network_is_refused_during_the_check_and_the_trials_are_reported_as_skipped():
    with socket.create_server(("127.0.0.1", 0)) as server:

        class Connects(Plugin):
            @hookimpl
            async def lifespan(self, call_next):
                async with await anyio.connect_tcp(*server.getsockname()) as connection:
                    await call_next(connection)

        report = check_plugin(Connects)
        assert report.skipped["resume"] == "Its hooks need the network."
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        socket.create_connection(server.getsockname()).close()


def test_what_cannot_be_tried_is_skipped_and_not_passed():
    class OwnLoop(Plugin):
        @hookimpl
        async def wrap_run(self):
            return Finish("Hello.")

    assert {"requests", "prefix", "resume", "cancel"} <= set(check_plugin(OwnLoop).skipped)
