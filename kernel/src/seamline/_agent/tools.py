"""`@tool`: a function with its declaration."""

from __future__ import annotations

import inspect
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import islice
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, get_args, overload

import anyio
from pydantic import ValidationError

from seamline._agent.signatures import Signature, read_return_type, read_signature, unwrapped
from seamline._agent.validation import Misfit, Validator
from seamline._engine.blueprint import BaseTool
from seamline._engine.run import Run
from seamline._seams.plugin import NotAnOption, Plugin
from seamline._seams.tasks import call_anything, resolved
from seamline._values.errors import (
    ConfigError,
    JournalError,
    PolicyChanged,
    ToolError,
    explain,
    most_severe,
    require_known,
)
from seamline._values.json_values import freeze, plain, plain_or_noted
from seamline._values.messages import Text, ToolResult, failure
from seamline._values.models import Effect, Replay, ToolCall, ToolSpec
from seamline._values.verdicts import Finish

P = ParamSpec("P")
R = TypeVar("R")
MAX_YIELDED = 100_000


class ToolOptions(TypedDict, total=False):
    """The options of `@tool`."""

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
    external: bool
    batch: str


class Tool(BaseTool, NotAnOption, Generic[P, R]):
    """A function that a model can call, as `@tool` makes it. Calling it directly calls the function, with no gate."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        require_known(options, ToolOptions.__optional_keys__, "@tool has no option")
        if not callable(function):
            raise ConfigError(f"{function!r:.80} is not a tool. Give a function, or the result of @tool.")
        if Plugin in getattr(function, "__mro__", ()):
            raise ConfigError(f"{function.__name__} is a plugin, not a tool. List it under `plugins`.")
        self.function = function
        self.name = options.get("name", getattr(function, "__name__", getattr(unwrapped(function), "__name__", "")))
        self.needs_approval = options.get("needs_approval", False)
        self.parallel = options.get("parallel", True)
        self.max_chars = options.get("max_chars", 100_000)
        self.timeout = options.get("timeout")
        self.retries = options.get("retries", 0)
        self.pure = options.get("pure", False)
        self.batch = options.get("batch", "")
        self._options = options
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ConfigError(
                f"'{self.name}' is not a valid tool name. Pass name=, with 1 to 64 letters, digits, _ or -."
            )
        if (self.timeout is not None and self.timeout <= 0) or self.retries < 0 or self.max_chars < 1:
            raise ConfigError(f"Tool '{self.name}': timeout and max_chars must be positive, and retries at least 0.")
        require_known([options.get("replay", "never")], get_args(Replay), f"Tool '{self.name}' has an unknown replay")
        effects = options.get("effects")
        if effects is not None:
            options["effects"] = effects = tuple(sorted(effects))
            require_known(effects, get_args(Effect), f"Tool '{self.name}' has an unknown effect")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        if instance is None:
            return self
        return Tool(self.function.__get__(instance, owner), **self._options)

    @cached_property
    def _signature(self) -> Signature:
        """Read on first use, when the types that the function names exist."""
        return read_signature(self.function, typed="schema" not in self._options)

    @cached_property
    def _validator(self) -> Validator:
        if self._signature.validator:
            return self._signature.validator
        from seamline._agent.json_schemas import SchemaValidator  # slow to import, and most agents never need it

        return SchemaValidator(self.spec.schema)

    @cached_property
    def _result_validator(self) -> Validator | None:
        return read_return_type(self.function) if self._options.get("external") else None

    @cached_property
    def spec(self) -> ToolSpec:
        """The tool's declaration."""
        options: Any = self._options
        schema = plain(dict(options["schema"])) if "schema" in options else self._signature.schema
        is_external = self._result_validator is not None
        return ToolSpec(
            name=self.name,
            description=options.get("description", self._signature.description),
            schema={"type": "object", "properties": {}, **schema},
            strict=options.get("strict", False),
            effects=options.get("effects"),
            # An external result is stored, so taking it again repeats nothing.
            replay="idempotent" if is_external else options.get("replay", "never"),
            needs_approval=bool(self.needs_approval),
            version=options.get("version", ""),
            external=is_external,
        )

    def validate(self, arguments: Mapping[str, Any], shown: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        try:
            checked, arguments = self._validator.forgiving(arguments)
            if self._signature.validator is None:
                return plain(checked), freeze(checked)
            as_json = checked.model_dump(
                mode="json", by_alias=True, warnings=False, fallback=lambda value: f"<{type(value).__name__}>"
            )
        except Exception as error:
            problem = str(error) if isinstance(error, Misfit) else explain(error)
            takes = ", ".join(self.spec.schema["properties"]) or "no arguments"
            remedy = f"'{self.name}' takes: {takes}. Fix them and call it again."
            raise ToolError(f"Invalid arguments: {problem}. {remedy}") from error
        pinned = _with_earlier_defaults(arguments, shown, as_json)
        if pinned != arguments:
            return self.validate(pinned)
        return dict(zip(self._signature.names, checked.__dict__.values(), strict=True)), freeze(as_json)

    async def wants_approval(self, values: Mapping[str, Any], run: Run, call: ToolCall) -> bool:
        if not callable(self.needs_approval):
            return self.needs_approval
        offered = {"run": run, "call": call, **values}
        given: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.needs_approval).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given.update(values)
            elif name in offered:
                given[name] = offered[name]
        return bool(await resolved(self.needs_approval(**given)))

    async def invoke(self, values: Callable[[], Mapping[str, Any]], run: Run) -> ToolResult:
        for _ in range(self.retries + 1):
            try:
                with anyio.move_on_after(self.timeout):
                    arguments = {**values(), **dict.fromkeys(self._signature.run_parameters, run)}
                    return _to_result(await _drained(await call_anything(self.function, **arguments)))
            except (Exception, SystemExit, BaseExceptionGroup) as raised:
                error = most_severe(raised)
                # A pause, a stop and a broken journal are the run's business, not the model's.
                if isinstance(error, JournalError | PolicyChanged) or not isinstance(error, Exception | SystemExit):
                    raise
                result = failure(
                    "error", str(Misfit.of(error)) if isinstance(error, ValidationError) else explain(error)
                )
                may_retry = not isinstance(error, ToolError)
            else:
                text = f"Timed out after {self.timeout:g} s. The outcome is unknown: it may have had effects."
                result = failure("timeout", text)
                may_retry = self.spec.replay == "idempotent"
            if not may_retry:
                break
        return result

    def check_result(self, value: Any) -> ToolResult:
        assert self._result_validator
        try:
            return ToolResult.of(self._result_validator.check(value))
        except Exception as error:
            problem = str(error) if isinstance(error, Misfit) else explain(error)
            raise ToolError(f"The result does not fit what {self.name} returns: {problem}") from error

    def shorten(self, result: ToolResult) -> ToolResult:
        text = result.text
        if len(text) <= self.max_chars:
            return result
        notice = f"\n[Cut: this is the first {self.max_chars:,} of {len(text):,} characters. Ask for less.]"
        images = [part for part in result.content if not isinstance(part, Text)]
        return result.replace(content=(Text(text[: self.max_chars] + notice), *images))


