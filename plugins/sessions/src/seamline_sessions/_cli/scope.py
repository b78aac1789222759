"""The flags that choose a journal and a tenant."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click

from seamline.cli import AgentOptions, agent_options, say

if TYPE_CHECKING:
    from seamline import Agent
    from seamline_sessions import Sessions

T = TypeVar("T")


@dataclass
class Scope:
    options: AgentOptions
    tenant: str
    missing_ok: bool = False
    user: str | None = None

    @functools.cached_property
    def store(self) -> Agent[Any]:
        """An agent that has nothing but the journal."""
        from seamline import ConfigError

        agent = self.options.journal_agent(missing_ok=self.missing_ok)
        if not agent.wiring.filling("journal"):
            raise ConfigError("No journal is enabled, so nothing is stored. Name one with -f or -p, as in -p sqlite.")
        return agent

    def do(self, work: Callable[[Sessions], Awaitable[T]]) -> T:
        import anyio

        from seamline_sessions import Sessions

        async def opened() -> T:
            async with Sessions.of(store, self.tenant, user=self.user) as sessions:
                return await work(sessions)

        store = self.store
        return anyio.run(opened)

    def session_id(self, typed: str, *, to_change: bool = False) -> str:
        """The whole id of the session that was named."""
        return self.do(lambda sessions: sessions.expand_session(typed, to_change=to_change))

    def command(self, verb: str, name: str) -> str:
        """A command line that finds the same journal."""
        import shlex

        name, flags = shlex.quote(name), self.options.flags(self.tenant)
        return f"kernel {verb}{flags} -- {name}" if name.startswith("-") else f"kernel {verb} {name}{flags}"

    def mention_other_tenants(self) -> None:
        """For a command that found nothing, which is often for want of `--tenant`."""
        from seamline.entries import Status

        async def look(sessions: Sessions) -> set[str]:
            found = [await sessions.journal.tenants_with_runs(status) for status in get_args(Status)]
            return {tenant for tenants in found for tenant in tenants or ()}

        others = [] if self.tenant else sorted(self.do(look) - {""})
        if others:
            named = ", ".join(map(repr, others[:10])) + (f" and {len(others) - 10:,} more" if others[10:] else "")
            say(f"This looked only in the default tenant. The journal also has {named}: name one with --tenant.")


def scoped(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the standard flags and `--tenant`. It gets them as its first argument, a `Scope`."""

    @functools.wraps(command)
    def with_scope(options: AgentOptions, tenant: str, **given: Any) -> Any:
        return command(Scope(options, tenant), **given)

    tenant = click.option("--tenant", metavar="NAME", default="", help="The tenant (organisation) to work in.")
    return agent_options(tenant(with_scope))
