"""The real SDK and OTLP exporter, against a receiver on loopback that decodes the protobuf."""

import json
import os
import socket
from types import SimpleNamespace

import anyio
import pytest
from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics

from seamline import Agent, ConfigError, Deny, ModelError, Plugin, Run, RunFailed, ToolError, Usage, hookimpl, tool
from seamline.journal import MemoryJournal, Recording
from seamline.testing import ScriptedModel, call, say
from seamline_guardrails import Guardrails
from seamline_otel import Otel
from seamline_secrets import Secret, Secrets
from support import commands
from support.forked import kernel
from support.loopback import Reply, Server

ERROR = 2


def values(attributes):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in attributes}


class Collector(Server):
    reply = Reply()

    def respond(self, request):
        return self.reply

    def decoded(self, path, kind):
        return [kind.FromString(request.body) for request in self.requests if request.path == path]

    def spans(self, prefix=""):
        found = [
            SimpleNamespace(
                raw=span,
                name=span.name,
                id=span.span_id,
                parent=span.parent_span_id,
                has=values(span.attributes),
                resource=values(group.resource.attributes),
            )
            for batch in self.decoded("/v1/traces", ExportTraceServiceRequest)
            for group in batch.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
            if span.name.startswith(prefix)
        ]
        return sorted(found, key=lambda span: span.raw.start_time_unix_nano)

    def metrics(self):
        batches = self.decoded("/v1/metrics", ExportMetricsServiceRequest)
        return [m for b in batches for g in b.resource_metrics for scope in g.scope_metrics for m in scope.metrics]

    def points(self, name):
        found = [getattr(m, m.WhichOneof("data")).data_points for m in self.metrics() if m.name == name]
        return [(values(point.attributes), point) for points in found for point in points]

    def tokens(self, kind):
        points = self.points("gen_ai.client.token.usage")
        return sum(point.sum for labels, point in points if labels["gen_ai.token.type"] == kind)

    @property
    def everything(self):
        return b"".join(request.body for request in self.requests)


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OTEL_", "TRACEPARENT", "TRACESTATE"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def collector():
    with Collector() as server:
        yield server


@pytest.fixture
def otel(collector):
    return Otel(endpoint=collector.url, flush_timeout=60)


@pytest.fixture
def provider(collector):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{collector.url}/v1/traces")))
    yield provider
    provider.shutdown()


def echo(text: str) -> str:
    """Repeat the text."""
    return text


def broken() -> str:
    """Fail."""
    raise ValueError("private failure")


@tool(needs_approval=True)
def refund() -> str:
    """Refund."""
    return "refunded"


class NoEcho(Plugin):
    @hookimpl
    def before_tool_call(self, call):
        return Deny("private reason") if call.name == "echo" else None


