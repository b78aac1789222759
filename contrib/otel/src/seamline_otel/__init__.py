"""OpenTelemetry traces and metrics for Seamline agents."""

from seamline_otel._plugin import Otel

__all__ = ["Otel"]
