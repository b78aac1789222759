"""What the plugin adds to the front ends: its modes, and the list of its grants."""

from functools import partial

from seamline import Plugin, Run
from seamline_frontend import Action, Handle, Modes, Panel, Row, Rows

_MEANINGS = {
    "default": "Asks about each tool that does more than read.",
    "accept_edits": "Lets tools read and write, and asks about the rest.",
    "plan": "Denies each tool that does more than read.",
    "bypass": "Asks and denies only by its rules.",
}


def modes(current: str) -> Modes:
    return Modes("mode", current, _MEANINGS)


def grants_panel(plugin: Plugin) -> Panel:
    async def revoke(key: str, chat: Handle) -> str:
        async def drop(run: Run) -> str:
            return f"Revoked: {run.session_state.pop(key, '')}"

        return str(await chat.act(drop, plugin=plugin, title="/permissions"))

    async def read(chat: Handle, phrase: str) -> Rows:
        """List the calls that this session allows always."""
        granted = await chat.session_state(plugin) if chat.session_id else {}
        rows = [Row(key, offer, actions=[Action("revoke", partial(revoke, key))]) for key, offer in granted.items()]
        return Rows(rows, empty='No call has been allowed with "always".')

    return Panel("permissions", "Permissions", read)
