"""Which turns stay, and the steps by which the others shrink, cheapest first. Sizes are in units."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from seamline import Message
from seamline_compaction import _cuts as cuts
from seamline_compaction import _size as size
from seamline_compaction._view import SUMMARY_FRAME, Turn, View, total

_LONGEST_SUMMARY = 4000


@dataclass(frozen=True)
class Limits:
    """For the messages alone: when to act, what to cut them to, and what counts as one large message."""

    trigger: int
    target: int
    large: int

    @property
    def summary(self) -> int:
        return max(min(self.target // 4, _LONGEST_SUMMARY), 40)


class Ladder:
    def __init__(
        self, view: View, limits: Limits, session: Sequence[Message], task: Message, protect: Collection[str]
    ) -> None:
        self._view, self._limits, self._session, self._protect = view, limits, session, protect
        self._protected: set[str] = set()
        self.old: list[Turn] = []
        self.steps: list[str] = []
        asked = [turn for turn in view.turns if turn.messages[0].role == "user"]
        current = [turn for turn in asked if turn.messages[0] == task][-1:]
        latest = [turn for turn in asked if turn.messages[0].author == "user"][-1:]
        self.tasks = list(dict.fromkeys(current + latest))
        self._opening = [turn for turn in asked if turn.messages[0].author == "user"][:1]
        for turn in self.tasks:
            turn.pinned = True

    @property
    def done(self) -> bool:
        return self._view.size <= self._limits.target

    def choose(self, keep_turns: int) -> None:
        """Share out the room: the task, the session's first message, unread turns, protected results, recent turns."""
        view, limits = self._view, self._limits
        for turn in self._opening:
            if not turn.pinned:
                self._set_aside([turn], limits.large)
                turn.pinned = True
        taken = view.kept_size + limits.summary + SUMMARY_FRAME + total(turn for turn in view.turns if turn.pinned)
        last_reply = max((i for i, turn in enumerate(view.turns) if turn.messages[0].role == "assistant"), default=0)
        unread = [turn for turn in view.turns[last_reply:] if not turn.pinned]
        room = max((limits.trigger - taken) * 4 // 5, limits.large)
        if total(unread) > room:
            messages = [message for turn in unread for message in turn.messages]
            calls = size.of_messages(message for message in messages if message.calls)
            sizes = [size.of_message(message) for message in messages if not message.calls]
            self._set_aside(unread, min(size.fair_share(sizes, room - calls - 10 * len(sizes)), limits.large))
        # Unread turns that are still too long hold enormous calls, and are summarised like old ones.
        recent = set(unread if total(unread) <= max(room, limits.trigger - taken) else unread[1:])
        taken += total(recent)
        earlier = [turn for turn in reversed(view.turns[:last_reply]) if not turn.pinned]
        for turn in earlier:
            if ids := {m.result.call_id for m in turn.messages if m.result and m.result.name in self._protect}:
                lean = [m if m.result and m.result.call_id in ids else cuts.cleared(m) for m in turn.messages]
                if taken + (cost := size.of_messages(lean)) <= limits.trigger * 0.9:
                    self._protected |= ids
                    turn.pinned, taken = True, taken + cost
        spare = min(limits.target - taken, limits.target // 2)
        for turn in earlier[: keep_turns - 1]:
            if (spare := spare - turn.size) < 0:
                break
            recent.add(turn)
        self.old = [turn for turn in view.turns if turn not in recent and turn not in self.tasks]

    def _is_protected(self, message: Message) -> bool:
        return message.result is not None and message.result.call_id in self._protected

    def _set_aside(self, turns: Sequence[Turn], units: int) -> None:
        before = total(turns)
        for turn in turns:
            if turn.size > units:
                turn.change(lambda m: m if self._is_protected(m) else cuts.set_aside(m, units, self._session))
        if total(turns) < before and "set aside" not in self.steps:
            self.steps.append("set aside")

    def set_aside(self) -> None:
        self._set_aside([turn for turn in self.old if turn not in self._opening], self._limits.large)

    def clear(self) -> None:
        before = total(self.old)
        for turn in self.old:
            turn.change(lambda message: message if self._is_protected(message) else cuts.cleared(message))
        if total(self.old) < before:
            self.steps.append("cleared")

    @property
    def removable(self) -> list[Turn]:
        return [turn for turn in self.old if not turn.pinned]

    @property
    def tasks_under_way(self) -> list[Turn]:
        """The tasks that some removable turn has worked on. Shown a newer one, a summariser may report it as done."""
        turns = self._view.turns
        earlier = turns[: turns.index(self.removable[-1])]
        return [turn for turn in self.tasks if turn in earlier]
