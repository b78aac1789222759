"""Running a script so that it can be run again.

Nothing of the interpreter is stored. After a pause or a crash the script starts from its first line, and takes the same
path, because all that reaches it from outside is recorded under a key: results, the time and the random seed.

Calls go in rounds. The script runs until all its tasks wait, the calls that they wait for are made, and the results are
handed back together. So the order in which calls finish cannot change the path either.
"""

from __future__ import annotations

import hashlib
import json
import random
import secrets
import time
from collections.abc import Container, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

import anyio
import pydantic_monty as monty

from seamline import Call, Run, ToolResult, suggest
from seamline_codemode._functions import Function
from seamline_codemode._interpreter import AWAIT_CALL, MAKE_CALL, SCRIPT_FILE, Interpreter, describe_error
from seamline_codemode._limits import MAX_ARGUMENT_CHARS, MAX_RANDOM_BYTES, Aborted, Limits
from seamline_codemode._report import Report, ScriptCall

_EXCEPTIONS = {"denied": PermissionError, "invalid": ValueError, "timeout": TimeoutError}


class Script:
    """One attempt at one script."""

    def __init__(self, run: Run, code: str, functions: Mapping[str, Function], limits: Limits) -> None:
        self._run = run
        self._code = code
        self._functions = functions
        self._limits = limits
        self._interpreter = Interpreter(limits)
        self._report = Report()
        # What the next round is to do, by Monty's number for each future.
        self._awaited: dict[int, ScriptCall] = {}
        self._sleeps: dict[int, float] = {}
        self._round = 0
        self._slept = 0.0
        self._waiting_line: int | None = None
        self._now: float | None = None
        self._random: random.Random | None = None

    async def run(self) -> ToolResult:
        interpreter, report = self._interpreter, self._report
        try:
            async with interpreter.opened(self._functions):
                await self._run_to_end()
        except Aborted as reason:
            report.error = str(reason)
        except monty.MontyError as error:
            report.error = describe_error(error, self._code, self._waiting_line)
        report.calls_reached = self._run.state.pop(self._progress_key, 0)
        return report.result(interpreter.printed, interpreter.printed_chars)

    @property
    def _progress_key(self) -> str:
        return f"calls of {self._run.call_id}"

    async def _run_to_end(self) -> None:
        interpreter = self._interpreter
        request = await interpreter.start(self._code)
        while not isinstance(request, monty.MontyComplete):
            if isinstance(request, monty.FutureSnapshot):
                self._note_line(request.position)
                results = await self._do_round(request.pending_call_ids)
                if self._report.final:
                    return
                request = await interpreter.advance(partial(request.resume, results))
            elif isinstance(request, monty.FunctionSnapshot):
                answer = await self._answer(request)
                resume = request.resume_not_handled if answer is None else partial(request.resume, answer)
                request = await interpreter.advance(resume)
            else:  # a name that the script has not defined
                request = await interpreter.advance(request.resume)
        await interpreter.advance(partial(interpreter.print_value, request))

    def _note_line(self, position: monty.SourceRange) -> None:
        self._waiting_line = None
        if position.filename == SCRIPT_FILE:
            self._waiting_line = self._code.encode()[: position.start].count(b"\n") + 1

    async def _answer(self, request: monty.FunctionSnapshot) -> monty.ExternalResult | None:
        """The answer to a function that Monty does not have itself. With None, Monty refuses it."""
        name = request.function_name
        if request.is_os_function:
            return await self._answer_system(request)
        try:
            if name == MAKE_CALL:
                return {"return_value": self._make_call(*request.args)}
            if name == AWAIT_CALL:
                self._awaited[request.call_id] = self._report.calls[request.args[0]]
                return {"future": ...}
        except (TypeError, ValueError, LookupError) as error:
            return {"exception": error}
        return {"exception": NameError(f"name '{name}' is not defined. {suggest(name, self._functions)}")}

    def _make_call(self, name: str, as_json: str) -> int:
        """Note a call that the script has written but not yet awaited, and give its number."""
        calls = self._report.calls
        if len(calls) >= self._limits.max_calls:
            raise Aborted(f"A script may make {self._limits.max_calls:,} calls. Do the rest in another script.")
        if len(as_json) > MAX_ARGUMENT_CHARS:
            raise ValueError(f"{name}: the arguments are over {MAX_ARGUMENT_CHARS:,} characters. Send less at a time.")
        function = self._functions[name]
        try:
            positional, keywords = json.loads(as_json)
        except RecursionError:
            raise ValueError(f"{name}: the arguments are nested too deeply.") from None
        parsed = Call.parse(function.spec.name, function.arguments(positional, keywords))
        if parsed.error:
            raise ValueError(f"{name}: {parsed.error}")
        calls.append(ScriptCall(len(calls) + 1, function, parsed.arguments))
        return len(calls) - 1

    async def _do_round(self, pending: Container[int]) -> dict[int, monty.ExternalSettledResult]:
        """Make the calls that the script waits for, and then sleep as long as it has asked to."""
        # A future that is no longer pending belongs to a task that was cancelled.
        awaited = {future: call for future, call in self._awaited.items() if future in pending}
        sleeps = {future: seconds for future, seconds in self._sleeps.items() if future in pending}
        self._awaited.clear()
        self._sleeps.clear()
        if awaited:
            await self._call_tools(list(awaited.values()))
        await self._end_round(max(sleeps.values(), default=0))
        answers = {future: await self._hand_back(call) for future, call in awaited.items()}
        for future in sleeps:
            answers[future] = {"return_value": None}
        return answers

    async def _call_tools(self, calls: list[ScriptCall]) -> None:
        wanted = {str(call.number): (call.function.spec.name, call.arguments) for call in calls}
        await self._check_path(wanted)
        # A later attempt may run out of time before it gets this far, and must then say that more was done.
        reached = len(self._report.started()) + len(calls)
        self._run.state[self._progress_key] = max(reached, self._run.state.get(self._progress_key, 0))
        results = await self._run.call_tools(wanted)
        for call, result in zip(calls, results, strict=True):
            call.result = result
        for call in calls:
            # This must not be an exception: a loop that retries on any error would repeat the effect.
            if call.is_in_doubt:
                raise Aborted(f"{call.function.name} may or may not have taken effect. Check before you call it again.")

    async def _check_path(self, wanted: object) -> None:
        """Other tools, options or another Monty may lead the script elsewhere, where the recorded results are wrong."""
        digest = hashlib.sha256(json.dumps(wanted).encode()).hexdigest()[:16]
        recorded = await self._run.step(f"round {self._round}", lambda: digest, replay="idempotent", pure=True)
        if recorded != digest:
            raise Aborted("The script was resumed, and would have made other calls than before, so it was ended.")

    async def _hand_back(self, call: ScriptCall) -> monty.ExternalSettledResult:
        assert call.result
        text = await self._report.take_text(call.result)
        if not call.result.is_error:
            return {"return_value": text}
        exception = _EXCEPTIONS.get(call.result.outcome, RuntimeError)
        return {"exception": exception(f"{call.function.name}: {text}")}

    async def _end_round(self, seconds: float) -> None:
        self._round += 1
        self._now = None
        if seconds > 0:
            self._slept += seconds
            if self._slept > self._limits.max_sleep:
                raise Aborted(f"A script may sleep for {self._limits.max_sleep:g} s in all.")
            await self._run.step(f"sleep {self._round}", partial(anyio.sleep, seconds), replay="idempotent")

    async def _answer_system(self, request: monty.FunctionSnapshot) -> monty.ExternalResult | None:
        """Give the time, random bytes and sleep. Files, variables and other modules are left unanswered."""
        match request.function_name, request.args:
            case "time.time", _:
                return {"return_value": await self._read_clock()}
            case "date.today", _:
                return {"return_value": datetime.fromtimestamp(await self._read_clock(), UTC).date()}
            case "datetime.now", (None,):
                return {"return_value": datetime.fromtimestamp(await self._read_clock(), UTC).replace(tzinfo=None)}
            case "datetime.now", (zone,):
                return {"return_value": datetime.fromtimestamp(await self._read_clock(), zone)}
            case "os.urandom", (size,) if size <= MAX_RANDOM_BYTES:
                if self._random is None:
                    self._random = random.Random(await self._run.step("seed", secrets.token_hex, replay="idempotent"))
                return {"return_value": self._random.randbytes(size)}
            case "time.sleep", (seconds,):
                await self._end_round(seconds)
                return {"return_value": None}
            case "asyncio.sleep", (seconds,):
                self._sleeps[request.call_id] = seconds
                return {"future": ...}
        return None

    async def _read_clock(self) -> Any:
        """The clock stands still within a round, so that a loop which reads it costs one record."""
        if self._now is None:
            self._now = await self._run.step(f"clock {self._round}", time.time, replay="idempotent")
        return self._now
