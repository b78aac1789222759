"""The shell tools as the model sees them."""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import anyio
from anyio.abc import TaskGroup

from seamline import Run, ToolError, ToolResult
from seamline_workspace._executor import Command, Executor
from seamline_workspace._processes import Job
from seamline_workspace._syntax import scan
from seamline_workspace._withholding import Withholder

MAX_BACKGROUND = 16
_PASSED = (
    "PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "LC_*", "TZ", "TMPDIR", "VIRTUAL_ENV", "CONDA_PREFIX",
    "JAVA_HOME", "GOPATH", "GOROOT", "CARGO_HOME", "RUSTUP_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR",
)  # fmt: skip
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "FTP_PROXY", "NO_PROXY")
_PROXY_CERTIFICATES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
# Nobody is there to close an editor or a pager. A program's own variable beats its settings, and those beat EDITOR.
_EDITORS = ("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GH_EDITOR", "HGEDITOR", "JJ_EDITOR", "SVN_EDITOR")
_PAGERS = ("PAGER", "GIT_PAGER", "GH_PAGER", "AWS_PAGER", "MANPAGER")
_SET = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
    **dict.fromkeys(_EDITORS, "true"),
    **dict.fromkeys(_PAGERS, "cat"),
}
_MAX_NAMED = 50
_MAX_NAMED_BYTES = 200_000


def environment(more: Iterable[str], confined: bool) -> dict[str, str]:
    """A confined command gets no proxy of the host's: it could not reach it, and the address may hold a password."""
    patterns = [*_PASSED, *more]
    if not confined:
        patterns += [*_PROXIES, *map(str.lower, _PROXIES), *_PROXY_CERTIFICATES]
    return _SET | {name: value for name, value in os.environ.items() if any(fnmatchcase(name, p) for p in patterns)}


@dataclass
class Jobs:
    """The plugin's resource: the tasks that watch commands, and each run's background commands by their ids."""

    tasks: TaskGroup
    _by_run: dict[tuple[str, str, str], dict[int, Job]] = field(default_factory=dict)

    def of(self, run: Run) -> dict[int, Job]:
        return self._by_run.setdefault((run.tenant, run.session_id, run.id), {})

    async def stop(self, run: Run, why: str) -> None:
        """Unlike `end`, this keeps their output for a later poll."""
        for job in list(self.of(run).values()):
            job.stop(why)
            await job.finish()

    async def end(self, run: Run | None = None) -> None:
        """Those of one run, or all."""
        keys = [(run.tenant, run.session_id, run.id)] if run else list(self._by_run)
        jobs = [job for key in keys for job in self._by_run.pop(key, {}).values()]
        for job in jobs:
            job.stop()
        for job in jobs:
            await job.finish()


@dataclass
class ShellTools:
    executor: Executor
    prepare: Callable[[str, float | None], Command]
    withholder: Callable[[], Awaitable[Withholder]]
    with_notes: Callable[[Run, ToolResult, list[str]], Awaitable[ToolResult]]
    timeout: float
    max_timeout: float
    max_output: int

    async def shell(self, run: Run, command: str, timeout: float = 0, background: bool = False) -> ToolResult:
        """Run a shell command in the workspace's folder. Whatever it starts is killed when it exits.

        Args:
            command: The command. It has no terminal, and keeps no folder or variables from earlier ones.
            timeout: Seconds to allow, or 0 for the default.
            background: Return an id at once and keep it running, as for a server.
        """
        if not command.strip() or "\0" in command:
            raise ToolError("The command is empty, or has a NUL character. Give shell source as text.")
        jobs: Jobs = run.resource
        if background and sum(not job.ended.is_set() for job in jobs.of(run).values()) >= MAX_BACKGROUND:
            raise ToolError(f"{MAX_BACKGROUND} commands are running already. End one with shell_stop.")
        asked = timeout if timeout > 0 else None
        seconds = asked if background else min(asked or self.timeout, max(self.timeout, self.max_timeout))
        prepared = await anyio.to_thread.run_sync(self.prepare, command, seconds)
        job = Job(self.executor, replace(prepared, background=background), self.max_output, fed=background)
        jobs.tasks.start_soon(job.run)
        if not background:
            try:
                await job.ended.wait()
            finally:
                await job.finish()
            return await self.with_notes(run, await self._report(job), _named_by(command))
        number = run.session_state["commands"] = run.session_state.get("commands", 0) + 1
        jobs.of(run)[number] = job
        await job.started.wait()
        if job.error:
            raise job.error
        return ToolResult.of(f"Started with id {number}. Use shell_poll, shell_send and shell_stop.")

    async def shell_poll(self, run: Run, id: int, wait: float = 1) -> ToolResult:
        """Get a background command's new output, and whether it has ended.

        Args:
            id: The id that shell gave.
            wait: Seconds to wait for it to end.
        """
        job = _find(run, id)
        with anyio.move_on_after(min(wait, self.max_timeout) if wait > 0 else 0):
            await job.ended.wait()
        return await self._report(job)

    async def shell_send(self, run: Run, id: int, text: str, close: bool = False) -> str:
        """Write to a background command's input.

        Args:
            id: The id that shell gave.
            text: What to write. End a line with a newline.
            close: Close the input afterwards.
        """
        await _find(run, id).feed(text.encode(errors="replace"), close)
        return "Sent. Use shell_poll for the output."

    async def shell_stop(self, run: Run, id: int) -> ToolResult:
        """Stop a background command, and get its last output.

        Args:
            id: The id that shell gave.
        """
        await (job := _find(run, id)).finish()
        return (await self._report(job)).replace(is_error=False)

    async def _report(self, job: Job) -> ToolResult:
        # A command can print a key without what marks it as one, as `cut` does. The files that it names have both.
        withhold = await self.withholder()
        withhold = await anyio.to_thread.run_sync(withhold.with_those_in, _named_texts(job.command))
        return _result(job, withhold)


def _named_by(command: str) -> list[str]:
    """The words that may be paths."""
    script = scan(command)
    return [*script.read, *(word for words in script.suspected for word in words[1:])][:_MAX_NAMED]


def _named_texts(command: Command) -> Iterator[str]:
    for name in _named_by(command.text):
        if command.files and os.path.isfile(command.root / name):
            with suppress(ToolError):
                yield command.files.read(name, _MAX_NAMED_BYTES).decode(errors="replace")


def _find(run: Run, number: int) -> Job:
    jobs: Jobs = run.resource
    if job := jobs.of(run).get(number):
        return job
    if 0 < number <= run.session_state.get("commands", 0):
        raise ToolError(
            f"Command {number} is gone, with its output: background commands end when their run ends, pauses or is "
            "interrupted. Start it again if it is still needed."
        )
    raise ToolError(f"There is no background command {number}. Start one with shell, setting background.")


def _result(job: Job, withhold: Withholder) -> ToolResult:
    ended = job.ended.is_set()
    text, status = job.output.take(ended, withhold), job.status or 0
    if job.error and job.status is None and not job.killed:
        raise job.error
    if not ended:
        outcome = "Still running"
    else:
        outcome = job.killed or (f"Killed by signal {-status}" if status < 0 else f"Exit status {status}")
    notes = [f"{outcome}.", job.explanation, job.error and f"Afterwards, the executor failed: {job.error}"]
    lines = [text.removesuffix("\n"), f"[{' '.join(note for note in notes if isinstance(note, str) and note)}]"]
    return ToolResult.of("\n".join(filter(None, lines)), is_error=ended and bool(job.killed))
