"""What the lifespan holds: a tracer and the instruments, from whichever providers apply."""

from __future__ import annotations

import logging
import threading
import time
from typing import Any

from opentelemetry import metrics, trace

from seamline import ConfigError
from seamline_otel._addresses import Signal, address
from seamline_otel._options import Options
from seamline_otel._routed import RoutedProvider

log = logging.getLogger("seamline.otel")
_SCOPE = "seamline_otel"
_SECONDS = [0.01 * 2**power for power in range(14)]
_RUN_SECONDS = [0.1 * 2**power for power in range(16)]
_TOKENS = [4**power for power in range(14)]


def application_providers(options: Options) -> tuple[trace.TracerProvider | None, metrics.MeterProvider | None]:
    """Those that were passed in, else the global ones if they are set."""
    tracers, meters = trace.get_tracer_provider(), metrics.get_meter_provider()
    no_tracers = isinstance(tracers, trace.ProxyTracerProvider | RoutedProvider)
    no_meters = type(meters).__name__ == "_ProxyMeterProvider"  # the API has no public name for its stand-in
    return (
        options.tracer_provider or (None if no_tracers else tracers),
        options.meter_provider or (None if no_meters else meters),
    )


class Telemetry:
    """Making and closing one both block."""

    def __init__(self, options: Options, agent_name: str) -> None:
        self._options, self._agent_name = options, agent_name
        self.runs: dict[object, Any] = {}  # the `RunTrace` of each attempt that is under way
        self.pipelines: list[Any] = []
        tracers, meters = application_providers(options)
        tracers, meters = tracers or self._own("traces"), meters or self._own("metrics")
        self.active = bool(tracers or meters)
        if tracers and options.set_global and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(RoutedProvider())
        self.tracer_provider = tracers or trace.NoOpTracerProvider()
        self.tracer = self.tracer_provider.get_tracer(_SCOPE)
        meter = (meters or metrics.NoOpMeterProvider()).get_meter(_SCOPE)

        def histogram(name: str, unit: str, description: str, buckets: Any) -> metrics.Histogram:
            return meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=buckets)

        self.tokens = histogram("gen_ai.client.token.usage", "{token}", "Tokens of a model call", _TOKENS)
        self.model_time = histogram("gen_ai.client.operation.duration", "s", "Length of a model call", _SECONDS)
        self.first_chunk = histogram(
            "gen_ai.client.operation.time_to_first_chunk", "s", "Wait for a reply to begin", _SECONDS
        )
        self.tool_time = histogram("seamline.tool.duration", "s", "Length of a tool call", _SECONDS)
        self.run_time = histogram("seamline.run.duration", "s", "Length of a run, up to a pause", _RUN_SECONDS)
        self.cost = meter.create_counter("seamline.cost", "{USD}", "The cost of what has a price")
        self.unpriced = meter.create_counter("seamline.unpriced_usage", "{use}", "Usage that seamline.cost lacks")

    def _own(self, signal: Signal) -> Any:
        """The variables are often set for a whole machine, so a bad one costs the signal and not the run."""
        try:
            if not (url := address(self._options.endpoint, signal)):
                return None
            from seamline_otel._pipelines import pipeline

            self.pipelines.append(pipeline(self._options, signal, url, self._agent_name))
        except (ConfigError, ValueError) as error:
            log.warning("otel exports no %s: %s", signal, error)
            return None
        return self.pipelines[-1]

    def close(self) -> None:
        """Send what is left. The SDK's own timeouts add up, so the bound is kept here, with daemon threads."""
        seconds = self._options.flush_timeout
        deadline = time.monotonic() + seconds
        threads = [threading.Thread(target=_shut_down, args=(each,), daemon=True) for each in self.pipelines]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        if any(thread.is_alive() for thread in threads):
            log.warning("otel stopped waiting for the collector after %g s, so some telemetry may be lost.", seconds)


def _shut_down(provider: Any) -> None:
    try:
        provider.shutdown()
    except Exception as error:
        log.warning("otel could not send its last telemetry: %s", error)
