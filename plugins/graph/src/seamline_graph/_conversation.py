"""What agent nodes get of the run's conversation: attachments, earlier messages, steering and instructions."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from contextlib import suppress

from seamline import File, Image, Message, Run, UnknownOutcome


class Conversation:
    """A workflow's session, around the input of its run."""

    def __init__(self, run: Run, message: Message) -> None:
        self._run = run
        self.message = message
        self.attachments = [part for part in message.parts if isinstance(part, Image | File)]

    def position_in(self, messages: Sequence[Message]) -> int:
        """That of the input."""
        return next(index for index in reversed(range(len(messages))) if messages[index] == self.message)

    def earlier(self, most: bool | int) -> list[Message]:
        """The messages before the input: all, or as many of the last `most` as begin with a user's."""
        end = self.position_in(self._run.view)
        if most is True:
            return list(self._run.view[:end])
        messages = list(self._run.view[max(0, end - most) : end])
        while messages and messages[0].role != "user":
            del messages[0]
        return messages

    async def steering(self, *, follow_ups: bool = False) -> list[Message]:
        """All that was said to the run after its input, once it has passed the guardrails."""
        await self._run.accept_steering(follow_ups=follow_ups)
        return list(self._run.view[self.position_in(self._run.view) + 1 :])

    async def unread(self) -> list[Message]:
        """The steering that no agent node has been given."""
        steering = await self.steering(follow_ups=True)
        return steering[self._run.state.get("steered", 0) :]


def is_node(run: Run) -> bool:
    """Whether an inherited hook's run does the workflow's work, as a node's own sub-agent does not."""
    if run.id == run.owner.id:
        return False
    parent = run.parent
    while parent and parent.id != run.owner.id:
        if not parent.agent.wiring.with_role("loop"):
            return False
        parent = parent.parent
    return True


async def pass_on_steering(run: Run, moment: str, *, follow_ups: bool) -> None:
    """Give a node's run the workflow's steering that it has not had."""
    workflow = run.owner
    steering = await Conversation(workflow, await workflow.accept_input()).steering(follow_ups=follow_ups)
    given = run.state.get("steered", workflow.state.get("steered before", 0))
    if len(steering) == given:
        return

    async def arrived() -> int:
        return len(steering)

    # A step, since a replay has all the steering from the start, and must pass it on when the record did.
    with suppress(UnknownOutcome):
        count = await run.step(f"steering {moment}", arrived, replay="idempotent")
        for message in steering[given:count]:
            run.steer(message)
        run.state["steered"] = max(given, count)
        workflow.state["steered"] = max(count, workflow.state.get("steered", 0))


async def instructions_of(workflow: Run) -> str:
    texts = []
    for part in workflow.agent.instructions:
        text = part
        if callable(part):
            text = part(workflow) if inspect.signature(part).parameters else part()  # type: ignore[call-arg]
        texts.append(await text if inspect.isawaitable(text) else text)
    return "\n\n".join(str(text) for text in texts if text)
