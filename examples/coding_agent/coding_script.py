"""A scripted stand-in for a model. Whatever it is asked, it mends the sample project, and finishes too soon once."""

from seamline import Call, Plugin, Provider, Request, hookimpl
from seamline.testing import ScriptedModel, call

MIDDLE = "    return ordered[middle]\n"
BOTH_MIDDLES = "    return (ordered[middle] + ordered[~middle]) / 2\n"
STEPS = [
    call("read_file", path="averages.py"),
    call("shell", command="python -B -m unittest"),
    call("edit_file", path="averages.py", old="list(values)", new="sorted(values)"),
    "[scripted model] The values were not sorted. They are now.",
    call("edit_file", path="averages.py", old=MIDDLE, new=BOTH_MIDDLES),
    "[scripted model] median now sorts its values, and takes the mean of the middle two of an even number.",
]


def reply(request: Request) -> str | Call:
    start = max(index for index, message in enumerate(request.messages) if message.author == "user")
    done = sum(message.role == "assistant" for message in request.messages[start:])
    if done >= len(STEPS) or (done == 1 and "ordered = list(values)" not in request.messages[-1].text):
        return "[scripted model] I can only mend a fresh copy of the sample. Set SEAMLINE_MODEL for other work."
    return STEPS[done]


class Scripted(Plugin):
    """Serve the model `scripted`."""

    @hookimpl
    def models(self) -> dict[str, Provider]:
        return {"scripted": ScriptedModel(reply)}
