"""`kernel serve`."""

from __future__ import annotations

import os
import secrets
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from seamline.cli import AgentOptions, agent_options, print_json, say, write

if TYPE_CHECKING:
    from seamline import Agent


@click.command()
@click.argument("sources", metavar="[AGENT]...", nargs=-1)
@agent_options
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="Default: 8000. 0 picks a free port."
)
@click.option(
    "--allow-host",
    "hosts",
    metavar="NAME",
    multiple=True,
    help="Also accept this Host header, as from a proxy. Repeatable.",
)
@click.option("--max-runs", type=click.IntRange(1), metavar="N", help="The most runs at once. Default: 256.")
@click.option("--max-streams", type=click.IntRange(1), metavar="N", help="The most open streams. Default: 1000.")
@click.option(
    "--max-body-bytes", type=click.IntRange(1), metavar="N", help="The largest request body. Default: 30000000."
)
@click.option(
    "--drain-seconds",
    type=click.FloatRange(0),
    metavar="N",
    help="How long runs get to finish after SIGTERM. Default: 10.",
)
@click.option(
    "--max-resumes", type=click.IntRange(0), metavar="N", help="How often to resume a run after restarts. Default: 3."
)
@click.option("--schedules/--no-schedules", default=True, help="Start the agents' scheduled runs. Default: yes.")
def serve(options: AgentOptions, sources: tuple[str, ...], port: int, hosts: tuple[str, ...], **given: Any) -> int:
    """Serve agents on 127.0.0.1, with a page and an HTTP API.

    Each AGENT is an agent file or MODULE:ATTR. With none, it is the agent that `kernel run` would use. The bearer
    token is SEAMLINE_WEB_TOKEN, or else a random one that is printed in a link.
    """
    from seamline_web._app import WebApp
    from seamline_web._guard import LOOPBACK
    from seamline_web._server import listen, run

    loaded = [_load(options, source) for source in sources]
    if options.file or options.preset or not sources:
        loaded.insert(0, (options.agent(), options))
    agents = [agent for agent, _ in loaded]
    chosen = os.environ.get("SEAMLINE_WEB_TOKEN")
    token = chosen or secrets.token_urlsafe(32)
    app = WebApp(agents, token=token, hosts=[*LOOPBACK, *hosts], **{k: v for k, v in given.items() if v is not None})
    app._flags.update((agent.name, flags) for agent, flags in loaded if flags)
    with listen(port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        link = url if chosen else f"{url}#token={quote(token)}"

        async def announce() -> None:
            from seamline.journal import MemoryJournal

            for agent in agents:
                if isinstance(await agent.journal(), MemoryJournal):
                    say(f"The sessions of '{agent.name}' end with the server. To keep them, enable the plugin sqlite.")
            names = [agent.name for agent in agents]
            say(
                f"Serving {', '.join(names)}{', with the token in SEAMLINE_WEB_TOKEN' if chosen else ''}. Ctrl-C stops."
            )
            if options.as_json:
                print_json({"url": url, "link": link, "token": None if chosen else token, "agents": names})
            else:
                write(link)

        run(app, listener, announce)
    return 0


def _load(options: AgentOptions, source: str) -> tuple[Agent[Any], AgentOptions | None]:
    from seamline import Agent, ConfigError

    if ":" not in source or source.endswith(".toml") or os.path.isfile(source):
        flags = (options.profile, options.model, options.plugins, options.sets, options.env_file)
        own = AgentOptions(source, None, *flags, options.as_json, options.debug)
        return own.agent(), own
    if options.profile or options.model or options.plugins or options.sets or options.env_file:
        raise ConfigError(f"-m, -p, --set, --profile and --env-file apply to agent files. Change {source} in its code.")
    return Agent.load(source), None
