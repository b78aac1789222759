"""The seam through which a plugin tells an editor what its tools do to files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

from seamline import Agent, Call, Plugin, ToolSpec, hookspec
from seamline_frontend import Frontend, Prompts


class EditorSeams(Protocol):
    """Mark the hook `optional`. It runs outside any run."""

    @hookspec("collect")
    def editor_card(self, agent: Agent[Any], call: Call, tool: ToolSpec, upcoming: bool) -> Mapping[str, Any] | None:
        """Return details for the card that an editor shows for a tool call, or None to pass.

        The first plugin that returns some wins. Each key is optional: `kind` (one of the protocol's, such as "search"),
        an absolute `path`, a `line` in that file, and `old_text` and `new_text` for a diff. A diff is shown with the
        approval, beside the exact arguments, and again after the call succeeds.

        If `upcoming` is true, the call has not run yet: the file is unchanged, and the arguments may be invalid. The
        call may be a child run's. If the hook raises, that is logged, and a plain card is shown.
        """


class Editor(Plugin):
    """Declare the seam of editors, which `kernel acp` calls without this being enabled."""

    seams: ClassVar[type | None] = EditorSeams


def host_of(agent: Agent[Any], cwd: str) -> Agent[Any]:
    """A clone that declares the seams. It never runs, so the policy that runs record is the agent's own."""
    declared = agent.wiring.seams
    missing: list[Plugin] = [
        plugin() for seam, plugin in [("editor_card", Editor), ("chat_commands", Frontend)] if seam not in declared
    ]
    if not agent.wiring.with_role("prompts"):  # the editor's folder need not be the agent's
        missing.append(Prompts(paths=(Path(cwd, ".agents/prompts"),)))
    return agent.with_plugins(*missing)
