"""Submitting, following and answering runs, against real PostgreSQL and Temporal."""

import asyncio
import io
import json
import os
import signal
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from temporalio.client import Client as TemporalClient

from seamline import (
    Agent,
    Answer,
    ConfigError,
    Deny,
    File,
    Message,
    Plugin,
    Run,
    SessionBusy,
    SessionPaused,
    Text,
    events,
    hookimpl,
    tool,
)
from seamline import entries as e
from seamline.cli import main
from seamline.journal import enqueue_run
from seamline.testing import ScriptedModel, call
from seamline_postgres import Postgres
from seamline_sessions import Conversation, Sessions
from seamline_temporal import Client, Temporal, TemporalUnavailable, Worker
from seamline_workspace import Workspace
from support import temporal
from support.commands import wait_for
from support.programs import find, free_port
from support.temporal_shop import Shop, agent_file, effects

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def database(database_server):
    return database_server.database()


@pytest.fixture
def make(database, temporal_server, tmp_path):
    """Makes agents that share a journal and a task queue."""
    name = f"t{os.urandom(4).hex()}"

    def make(*plugins, model="shop:keeper", arguments=None, **options):
        options = {"address": temporal_server.address, "task_queue": name, "timeout_seconds": 60, **options}
        enabled = [Shop(), Postgres(url=database, namespace=name), Temporal(**options), *plugins]
        return Agent(model, plugins=enabled, folder=tmp_path, **(arguments or {}))

    return make


@asynccontextmanager
async def serving(agent, **options):
    worker, ready = Worker(agent, **options), anyio.Event()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(worker.serve, ready.set)
        await ready.wait()
        yield worker
        worker.drain()


async def until(condition):
    with anyio.fail_after(60):
        while not (await value if hasattr(value := condition(), "__await__") else value):
            await anyio.sleep(0.02)


async def workflow_of(server, run):
    return (await TemporalClient.connect(server.address)).get_workflow_handle(
        f"seamline/{run.task_queue}/{run.tenant}/{run.run_id}"
    )


async def refusal_of(run):
    async for event in run.events():
        if isinstance(event, events.Notice) and event.name == "refused":
            return event.data["text"]
    pytest.fail("The run was not refused.")


async def is_free(agent, run):
    async with Sessions.of(agent) as sessions:
        return not await sessions.journal.is_leased(run.tenant, run.session_id)


class NoCards(Plugin):
    @hookimpl
    def input_guardrail(self, message):
        return Deny("a card number") if "4111" in message.text else None


def done(folder):
    return [f"{verb} {order}" for verb, order, _ in effects(folder)]


async def test_another_client_follows_a_run_from_its_start(make, tmp_path):
    async with Client(make()) as client, Client(make()) as other:
        run = await client.submit("pay A1", tenant="acme")
        assert (await run.inspect()).status == "running" and not done(tmp_path)
        async with serving(make()):
            seen = [event async for event in (await other.attach(run.run_id, tenant="acme")).events()]
        with pytest.raises(ConfigError, match="no run"):
            await other.attach(run.run_id)

    kinds = " ".join(event.type for event in seen if event.type not in ("usage_counted", "notice"))
    assert kinds == "started reply tool_started tool_finished text_delta reply finished"
    assert not next(event for event in seen if event.type == "started").resumed
    assert seen[-1].result.output == "paid A1"


async def test_a_follower_sees_children_and_no_text_that_a_guardrail_denied(make):
    class NoSecrets(Plugin):
        @hookimpl
        def output_guardrail(self, text):
            return Deny("secret") if "hunter2" in text else None

    @tool
    async def delegate(run: Run) -> str:
        """Ask the clerk."""
        child = await run.spawn("clerk", Agent(ScriptedModel(["ready"]), name="clerk"), "go")
        return (await child.wait()).output + run.deps

    agent = make(NoSecrets(), model=ScriptedModel([call("delegate"), "hunter2"]), arguments={"tools": [delegate]})
    async with serving(agent, deps="!"), Client(agent) as client:
        seen = [event async for event in (await client.submit("go")).events()]

    assert [(event.path, event.text) for event in seen if event.type == "text_delta"] == [(("clerk",), "ready")]
    assert [event.result.text for event in seen if event.type == "tool_finished"] == ["ready!"]
    assert [event.result.output for event in seen if event.type == "child_finished"] == ["ready"]
    assert seen[-1].result.status == "stopped"


