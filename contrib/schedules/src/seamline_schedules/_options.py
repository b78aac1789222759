"""The options and the seam, which apply whether or not an agent enables the plugin."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field, PositiveInt, field_validator

from seamline import Agent, ConfigError, Plugin
from seamline_schedules._store import StoreSeams
from seamline_schedules._times import read_zone


class ScheduleOptions(Plugin):
    seams = StoreSeams

    timezone: str | None = None
    max_schedules: PositiveInt = 100
    min_seconds: PositiveInt = 1
    min_model_seconds: PositiveInt = 300
    agent_id: Annotated[str, Field(min_length=1, max_length=4000)] | None = None

    @field_validator("timezone")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        try:
            return None if name is None else read_zone(name)
        except ConfigError as error:
            raise ValueError(str(error).removesuffix(".")) from None


def options_of(agent: Agent[Any]) -> ScheduleOptions:
    enabled = [plugin for plugin in agent.plugins.values() if isinstance(plugin, ScheduleOptions)]
    return enabled[0] if enabled else ScheduleOptions()


def identity(agent: Agent[Any]) -> str | None:
    """What ties a schedule to its agent through edits and restarts. None if nothing tells this one from others."""
    if chosen := options_of(agent).agent_id:
        return chosen
    if agent.origin is None:
        return None if agent.name == "agent" else f"{agent.name} (code in {agent.folder})"
    origin = agent.origin
    source = origin.get("file") or f"preset {origin.get('preset', 'default')} in {origin['folder']}"
    profile = f", profile {origin['profile']}" if "profile" in origin else ""
    return f"{agent.name} ({source}{profile})".encode(errors="backslashreplace").decode()
