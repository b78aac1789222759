"""The formations in which members work one after another."""

from __future__ import annotations

from typing import Any

from seamline_subagents._attachments import with_attachments
from seamline_subagents._teams._members import Contribution
from seamline_subagents._teams._work import Work, quoted


async def chain(work: Work, *, pipeline: bool) -> Any:
    """Each member gets the task and all earlier work or, in a pipeline, the last answer alone."""
    given: list[Contribution] = []
    answers: list[Contribution] = []
    for index, (name, member) in enumerate(work.members.items()):
        if not pipeline:
            prompt = work.briefing(quoted("The team's work so far:", given))
        elif answers:
            text = answers[-1].text
            prompt = with_attachments(text if text.strip() else "(The last stage gave no text.)", work.task)
        else:
            prompt = work.briefing()
        final = index == len(work.members) - 1
        latest = await work.ask(name, prompt, (index, 0), after=len(answers), final=final, foreground=True)
        given.append(latest)
        # Without such a member, half-done work would pass for the team's answer.
        is_required = member.required if "required" in member.model_fields_set else pipeline or final
        if latest.status == "completed":
            answers.append(latest)
        elif is_required:
            work.give_up("a required member gave no answer", [latest] if answers else given)
    if not answers:
        work.give_up("no member gave an answer", given)
    if work.run.agent.output_type not in (None, str) and answers[-1] is not given[-1]:
        work.give_up("its last member must give the typed output", given[-1:])
    return answers[-1].output
