"""The kernel's own commands."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from seamline._config.files import read_text
from seamline._seams.discovery import installed
from seamline._values.errors import BrokenPlugin, ConfigError, explain
from seamline.cli._attachments import attachment, attachment_bytes
from seamline.cli._options import AgentOptions, agent_options
from seamline.cli._output import print_json, say, write
from seamline.cli._prompt import read_prompt
from seamline.cli._results import WRONG_USAGE
from seamline.cli._sessions import folder_metadata, last_session
from seamline.cli._trust import set_trust, trusted_folders
from seamline.cli._user import user_name

if TYPE_CHECKING:
    from seamline import Agent, Image, Stream

# A schema has at least one of these. A file with none is more likely an example of the answer.
_SCHEMA_KEYWORDS = {"type", "properties", "$ref", "allOf", "anyOf", "oneOf", "enum", "const"}


@click.command(context_settings={"allow_extra_args": True})
@click.argument("prompt", required=False)
@agent_options
@click.option("--session", "session_id", metavar="ID", help="Start this session, or continue it.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Continue this folder's last session.")
@click.option("--run-id", metavar="ID", help="The run's id. If that run has finished, print its result.")
@click.option("--tenant", metavar="NAME", help="The tenant (organisation) to work in.")
@click.option("--user", metavar="NAME", help="The user who owns the session. Their memories are used.")
@click.option("--max-turns", type=click.IntRange(1), metavar="N", help="Stop after this many model replies.")
@click.option(
    "--attachment", "files", metavar="PATH", multiple=True, help="Attach text, a PDF, an image or audio. Repeatable."
)
@click.option("--image", "images", metavar="FILE", multiple=True, help="Attach an image. Repeatable.")
@click.option("--events", is_flag=True, help="Print each event as a line of JSON, in place of the answer.")
@click.option("--schema", metavar="FILE", help="A JSON Schema that the answer must fit.")
@click.option(
    "--on-paused",
    type=click.Choice(["raise", "queue", "deny"]),
    help="If the session is paused: fail (raise, the default), send the prompt after that run (queue), "
    "or refuse its questions and cancel it (deny).",
)
def run(
    options: AgentOptions,
    prompt: str | None,
    latest: bool,
    files: tuple[str, ...],
    images: tuple[str, ...],
    events: bool,
    schema: str | None,
    **given: Any,
) -> int:
    """Run an agent on PROMPT. Piped input is added after it, or is the whole prompt if PROMPT is - or missing.

    Exit status: 0 completed, 1 failed, 2 wrong usage or configuration, 3 paused, 4 stopped, 130 cancelled.
    """
    extra_arguments = click.get_current_context().args
    if extra_arguments not in ([], ["-"]):  # a dash after the prompt only says what happens anyway
        raise click.UsageError("Give one prompt, in quotes. Name an agent file with -f.")
    if latest and given["session_id"] is not None:
        raise click.UsageError("Give --session or --continue, not both.")
    if events and options.as_json:
        raise click.UsageError("Give --events or --json, not both. The last event includes what --json prints.")
    if schema:
        options._recipe.output_type = _read_schema(schema)
    agent = options.agent()
    if latest:
        given["session_id"] = _session_to_continue(options, agent, given["tenant"] or "", given["user"])
    attachments = [attachment(attachment_bytes(path), Path(path).name) for path in files]
    attachments += [_read_image(path) for path in images]
    text = read_prompt(prompt)
    if prompt is None and not text:
        raise click.UsageError("Give a prompt, in quotes, or pipe one in.")

    def start(approver: Any) -> Stream[Any]:
        return agent.stream(
            [text, *attachments], approver=approver, by=user_name(), metadata=folder_metadata(), **given
        )

    return options.follow(agent, start, tenant=given["tenant"], events=events)


def _read_schema(path: str) -> dict[str, Any]:
    import jsonschema

    try:
        schema = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(schema, dict) or _SCHEMA_KEYWORDS.isdisjoint(schema):
        raise ConfigError(f'{path} is not a JSON Schema. Write one such as {{"type": "object", "properties": ...}}.')
    # A run tolerates a flawed schema, as a server's may be. Here a misspelt type would let any answer pass.
    dialect: Any = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        dialect.check_schema(schema, format_checker=None)  # which would refuse patterns that Python's `re` lacks
    except jsonschema.SchemaError as error:
        raise ConfigError(f"{path} is not a valid JSON Schema. Fix {error.json_path}: {error.message}.") from None
    return schema


def _read_image(path: str) -> Image:
    from seamline._values.messages import Image

    data = attachment_bytes(path)
    try:
        return Image.from_bytes(data)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _session_to_continue(options: AgentOptions, agent: Agent[Any], tenant: str, user: str | None) -> str:
    import anyio

    async def find() -> str | None:
        async with options.journal_agent() as store:  # which starts none of the agent's servers
            return await last_session(await store.journal(), tenant, user)

    if not agent.wiring.filling("journal"):
        raise ConfigError("This agent keeps no sessions, so there is none to continue. Add -p sqlite to keep them.")
    found = anyio.run(find)
    if found is None:
        raise ConfigError("This folder has no session to continue. Leave out -c, or name one with --session.")
    return found


@click.command()
@agent_options
@click.option("--connect", is_flag=True, help="Open the plugins' connections, to list what their servers offer.")
@click.option("--prompt", "view", flag_value="prompt", help="Print the first request, part by part.")
@click.option("--mermaid", "view", flag_value="mermaid", help="Print the loop and its plugins as a Mermaid diagram.")
@click.option("--diff", "other", metavar="FILE", help="Compare with another agent file. The flags apply to both.")
def describe(options: AgentOptions, connect: bool, view: str | None, other: str | None) -> int:
    """Show an agent's plugins, options and tools. This calls no model."""
    from dataclasses import replace

    from seamline.cli import _description as views

    if other and view:
        raise click.UsageError(f"Give --diff or --{view}, not both.")
    description, broken = _describe_what_works(options, connect)
    for plugin in description["plugins"]:
        if plugin["name"] in broken:
            plugin.update(status="broken", error=broken[plugin["name"]])
            say(f"Error: {plugin['error']}")
        elif plugin["status"] == "broken":  # but this agent does not use it
            say(f"Warning: {plugin['error']}")

    if other:
        other_recipe = replace(options._recipe, file=options._absolute(other), preset=None)
        other_description = other_recipe.build().describe(connect=connect)
        description = {"differences": views.compare(description, other_description)}
    elif view == "mermaid":
        description["mermaid"] = views.mermaid(description)

    if options.as_json:
        print_json({**description, "error": "\n".join(broken.values()) or None})
    elif other:
        write("\n".join(description["differences"]) or "The agents are the same.")
    elif view == "mermaid":
        write(description["mermaid"])
    elif view == "prompt":
        views.show(views.prompt(description))
    else:
        views.show(views.overview(description))
    return WRONG_USAGE if broken else 0


