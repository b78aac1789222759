"""One run of a team: asking members, and keeping what they give."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from seamline import Agent, ConfigError, Message, Run, RunResult, SeamlineError, Text
from seamline.journal import fold
from seamline_subagents._teams._members import Contribution, Member

DEFAULT_TURNS = inspect.signature(Agent).parameters["max_turns"].default
Place = tuple[int, int]
"""Where a contribution stands: its round, and its position among those asked in that round."""


class Work:
    """A resume starts from the top, and finds what members gave in the run's state.

    Each contribution has a key of its own there, so that a commit stores only the new ones.
    """

    def __init__(self, run: Run, members: Mapping[str, Member], task: Message) -> None:
        self.run, self.members, self.task = run, members, task
        # Stored, since steering may follow the task by the time of a resume, and may have the same words.
        self._task_position: int = run.state.setdefault("task position", len(run.view) - 1)
        self.history = run.view[: self._task_position]
        self.passes = 0
        """How often a parallel team has begun again, since the user added something."""
        self._added: list[Message] = []  # all that they added for those passes
        self._last_word: dict[str, tuple[Contribution, int]] = {}  # by member, with how much of that it had had
        self._errors: dict[str, BaseException | None] = {}

    def in_this_pass(self, key: str) -> str:
        return f"{key}, pass {self.passes + 1}" if self.passes else key

    async def begin_again_if_steered(self) -> bool:
        """Members that work side by side take no steering, so they are asked again once it has come."""
        run = self.run
        await run.accept_steering(follow_ups=True)
        added = run.view[self._task_position + 1 :]
        if len(added) == len(self._added):
            return False
        # A step, so that a resume or a replay divides the messages among the passes as the first attempt did.
        count = await run.step(self.in_this_pass("steering"), partial(len, added), replay="idempotent")
        self._added = list(added[:count])
        self.passes += 1
        return True

    def instructed(self, agent: Agent[Any], name: str, text: str, *, final: bool, **changes: Any) -> Agent[Any]:
        """The agent, told the team's instructions, its own and `text`. A `final` one gives the team's output type."""
        team = self.run.agent
        if final and team.output_type is not None:
            changes["output_type"] = team.output_type
        if agent.max_turns == DEFAULT_TURNS:  # the kernel does the same, but not for a supervisor's children
            changes["max_turns"] = team.max_turns
        return agent.clone(name=name, instructions=(*team.instructions, *agent.instructions, text), **changes)

    def briefing(self, *sections: str) -> Message:
        """The task, the steering and follow-ups that earlier members took, and more text."""
        added = [f"The user added: {text}" for texts in self.run.state.get("added", {}).values() for text in texts]
        more = [part for message in self._added for part in (Text("\n\nThe user added: "), *message.parts)]
        more += [Text(f"\n\n{text}") for text in (*added, *sections) if text]
        return Message("user", (*self.task.parts, *more), "team") if more else self.task

    async def conclude(self, agent: Agent[Any], prompt: Message) -> Any:
        """The output of a supervisor or a merger, without which the team has none."""
        key = self.in_this_pass(agent.name)
        result = await self._child(self.run, agent.name, key, agent, prompt, self.history, foreground=True)
        if result.status != "completed":
            self._give_up(f"its {agent.name} gave no answer", {agent.name: (result.status, _cause(result))})
        return result.output

    async def ask(
        self,
        name: str,
        prompt: Message,
        place: Place,
        *,
        after: int = 0,
        note: str = "",
        final: bool = False,
        foreground: bool = False,
        call: Run | None = None,
    ) -> Contribution:
        """A member's contribution, also if it failed. `call` is a supervisor's, and `after` counts the answers it gets.

        A failure stands, unless the team gave up on it. Then the member goes on where it was or, if there are now more
        answers for it to work on, in a new run that starts with the old one's conversation.
        """
        member, history = self.members[name], self.history
        slot = self.in_this_pass(f"gave {call.call_id if call else name}")
        if self.passes and name in self._last_word:  # it goes on from its answer, and so knows what it has done
            last, heard = self._last_word[name]
            history = fold(await self.run.entries(last.run_id)).view[:]
            prompt = Message("user", tuple(part for message in self._added[heard:] for part in message.parts), "team")
        if kept := self.run.state.get(slot):
            earlier = Contribution.model_validate(kept["given"])
            if earlier.status == "completed" or f"member {name}" not in self.run.state.get("stuck", ()):
                return self._noted(earlier)
            if kept["after"] != after:
                history = fold(await self.run.entries(earlier.run_id)).messages[:]
        seat = f"You are '{name}' in the team '{self.run.agent.name}'.", member.introduction(), note
        agent = self.instructed(member.agent, name, "\n".join(filter(None, seat)), final=final)
        who, key = f"member {name}", self.in_this_pass(f"member {name} {after}")
        result = await self._child(call or self.run, who, key, agent, prompt, history, foreground)
        completed = result.status == "completed"
        given = Contribution(
            member=name,
            role=member.role,
            status=result.status,
            output=result.output if completed else None,
            error=None if completed else _cause(result),
            run_id=result.run_id,
            usage=result.usage,
        )
        stored = given.model_dump(mode="json", by_alias=True)
        given = Contribution.model_validate(stored)  # as a resume will find it
        self.run.state[slot] = {"place": list(place), "after": after, "given": stored}
        self.run.emit("contribution", {**stored, "text": f"{name}: {given.text}"})
        return self._noted(given)

    def _noted(self, given: Contribution) -> Contribution:
        if given.status == "completed":
            self._last_word[given.member] = given, len(self._added)
        return given

    def contributions(self, before_round: float = float("inf")) -> list[Contribution]:
        kept = [value for key, value in self.run.state.items() if key.startswith("gave ")]
        kept.sort(key=lambda item: item["place"])
        return [Contribution.model_validate(item["given"]) for item in kept if item["place"][0] < before_round]

    def insist(self, given: Iterable[Contribution]) -> None:
        """Give up if a required member is among those that gave no answer."""
        if missing := [c for c in given if c.status != "completed" and self.members[c.member].required]:
            self.give_up("a required member gave no answer", missing)

    def give_up(self, why: str, given: Iterable[Contribution]) -> NoReturn:
        """Fail, or stop if these members all stopped. Resuming the team resumes them."""
        self._give_up(why, {f"member {c.member}": (c.status, c.error or "its answer is empty") for c in given})

    def _give_up(self, why: str, endings: Mapping[str, tuple[str, str]]) -> NoReturn:
        self.run.state["stuck"] = sorted({*self.run.state.get("stuck", ()), *endings})
        by_ending: dict[tuple[str, str], list[str]] = {}
        for who, ending in endings.items():
            by_ending.setdefault(ending, []).append(who.removeprefix("member "))
        causes = [f"{', '.join(names)} {status}: {cause.rstrip('.')}." for (status, cause), names in by_ending.items()]
        text = " ".join([f"Team '{self.run.agent.name}' cannot continue, since {why}.", *causes])
        if all(status == "stopped" for status, _ in endings.values()):
            self.run.stop(text)
        errors = [self._errors.get(who) for who in endings]
        raise (ConfigError if all(isinstance(e, ConfigError) for e in errors) else SeamlineError)(text) from errors[0]

    async def _child(
        self,
        parent: Run,
        who: str,
        key: str,
        agent: Agent[Any],
        prompt: Message,
        history: Sequence[Message],
        foreground: bool,
    ) -> RunResult[Any]:
        state = self.run.state
        child = await parent.spawn(
            key, agent, prompt, history=history, foreground=foreground, resume=True, max_turns=self.run.max_turns
        )
        result = await child.wait()
        self._errors[who] = result.exception
        if who in state.get("stuck", ()):
            state["stuck"].remove(who)
        if foreground and (added := [m.text for m in result.messages[len(history) + 1 :] if m.author == "user"]):
            state.setdefault("added", {})[key] = added
        return result


def _cause(result: RunResult[Any]) -> str:
    return result.error or result.stop_reason or f"it was {result.status}"


def quoted(title: str, given: Sequence[Contribution]) -> str:
    """Contributions for a model to read. None can close its own tag, and so speak as another member."""
    blocks = [
        f'<contribution member="{c.member}">\n{c.text.replace("</contribution", "&lt;/contribution")}\n</contribution>'
        for c in given
    ]
    return "\n".join([title, *blocks]) if given else ""
