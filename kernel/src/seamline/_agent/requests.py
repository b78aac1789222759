"""From a caller's arguments to the request that the engine takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from seamline._engine.request import RunRequest
from seamline._seams.plugin import option_problems
from seamline._seams.policy import recordable
from seamline._values.errors import ConfigError
from seamline._values.history import checked_history
from seamline._values.messages import Message, Prompt
from seamline._values.models import Settings


def run_request(prompt: Prompt | None, **options: Any) -> RunRequest:
    """An option that is None has its default."""
    given = {name: value for name, value in options.items() if value is not None}
    if "history" in given:
        given["history"] = checked_history(given["history"])
    if "settings" in given:
        given["settings"] = _storable_settings(given["settings"])
    return RunRequest(None if prompt is None else Message.user(prompt), **given)


def checked_settings(settings: Settings | Mapping[str, Any] | None) -> Settings:
    if not settings:
        return Settings.model_construct()  # which spares a simple agent the building of a validator
    try:
        return Settings.model_validate(settings)
    except ValidationError as error:
        raise ConfigError(f"Model settings: {option_problems(error, Settings)}") from None


def _storable_settings(settings: Settings | Mapping[str, Any]) -> dict[str, Any] | None:
    given = checked_settings(settings).model_dump(mode="json", exclude_unset=True)
    if recordable(given) != given:
        raise ConfigError(
            "These settings hold a credential, and a run's settings are stored. "
            "Pass the credential as an option of the provider's plugin."
        )
    return given or None
