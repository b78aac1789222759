"""The check of `on_session`: every kind of change, twice, and nothing left after a deletion."""

from __future__ import annotations

from uuid import uuid4

from seamline import Plugin, PluginError, SessionChange, hooks_of
from seamline_devkit._check.report import Report, told
from seamline_devkit._check.scratch import Scratch
from seamline_devkit._check.stage import Stage

_TOLERATE = "The same change may come twice, and for a session that the plugin never saw. Succeed in both cases."
_ERASE = "When `change.kind` is 'deleted', erase all that is kept about `change.session_id` and `change.children`."


async def check_sessions(report: Report, stage: Stage, plugin: Plugin, scratch: Scratch) -> None:
    if not any(hook.seam == "on_session" for hook in hooks_of(plugin)):
        return
    word = "medlars"
    async with stage.agent as agent:
        session = (await stage.play(word)).session_id
        fork = uuid4().hex
        changes = {
            "a session's creation": SessionChange("created", "", session),
            "a fork": SessionChange("forked", "", fork, source=session),
            "a fork's deletion": SessionChange("deleted", "", fork),
            "a deletion": SessionChange("deleted", "", session),
            "the deletion of a session that it never saw": SessionChange("deleted", "another", uuid4().hex),
        }
        for label, change in changes.items():
            for again in ("", " a second time"):
                try:
                    await agent.report_session(change)
                except PluginError as error:
                    report.add("sessions", f"Hearing of {label}{again} fails: {told(error)}", _TOLERATE)
                    return
    if stage.agent.wiring.filling("journal"):
        return  # the journal's own files hold the text until `sessions` deletes it there
    for path in scratch.stamps():
        if word.encode() in path.read_bytes():
            report.add("sessions", f"After a session is deleted, its text is still in the file {path.name}.", _ERASE)
