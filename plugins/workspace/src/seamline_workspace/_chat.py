"""What the workspace adds to the front ends: /shell, /grants, its modes, and its rules on attached files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from anyio import to_thread

from seamline import ConfigError, Deny, Plugin, Run
from seamline_frontend import Action, Handle, Modes, Panel, Row, Rows
from seamline_workspace._grant_files import Kept, project_grants
from seamline_workspace._grants import Grant, session_grants, set_session_grants
from seamline_workspace._pdfs import is_pdf
from seamline_workspace._policy import Policy
from seamline_workspace._root import Root
from seamline_workspace._secrets import is_secret
from seamline_workspace._text import Decoded
from seamline_workspace._withholding import MARK, Withholder, own_secrets

_MEANINGS = {
    "readonly": "Only reads files.",
    "ask": "Asks before each edit and command.",
    "coding": "Edits freely, and asks before an unconfined command.",
    "trusted": "Edits and runs commands without asking.",
}


def modes(current: str) -> Modes:
    return Modes("mode", current, _MEANINGS)


async def shell_command(plugin: Plugin, mode: str, chat: Handle, command: str) -> str | None:
    """Run a command through the gates, and show the model its output."""
    if not chat.staff:
        raise ConfigError("Only staff can run a command themselves. Ask the agent.")
    if mode == "readonly":
        raise ConfigError("The workspace is read-only, and runs no commands. To allow them: /mode coding")
    if not command:
        raise ConfigError("Give the command to run, as in: /shell git status")

    async def execute(run: Run) -> str | None:
        result = await run.call_tool("command", "shell", {"command": command})
        if result.outcome in ("denied", "invalid", "not_run"):
            return None  # the front end has shown why
        run.add_message(f"The user ran this command:\n{command}\n\nIts output:\n{result.text}")
        return result.text

    output: str | None = await chat.act(execute, plugin=plugin, title=f"/shell {command}")
    return output


async def checked_attachment(chat: Handle, policy: Policy, path: Path, data: bytes) -> bytes:
    """As read_file would give it. The user has named the file, so it may be outside the root."""
    place = policy.root.locate(str(path))
    verdict = policy.on_content(place)
    if isinstance(verdict, Deny):
        raise ConfigError(f"Not sent: {verdict.reason}")
    if verdict and not await chat.confirm(f"{verdict.reason} Attach it?"):
        raise ConfigError(f"Not sent: {verdict.reason}")
    decoded = Decoded.of(data)
    # Text in another encoding is left to be refused. Masking would put U+FFFD for its letters, without a word.
    if decoded is None or decoded.is_foreign or is_pdf(data) or is_secret(place):
        return data
    marks = dict.fromkeys(own_secrets([chat.agent]), MARK)
    for hook in chat.agent.wiring.hooks("secret_values"):
        if "run" not in hook.info.parameters:
            marks.update(await hook.call({}) or {})
    return (await to_thread.run_sync(Withholder(marks), decoded.shown)).encode()


def grants_panel(plugin: Plugin, root_of: Callable[[Handle], Root]) -> Panel:
    async def read(chat: Handle, phrase: str) -> Rows:
        """List the commands that run without a question."""
        state = await chat.session_state(plugin) if chat.session_id else {}
        rows = []
        for grant in session_grants(state):
            actions = [Action("revoke", partial(_drop_from_session, plugin, grant))]
            if chat.may_approve:
                actions.append(Action("keep", partial(_keep, plugin, grant), label="Keep for the project"))
            rows.append(Row(f"session {grant!r}", str(grant), status="for this session", actions=actions))
        for grant in await to_thread.run_sync(project_grants, chat.tenant, chat.owner, root_of(chat).path):
            actions = [Action("revoke", partial(_drop_from_project, grant))]
            rows.append(Row(f"project {grant!r}", str(grant), status="for this project", actions=actions))
        return Rows(rows, empty='No command has been allowed with "always".')

    return Panel("grants", "Grants", read)


async def _drop_from_session(plugin: Plugin, grant: Grant, chat: Handle) -> str:
    async def drop(run: Run) -> None:
        others = [each for each in session_grants(run.session_state) if each != grant]
        set_session_grants(run.session_state, others)

    await chat.act(drop, plugin=plugin, title="/grants")
    return f"Revoked: {grant}"


async def _keep(plugin: Plugin, grant: Grant, chat: Handle) -> str:
    await _drop_from_session(plugin, grant, chat)  # or taking it back from the project would leave it in force
    await to_thread.run_sync(Kept(chat.tenant, chat.owner, grant).store)
    return f"Allowed for this project: {grant}"


def _drop_from_project(grant: Grant, chat: Handle) -> str:
    Kept(chat.tenant, chat.owner, grant).remove()
    return f"Revoked: {grant}"
