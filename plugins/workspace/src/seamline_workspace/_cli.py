"""`kernel grants`."""

from pathlib import Path

import click

from seamline import ConfigError
from seamline.cli import print_json, say, write
from seamline_workspace._grant_files import Kept, all_kept
from seamline_workspace._grants import grants_for
from seamline_workspace._root import Root

_root_option = click.option(
    "--root",
    default=".",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="The workspace's folder. Default: the current one.",
)


@click.group(invoke_without_command=True)
@click.pass_context
def grants(context: click.Context) -> None:
    """Show and change the commands that need no approval in a project. For a session's, use /grants in a chat."""
    if context.invoked_subcommand is None:
        context.invoke(list_grants)


@grants.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print them as one JSON object.")
def list_grants(as_json: bool) -> None:
    """List the commands that each project always allows. "..." stands for any further arguments."""
    found = all_kept()
    if as_json:
        print_json({"grants": [{"tenant": kept.tenant, "user": kept.user, **vars(kept.grant)} for kept in found]})
        return
    if not found:
        say('No project has a grant. To add one: kernel grants add "pytest"')
    last_heading = None
    for kept in found:
        heading = " · ".join(filter(None, [kept.grant.root, kept.tenant, kept.user]))
        if heading != last_heading:
            write(heading)
        last_heading = heading
        write("  " + str(kept.grant).replace("\n", "\n    "))


@grants.command()
@click.argument("command")
@_root_option
@click.option("--tenant", default="", metavar="NAME", help="Allow it for this tenant's runs.")
@click.option("--user", default="", metavar="NAME", help="Allow it for this user's runs.")
def add(command: str, root: Path, tenant: str, user: str) -> None:
    """Allow COMMAND in this project, as an answer of "always" would."""
    if not root.is_dir():
        raise ConfigError(f"There is no folder {root}.")
    wanted = grants_for(command, Root(root))
    if not wanted or not command.strip():
        raise ConfigError("The command is empty, or too long for a grant. Put a long one in a script.")
    for grant in wanted:
        Kept(tenant, user, grant).store()
        say(f"Allowed in {root}: {grant}")


@grants.command()
@click.argument("command", required=False)
@_root_option
@click.option("--all", "everything", is_flag=True, help="Revoke all of this project's grants.")
def remove(command: str | None, root: Path, everything: bool) -> None:
    """Stop always allowing COMMAND in this project, for every user."""
    if everything == (command is not None):
        raise click.UsageError("Give a command as `kernel grants` lists it, or --all.")
    here = [kept for kept in all_kept() if kept.grant.root == str(root)]
    chosen = [kept for kept in here if everything or command in (kept.grant.text, str(kept.grant))]
    if not chosen:
        raise ConfigError(f"{root} has no such grant. `kernel grants` lists them.")
    for kept in chosen:
        kept.remove()
        say(f"Revoked: {kept.grant}")