async def test_one_run_id_starts_one_run(make, tmp_path):
    async def submit():
        results.append(await (await client.submit("pay A1", run_id="order/1")).wait())

    results = []
    async with serving(make()), Client(make()) as client:
        async with anyio.create_task_group() as tasks:
            for _ in range(4):
                tasks.start_soon(submit)
        await submit()
        with pytest.raises(ConfigError, match="other input"):
            await client.submit("pay A2", run_id="order/1")

    assert [result.output for result in results] == ["paid A1"] * 5
    assert done(tmp_path) == ["pay A1"]


async def test_a_second_message_to_a_busy_session_is_refused_or_waits_its_turn(make, tmp_path):
    async def second():
        results.append(await (await client.submit("pay A2", session_id="s", on_busy="wait")).wait())

    results = []
    async with Client(make()) as client:
        first = await client.submit("hold A1", session_id="s")
        with pytest.raises(SessionBusy):  # though no worker has it yet
            await client.submit("pay A2", session_id="s")
        async with serving(make()), anyio.create_task_group() as tasks:
            tasks.start_soon(second)
            await until(lambda: done(tmp_path))
            (tmp_path / "A1").touch()
        assert (await first.wait()).output == "held A1"

    assert results[0].output == "paid A2" and len(results[0].messages) == 8


async def test_a_paused_run_holds_no_slot_and_goes_on_when_answered(make, tmp_path):
    async with serving(make(max_runs=1)), Client(make(recheck_seconds=3600)) as client:
        run = await client.submit("refund A1", session_id="s")
        paused = await run.wait()
        assert (await (await client.submit("pay A2")).wait()).output == "paid A2"
        with pytest.raises(SessionPaused):
            await client.submit("pay A3", session_id="s")
        assert await run.steer("be kind")
        await run.resume({paused.questions[0].id: True})
        assert (await run.wait()).output == "refunded A1; be kind"
        assert not await run.steer("too late")


async def test_an_answer_or_a_cancel_that_sent_no_signal_is_found(make, temporal_server):
    async with serving(make()), Client(make(recheck_seconds=0.2)) as client, Sessions.of(make()) as sessions:
        approved, cancelled = await client.submit("refund A1"), await client.submit("refund A2")
        assert [(await run.wait()).status for run in (approved, cancelled)] == ["paused"] * 2
        await sessions.approve(approved.run_id)
        await cancelled.cancel()
        assert (await approved.wait()).output == "refunded A1"
        assert await (await workflow_of(temporal_server, cancelled)).result() == "cancelled"


async def test_a_question_that_expires_wakes_its_run(make, temporal_server):
    async with serving(make()), Client(make(recheck_seconds=3600)) as client:
        run = await client.submit("offer A1")
        assert await (await workflow_of(temporal_server, run)).result() == "completed"
        assert "expired" in (await run.wait()).output


async def test_cancelling_the_workflow_cancels_the_run(make, temporal_server, tmp_path):
    async with serving(make()), Client(make()) as client:
        run = await client.submit("hold A1")
        await until(lambda: done(tmp_path))
        await (await workflow_of(temporal_server, run)).cancel()
        assert (await run.wait()).status == "cancelled"


async def test_a_worker_keeps_to_its_limit(make):
    running, peaks, full = set(), [], anyio.Event()

    async def reply(request):
        running.add(id(request))
        peaks.append(len(running))
        if len(running) == 3:
            await anyio.sleep(0.3)  # time for a fourth to arrive, if it could
            full.set()
        await full.wait()
        running.remove(id(request))
        return "ok"

    agent = make(model=ScriptedModel(reply), max_runs=3)
    async with Client(agent) as client:
        runs = [await client.submit("go") for _ in range(6)]
        async with serving(agent):
            assert [(await run.wait()).output for run in runs] == ["ok"] * 6
    assert max(peaks) == 3