async def test_a_run_has_spans_and_metrics_with_conventional_names(collector):
    usage = Usage(100, 20, reasoning_tokens=3, cache_read_tokens=60, cache_write_tokens=7)
    model = ScriptedModel([call("echo", text="hi"), say("Done.", usage=usage)])
    otel = Otel(endpoint=collector.url, headers={"x-team": "a-key-123"}, content=True, flush_timeout=60)
    settings = {"max_tokens": 99, "temperature": 0.5, "top_p": 0.9, "seed": 1, "stop": ["END"]}
    agent = Agent(model, name="shop", instructions="Be brief.", tools=[echo], plugins=[otel], settings=settings)
    result = await agent.run("Go.")

    run, first, used, last = spans = collector.spans()
    assert [span.name.split()[0] for span in spans] == ["invoke_agent", "chat", "execute_tool", "chat"]
    assert (run.name, run.parent, used.name) == ("invoke_agent shop", b"", "execute_tool echo")
    assert {first.parent, used.parent, last.parent} == {run.id}
    assert (run.has["seamline.outcome"], run.has["gen_ai.conversation.id"]) == ("completed", result.session_id)
    assert (last.has["gen_ai.usage.input_tokens"], last.has["gen_ai.usage.cache_read.input_tokens"]) == (100, 60)
    assert (collector.tokens("input"), collector.tokens("output")) == (110, 25)
    assert [m["role"] for m in json.loads(last.has["gen_ai.input.messages"])] == ["user", "assistant", "tool"]
    assert json.loads(first.has["gen_ai.output.messages"])[0]["parts"][0]["arguments"] == {"text": "hi"}
    assert json.loads(run.has["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "Done."}]
    assert run.resource["service.name"] == "shop"
    assert {request.headers["x-team"] for request in collector.requests} == {"a-key-123"}
    names = {name for span in spans for name in span.has} | {metric.name for metric in collector.metrics()}
    known = {v for module in (gen_ai_attributes, gen_ai_metrics) for v in vars(module).values() if isinstance(v, str)}
    assert {name for name in names if not name.startswith("seamline.")} <= known
    operations = {member.value for member in gen_ai_attributes.GenAiOperationNameValues}
    assert {span.has["gen_ai.operation.name"] for span in spans} <= operations


def test_retries_side_calls_and_children_are_each_counted_once(collector, otel):
    from seamline_retry import Retry

    busy = ModelError("busy", "rate_limit", retry_after=0)
    helper = Agent(ScriptedModel([busy, "Helped."]), name="helper", plugins=[Retry(delay=0, max_delay=0), otel])
    other = Agent(ScriptedModel(["Too."]), name="other", plugins=[Otel(endpoint=collector.url)])
    bare = Agent(ScriptedModel(["Also."]), name="bare")

    async def delegate(run: Run) -> str:
        """Delegate."""
        await run.call_model("side", "Think.")
        run.count(Usage(cost_usd=0.25))
        for child in (helper, other, bare):
            await (await run.spawn(child.name, child, "Help.")).wait()
        return "ok"

    model = ScriptedModel([busy, call("delegate"), "Thought.", "Done."])
    result = Agent(model, name="root", tools=[delegate], plugins=[otel, Retry(delay=0, max_delay=0)]).run_sync("Go.")

    (used,), chats, runs = collector.spans("execute_tool"), collector.spans("chat"), collector.spans("invoke_agent")
    assert [run.has["gen_ai.agent.name"] for run in runs] == ["root", "helper", "other", "bare"]
    assert {run.parent for run in runs[1:]} == {used.id}
    assert len(chats) == result.usage.requests == 8
    assert [chat.has["error.type"] for chat in chats if chat.raw.status.code == ERROR] == ["rate_limit"] * 2
    assert [chat.parent for chat in chats if chat.has["seamline.purpose"] != "turn"] == [used.id]
    on_spans = sum(span.has.get("gen_ai.usage.input_tokens", 0) for span in collector.spans())
    assert on_spans == collector.tokens("input") == result.usage.input_tokens == 60
    assert sum(point.count for _, point in collector.points("gen_ai.client.operation.duration")) == 8
    assert [point.as_double for _, point in collector.points("seamline.cost")] == [0.25]


def test_failures_and_denials_are_told_apart_and_carry_no_content(collector, otel):
    calls = [call("echo", text="private argument"), call("broken"), call("private_name"), call("refund")]
    model = ScriptedModel([["private text", *calls], ModelError("private words", "quota")])
    agent = Agent(model, instructions="private rules", tools=[echo, broken, refund], plugins=[otel, NoEcho()])
    with pytest.raises(RunFailed):
        agent.run_sync("private prompt", approver=lambda question: False)

    assert {span.has["gen_ai.tool.name"]: span.has["error.type"] for span in collector.spans("execute_tool")} == {
        "echo": "denied",
        "refund": "denied",
        "broken": "tool_error",
        "unknown": "not_run",
    }
    (run,) = collector.spans("invoke_agent")
    assert (run.raw.status.code, run.has["error.type"], run.has["seamline.outcome"]) == (ERROR, "quota", "failed")
    assert {span.parent for span in collector.spans("execute_tool")} == {run.id}
    assert b"private" not in collector.everything


def test_content_keeps_secrets_masked_and_redactions_made(collector):
    from seamline_guardrails import Guardrails

    def login(token: str) -> str:
        """Log in."""
        return f"{token} belongs to someone@example.com"

    model = ScriptedModel([call("login", token="__secret_key__"), "Done."])
    secrets = Secrets(vault={"key": Secret(value='hunter2"hunter2', tools=["login"])})
    plugins = [
        Otel(endpoint=collector.url, content=True, flush_timeout=60),
        secrets,
        Guardrails(redact={"personal_data": ["email"]}),
    ]
    Agent(model, tools=[login], plugins=plugins).run_sync('The key is hunter2"hunter2.')

    assert collector.spans("execute_tool")[0].has["gen_ai.tool.call.result"].startswith("__secret_key__ belongs to")
    assert b"The key is __secret_key__." in collector.everything
    assert b"hunter2" not in collector.everything and b"someone@" not in collector.everything


def test_long_content_is_cut_and_stays_json(collector):
    model = ScriptedModel([call("echo", text="x" * 5000), "Done."])
    Agent(
        model,
        tools=[echo],
        plugins=[Otel(endpoint=collector.url, content=True, max_content_chars=200, flush_timeout=60)],
    ).run_sync("Go.")
    last = collector.spans("chat")[-1]
    assert json.loads(last.has["gen_ai.input.messages"])[0]["parts"][0]["response"] == "x" * 200 + " [cut]"
    assert last.has["seamline.input.omitted_messages"] == 2
    assert b"x" * 201 not in collector.everything


async def test_concurrent_runs_nest_under_their_callers_and_tools_spans_under_theirs(collector, provider):
    tracer = provider.get_tracer("application")

    def query(text: str) -> str:
        """Runs in a thread."""
        with tracer.start_as_current_span(f"query {text}"):
            return text

    def reply(request):
        return (
            "Done." if len(request.messages) > 1 else [call("query", text=request.messages[0].text + n) for n in "12"]
        )

    async def serve(name):
        with tracer.start_as_current_span(f"request {name}"):
            assert [event async for event in agent.stream(name)][-1].result.status == "completed"

    agent = Agent(ScriptedModel(reply), name="shop", tools=[query], plugins=[Otel(tracer_provider=provider)])
    async with anyio.create_task_group() as tasks:
        for name in "ab":
            tasks.start_soon(serve, name)

    by_id, queries = {span.id: span for span in collector.spans()}, collector.spans("query")
    assert len({span.parent for span in queries}) == 4
    for span in queries:
        chain = [used := by_id[span.parent], run := by_id[used.parent], by_id[run.parent]]
        assert [link.name for link in chain] == ["execute_tool query", "invoke_agent shop", f"request {span.name[6]}"]


def test_global_providers_are_used_and_a_resume_under_another_caller_links_back(collector, provider, monkeypatch):
    reader = InMemoryMetricReader()
    meters = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)  # the real ones can be set only once
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{collector.url}/unused")
    agent = Agent(ScriptedModel([call("refund"), "Done."]), tools=[refund], plugins=["otel"])
    paused = agent.run_sync("Go.")
    with provider.get_tracer("application").start_as_current_span("approval"):
        agent.resume_sync(paused.run_id, answers={paused.questions[0].id: True})

    first, second = collector.spans("invoke_agent")
    assert (second.parent, [link.span_id for link in second.raw.links]) == (
        collector.spans("approval")[0].id,
        [first.id],
    )
    assert "seamline.question_asked" in [event.name for event in first.raw.events]
    assert "gen_ai.client.token.usage" in reader.get_metrics_data().to_json()
    assert {request.path for request in collector.requests} == {"/v1/traces"}


async def test_a_cancelled_run_ends_its_spans_without_an_error(collector, otel):
    async def wait() -> str:
        """Wait."""
        stream.cancel()
        await anyio.sleep_forever()

    stream = Agent(ScriptedModel([call("wait")]), tools=[wait], plugins=[otel]).stream("Go.")
    assert [event async for event in stream][-1].result.status == "cancelled"
    assert [span.has.get("seamline.outcome") for span in collector.spans()] == ["cancelled", None, "cancelled"]
    assert not any(span.raw.status.code for span in collector.spans())


SHOP = '''
from opentelemetry import trace
from seamline import Plugin, hookimpl, tool
from seamline.testing import ScriptedModel, call

@tool(needs_approval=True)
@trace.get_tracer("shop").start_as_current_span("bank")
async def refund() -> str:
    """Refund."""
    return "refunded"

class Model(Plugin):
    @hookimpl
    def models(self):
        return {"shop": ScriptedModel(lambda request: "Done." if len(request.messages) > 1 else call("refund"))}
'''
AGENT = 'model = "shop:m"\ntools = ["shop:refund"]\n[plugins."shop:Model"]\n[plugins.sqlite]\n[plugins.otel]\n'


@pytest.fixture
def agent_file(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (path := tmp_path / "shop.toml").write_text(AGENT + "set_global = true\nflush_timeout = 60\n")
    return path


def test_an_agent_file_alone_flushes_and_links_across_processes(collector, agent_file):
    sending = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SERVICE_NAME": "till"}
    paused = kernel("run", "-f", agent_file, "--json", "Go.", TRACEPARENT=f"00-{'a' * 32}-{'b' * 16}-01", **sending)
    assert paused.returncode == 3, paused.stderr
    done = kernel("approve", paused.json["run_id"], "-f", agent_file, **sending)
    assert done.returncode == 0, done.stderr

    first, second = collector.spans("invoke_agent")
    assert (first.has["seamline.outcome"], second.has["seamline.outcome"]) == ("paused", "completed")
    assert (first.parent.hex(), second.parent, second.raw.links[0].span_id) == ("b" * 16, first.id, first.id)
    assert {(span.raw.trace_id.hex(), span.resource["service.name"]) for span in collector.spans()} == {
        ("a" * 32, "till")
    }
    assert [span.parent for span in collector.spans("bank")] == [span.id for span in collector.spans("execute_tool")]
    assert collector.tokens("input") == 20


def test_a_collector_that_never_answers_does_not_hold_the_process(collector, agent_file):
    """The exporter would wait an hour, so only the plugin's bound lets the command end."""
    collector.reply = Reply(status=None, end="hang")
    agent_file.write_text(f'{AGENT}endpoint = "{collector.url}"\nflush_timeout = 0.2\n')
    done = commands.kernel("run", "-f", agent_file, "Go.", OTEL_EXPORTER_OTLP_TIMEOUT="3600")
    assert done.returncode == 3 and "stopped waiting for the collector after 0.2 s" in done.stderr


@pytest.mark.parametrize("reply", [Reply(status=500), Reply(status=None, end="cut")], ids=["error", "hangs up"])
def test_a_broken_collector_fails_no_run(collector, reply):
    collector.reply = reply
    assert (
        Agent(ScriptedModel(["Hi."]), plugins=[Otel(endpoint=collector.url, flush_timeout=0.5)]).run_sync("Go.").output
    )


def test_with_no_endpoint_nothing_connects(monkeypatch):
    attempts = []

    def refuse(*where, **_):
        attempts.append(where)
        raise OSError("no network in this test")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    agent = Agent(ScriptedModel(["Hi."]), plugins=["otel"])
    assert (agent.run_sync("Go.").output, attempts) == ("Hi.", [])
    with pytest.raises(ConfigError, match="nowhere to send"):
        Otel().diagnose(agent)


@pytest.mark.parametrize(
    ("variable", "value", "paths"),
    [
        ("OTEL_METRICS_EXPORTER", "none", {"/v1/traces"}),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "{}/spans", {"/spans", "/v1/metrics"}),
        ("OTEL_SDK_DISABLED", "true", set()),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", set()),
    ],
)
def test_standard_variables(collector, monkeypatch, caplog, variable, value, paths):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv(variable, value.format(collector.url))
    Agent(ScriptedModel(["Hi."]), plugins=[Otel(flush_timeout=60)]).run_sync("Go.")
    assert {request.path for request in collector.requests} == paths
    assert ("speaks http/protobuf" in caplog.text) == (value == "grpc")


def test_a_replay_exports_nothing(collector, provider):
    class Recorded(Recording):
        journal = MemoryJournal()
        model_info = result = value = print

        async def reply(self, run_id, request, key):
            return say("Again.")

        def tools(self, run_id, plugin):
            return ()

    agent = Agent(ScriptedModel([]), plugins=[Otel(endpoint=collector.url, tracer_provider=provider)])

    async def replay():
        async with agent:  # even with the exporters open
            return await agent.run("Go.", recording=Recorded())

    assert (anyio.run(replay).output, collector.requests) == ("Again.", [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"endpoint": "collector:4318"}, "http:// or https://"),
        ({"endpoint": "http://me:hunter2@127.0.0.1:1"}, "as headers"),
        ({"endpoint": "http://127.0.0.1:1/v1/traces"}, "base URL"),
        ({"headers": {"x-key": "hunter2\n"}}, "line break"),
        ({"tracer_provider": "sdk"}, "TracerProvider from Python"),
        ({"flush_timeout": 0}, "flush_timeout"),
    ],
)
def test_bad_options_are_refused_without_quoting_secrets(options, words):
    with pytest.raises(ConfigError, match=words) as caught:
        Otel(**options)
    assert "hunter2" not in str(caught.value)


