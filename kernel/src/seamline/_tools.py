"""`@tool`: a function with its declaration."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import (
    Annotated,
    Any,
    Generic,
    ParamSpec,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter

from seamline._plugins.plugin import NotAnOption
from seamline._run import Run
from seamline._schemas import Untitled, object_model, type_of, validate_arguments
from seamline._values.errors import ConfigError, explain, suggest
from seamline._values.models import Effect, Replay, ToolSpec
from seamline._values.records import Record, freeze, plain

P = ParamSpec("P")
R = TypeVar("R")


class ToolCall(Record):
    """A validated call. `arguments` is read-only JSON, with the function's defaults filled in."""

    id: str
    name: str
    arguments: dict[str, Any]
    tool: ToolSpec


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    schema: Mapping[str, Any]
    needs_approval: bool | Callable[..., Any]
    parallel: bool
    replay: Replay
    timeout: float | None
    retries: int
    effects: Iterable[Effect] | None
    strict: bool
    version: str
    max_chars: int
    pure: bool
    """It acts only through `run`, so a replay enters it in place of taking its result from the record."""


class Tool(NotAnOption, Generic[P, R]):
    """What `@tool` makes. Calling it calls the function, with no gate."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        for key in options.keys() - ToolOptions.__optional_keys__:
            raise ConfigError(f"@tool has no option '{key}'. {suggest(key, ToolOptions.__optional_keys__)}")
        if not callable(function):
            raise ConfigError(f"{function!r:.80} is not a tool. Give a function, or the result of @tool.")
        self.function, self._options = function, options
        self.name = options.get("name", getattr(function, "__name__", ""))
        self.needs_approval = options.get("needs_approval", False)
        self.parallel, self.max_chars = options.get("parallel", True), options.get("max_chars", 100_000)
        self.timeout, self.retries = options.get("timeout"), options.get("retries", 0)
        self.pure = options.get("pure", False)
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ConfigError(f"'{self.name}' is no tool name. Pass name=, with up to 64 letters, digits, _ and -.")
        if (self.timeout is not None and self.timeout <= 0) or self.retries < 0 or self.max_chars < 1:
            raise ConfigError(f"Tool '{self.name}': timeout and max_chars must be positive, and retries at least 0.")
        if (effects := options.get("effects")) is not None:
            options["effects"] = effects = tuple(effects)
        for key, given, known in (
            ("effect", effects or (), Effect),
            ("replay", [options.get("replay", "never")], Replay),
        ):
            for value in set(given) - set(get_args(known)):
                raise ConfigError(
                    f"Tool '{self.name}' has an unknown {key} '{value}'. {suggest(value, get_args(known))}"
                )
        self._spec: ToolSpec | None = None
        self._model: type[BaseModel] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        return self if instance is None else Tool(self.function.__get__(instance, owner), **self._options)

    @property
    def _signature(self) -> _Signature:
        """Read on first use, when the types that the function names exist."""
        bound, typed = inspect.ismethod(self.function), "schema" not in self._options
        function = self.function.__func__ if bound else self.function  # type: ignore[attr-defined]
        return (_read if inspect.isfunction(function) else _read.__wrapped__)(function, bound, typed)

    @property
    def spec(self) -> ToolSpec:
        if self._spec is None:
            options, signature = self._options, self._signature
            schema = plain(dict(options["schema"])) if "schema" in options else signature.schema
            self._spec = ToolSpec(
                self.name,
                options.get("description", signature.description),
                {"type": "object", "properties": {}, **schema},
                options.get("strict", False),
                None if (effects := options.get("effects")) is None else tuple(sorted(effects)),
                options.get("replay", "never"),
                bool(self.needs_approval),
                options.get("version", ""),
            )
        return self._spec

    def _validate(self, arguments: Mapping[str, Any], earlier: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments as the function takes them, and as JSON for the gates.

        A default that differs each time, such as a fresh id, keeps the value that it was shown with `earlier`.
        """
        signature = self._signature
        if self._model is None:
            self._model = signature.model or type_of({**self.spec.schema, "$ref": None}, self.spec.schema)
        values = validate_arguments(self._model, arguments)
        shown = values.model_dump(
            mode="json",
            by_alias=True,
            exclude_unset=signature.model is None,
            warnings=False,
            fallback=lambda value: f"<{type(value).__name__}>",
        )
        if earlier and (pinned := _pin(arguments, earlier, shown)) != arguments:
            return self._validate(pinned)
        if signature.model is None:
            return shown, freeze(shown)
        return dict(zip(signature.names, values.__dict__.values(), strict=True)), freeze(shown)


