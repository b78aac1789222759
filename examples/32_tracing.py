"""OpenTelemetry spans for the run, its model calls and its tools.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: otel
Prints: execute_tool order_status
Prints: invoke_agent shop
"""

import os

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_otel import Otel


def order_status(order: str) -> str:
    """Tell where an order is."""
    return "shipped"


provider, spans = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(spans))
otel = Otel(tracer_provider=provider)  # for a collector: Otel(endpoint="http://localhost:4318")

scripted = ScriptedModel([call("order_status", order="A1"), "It has shipped."])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, name="shop", tools=[order_status], plugins=[otel])
print(agent.run_sync("Where is order A1?"))
for span in spans.get_finished_spans():
    print(f"{(span.end_time - span.start_time) / 1e6:8.1f} ms  {span.name}")
