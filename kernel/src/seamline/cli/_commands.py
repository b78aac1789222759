"""The kernel's own commands."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import click

from seamline._values.errors import BrokenPlugin, ConfigError, explain
from seamline.cli._options import AgentOptions, agent_options, user_name
from seamline.cli._output import print_json, say, write

MAX_PROMPT_BYTES = 20_000_000


@click.command(context_settings={"allow_extra_args": True})
@click.argument("prompt")
@agent_options
@click.option("--session", "session_id", metavar="ID", help="Start this session, or go on with it.")
@click.option("--run-id", metavar="ID", help="Name the run. Repeating a finished one prints its result.")
@click.option("--tenant", metavar="NAME", help="The tenant whose sessions these are.")
@click.option("--max-turns", type=click.IntRange(1), metavar="N", help="Stop after this many replies.")
@click.option("--image", "images", metavar="FILE", multiple=True, help="Send an image with the prompt. Repeatable.")
@click.option("--schema", metavar="FILE", help="A JSON Schema that the answer must fit.")
@click.option(
    "--on-paused",
    type=click.Choice(["raise", "queue", "deny"]),
    help="If the session is waiting for answers: raise an error (the default), queue the prompt, or deny them.",
)
def run(options: AgentOptions, prompt: str, images: tuple[str, ...], schema: str | None, **given: Any) -> int:
    """Run an agent on PROMPT, or with - on standard input.

    Exit status: 0 completed, 1 failed, 2 wrong usage or configuration, 3 paused, 4 stopped, 130 cancelled.
    """
    if click.get_current_context().args:
        raise click.UsageError("Give one prompt, in quotes. Name an agent file with -f.")
    options._recipe.output_type = _read_schema(Path(schema)) if schema else None
    agent = options.agent()
    if prompt == "-":
        if len(data := sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1)) > MAX_PROMPT_BYTES:
            raise ConfigError(f"The prompt is larger than {MAX_PROMPT_BYTES:,} bytes. Have a tool read it in parts.")
        prompt = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")
    parts = [prompt, *map(_read_image, images)]
    return options.follow(
        agent, lambda approver: agent.stream(parts, approver=approver, by=user_name(), **given), tenant=given["tenant"]
    )


def _read_schema(path: Path) -> dict[str, Any]:
    from seamline._config.files import read_text

    try:
        schema = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(schema, dict) or not schema.keys() & {"type", "properties", "$ref", "anyOf", "oneOf", "enum"}:
        raise ConfigError(f'{path} is not a JSON Schema. Write one such as {{"type": "object", "properties": ...}}.')
    return schema


def _read_image(path: str) -> Any:
    from seamline._values.messages import MAX_IMAGE_BYTES, Image

    try:
        with open(path, "rb") as file:
            return Image.from_bytes(file.read(MAX_IMAGE_BYTES + 1))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


@click.command()
@agent_options
@click.option("--connect", is_flag=True, help="Open the plugins' connections, to list what their servers offer.")
@click.option("--prompt", "view", flag_value="prompt", help="Print the first request, part by part.")
@click.option("--mermaid", "view", flag_value="mermaid", help="Draw the loop with the plugins on it.")
@click.option("--diff", "other", metavar="FILE", help="Print how another agent file differs, under the same flags.")
def describe(options: AgentOptions, connect: bool, view: str | None, other: str | None) -> int:
    """Show what an agent is made of. This calls no model."""
    from dataclasses import replace

    from seamline._seams.discovery import installed
    from seamline.cli import _description as views

    if other and view:
        raise click.UsageError(f"Give --diff or --{view}, not both.")
    broken: dict[str, str] = {}
    while True:  # a listing is most needed when something is broken, so describe the rest
        try:
            description = options.agent().describe(connect=connect)
            break
        except BrokenPlugin as error:
            if error.plugin in broken or error.plugin not in installed("plugins"):
                raise
            broken[error.plugin] = explain(error)
            options._recipe.options[error.plugin] = {"enabled": False}
    for plugin in description["plugins"]:
        if plugin["name"] in broken:
            plugin.update(status="broken", error=broken[plugin["name"]])
        if plugin["status"] == "broken":
            say(f"{'Error' if plugin['name'] in broken else 'Warning'}: {plugin['error']}")
    if other:
        rival = replace(options._recipe, file=str(Path(other).expanduser().resolve()), preset=None).build()
        description = {"differences": views.compare(description, rival.describe(connect=connect))}
    if options.as_json:
        drawing = {"mermaid": views.mermaid(description)} if view == "mermaid" else {}
        print_json({**description, **drawing, "error": "\n".join(broken.values()) or None})
    elif other:
        write("\n".join(description["differences"]) or "The agents are the same.")
    elif view == "mermaid":
        write(views.mermaid(description))
    else:
        views.show(views.prompt(description) if view else views.overview(description))
    return 2 if broken else 0


@click.command()
@click.argument("prefix", required=False)
@agent_options
@click.option("--warm", is_flag=True, help="Load the agent's model, if it is a local one, and list nothing.")
def models(options: AgentOptions, prefix: str | None, warm: bool) -> None:
    """List the models of PREFIX, or of the agent's provider."""
    import anyio

    from seamline.cli._models import render, survey

    options._recipe.model = prefix or options.model
    found = anyio.run(survey, options.agent(), warm)
    if options.as_json:
        print_json(found)
    elif warm:
        say(f"{found['models'][0]['name']} is ready.")
    else:
        write(render(found["models"]))


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--remove", is_flag=True, help="Stop trusting the folder.")
@click.option("--list", "listing", is_flag=True, help="List the trusted folders, and change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the trusted folders as one JSON object.")
def trust(folder: Path, remove: bool, listing: bool, as_json: bool) -> None:
    """Let a folder's agent.toml and .env be used there."""
    from seamline.cli._trust import set_trust, trusted_folders

    if not listing:
        if not remove and not folder.is_dir():
            raise ConfigError(f"There is no folder {folder}.")
        set_trust(folder, not remove)
        say(f"{folder.resolve()} is {'not' if remove else 'now'} trusted.")
    if as_json:
        print_json({"trusted": trusted_folders()})
    elif listing:
        write("\n".join(trusted_folders()))