def test_a_paused_subagent_links_to_itself_and_is_priced_once(collector, otel):
    from seamline_budget import Budget
    from seamline_subagents import Subagent, Subagents

    clerk = Agent(ScriptedModel([call("refund"), "Refunded."]), name="clerk", tools=[refund], plugins=[otel])
    budget = Budget(prices={"*": {"input": 1000, "output": 0}}, ledger=False)
    plugins = [Subagents(agents={"clerk": Subagent(agent=clerk, description="Refunds.")}), budget, otel]
    agent = Agent(ScriptedModel([call("clerk", task="Refund."), "Done."]), plugins=plugins)
    paused = agent.run_sync("Go.")
    result = agent.resume_sync(paused.run_id, answers={paused.questions[0].id: True})

    (first, second), calls = collector.spans("invoke_agent clerk"), collector.spans("execute_tool clerk")
    assert [span.has["seamline.outcome"] for span in calls] == ["paused", "completed"]
    assert ([first.parent, second.parent], second.raw.links[0].span_id) == ([span.id for span in calls], first.id)
    cost = sum(point.as_double for _, point in collector.points("seamline.cost"))
    assert (cost, result.usage.cost_usd, collector.tokens("input")) == pytest.approx((0.04, 0.04, 40))


def test_text_that_a_guardrail_denies_is_not_exported(collector):
    card = "4111 1111 1111 1111"
    guard = Guardrails(input=[{"judge": "No cards."}], output=[{"personal_data": ["card"]}])
    model = ScriptedModel(["FAIL", "PASS", f"It is {card}.", "PASS", say("Shown.", reasoning=card)])
    agent = Agent(model, plugins=[guard, Otel(endpoint=collector.url, content=True)])
    assert [agent.run_sync(prompt).status for prompt in (card, "Hi.", "Hi.")] == ["stopped", "stopped", "completed"]
    assert not any(card.encode() in request.body for request in collector.requests)
    replies = [span.has.get("gen_ai.output.messages", "") for span in collector.spans("chat")]
    assert ["Shown." in reply for reply in replies] == [False, False, False, False, True]


def test_a_cost_with_an_unpriced_part_is_no_total(collector):
    model = ScriptedModel([say("", usage=Usage(10, 5, cost_usd=1.0)), "Done."])
    Agent(model, plugins=[Otel(endpoint=collector.url)]).run_sync("Go.")
    assert "seamline.run.cost_usd" not in collector.spans("invoke_agent")[0].has
    assert [point.as_int for _, point in collector.points("seamline.unpriced_usage")] == [1]


def test_a_tools_own_error_is_not_taken_for_a_denial(collector):
    def pay():
        raise ToolError("Denied by the bank")

    Agent(ScriptedModel([call("pay"), "No."]), tools=[pay], plugins=[Otel(endpoint=collector.url)]).run_sync("Go.")
    assert collector.spans("execute_tool")[0].has["seamline.outcome"] == "failed"