async def _drained(value: Any) -> Any:
    """A generator does its work only as it is read, so it is read here: under the timeout, and off the event loop."""
    items = []
    if isinstance(value, Iterator):
        items = await call_anything(list, islice(value, MAX_YIELDED + 1))
    elif isinstance(value, AsyncIterator):
        async for item in value:
            items.append(item)
            await anyio.lowlevel.checkpoint()
            if len(items) > MAX_YIELDED:
                break
    else:
        return value
    if len(items) > MAX_YIELDED:
        raise ToolError(f"The tool ran, but was stopped after yielding {MAX_YIELDED:,} items. Ask for less.")
    return items


def _to_result(value: Any) -> ToolResult:
    try:
        if isinstance(value, Finish):
            return ToolResult.of(value.output).replace(final=True, output=plain_or_noted(value.output))
        result = ToolResult.of(value)
    except ValueError:
        return failure("error", f"The tool ran, but its result, a {type(value).__name__}, has no JSON form.")
    if result.outcome in ("invalid", "denied", "not_run"):  # it passes on a nested call's result, but did run itself
        return result.replace(outcome="error")
    return result


def _with_earlier_defaults(given: Any, earlier: Any, now: Any) -> Any:
    """The given arguments, plus each default that was shown `earlier` with another value than it has `now`."""
    versions = (given, earlier, now)
    if all(isinstance(version, dict) for version in versions):
        drifted = {key: earlier[key] for key in earlier.keys() - given.keys() if earlier[key] != now.get(key)}
        kept = {key: _with_earlier_defaults(value, earlier.get(key), now.get(key)) for key, value in given.items()}
        return kept | drifted
    if all(isinstance(version, list) and len(version) == len(given) for version in versions):
        return list(map(_with_earlier_defaults, given, earlier, now))
    return given


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """A decorator that makes a tool of a function or a method, sync (run in a thread) or async.

    The schema comes from the hints and the docstring, or is `schema`. A parameter of type `Run` gets the run. The
    function returns text, JSON data, images, files, a `ToolResult`, or `Finish(output)` to complete the run. What a
    generator yields becomes a list.

    Args:
        needs_approval: True, or a function that decides for each call. It may take any of the tool's arguments by
            name, and `call` and `run`.
        parallel: With False, the call waits for the reply's earlier calls, and the later ones wait for it.
        replay: What to do with a call that a crash cut short: "never" repeat it (the default), repeat it because it
            is "idempotent", or "ask" a person.
        timeout: Seconds for each attempt. After a timeout the call's outcome is unknown, so it is retried only if
            the tool is idempotent.
        retries: How many times to try again after an exception.
        effects: What the tool does, for gates to check: any of "read", "write", "execute" and "network". If you leave
            it out, the effects count as unknown.
        strict: Ask the provider to enforce the schema, if it can.
        version: Change it when the tool's meaning changes, so that a paused run notices.
        max_chars: A longer result is cut, with a notice. The default is 100,000.
        pure: The tool does all its work through `run`. A replay then runs it again, and ignores its recorded result.
        external: The function is never called. The run pauses until `Answer(result=...)` supplies a result that fits
            the function's return type.
        batch: The name of a list parameter in which each item has values for the other parameters. Gates check each
            item as a separate call.
    """
    if function is None:
        return partial(tool, **options)
    if not isinstance(function, Tool):
        return Tool(function, **options)
    if options:
        return Tool(function.function, **(function._options | options))
    return function
