"""The commands of the front ends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from seamline import ConfigError
from seamline_checkpoints._history import History
from seamline_checkpoints._plans import Plan
from seamline_frontend import Content, Diff, Handle, Move

_KEEP, _OVERWRITE, _CANCEL = "keep those files", "overwrite them", "cancel"


@dataclass(frozen=True)
class Commands:
    history: Callable[..., History]

    def by_usage(self) -> dict[str, Callable[[Handle, str], Any]]:
        return {"undo [turn]": self.undo, "redo": self.redo, "diff [turn|all]": self.diff}

    async def undo(self, chat: Handle, words: str) -> str:
        """Put back the files that the last run changed, or only its last turn."""
        turn = _word(words, "undo", "turn") == "turn"
        plan = await self._of(chat).plan_undo(turn=turn)
        if plan is None:
            return "This session has no changes to undo."
        return await self._carry_out(chat, plan)

    async def redo(self, chat: Handle, words: str) -> str:
        """Reverse the last /undo."""
        plan = await self._of(chat).plan_redo()
        if plan is None:
            return "This session has no undo to reverse."
        return await self._carry_out(chat, plan)

    async def diff(self, chat: Handle, words: str) -> Content:
        """Show what the last run changed in the files, or its last turn, or all runs."""
        word = _word(words, "diff", "turn", "all")
        text = await self._of(chat).diff(turn=word == "turn", whole_session=word == "all")
        return Diff(text) if text else "This session has no changes to show."

    async def offer_after_rewind(self, chat: Handle, move: Move) -> None:
        plan = await self._of(chat).plan_rewind(move.dropped_runs)
        if plan is None or not (plan.reverts or plan.left or plan.warnings):
            return
        chat.show(str(plan))
        if not plan.reverts:
            return
        if await chat.confirm("Put the files back as they were then?"):
            chat.show(await self._carry_out(chat, plan, is_shown=True))
        else:
            chat.show("The files stay as they are. /undo puts them back, one run at a time.")

    async def _carry_out(self, chat: Handle, plan: Plan, is_shown: bool = False) -> str:
        answer: str | None = _KEEP
        if plan.conflicts:
            if not is_shown:
                chat.show(str(plan))
            answer = await chat.ask("What about the files that may hold your edits?", (_KEEP, _OVERWRITE, _CANCEL))
        if answer not in (_KEEP, _OVERWRITE):
            return "No file was changed."
        outcome = await self._of(chat).apply(plan, overwrite=answer == _OVERWRITE)
        if plan.kind == "undo" and (outcome.restored or outcome.removed):
            return f"{outcome}\n/redo reverses this."
        return str(outcome)

    def _of(self, chat: Handle) -> History:
        return self.history(chat.agent, chat.session_id, tenant=chat.tenant, user=None if chat.staff else chat.owner)


def _word(words: str, command: str, *allowed: str) -> str:
    word = words.strip()
    if word and word not in allowed:
        forms = " or ".join(f"/{command} {each}" for each in allowed)
        raise ConfigError(f"/{command} does not take {word!r:.80}. Type /{command} alone, or {forms}.")
    return word
