"""Reading a tool's schema and description from its function."""

from __future__ import annotations

import inspect
import re
import sys
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, create_model

from seamline._agent.validation import TypeValidator, Untitled
from seamline._engine.run import Run
from seamline._values.errors import ConfigError, explain
from seamline._values.records import Record

_PARAMETER_SECTION = re.compile(r"^((Args|Arguments|Parameters|Params):?$|:param )", re.MULTILINE)


class Signature(Record):
    """`names` are the parameters that the model fills, and `run_parameters` those that get the run."""

    description: str
    run_parameters: list[str]
    names: list[str]
    validator: TypeValidator | None
    schema: dict[str, Any]


def unwrapped(function: Any) -> Any:
    """The function behind partials and decorators."""
    while isinstance(function, partial):
        function = function.func
    return inspect.unwrap(function)


def read_signature(function: Any, typed: bool) -> Signature:
    """Unless `typed`, the tool has a schema of its own, and its hints matter only for finding `Run`."""
    is_bound = inspect.ismethod(function)
    if is_bound:
        function = function.__func__  # so that the instances of a plugin share one reading
    read = _read if inspect.isfunction(function) else _read.__wrapped__
    return read(function, is_bound, typed)


@lru_cache(maxsize=1024)
def _read(function: Any, is_bound: bool, typed: bool) -> Signature:
    source = unwrapped(function)
    tool_name = getattr(source, "__name__", source)
    fixed = function.keywords if isinstance(function, partial) else ()
    run_parameters = []
    hints: dict[str, tuple[Any, Any]] = {}
    for name, parameter in list(inspect.signature(function).parameters.items())[is_bound:]:
        place = f"Parameter '{name}' of tool '{tool_name}'"
        hint = _resolved_hint(parameter.annotation, source, place)
        if Run in (hint, get_origin(hint)) or hint == Run | None:
            run_parameters.append(name)
        elif typed and name not in fixed:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ConfigError(f"{place} cannot be passed by name. Name each parameter, or give schema=.")
            hints[name] = hint, ... if parameter.default is parameter.empty else parameter.default

    description, notes = _read_docstring(inspect.getdoc(source) or "", [*hints, *run_parameters, *fixed])
    if not typed:
        return Signature(description, run_parameters, [], None, {})
    # Aliases allow any name, even one that pydantic reserves.
    fields: dict[str, Any] = {
        f"field {index}": (Annotated[_described(hint, notes.get(name)), Field(alias=name)], default)
        for index, (name, (hint, default)) in enumerate(hints.items())
    }
    try:
        model = create_model("Arguments", __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)
        schema = model.model_json_schema(schema_generator=Untitled)
    except PydanticUserError as error:
        culprit = next((name for name, (hint, _) in hints.items() if not _has_schema(hint)), "?")
        raise ConfigError(
            f"Parameter '{culprit}' of tool '{tool_name}' has a type with no JSON form. "
            "Use plain types, dataclasses or pydantic models, defined at the top level of the module."
        ) from error
    del schema["title"]
    return Signature(description, run_parameters, list(hints), TypeValidator(model), schema)


def read_return_type(function: Any) -> TypeValidator:
    source = unwrapped(function)
    place = f"The result of tool '{getattr(source, '__name__', source)}'"
    hint = _resolved_hint(inspect.signature(function).return_annotation, source, place)
    if not _has_schema(hint):
        raise ConfigError(f"{place} has a type with no JSON form. Use plain types, dataclasses or pydantic models.")
    return TypeValidator(hint)


def _resolved_hint(annotation: Any, source: Any, place: str) -> Any:
    """One hint at a time, so that the error names the parameter, and the return type need not resolve."""
    if annotation is inspect.Parameter.empty:
        return Any
    names = getattr(source, "__globals__", None) or vars(sys.modules[source.__module__])
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return get_type_hints(holder, {"Run": Run, **names}, include_extras=True)["hint"]
    except Exception as error:
        remedy = "Define or import the type at the top level of the module."
        raise ConfigError(f"{place} has a type that cannot be resolved: {explain(error)}. {remedy}") from error


def _described(hint: Any, note: str | None) -> Any:
    """A `Field`'s description comes first, then a string in `Annotated`, then the docstring's note."""
    extras = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    note = next((extra for extra in extras if isinstance(extra, str)), note)
    if note and not any(getattr(extra, "description", None) for extra in extras):
        return Annotated[hint, Field(description=note)]
    return hint


def _has_schema(hint: Any) -> bool:
    try:
        return TypeAdapter(hint).json_schema() is not None
    except PydanticUserError:
        return False


def _read_docstring(text: str, names: list[str]) -> tuple[str, dict[str, str]]:
    """The description, and the notes by parameter. All the text that becomes no such note stays in the description."""
    heading = _PARAMETER_SECTION.search(text)
    if not heading or not names:  # which also spares most agents the parser's import
        return text, {}
    import docstring_parser

    notes: dict[str, str] = {}
    lines = text[heading.start() :].splitlines()
    # The parser takes the first line for a summary.
    for parameter in docstring_parser.parse("\n".join(["Summary.", "", *lines])).params:
        # A name comes as it was written: "- bay", "`bay` (int)" or "bay, dock".
        written = re.findall(r"\w+", parameter.arg_name.partition("(")[0])
        if written and set(written) <= set(names) and parameter.description:
            notes.update(dict.fromkeys(written, " ".join(parameter.description.split())))
            lines = _without_note(lines, parameter.arg_name, parameter.description)
    if not notes:
        return text, {}
    rest = "\n".join(lines)
    # A heading with nothing left under it goes too, as do Sphinx's types, which the schema has.
    rest = re.sub(r"\A\w+:?(\n-+)?(\n+(?=\w.*\n-+$)|(?<=:)\n+(?=\S)|\s*\Z)|^:type .*\n?", "", rest, flags=re.MULTILINE)
    return (text[: heading.start()] + rest).strip(), notes


def _without_note(lines: list[str], name: str, note: str) -> list[str]:
    """The lines, less those from the one that names a parameter to the one that ends its note."""
    for start, line in enumerate(lines):
        if re.match(rf"\s*(:param .*?)?{re.escape(name)}(?!\w)", line):
            for end in range(start + 1, len(lines) + 1):
                if " ".join(" ".join(lines[start:end]).split()).endswith(" ".join(note.split())):
                    return lines[:start] + lines[end:]
    return lines
