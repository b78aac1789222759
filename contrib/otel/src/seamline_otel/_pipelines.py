"""Providers of the plugin's own, which send OTLP over HTTP."""

from __future__ import annotations

from typing import Any

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from seamline_otel._addresses import Signal, has_timeout
from seamline_otel._options import Options


def pipeline(options: Options, signal: Signal, url: str, agent_name: str) -> TracerProvider | MeterProvider:
    """It has no exit handler, which would wait for a dead collector again."""
    resource = Resource.create()
    if options.service_name or str(resource.attributes.get("service.name")).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": options.service_name or agent_name}))
    sending: dict[str, Any] = {
        "endpoint": url,
        "headers": {name: value.get_secret_value() for name, value in options.headers.items()},
        "timeout": None if has_timeout(signal) else options.flush_timeout,
    }
    if signal == "metrics":
        reader = PeriodicExportingMetricReader(OTLPMetricExporter(**sending))
        return MeterProvider([reader], resource=resource, shutdown_on_exit=False)
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(**sending)))
    return provider