async def test_only_an_error_that_may_pass_is_retried_and_only_a_person_lifts_a_stop(make, tmp_path):
    async with serving(make(retries=1)), Client(make()) as client:
        runs = [await client.submit(prompt) for prompt in ("transport A1", "rejected A2")]
        limited = await client.submit("pay A3", max_turns=1)
        assert [(await run.wait()).error for run in runs] == ["no luck with A1", "no luck with A2"]
        assert (await limited.wait()).status == "stopped"
        assert sorted(done(tmp_path)) == ["pay A3", "rejected A2", "transport A1", "transport A1"]

        (tmp_path / "A2").touch()
        await runs[1].resume()
        await limited.resume(max_turns=5)
        assert [(await run.wait()).output for run in (runs[1], limited)] == ["paid A2", "paid A3"]


@pytest.mark.parametrize("remedy", ["an old worker", "the run allows it", "the worker allows it"])
async def test_a_worker_with_another_policy_says_so_and_leaves_the_run(make, tmp_path, remedy):
    changed = make(arguments={"instructions": "Be generous."})
    async with Client(make()) as client:
        run = await client.submit("pay A1")
        async with serving(changed):
            async for event in run.events():
                assert isinstance(event, events.Notice)
                if event.name == "refused":
                    break
            assert "instructions" in event.data["text"] and not done(tmp_path)
            if remedy == "the run allows it":
                await run.resume(allow_changed=True, by="ops")
                await run.wait()
        async with serving(make() if remedy == "an old worker" else changed, allow_changed="worker allows" in remedy):
            assert (await run.wait()).output == "paid A1"
    async with Sessions.of(changed) as sessions:
        entries = await sessions.journal.read("", run.session_id)
        assert "temporal.refused" not in (await sessions.session(run.session_id)).metadata
    assert sum(isinstance(entry, e.Configured) for entry in entries) == (1 if remedy == "an old worker" else 2)


async def test_the_history_holds_ids_and_no_texts(make, temporal_server, database_server):
    class Broken(Plugin):
        @hookimpl
        async def wrap_run(self, run, call_next):
            if run.id == "broken":
                raise RuntimeError("SECRET-crash")
            return await call_next()

    agent = make(Broken(), arguments={"instructions": "SECRET-instructions"}, retries=1)
    async with serving(agent), Client(agent) as client:
        paid = await client.submit("refund SECRET-order", metadata={"note": "SECRET-note"})
        await paid.steer("SECRET-steer")
        await paid.resume({(await paid.wait()).questions[0].id: True})
        runs = [paid, await client.submit("transport SECRET-error"), await client.submit("pay A1", run_id="broken")]
        for run in runs:
            result = await run.wait()
            assert "SECRET" in (result.error or result.output)
            await (workflow := await workflow_of(temporal_server, run)).result()
            history = b"".join([event.SerializeToString() async for event in workflow.fetch_history_events()])
            assert json.dumps(run.run_id).encode() in history  # so payloads are readable here
            assert b"SECRET" not in history and database_server.password.encode() not in history


async def test_a_denied_prompt_is_in_no_event_history_or_journal(make, temporal_server):
    agent = make(NoCards())
    async with Client(agent) as client, Sessions.of(agent) as sessions:
        denied, admitted = await client.submit("pay 4111-1111"), await client.submit("pay A1")
        async with serving(agent):
            seen = [event async for event in denied.events()]
            assert (await admitted.wait()).output == "paid A1"
        stored = [
            *await sessions.journal.read("", denied.session_id),
            *await sessions.journal.inbox("", denied.session_id),
        ]
    history = [event async for event in (await workflow_of(temporal_server, denied)).fetch_history_events()]
    assert seen[-1].result.stop_kind == "guardrail"
    assert "4111-1111" not in repr([seen, list(seen[-1].result.messages), stored, history])


