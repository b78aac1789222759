"""A verdict on one call, with what a person needs to see in order to answer it."""

from seamline import Ask, Deny, ToolCall, ToolError
from seamline_workspace._approvals import fingerprint
from seamline_workspace._names import show
from seamline_workspace._policy import Policy, Verdict
from seamline_workspace._root import Root
from seamline_workspace._tools import ACCESS
from seamline_workspace._writing import Original


class Unfit(Deny):
    """A write that the rules would ask about, but that cannot be made to the file as it is."""


def judge(policy: Policy, call: ToolCall, start: Root, confined: bool, look: bool) -> tuple[Verdict, str | None]:
    """The verdict, and the fingerprint of a file that it asks about. `start` is the root of the call's own tool.

    Without `look`, as in a replay, no file is read.
    """
    verdict = None
    if call.name == "shell":
        return policy.on_command(call.arguments["command"], start, confined), None
    if call.name == "shell_send":
        return policy.on_command(call.arguments["text"], start, confined, fed=True), None
    if call.name not in ACCESS:
        return None, None
    try:
        place = start.locate(call.arguments["path"])
        if not isinstance(verdict := policy.on_file(ACCESS[call.name], place), Ask) or not look:
            return verdict, None
        detail = show(str(place.target))
        if ACCESS[call.name] != "write":
            return verdict.replace(detail=detail), fingerprint(place)
        original = Original.of(start.reaching(place.target), place)
        try:
            detail = original.diff(original.changed(call.arguments)[0])
        except ToolError:
            if not policy.on_file("read", place):
                raise  # nobody is asked about an edit that cannot be made, unless why it fails is itself a secret
        return verdict.replace(detail=detail), original.fingerprint
    except ToolError as error:
        return (Unfit if verdict else Deny)(str(error)), None
