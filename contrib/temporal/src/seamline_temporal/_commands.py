"""`kernel worker` and `kernel submit`."""

from __future__ import annotations

import base64
import json
import os
import signal
import sys
from typing import TYPE_CHECKING, Any

import click

from seamline.cli import (
    AgentOptions,
    agent_options,
    print_json,
    read_prompt,
    report,
    result_json,
    say,
    user_name,
    write,
)

if TYPE_CHECKING:
    from seamline import RunResult
    from seamline.events import Event

MAX_IMAGE_BYTES = 20_000_000


@click.command()
@agent_options
@click.option("--max-runs", type=click.IntRange(1), metavar="N", help="Short for --set temporal.max_runs=N.")
@click.option("--allow-changed", is_flag=True, help="Also take runs that were submitted with a different agent.")
def worker(options: AgentOptions, max_runs: int | None, allow_changed: bool) -> None:
    """Execute the runs that `kernel submit` queues for an agent.

    On SIGTERM or Ctrl-C, running tools get the agent's shutdown_grace, and other workers resume the runs.
    A second signal ends the process at once.
    """
    import anyio

    from seamline_temporal._options import options_of
    from seamline_temporal._worker import Worker

    if max_runs:
        options.sets = [*options.sets, f"temporal.max_runs={max_runs}"]
    agent = options.agent()
    served, settings = Worker(agent, allow_changed=allow_changed), options_of(agent)

    def ready() -> None:
        say(f"Serving task queue '{served.task_queue}' at {settings.address}, {settings.max_runs} runs at most.")

    async def obey_signals(*, task_status: anyio.abc.TaskStatus[None]) -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            task_status.started()
            await anext(signals)
            say("Draining.")
            served.drain()
            os._exit(128 + await anext(signals))

    async def serve() -> None:
        async with anyio.create_task_group() as tasks:
            if sys.platform != "win32":
                await tasks.start(obey_signals)
            await served.serve(ready)
            tasks.cancel_scope.cancel()

    anyio.run(serve)
    if options.as_json:
        print_json({"status": "drained", "task_queue": served.task_queue, "error": None})


@click.command()
@click.argument("prompt", required=False)
@agent_options
@click.option("--session", "session_id", metavar="ID", help="Start this session, or continue it.")
@click.option("--run-id", metavar="ID", help="The run's id. Repeating it does not start a second run.")
@click.option("--tenant", metavar="NAME", default="", help="The tenant (organisation) to work in.")
@click.option("--user", metavar="NAME", help="The user whose session this is.")
@click.option("--max-turns", type=click.IntRange(1), metavar="N", help="Stop after this many model replies.")
@click.option("--image", "images", type=click.File("rb"), multiple=True, help="Send an image too. Repeatable.")
@click.option(
    "--attachment", "paths", metavar="PATH", multiple=True, help="Send a file too, such as a PDF. Repeatable."
)
@click.option("--detach", is_flag=True, help="Print the run's id and leave, without following it.")
@click.option("--attach", metavar="RUN", help="Follow a run that was submitted earlier, in place of PROMPT.")
@click.option(
    "--on-busy",
    type=click.Choice(["raise", "wait"]),
    default="raise",
    help="If the session has a run in progress: refuse (the default), or wait for it to end.",
)
@click.option(
    "--on-paused",
    type=click.Choice(["raise", "queue", "deny"]),
    default="raise",
    help="If the session is waiting for answers: refuse (the default), queue the prompt, or deny them.",
)
def submit(
    options: AgentOptions,
    prompt: str | None,
    images: tuple[Any, ...],
    paths: tuple[str, ...],
    detach: bool,
    attach: str | None,
    **given: Any,
) -> int:
    """Have a worker run an agent on PROMPT, and follow the run. Piped input joins PROMPT, as for `kernel run`.

    Ctrl-C leaves the run going. Exit status: as for `kernel run`, and 0 with --detach once the run is queued.
    """
    import anyio

    from seamline import File, Image
    from seamline.events import Finished
    from seamline_temporal._client import Client

    attachments: list[Image | File] = [Image.from_bytes(file.read(MAX_IMAGE_BYTES + 1)) for file in images]
    for path in paths:
        file = File.from_path(path)
        is_image = file.media_type in ("image/png", "image/jpeg", "image/gif", "image/webp")
        attachments.append(Image.from_bytes(base64.b64decode(file.data)) if is_image else file)
    if attach is None:
        prompt = read_prompt(prompt)
    if bool(prompt or attachments) == (attach is not None):
        raise click.UsageError("Give a PROMPT to start a run, or --attach RUN to follow one.")
    if attach is not None and (detach or given["session_id"] or given["run_id"] or given["max_turns"]):
        raise click.UsageError("--attach only follows a run, so leave out the flags that describe a new one.")
    client = Client(options.agent())
    parts: list[str | Image | File] = [prompt or "", *attachments]
    known = {"run_id": attach or given["run_id"], "session_id": given["session_id"]}

    async def follow() -> RunResult[object]:
        async with client:
            if attach is None:
                run = await client.submit(parts, by=user_name(), **given)
            else:
                run = await client.attach(attach, tenant=given["tenant"], user=given["user"])
            known.update(run_id=run.run_id, session_id=run.session_id)
            if detach:
                return await run.inspect()
            say(f"Following run {run.run_id} on task queue '{run.task_queue}'. Ctrl-C leaves it going.")
            async for event in run.events():
                if line := _progress(event):
                    say(line)
            assert isinstance(event, Finished)
            return event.result

    try:
        result = anyio.run(follow)
    except KeyboardInterrupt:
        say(note := "Stopped following. A run that was stored continues: `kernel cancel` ends it.")
        if options.as_json:
            print_json({"status": "running", **known, "error": note})
        return 130
    if not detach:
        return report(result, as_json=options.as_json, flags=options.flags(given["tenant"]))
    if options.as_json:
        print_json(result_json(result))
    else:
        write(result.run_id)
    return 0


def _progress(event: Event) -> str | None:
    from seamline import events

    who = "".join(f"{name} > " for name in event.path)
    match event:
        case events.ToolStarted():
            line = f"> {who}{event.name} {json.dumps(event.arguments, ensure_ascii=False)}"
        case events.ToolFinished(result=result) if result.is_error:
            line = f"! {who}{result.name}: {result.text}"
        case events.Notice():
            return str(event.data["text"])
        case _:
            return None
    return " ".join(line[:200].splitlines())
