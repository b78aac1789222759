"""The options, and what a client and a worker take from an agent."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from seamline import Agent, ConfigError, Plugin, agent_folder
from seamline.journal import Journal

NAME = "temporal"
DEFAULT_LEASE = 30
POLLERS = 2  # a worker's open requests for each kind of task


class TemporalOptions(Plugin):
    # Every option is excluded from the policy: machines may differ in them, and none changes what a run may do.
    address: str = Field(default="localhost:7233", exclude=True)
    """The server, as HOST:PORT."""
    namespace: str = Field(default="default", min_length=1, max_length=200, exclude=True)
    task_queue: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_.-]{1,200}$", exclude=True)
    """By default, the agent's name."""
    api_key: SecretStr | None = Field(default=None, exclude=True)
    tls: bool | None = Field(default=None, exclude=True)
    """By default, on if there is an API key or another tls_ option."""
    tls_ca: Path | None = Field(default=None, exclude=True)
    """A PEM file of the authorities to trust, in place of the system's."""
    tls_cert: Path | None = Field(default=None, exclude=True)
    """A PEM file with this client's certificate."""
    tls_key: Path | None = Field(default=None, exclude=True)
    """A PEM file with that certificate's key."""
    tls_server_name: str | None = Field(default=None, exclude=True)
    """The name in the server's certificate, if it is not the address's host."""
    timeout_seconds: float = Field(default=10, gt=0, le=3600, exclude=True)
    """How long one request to Temporal may take."""
    max_runs: int = Field(default=20, ge=1, le=10_000, exclude=True)
    """How many runs a worker executes at once."""
    heartbeat_seconds: float | None = Field(default=None, ge=1, le=3600, exclude=True)
    """How long a worker may be silent before its run goes to another. By default, a third of the lease."""
    recheck_seconds: float = Field(default=30, ge=0.1, le=86_400, exclude=True)
    """When a paused run first looks for an answer that came with no signal. The gap doubles, up to 20 times this."""
    retries: int = Field(default=3, ge=0, le=1000, exclude=True)
    """How often in a row a run is resumed after a model error that may pass."""

    @field_validator("address")
    @classmethod
    def _is_host_and_port(cls, address: str) -> str:
        match = re.fullmatch(r"(?:[A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", address)
        if not match or not 0 < int(match[1]) < 65_536:
            raise ValueError("write HOST:PORT, as in localhost:7233, with no scheme, user or path")
        return address

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None and not re.fullmatch(r"[!-~]+", key.get_secret_value()):
            raise ValueError("a key is one or more ASCII characters, with no space or line break")
        return key

    @field_validator("tls_ca", "tls_cert", "tls_key")
    @classmethod
    def _from_the_agents_folder(cls, path: Path | None) -> Path | None:
        return path and agent_folder() / os.path.expanduser(path)

    @model_validator(mode="after")
    def _tls_is_whole(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("give tls_cert and tls_key together")
        if self.tls is False and (self.tls_ca or self.tls_cert or self.tls_server_name):
            raise ValueError("tls is false, so the other tls_ options would be ignored. Remove one or the other")
        return self


def options_of(agent: Agent[Any]) -> TemporalOptions:
    for plugin in agent.plugins.values():
        if isinstance(plugin, TemporalOptions):
            return plugin
    raise ConfigError("The agent does not enable Temporal. Add [plugins.temporal] to its file, or pass -p temporal.")


def queue_of(agent: Agent[Any]) -> str:
    return options_of(agent).task_queue or re.sub(r"[^A-Za-z0-9_.-]", "_", agent.name)[:200] or "agent"


def heartbeat(options: TemporalOptions, policy: Mapping[str, Any]) -> float:
    """A frozen worker's run times out once, and again for each open request that swallows it.

    All of that fits in the lease, with one share left for the waits in between.
    """
    leases = [recorded.get("lease_seconds") for recorded in policy.get("plugins", {}).values()]
    lease = min([seconds for seconds in leases if isinstance(seconds, int | float)], default=DEFAULT_LEASE)
    return options.heartbeat_seconds or max(1, lease / (POLLERS + 2))


def journal_agent(agent: Agent[Any]) -> Agent[Any]:
    """An agent with this one's journal and nothing else, so that opening it needs no key and starts no server."""
    return Agent(plugins=list(agent.wiring.filling("journal").values()), folder=agent.folder)


def require_shared(journal: Journal) -> Journal:
    if not journal.shared:
        raise ConfigError(
            f"The agent's journal ({type(journal).__name__}) is not shared, so other machines could not see its runs. "
            "Enable one that is, such as [plugins.postgres]."
        )
    return journal