def _pin(given: Any, earlier: Any, now: Any) -> Any:
    if all(isinstance(value, dict) for value in (given, earlier, now)):
        drifted = {key: earlier[key] for key in earlier.keys() - given.keys() if earlier[key] != now.get(key)}
        return {key: _pin(value, earlier.get(key), now.get(key)) for key, value in given.items()} | drifted
    if all(isinstance(value, list) for value in (given, earlier, now)) and len(given) == len(earlier) == len(now):
        return list(map(_pin, given, earlier, now))
    return given


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a function or a method, sync (run in a thread) or async.

    The schema comes from the hints and the docstring, or is `schema`. A parameter of type `Run` gets the run. The
    function returns text, JSON data, images, a `ToolResult`, or `Finish(output)` to complete the run.

    Args:
        needs_approval: True, or a predicate that takes, by name, any of the arguments, `call` and `run`.
        parallel: With False, the call waits for the turn's earlier calls, and the later ones wait for it.
        replay: What follows an attempt that never finished: "never", "idempotent" or "ask".
        timeout: Seconds for each attempt. A timeout is an unknown outcome, retried only if the tool is idempotent.
        retries: Further attempts after an exception.
        effects: Any of "read", "write", "execute" and "network". Undeclared means unknown.
        strict: Have the provider hold the model to the schema, where it can.
        version: Change it when the tool's meaning changes, so that a paused run notices.
        max_chars: Where the text of a result is cut, visibly. The default is 100,000.
    """
    if isinstance(function, Tool):
        return Tool(function.function, **(function._options | options)) if options else function
    return partial(tool, **options) if function is None else Tool(function, **options)


@dataclass(frozen=True)
class _Signature:
    description: str
    run_parameters: list[str]
    names: list[str]
    model: type[BaseModel] | None
    schema: dict[str, Any]


@lru_cache(maxsize=1024)
def _read(function: Any, bound: bool, typed: bool) -> _Signature:
    source = inspect.unwrap(function.func if isinstance(function, partial) else function)
    fixed = function.keywords if isinstance(function, partial) else ()
    names = getattr(source, "__globals__", None) or vars(sys.modules[source.__module__])
    description, notes = _docstring(inspect.getdoc(source) or "")
    fields, hidden = dict[str, tuple[Any, Any]](), []
    for name, parameter in list(inspect.signature(function).parameters.items())[bound:]:
        place = f"Parameter '{name}' of tool '{getattr(source, '__name__', source)}'"
        holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
        try:
            hint = get_type_hints(holder, {"Run": Run, **names}, include_extras=True)["hint"]
        except Exception as error:
            remedy = "Define or import the type at the top level of the module."
            raise ConfigError(f"{place} has a type that cannot be resolved: {explain(error)}. {remedy}") from error
        if Run in (hint, get_origin(hint)) or hint == Run | None:
            hidden.append(name)
        elif typed and name not in fixed:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ConfigError(f"{place} cannot be passed by name. Name each parameter, or give schema=.")
            hint, default = Any if hint is parameter.empty else hint, parameter.default
            extras = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
            note = next((extra for extra in extras if isinstance(extra, str)), notes.get(name))
            if note and not any(getattr(extra, "description", None) for extra in extras):
                hint = Annotated[hint, Field(description=note)]
            fields[name] = (hint, ... if default is parameter.empty else default)
    if not typed:
        return _Signature(description, hidden, [], None, {})
    try:
        model = object_model(fields, "forbid")
        schema = model.model_json_schema(schema_generator=Untitled)
    except PydanticUserError as error:
        culprit = next((name for name, (hint, _) in fields.items() if not _has_schema(hint)), "?")
        raise ConfigError(
            f"Parameter '{culprit}' of tool '{getattr(source, '__name__', source)}' has a type with no JSON form. "
            "Use plain types, dataclasses or pydantic models, defined at the top level of the module."
        ) from error
    del schema["title"]
    return _Signature(description, hidden, list(fields), model, schema)


def _has_schema(hint: Any) -> bool:
    try:
        return TypeAdapter(hint).json_schema() is not None
    except PydanticUserError:
        return False


def _docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and the notes on parameters, from Google's, NumPy's or Sphinx's style."""
    section = re.search(
        r"^(?:(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n)+)"
        r"|Parameters\n-+\n((?:(?!\w.*\n-+$).*\n?)+)|((?::param .*\n?(?:(?:[ \t]|:type ).*\n?)*)+))",
        text,
        re.M,
    )
    if not section:
        return text, {}
    google, numpy, sphinx = section.groups()
    body = inspect.cleandoc("\n" + google) if google else numpy or sphinx
    head = r"(\w+)(?: *\(.*?\))?:" if google else r"(\w+).*" if numpy else r":param (?:.*? )??(\w+):"
    notes = {name: " ".join(note.split()) for name, note in re.findall(rf"^{head}(.*(?:\n[ \t]+.*)*)", body, re.M)}
    return (text[: section.start()] + text[section.end() :]).strip(), notes
