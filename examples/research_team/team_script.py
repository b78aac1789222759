"""A scripted stand-in for every member's model. It knows one question, and its writer misquotes once."""

import re
from typing import Any

from seamline import Plugin, Provider, Request, hookimpl
from seamline.testing import ScriptedModel, call


def reply(request: Request) -> Any:
    last = request.messages[-1]
    if "Role: Research lead" in request.instructions:
        if not last.result:
            return [call("researcher", task=f"What does the library say of {topic}") for topic in ("writer", "machine")]
        return "\n".join(message.text for message in request.messages if message.result)
    if "Role: Writer" in request.instructions:
        given = "\n".join(message.text for message in request.messages if message.role == "user")
        draft = not last.text.startswith("The report is not accepted")
        quotes = dict.fromkeys(re.findall(r'^- ".*\]', given, re.M))
        report = "\n".join(["[scripted model] On SQLite and PostgreSQL, the one subject that I know:", *quotes])
        return report + '\n- "SQLite is always faster." [sqlite.md]' if draft else report
    if not last.result:  # the critic, or a researcher
        topic = "upkeep" if "Role: Critic" in request.instructions else last.text.split()[-1]
        return call("search_files", pattern=topic)
    found = re.findall(r"^(.+?):\d+:(.+)", last.text, re.M)
    return "\n".join(f'- "{line}" [{path}]' for path, line in found) or "The library is silent."


class Scripted(Plugin):
    """Serve the model `scripted`."""

    @hookimpl
    def models(self) -> dict[str, Provider]:
        return {"scripted": ScriptedModel(reply)}
