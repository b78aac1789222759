"""Keeps runs up when a model fails: retries, timeouts, a circuit breaker and rate limits."""

from seamline_retry._plugin import Retry

__all__ = ["Retry"]