async def test_a_prompt_that_was_never_stored_can_be_submitted_again(make, monkeypatch):
    async def die(*arguments):
        raise OSError("the submitter dies")

    agent = make(NoCards())
    async with Client(agent) as client, Sessions.of(agent) as sessions:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="dies"):
            patch.setattr(type(sessions.journal), "post", die)
            await enqueue_run(
                sessions.journal, agent, "pay A1", executor=f"temporal:{Worker(agent).task_queue}", run_id="r"
            )
        assert not await sessions.runs()
        async with serving(agent):
            assert (await (await client.submit("pay A1", run_id="r")).wait()).output == "paid A1"


@pytest.mark.parametrize("how", ["the handle", "the workflow", "a new message"])
async def test_every_cancel_of_a_paused_run_reaches_the_agents_logs(make, temporal_server, how):
    ends = []

    class Log(Plugin):
        @hookimpl
        def on_commit(self, run, entries):
            ends.extend(entry.status for entry in entries if isinstance(entry, e.RunEnded) and run.id == "r")

    async with serving(make(Log())), Client(make(Log())) as client:
        run = await client.submit("refund A1", run_id="r", session_id="s")
        await run.wait()
        await until(lambda: is_free(make(), run))
        if how == "the handle":
            await run.cancel()
        elif how == "the workflow":
            await (await workflow_of(temporal_server, run)).cancel()
        else:
            await client.submit("pay A2", session_id="s", on_paused="deny")
        await until(lambda: len(ends) == 2)
    assert ends == ["paused", "cancelled"]


async def test_a_run_whose_caller_left_waits_for_a_person_and_then_goes_to_a_worker(make, tmp_path):
    agent = make(arguments={"shutdown_grace": 0})
    async with agent, Client(agent) as client:
        run = await client.submit("hold A1, pay A1")
        async with agent.resume_stream(run.run_id):
            await until(lambda: done(tmp_path))
        async with serving(agent) as worker:
            assert (await run.wait()).stopped_by == "caller" and done(tmp_path) == ["hold A1"]
            assert (await Conversation(agent).resume(run.run_id)).status == "completed"
        stored = await Sessions(await agent.journal()).read(run.run_id)
    assert [entry.by for entry in stored.entries if isinstance(entry, e.RunResumed)][-1].endswith(worker.name)


async def test_a_run_that_keeps_killing_its_workers_waits_for_a_person(make, temporal_server, tmp_path):
    async def was_retried():
        pending = (await (await workflow_of(temporal_server, run)).describe()).raw_description.pending_activities
        return any(activity.attempt > 1 for activity in pending)

    async with Client(make()) as client, Sessions.of(make()) as sessions:
        run = await client.submit("pay A1")
        lease = await sessions.journal.acquire("", run.session_id)
        async with serving(make()):
            await until(was_retried)
            length = len(await sessions.journal.read("", run.session_id))
            await lease.append(run.session_id, length, [e.RunResumed("a worker that died")] * 10)
            assert "interrupted 10 times" in await refusal_of(run)
            await lease.release()
            assert not done(tmp_path)
            await run.resume()
            assert (await run.wait()).output == "paid A1"


async def test_a_worker_with_the_old_policy_does_not_undo_an_accepted_change(make, tmp_path):
    old, new = make(), make(arguments={"instructions": "Be generous.", "shutdown_grace": 0})
    async with Client(old) as client:
        run = await client.submit("hold A1, pay A1")
        await run.resume(allow_changed=True)
        async with serving(new):
            await until(lambda: done(tmp_path))
        async with serving(old):
            assert "instructions" in await refusal_of(run)
        async with serving(new):
            assert (await run.wait()).status == "completed"


async def test_a_worker_in_another_folder_leaves_a_run_with_a_workspace(make, tmp_path, monkeypatch):
    def notes() -> str:
        """A tool of the agent's own, whose relative path starts at the current folder."""
        return Path("notes.txt").read_text()

    agent = make(Workspace(root=tmp_path)).clone(tools=[notes])
    async with Client(agent) as client:
        async with serving(agent):
            run = await client.submit("refund A1")
            paused = await run.wait()
        (tmp_path / "elsewhere").mkdir()
        monkeypatch.chdir(tmp_path / "elsewhere")
        await run.resume({paused.questions[0].id: True})
        async with serving(agent):
            assert "current folder" in await refusal_of(run)
        async with serving(agent, allow_changed=True):
            assert (await run.wait()).status == "completed"