def _describe_what_works(options: AgentOptions, connect: bool) -> tuple[dict[str, Any], dict[str, str]]:
    """The agent without its broken plugins, and their errors by name. A listing is most needed when one is broken."""
    broken: dict[str, str] = {}
    while True:
        try:
            return options.agent().describe(connect=connect), broken
        except BrokenPlugin as error:
            if error.plugin in broken or error.plugin not in installed("plugins"):
                raise
            broken[error.plugin] = explain(error)
            options._recipe.options[error.plugin] = {"enabled": False}


@click.command()
@click.argument("prefix", required=False)
@agent_options
@click.option("--warm", is_flag=True, help="Instead of listing, load the agent's model if it is a local one.")
def models(options: AgentOptions, prefix: str | None, warm: bool) -> None:
    """List the models that the provider PREFIX offers. The default is the agent's provider."""
    import anyio

    from seamline.cli._models import list_models, model_table

    options.model = prefix or options.model
    found = anyio.run(list_models, options.agent(), warm)
    if options.as_json:
        print_json({"models": found})
    elif warm:
        say(f"{found[0]['name']} is ready.")
    else:
        write(model_table(found))


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--remove", is_flag=True, help="Stop trusting the folder.")
@click.option("--list", "listing", is_flag=True, help="List the trusted folders, and change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the trusted folders as one JSON object.")
def trust(folder: Path, remove: bool, listing: bool, as_json: bool) -> None:
    """Trust a folder, so that commands use its agent.toml and .env."""
    if not listing:
        _change_trust(folder, remove)
    if as_json:
        print_json({"trusted": trusted_folders()})
    elif listing:
        write("\n".join(trusted_folders()))


def _change_trust(folder: Path, remove: bool) -> None:
    if remove:
        set_trust(folder, False)
        say(f"{folder.resolve()} is not trusted.")
    elif folder.is_dir():
        set_trust(folder, True)
        say(f"{folder.resolve()} is now trusted.")
    else:
        raise ConfigError(f"There is no folder {folder}.")
