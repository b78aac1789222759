"""`kernel audit`."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from seamline.cli import AgentOptions, agent_options, print_json, say, write

if TYPE_CHECKING:
    from seamline.journal import Journal
    from seamline_audit._metrics import Latency, Metrics


@click.group()
def audit() -> None:
    """Verify the audit log, and show a session's metrics."""


@audit.command("verify")
@click.argument("log", required=False, type=click.Path(path_type=Path))
@agent_options
@click.option("--head", metavar="NUMBER:HASH", help="A head that `verify` printed earlier. The log must still have it.")
@click.option("--key-env", metavar="NAME", help="The environment variable with the key. Default: the option audit.key.")
def verify_log(options: AgentOptions, log: Path | None, head: str | None, key_env: str | None) -> int:
    """Check that an audit log was not altered, and exit with 1 if it was. The default LOG is the agent's."""
    from seamline import ConfigError
    from seamline_audit._plugin import Audit
    from seamline_audit._verifying import BrokenLog, verify

    key = None
    if log is None or options.file or options.preset or options.sets or options.env_file:
        agent = options.agent()
        plugin = next((plugin for plugin in agent.plugins.values() if isinstance(plugin, Audit)), Audit())
        log, key = log or plugin.log_path(agent), plugin.key.get_secret_value() if plugin.key else None
    if log is None:
        raise ConfigError("This agent keeps no audit log. Name the file: kernel audit verify LOG")
    if key_env and not (key := os.environ.get(key_env)):
        raise ConfigError("The variable that --key-env names is not set. Give its name, not the key itself.")
    try:
        found = verify(log, key=key, head=head)
    except BrokenLog as error:
        say(f"Error: {error}")
        if options.as_json:
            print_json({"status": "broken", "log": str(log), "line": error.line, "error": str(error)})
        return 1
    if options.as_json:
        print_json({"status": "intact", "log": str(log), **asdict(found)})
        return 0
    write(f"{log}: the chain of {found.lines} lines holds{', under its key' if found.keyed else ''}.")
    for number in found.torn:
        write(f"Line {number} was found unfinished, as after a crash, and was marked by the next writer.")
    if found.erased:
        write(f"{found.erased} lines lost their text when their sessions were deleted.")
    if found.former_head:
        write(f"Its lines of format 1 were converted for that. Their head was {found.former_head}")
    write(f"Head: {found.head}")
    if not head:
        say("Lines cut from the end leave no trace. Keep the head elsewhere, and pass it as --head next time.")
    return 0


@audit.command()
@click.argument("name", metavar="[SESSION_OR_RUN]", required=False)
@agent_options
@click.option("--tenant", default="", metavar="NAME", help="The tenant (organisation) to work in.")
def metrics(options: AgentOptions, name: str | None, tenant: str) -> None:
    """Show tokens, cost, latency, cache hits and time in each plugin. Default: the latest run's session."""
    import anyio

    from seamline_audit._metrics import Metrics

    agent = options.journal_agent()

    async def read() -> tuple[Metrics, str | None]:
        async with agent:
            journal = await agent.journal()
            session_id, run_id = await _find(journal, tenant, name)
            return await Metrics.read(journal, session_id, run_id=run_id, tenant=tenant), run_id

    found, run_id = anyio.run(read)
    if options.as_json:
        print_json({**asdict(found), "run_id": run_id, "cache_hit_rate": found.cache_hit_rate})
    else:
        rows = [*([("run", run_id)] if run_id else []), *_rows(found)]
        width = max(len(label) for label, _ in rows)
        write("\n".join(f"{label:<{width}}  {value}" for label, value in rows))


async def _find(journal: Journal, tenant: str, name: str | None) -> tuple[str, str | None]:
    from seamline import ConfigError

    if not name:
        for run in await journal.runs(tenant, limit=1):
            while run.parent_run_id and (parent := await journal.find_run(tenant, run.parent_run_id)):
                run = parent
            return run.session_id, None
        raise ConfigError("This journal has no runs. Check the tenant, and name the agent with -f.")
    runs = await journal.runs(tenant, prefix=name)
    known: dict[str, tuple[str, str | None]] = {run.run_id: (run.session_id, run.run_id) for run in runs}
    known |= {found.session_id: (found.session_id, None) for found in await journal.sessions(tenant, prefix=name)}
    if name in known or len(known) == 1:
        return known.get(name) or known.popitem()[1]
    if known:
        raise ConfigError(f"'{name}' is the start of several ids: {', '.join(list(known)[:10])}. Give more of it.")
    raise ConfigError(f"There is no session or run '{name}'. `kernel runs list` shows them.")


def _rows(found: Metrics) -> list[tuple[str, str]]:
    def spread(latency: Latency) -> str:
        return "{count}, taking {total:g} s: median {median:g}, p95 {p95:g}, max {max:g}".format(**vars(latency))

    usage, rate = found.usage, found.cache_hit_rate
    return [
        ("session", found.session_id),
        ("runs", f"{found.runs}, with {found.turns} turns in {found.seconds:g} s"),
        ("tokens", f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"),
        ("cache hit rate", "unknown" if rate is None else f"{rate:.1%}"),
        ("cost", "unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"),
        ("model calls", spread(found.model_latency)),
        *((f"tool {name}", spread(latency)) for name, latency in found.tool_latency.items()),
        ("tool errors", f"{found.tool_errors}, of which {found.denials} denied"),
        *((f"plugin {name}", f"{seconds * 1000:,.2f} ms") for name, seconds in found.plugin_seconds.items()),
    ]