async def test_a_cost_that_is_known_only_in_part_is_unknown(make):
    class PriceTheFirst(Plugin):
        @hookimpl
        async def wrap_model_call(self, request, call_next):
            return await call_next(price=lambda model, usage: 10 if len(request.messages) == 1 else None)

    async with serving(make(PriceTheFirst())), Client(make(PriceTheFirst())) as client:
        run = await client.submit("refund A1")
        paused = await run.wait()
        await run.resume({paused.questions[0].id: True})
        assert (paused.usage.cost_usd, (await run.wait()).usage.cost_usd) == (10, None)


async def test_a_wrong_server_or_namespace_stores_nothing(make):
    async with Client(make(address=f"127.0.0.1:{free_port()}", api_key="SECRET", tls=False)) as client:
        with pytest.raises(TemporalUnavailable, match=r"Cannot reach Temporal at 127.0.0.1.*refused") as raised:
            await client.submit("pay A1")
        assert "SECRET" not in str(raised.value)
    async with Client(make(tls=True, timeout_seconds=5)) as client:  # this server speaks no TLS
        with pytest.raises(TemporalUnavailable, match="and tls"):
            await client.submit("pay A1")
    with pytest.raises(ConfigError, match="has no namespace 'nowhere'"):
        await Worker(make(namespace="nowhere")).serve()
    async with Sessions.of(make()) as sessions:
        assert not await sessions.runs()


