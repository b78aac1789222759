"""The check of `transform_input` and `transform_call`, with the inputs and calls that authors forget."""

from __future__ import annotations

from seamline import Call, Image, Plugin, hooks_of
from seamline.testing import call
from seamline_devkit._check.report import Report, told
from seamline_devkit._check.stage import TOOL, Stage

_IMAGE = Image.from_bytes(b"\x89PNG\r\n\x1a\n")
_KEEP_PARTS = "A message may have several texts and images, or no text. Give a list with each of `message.parts`."
_ANY_CALL = (
    "It gets every call before validation, so look at `call.name` first, and expect arguments that are missing or of "
    "the wrong type. Return all the arguments, as in `{**call.arguments, 'key': value}`, or None."
)


async def check_rewriting(report: Report, stage: Stage, plugin: Plugin) -> None:
    seams = {hook.seam for hook in hooks_of(plugin)}
    if "transform_input" in seams:
        await _check_inputs(report, stage)
    if "transform_call" in seams:
        await _check_calls(report, stage)


def report_failed_call(report: Report, problem: str) -> None:
    """For a `transform_call` hook that raised, in any trial. It will again on other calls, so once is enough."""
    if not any(finding.remedy == _ANY_CALL for finding in report.findings):
        report.add("rewriting", problem, _ANY_CALL)


async def _check_inputs(report: Report, stage: Stage) -> None:
    for prompt in (["Please look at apples.", _IMAGE, "And at pears."], [_IMAGE]):
        result = await stage.play("apples", prompt=prompt)
        requests = stage.turns(result.session_id)
        if result.exception:
            report.add("rewriting", f"A message with an image fails the run: {told(result.exception)}", _KEEP_PARTS)
            return
        if requests and not any(_IMAGE in message.parts for message in requests[0].messages):
            report.add("rewriting", "transform_input drops the images of a message.", _KEEP_PARTS)
            return


async def _check_calls(report: Report, stage: Stage) -> None:
    sound = call(TOOL, note="apples", ask=False)
    faulty = [call(TOOL), call(TOOL, note=7, ask=None), call("no_such_tool"), Call.parse(TOOL, '{"note": "app')]
    result = await stage.play("apples", script=[sound, faulty, "Done."])
    results = [message.result for message in result.messages if message.result]
    if result.exception:
        report.add("rewriting", f"A model's faulty call fails the run: {told(result.exception)}", _ANY_CALL)
    elif results and results[0].outcome == "invalid":
        problem = f"transform_call spoils a sound call to another plugin's tool: {results[0].text}"
        report.add("rewriting", problem, _ANY_CALL)
