from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from seamline import Agent, File, HostedUse, Message, Response, Text, Usage
from seamline.testing import ScriptedModel
from seamline_openai import OpenAI
from seamline_otel import Otel
from support.kit import plugin


def test_a_span_has_the_conventions_name_for_its_service_with_files_and_hosted_uses():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    reply = Message("assistant", (HostedUse("web_search", "tides", "noon"), Text("At noon.")))
    model = ScriptedModel([Response(reply, Usage(1, 1, web_searches=1))])
    plugins = [plugin("Serve", models=lambda: {"xai": model}), Otel(tracer_provider=provider, content=True)]
    pdf = File.from_bytes(b"%PDF-1.4", "application/pdf", "a.pdf")
    Agent("xai:m", plugins=[*plugins, OpenAI(services={"xai": {"enabled": False}})]).run_sync(["When?", pdf])
    [chat] = [span.attributes for span in exporter.get_finished_spans() if span.name.startswith("chat")]
    assert (chat["gen_ai.provider.name"], chat["seamline.usage.web_searches"]) == ("x_ai", 1)
    assert "a.pdf" in chat["gen_ai.input.messages"] and pdf.data not in str(chat)
    assert "tides" in chat["gen_ai.output.messages"]