async def test_tls_with_a_client_certificate(make, temporal_server, tmp_path):
    def certificate(name, *flags):
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout {name}.key -out {name}"
        subprocess.run([find("openssl"), *command.split(), "-subj", f"/CN={name}", *flags], cwd=tmp_path, check=True)

    async def relay(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def proxy(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", temporal_server.port)
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    certificate("ca", "-addext", "keyUsage=keyCertSign")  # which Python 3.13 and later demand
    signed = ["-CA", "ca", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for name in ("server", "client"):
        certificate(name, *signed, "-addext", f"subjectAltName=DNS:{name}.test")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca")
    context.load_cert_chain(tmp_path / "server", tmp_path / "server.key")
    context.set_alpn_protocols(["h2"])
    context.verify_mode = ssl.CERT_REQUIRED
    listener = await asyncio.start_server(proxy, "127.0.0.1", 0, ssl=context)
    address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    whole = {"tls_ca": tmp_path / "ca", "tls_server_name": "server.test", "api_key": "key"}
    whole |= {"tls_cert": tmp_path / "client", "tls_key": tmp_path / "client.key"}
    try:
        async with serving(make()), Client(make(address=address, **whole)) as client:
            assert (await (await client.submit("pay A1")).wait()).output == "paid A1"
        for change in ({"tls_server_name": "other.test"}, {"tls_cert": None, "tls_key": None}):
            async with Client(make(address=address, timeout_seconds=1, **whole | change)) as client:
                with pytest.raises(TemporalUnavailable):
                    await client.submit("pay A2")
        async with Client(make(address=address, tls_ca=tmp_path / "absent")) as client:
            with pytest.raises(ConfigError, match=r"Cannot read temporal\.tls_ca"):
                await client.submit("pay A2")
    finally:
        listener.close()


@pytest.fixture
def kernel(capsys, monkeypatch):
    def kernel(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as exited:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in arguments else None
        return SimpleNamespace(returncode=exited.value.code, stdout=out, stderr=err, json=parsed)

    return kernel


def test_the_commands_reach_a_run_that_a_worker_process_executes(kernel, database, temporal_server, tmp_path):
    file = agent_file(tmp_path, database, temporal_server.address, lease=20, temporal="recheck_seconds = 1")
    (laptop := tmp_path / "laptop").mkdir()  # it has the file, and not the code that the file names
    (laptop := laptop / "agent.toml").write_text(file.read_text())
    with temporal.workers(file) as start:
        worker = start("--json").ready()

        paused = kernel("submit", "-f", file, "-", "--json", stdin="refund A1")
        assert paused.returncode == 3 and "kernel approve" in paused.stderr, paused.stderr
        assert kernel("steer", paused.json["run_id"], "be kind", "-f", laptop).returncode == 0
        approved = kernel("approve", paused.json["run_id"], "-f", laptop)
        assert (approved.returncode, approved.stdout) == (0, "refunded A1; be kind\n"), approved.stderr
        assert effects(tmp_path) == [("refund", "A1", worker.pid)]

        # Without Temporal's options, a command can only store its answer. It never executes the run itself.
        assert kernel("submit", "-f", file, "refund A0", "--run-id", "r0").returncode == 3
        denied = kernel("deny", "r0", "-f", laptop, "--set", "temporal.enabled=false")
        assert denied.returncode == 3 and "The answer is stored" in denied.stderr and "not enabled" in denied.stderr
        assert "Denied by" in kernel("resume", "r0", "-f", laptop).stdout

        held = kernel("submit", "-f", file, "hold A2", "--detach").stdout.strip()
        wait_for(lambda: "hold A2" in done(tmp_path))
        assert kernel("cancel", held, "-f", laptop).returncode == 0
        assert kernel("submit", "-f", file, "--attach", held, "--json").json["status"] == "cancelled"

        # An answer given while Temporal is down stands, and the run goes on unasked once it is back.
        assert kernel("submit", "-f", file, "refund A3", "--run-id", "r3").returncode == 3
        temporal_server.stop()
        try:
            stored = kernel("approve", "r3", "-f", laptop, "--json")
        finally:
            temporal_server.start()
        assert stored.returncode == 3 and stored.json["answer_stored"] and "Cannot reach Temporal" in stored.stderr
        wait_for(lambda: ("refund", "A3", worker.pid) in effects(tmp_path))

        # A drain lets the running tool finish and starts nothing more. The next worker does the rest.
        assert kernel("submit", "-f", file, "hold A4, pay A4", "--run-id", "r4", "--detach").stdout == "r4\n"
        wait_for(lambda: "hold A4" in done(tmp_path))
        worker.send(signal.SIGTERM)
        wait_for(lambda: "Draining" in worker.log.read_text())
        (tmp_path / "A4").touch()
        assert worker.process.wait(60) == 0 and json.loads(worker.output.read_text())["status"] == "drained"
        successor = start()
        assert kernel("submit", "-f", file, "--attach", "r4").stdout == "held A4; paid A4\n"
        assert effects(tmp_path)[-2:] == [("hold", "A4", worker.pid), ("pay", "A4", successor.pid)]


async def test_a_runs_user_options_files_and_answers_reach_the_worker(make):
    @tool(needs_approval=True)
    def charge(run: Run, cents: int) -> str:
        """Charge."""
        return f"{cents} from {run.deps}"

    @tool(external=True)
    def locate() -> dict[str, int]:
        """Locate."""

    model = ScriptedModel([[call("charge", cents=9), call("locate")], "Done."])

    class Other(Plugin):
        @hookimpl
        def models(self):
            return {"other": model}

    agent = make(Other(), arguments={"tools": [charge, locate]})
    file = File.from_bytes(b"Terms.", "text/plain", "terms.txt")
    history = iter([Message.user("Hello."), Message("assistant", (Text("Hi."),))])
    async with serving(agent, deps_for=lambda tenant, user: f"{tenant}/{user}"), Client(agent) as client:
        options = {"model": "other:m", "settings": {"temperature": 0.3}, "history": history}
        run = await client.submit(["Pay.", file], tenant="acme", user="ann", **options)
        with pytest.raises(ConfigError, match="no run"):
            await client.attach(run.run_id, tenant="acme", user="bob")
        answers = {"approval": Answer(True, arguments={"cents": 5}), "result": Answer(result={"x": 1})}
        while (result := await run.wait()).status == "paused":
            await run.resume({question.id: answers[question.kind] for question in result.questions})
    request = model.requests[-1]
    assert (result.output, request.settings.temperature, request.messages[1].text) == ("Done.", 0.3, "Hi.")
    assert file in request.messages[2].parts
    told = " ".join(message.text for message in request.messages if message.result)
    assert "5 from acme/ann" in told and '"x"' in told
