"""A global tracer provider that hands each span to the provider of the run in which it starts.

The global can be set only once in a process, while the plugin's own providers come and go with its lifespan.
"""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from opentelemetry import trace

CURRENT: ContextVar[trace.TracerProvider | None] = ContextVar("seamline_otel.provider", default=None)


class RoutedProvider(trace.TracerProvider):
    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        return _RoutedTracer(lambda: (CURRENT.get() or trace.NoOpTracerProvider()).get_tracer(*args, **kwargs))


class _RoutedTracer(trace.Tracer):
    def __init__(self, find: Callable[[], trace.Tracer]) -> None:
        self._find = find

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return self._find().start_span(*args, **kwargs)

    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Any:
        return _Deferred(lambda: self._find().start_as_current_span(*args, **kwargs))


class _Deferred:
    """A context manager or decorator. It finds its tracer on entry, since a decorator is applied outside any run."""

    def __init__(self, make: Callable[[], AbstractContextManager[trace.Span]]) -> None:
        self._make = make

    def __enter__(self) -> trace.Span:
        self._entered = self._make()
        return self._entered.__enter__()

    def __exit__(self, *raised: Any) -> bool | None:
        return self._entered.__exit__(*raised)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with self._make():
                return await function(*args, **kwargs)

        def called(*args: Any, **kwargs: Any) -> Any:
            with self._make():
                return function(*args, **kwargs)

        return wraps(function)(awaited if inspect.iscoroutinefunction(function) else called)
