"""A verdict on one call, with what a person needs to see in order to answer it."""

from collections.abc import Callable

from seamline import Ask, Deny, Run, ToolCall, ToolError
from seamline_workspace._approvals import fingerprint, question_noted
from seamline_workspace._grants import Grant, grants_for, is_granted, offer_of
from seamline_workspace._knowledge import ignorance
from seamline_workspace._names import show
from seamline_workspace._policy import Policy, Reach, Verdict
from seamline_workspace._root import Root
from seamline_workspace._tools import ACCESS
from seamline_workspace._withholding import Withholder
from seamline_workspace._writing import Original


class Unfit(Deny):
    """A write that the rules would ask about, but that cannot be made to the file as it is."""


def judge(
    run: Run,
    call: ToolCall,
    policy: Policy,
    withhold: Withholder,
    *,
    start: Root,
    reach: Reach,
    scope: str,
    held: Callable[[], list[Grant]],
) -> tuple[Verdict, str | None]:
    """The verdict, and the fingerprint of a file that it asks about. `start` is the root of the call's own tool.

    `held` gives the grants in force, and `scope` is how long a new one would last. In a replay no file is read.
    """
    verdict = None
    if call.name == "shell":
        command = call.arguments["command"]
        offer = "" if scope == "never" else offer_of(grants_for(command, start), scope)
        verdict = policy.on_command(command, start, reach, offer=offer)
        if isinstance(verdict, Ask) and verdict.offer and is_granted(command, start, held()):
            verdict = None
        return verdict, None
    if call.name == "shell_send":
        return policy.on_command(call.arguments["text"], start, reach, fed=True), None
    if call.name not in ACCESS:
        return None, None
    try:
        place = start.locate(call.arguments["path"])
        verdict = policy.on_file(ACCESS[call.name], place)
        if not isinstance(verdict, Ask) or run.replaying:
            return verdict, None
        detail = show(str(place.target))
        if ACCESS[call.name] != "write":
            return verdict.replace(detail=detail), fingerprint(place)
        original = Original.of(start.reaching(place.target), place)
        try:
            detail = original.diff(original.changed(call.arguments, withhold)[0], withhold)
        except ToolError:
            if not policy.on_file("read", place):
                raise  # nobody is asked about an edit that cannot be made, unless why it fails is itself a secret
        # What a child has read is in its own state, so its own workspace checks that.
        if call.name == "write_file" and run.owner is run and question_noted(run, call.id) != original.fingerprint:
            unknown = ignorance(run, original)
            if unknown:
                raise unknown
        return verdict.replace(detail=detail), original.fingerprint
    except ToolError as error:
        return (Unfit if verdict else Deny)(str(error)), None
