"""A workflow's state. It is held as JSON, as the journal gives it back, and each reader gets a typed copy."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin, get_type_hints

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json, to_jsonable_python
from typing_extensions import TypedDict, is_typeddict

from seamline import ConfigError, suggest
from seamline_graph._parts import EDIT

Data = dict[str, Any]


def problems(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}".removeprefix(": ") for e in error.errors()[:5])


def fields_of(value: Any) -> Data:
    """A dict, a dataclass or a model as JSON. Of a model, only the fields that were set count. Raises ValueError."""
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in type(value).model_fields if name in value.model_fields_set}
    fields = json.loads(to_json(value, inf_nan_mode="strings"))
    if not isinstance(fields, dict):
        raise ValueError(f"give a dict or a model of its fields, not {value!r:.80}")
    return fields


class Shape:
    """The fields of a pydantic model, dataclass or TypedDict. `Annotated[list[str], operator.add]` names a reducer."""

    def __init__(self, cls: Any, defaults: Mapping[str, Any] | None = None) -> None:
        self.type, self.defaults = cls, dict(defaults or {})
        self.types: dict[str, Any] = {}
        self.reducers: dict[str, Callable[[Any, Any], Any]] = {}
        try:
            for name, hint in self._hints(cls).items():
                while get_origin(hint) in (Annotated, Required, NotRequired):
                    hint, *notes = get_args(hint)
                    for note in notes:
                        if callable(note) and not isinstance(note, type):
                            self.reducers[name] = note
                self.types[name] = hint
            self._adapter: TypeAdapter[Any] = TypeAdapter(self.type)
            self._reduced = {name: TypeAdapter(self.types[name]) for name in self.reducers}
            self._adapter.rebuild()
            self.schema = self._adapter.json_schema()
        except (PydanticUserError, NameError) as error:
            raise ConfigError(f"The state {cls.__name__} must have a JSON form: {error}") from error

    def _hints(self, cls: Any) -> dict[str, Any]:
        if isinstance(cls, type) and issubclass(cls, BaseModel):
            return {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
        if isinstance(cls, type) and dataclasses.is_dataclass(cls):
            hints = get_type_hints(cls, include_extras=True)
            return {field.name: hints[field.name] for field in dataclasses.fields(cls)}
        if not is_typeddict(cls):
            raise ConfigError(f"A graph's state is a pydantic model, a dataclass or a TypedDict, not {cls!r:.80}.")
        # Nodes fill a TypedDict in as they go, and before Python 3.12 pydantic refuses the one from `typing`.
        hints = get_type_hints(cls, include_extras=True)
        self.type = TypedDict(cls.__name__, hints, total=False)  # type: ignore[misc]
        return hints

    def typed(self, data: Data) -> Any:
        return self._adapter.validator.validate_json(to_json(data), by_name=True)

    def initial(self, given: Data, kept: Data | None = None) -> Data:
        """With the defaults filled in. What is given is a write to what the session has `kept`. Raises ValueError."""
        self._require_known(given)
        try:
            if kept:
                reduced = given.keys() & kept.keys() & self.reducers.keys()
                given = kept | given | {name: self._reduce(name, kept[name], given[name]) for name in reduced}
            state = self.typed(self.defaults | given)
        except ValidationError as error:
            raise ValueError(problems(error)) from None
        data: Data = self._adapter.dump_python(state, mode="json", round_trip=True, by_alias=False)
        return data | given

    def updated(self, data: Data, update: Data) -> Data:
        """Raises ValueError."""
        values: Data = update.get(EDIT, update)
        self._require_known(values)
        changed = data | values
        try:
            for name in self.reducers and update.keys() & self.reducers.keys() & data.keys():
                changed[name] = self._reduce(name, data[name], update[name])
            self.typed(changed)
        except ValidationError as error:
            raise ValueError(problems(error)) from None
        return changed

    def _reduce(self, name: str, old: Any, new: Any) -> Any:
        adapter = self._reduced[name]
        with suppress(ValidationError):  # a reducer may take one element, which is not of the field's type
            new = adapter.validate_json(to_json(new), by_name=True)
        try:
            return to_jsonable_python(self.reducers[name](adapter.validate_json(to_json(old), by_name=True), new))
        except Exception as error:
            raise ValueError(f"the reducer of '{name}' raised {type(error).__name__}: {error}") from error

    def _require_known(self, values: Data) -> None:
        for name in values:
            if name not in self.types:
                raise ValueError(f"there is no field {name!r:.80}. {suggest(name, self.types)}".removesuffix("."))

    def holds_list(self, name: str) -> bool:
        return (get_origin(self.types[name]) or self.types[name]) is list

    def from_text(self, data: Data, name: str, text: str) -> Any:
        """Text for a field: as it is where that fits, and otherwise as the JSON that it spells."""
        if self.types[name] is not str:
            try:
                self.typed(data | {name: text})
            except ValidationError as error:
                if any(item["loc"][:1] == (name,) for item in error.errors()):
                    with suppress(ValueError, RecursionError):
                        return json.loads(text)
        return text

    def check_item(self, data: Data, name: str, item: Any) -> None:
        """Raises ValueError if the list can never hold this item. What is asked of the whole list is checked later."""
        if not self.holds_list(name):
            return
        try:
            reduced = name in self.reducers and name in data
            self.typed(data | {name: self._reduce(name, data[name], [item]) if reduced else [item]})
        except ValidationError as error:
            if any(found["loc"][:1] == (name,) and found["loc"][1:] for found in error.errors()):
                raise ValueError(problems(error)) from None

    def item_from(self, data: Data, name: str, answer: Any) -> Any:
        """An answer as an item of a list: as it is, or else as the JSON that it spells. Raises ValueError."""
        try:
            self.check_item(data, name, answer)
        except ValueError as misfit:
            try:
                answer = json.loads(answer)
            except (TypeError, ValueError, RecursionError):
                raise misfit from None
            self.check_item(data, name, answer)
        return answer

    def as_json(self, data: Data) -> Data:
        """A copy in which each value has its field's own type, and nothing is NaN, which JSON lacks."""
        dumped = self._adapter.dump_python(self.typed(data), mode="json", round_trip=True, by_alias=False)
        copy: Data = json.loads(to_json(data | dumped, inf_nan_mode="strings"))
        return copy

    def output(self, data: Data, name: str | None) -> Any:
        state = self.typed(data)
        if name is None:
            return self._adapter.dump_python(state, mode="json", round_trip=True, by_alias=True)
        return to_jsonable_python(state.get(name) if isinstance(state, dict) else getattr(state, name))
