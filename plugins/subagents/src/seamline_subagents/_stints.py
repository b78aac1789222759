"""Who had the conversation when, so that an agent which gets it again can be given what it has missed.

Each speaker keeps its messages in a session of its own. A *stint* is the stretch of them from one change of hands to
the next. Each has a key of its own in the session's state, so that a change of hands stores only itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from seamline import Message, Run

FIRST_AGENT = ""


class Stints:
    """The stints of one session. `run` is the first agent's."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._state = run.session_state

    @property
    def _count(self) -> int:
        return int(self._state.get("stints", 0))

    def _stint(self, number: int) -> dict[str, Any]:
        stint: dict[str, Any] = self._state[f"stint {number}"]
        return stint

    async def _messages(self, speaker: str) -> Sequence[Message]:
        if speaker == FIRST_AGENT:
            return self._run.messages
        return (await self._run.child_session(speaker)).messages

    async def latest(self) -> str:
        """Who spoke last. A holder that never got what it was handed, as after a crash and a cancel, does not count."""
        while self._count:
            stint = self._stint(self._count)
            if len(await self._messages(stint["speaker"])) >= stint["start"]:
                return str(stint["speaker"])
            del self._state[f"stint {self._count}"]
            self._state["stints"] -= 1
        return FIRST_AGENT

    async def begin(self, speaker: str, start: int, *, prompted: bool = False) -> None:
        """Note that the speaker's messages from this position on are its own part of the conversation.

        If it is `prompted`, the first of them only hands it the conversation, and is nothing that others have missed.
        """
        previous = await self.latest()
        if previous == speaker:
            if self._count and len(await self._messages(speaker)) == self._stint(self._count)["start"]:
                self._stint(self._count).update(start=start, prompted=prompted)  # it has said nothing yet
            return
        if self._count:
            self._stint(self._count)["end"] = len(await self._messages(previous))
        self._state["stints"] = self._count + 1
        self._state[f"stint {self._count}"] = {"speaker": speaker, "start": start, "prompted": prompted}

    async def missed_by(self, speaker: str) -> list[Message]:
        """The others' messages since this speaker's last stint."""
        await self.latest()
        missed: list[Message] = []
        for number in range(self._count, 0, -1):
            stint = self._stint(number)
            if stint["speaker"] == speaker:
                break
            start = stint["start"] + stint["prompted"]
            end = None if number == self._count else stint["end"]
            missed[:0] = whole_turns((await self._messages(stint["speaker"]))[start:end])
        return missed


def whole_turns(messages: Sequence[Message]) -> list[Message]:
    """The messages, less a last reply whose calls do not all have their results."""
    for results, message in enumerate(reversed(messages)):
        if message.role != "tool":
            if len(message.calls) > results:
                return list(messages[: -results - 1])
            break
    return list(messages)
