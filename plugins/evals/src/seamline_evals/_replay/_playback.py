"""The record, standing in for the world.

Whatever today's gates and wrappers say, the run goes on as it was recorded. So each call is judged against the history
that it really had, and one difference hides no other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NoReturn

import anyio

from seamline import (
    Answer,
    ModelError,
    ModelInfo,
    Paused,
    Question,
    Request,
    Response,
    Run,
    SeamlineError,
    Stopped,
    Tool,
    ToolCall,
    ToolResult,
    ToolSpec,
    UnknownOutcome,
    Usage,
)
from seamline import entries as e
from seamline.journal import Key, MemoryJournal, Recording, RunInfo, cancel_run, read_key
from seamline_evals._replay._recorded import RecordedRun
from seamline_evals._replay._track import Track
from seamline_sessions import StoredRun

NOT_RECORDED = "the record holds no result for it"
_REFUSED = "it was refused in the record"
_PATIENCE = 1.0  # seconds in which children get no further, as when they wait for a budget that their parent holds


class Playback(Recording):
    def __init__(self, recorded: RecordedRun) -> None:
        self.journal, self.recorded = MemoryJournal(), recorded
        self.ran_out: set[str] = set()  # runs that wanted more than was recorded
        self.served: set[tuple[str, str]] = set()  # calls whose result came from the record
        self.altered: dict[tuple[str, str], ToolResult] = {}  # what today made of a result
        self.undecided: set[tuple[str, str, str]] = set()  # run, subject, and a gate that needed a model
        self.failed_gates: dict[tuple[str, str, str], Exception] = {}  # likewise, with what a gate raised
        self._unanswered = defaultdict[str, set[str]](set)  # by run, such plugins since the last verdict
        self.repeated: set[tuple[str, str]] = set()  # calls made in the name of a function that did not run
        self.absent: set[str] = set()  # plugins whose tools came from the record
        self.root = StoredRun.of(recorded.sessions, recorded.run_id, recorded.session_id)
        self._tracks = {member.run_id: Track(member) for member in self.root.family()}
        self._turns: dict[str, int] = {}
        self._redone = defaultdict[tuple[str, str], int](int)  # by run and plugin, the next position to redo
        self._progress = 0

    def track(self, run_id: str) -> Track:
        """It is empty for a child that is new."""
        if run_id not in self._tracks:
            self._tracks[run_id] = Track(StoredRun(run_id, run_id))
        return self._tracks[run_id]

    async def set_up(self) -> None:
        """Fill the scratch journal with all that came before the run."""
        recorded = self.recorded
        lease = await self.journal.acquire(recorded.tenant, recorded.session_id)
        continued = {member.session_id: member.before for member in reversed(list(self.root.family()))}
        names = [recorded.session_id]
        for name in names:
            entries = continued.get(name, recorded.sessions.get(name, ()))
            info = None
            for entry in entries:
                if isinstance(entry, e.Spawned) and entry.child_session_id not in names:
                    names.append(entry.child_session_id)
                elif isinstance(entry, e.RunStarted):
                    info = RunInfo(entry.run_id, name, "running", entry.agent, parent_run_id=entry.parent_run_id)
                elif isinstance(entry, e.RunEnded) and info:
                    info = info.replace(status=entry.status)
                elif isinstance(entry, e.Forked):
                    info = None
            await lease.append(name, 0, entries, run=info)
        await lease.release()

    # Models

    async def reply(self, run: Run, request: Request, key: str | None) -> Response:
        track = self.track(run.id)
        self._progress += 1
        if key is not None:
            if key not in track.values:
                self._unanswered[run.id].add(request.purpose)
                raise ModelError(f"Plugin '{request.purpose}' asks a model, and {NOT_RECORDED}.")
            return Response.from_json(track.values[key])
        await self._let_children_finish(run.id)
        if run.turns >= len(track.replies):
            await self._end(run.id, may_fail=True)
        reply, repeated = track.replies[run.turns], self._turns.get(run.id) == run.turns
        self._turns[run.id] = run.turns
        return reply.replace(usage=Usage()) if repeated else reply

    async def model_info(self, model: str) -> ModelInfo:
        return ModelInfo()

    # Tools and steps

    def tools(self, run_id: str, plugin: str) -> Iterable[Tool[..., Any]]:
        track = self.track(run_id)
        if tools := [_stand_in(spec, track) for spec in track.tools.values() if spec.plugin == plugin]:
            self.absent.add(plugin)
        return tools

    async def result(self, run: Run, call: ToolCall) -> ToolResult:
        track = self.track(run.id)
        self.served.add((run.id, call.id))
        if call.id in track.began:
            await self._repeat_calls(run, track.during(call.id), Key(call.id, None, (), "call", ""), ())
            self._redo(run, call.tool.plugin, track.during(call.id))
        if call.id not in track.results:
            await self._end(run.id)
        return track.results[call.id]

    def outcome(self, run_id: str, call_id: str, given: ToolResult) -> ToolResult:
        recorded = self.track(run_id).results.get(call_id, given)
        if (given.content, given.is_error, given.output) != (recorded.content, recorded.is_error, recorded.output):
            self.altered[run_id, call_id] = given
        return recorded

    async def value(self, run: Run, key: str) -> Any:
        track = self.track(run.id)
        step = read_key(key, track.calls)
        if step and key in track.began:
            await self._repeat_calls(run, track.during(key), step, (*step.within, step.name))
        if key in track.values:
            return track.values[key]
        if key in track.began and track.ended.status not in ("completed", "failed"):
            await self._end(run.id)
        raise UnknownOutcome(f"Step '{key}' cannot be replayed: {NOT_RECORDED}.")

    async def _repeat_calls(self, run: Run, during: range, caller: Key, within: tuple[str, ...]) -> None:
        """The function does not run, but the calls that it made under `run.within` these names still meet the gates."""
        track = self.track(run.id)
        for entry in track.entries[during.start : during.stop]:
            if not (isinstance(entry, e.Judged) and entry.call):
                continue
            key = read_key(entry.subject, track.calls)
            if key is None or (key.call_id, key.plugin) != (caller.call_id, caller.plugin):
                continue
            is_known_tool = not track.tools or entry.call.name in track.tools
            if is_known_tool and key.within[: len(within)] == within:
                self.repeated.add((run.id, entry.subject))
                inner = run
                for name in key.within[len(caller.within) :]:
                    inner = inner.within(name)
                await inner.call_tool(key.name, entry.call.name, entry.call.arguments)

    def _redo(self, run: Run, plugin: str, during: range) -> None:
        """What the tool did through `run`, which hooks and later calls may depend on."""
        entries = self.track(run.id).entries
        for at in range(max(during.start, self._redone[run.id, plugin]), during.stop):
            self._redone[run.id, plugin] = at + 1
            match entry := entries[at]:
                case e.StateChanged() if entry.plugin == plugin:
                    state = run.state if entry.scope == "run" else run.session_state
                    state.update(deepcopy(entry.values))
                    for key in entry.removed:
                        state.pop(key, None)
                case e.MessageQueued() if entry.message.author == plugin:
                    (run.add_message if entry.kind == "note" else run.steer)(entry.message)
                case e.Spent() if entry.purpose == plugin:
                    run.count(entry.usage, entry.model)
                case e.Recorded() if entry.plugin == plugin:
                    run.record(entry.name, entry.data)

    # People and gates

    def messages(self, run_id: str, turns: int) -> Iterable[e.MessageQueued]:
        return self.track(run_id).letters.get(turns, ())

    async def answer(self, question: Question) -> Answer | None:
        """A gate's new question is waved through, since `refusal` has the last word."""
        track = self.track(question.run_id)
        asked = track.questions.get(question.id)  # an id comes from the question's content
        answer = asked.answer if asked and asked.taken else track.answer_like(question)
        if answer is not None:
            return answer.replace(always=answer.always and bool(question.offer))
        is_new = question.subject not in track.answers
        if not is_new and track.answers[question.subject] is None and track.ended.status == "cancelled":
            await self._end(question.run_id)
        if question.kind != "approval" or question.about == "plugin":
            return None
        return Answer(True, by="replay") if is_new or question.subject in track.began else None

    def gate_failed(self, run_id: str, subject: str, plugin: str, error: Exception) -> None:
        self.failed_gates[run_id, subject, plugin] = error

    async def refusal(self, run_id: str, subject: str, given: str | None) -> str | None:
        track = self.track(run_id)
        self._progress += 1
        self.undecided.update((run_id, subject, plugin) for plugin in self._unanswered.pop(run_id, ()))
        if subject in track.began:
            return None
        if subject in track.results:
            return track.results[subject].text
        awaits_result = subject in track.calls and not track.calls[subject].hosted
        if awaits_result or track.answers.get(subject, True) is None:
            await self._end(run_id)
        if read_key(subject, track.calls):  # a nested call that is new
            return given or f"The call cannot be replayed: {NOT_RECORDED}."
        rounds = track.verdicts.get(subject, [e.Judged(subject)])
        denied = [any(objection.verdict == "deny" for objection in judged.objections) for judged in rounds]
        answer = track.answers.get(subject)
        if answer is not None and not answer:
            return given or _REFUSED
        # A reply and the run's output can be one subject, so an earlier round may stand for text that passed.
        if denied[-1] and (given or all(denied)):
            return given or _REFUSED
        return None

    # The end of the record

    async def _end(self, run_id: str, may_fail: bool = False) -> NoReturn:
        """End the run the way it ended, since its parent acted on that."""
        ended = self.track(run_id).ended
        self.ran_out.add(run_id)
        await self._let_children_finish(run_id)
        if ended.status == "cancelled":
            await cancel_run(self.journal, run_id, tenant=self.recorded.tenant)
            await anyio.sleep(_PATIENCE)
        if ended.status == "paused":
            raise Paused
        if ended.status == "failed" and may_fail:
            raise SeamlineError(ended.error)
        raise Stopped(ended.stop_reason or "the record ends here")

    async def _let_children_finish(self, run_id: str) -> None:
        """A job in the background is replayed in full before its parent can cancel it or leave it behind."""
        if not self.track(run_id).children:
            return
        progress, since = self._progress, anyio.current_time()
        while anyio.current_time() - since < _PATIENCE:
            await anyio.sleep(0.001)
            running = await self.journal.runs(self.recorded.tenant, status="running")
            if all(info.parent_run_id != run_id for info in running):
                return
            if progress != self._progress:
                progress, since = self._progress, anyio.current_time()


def _stand_in(spec: ToolSpec, track: Track) -> Tool[..., Any]:
    """A server's tool, as it was declared."""

    def never_runs(**arguments: Any) -> None:
        raise AssertionError

    def asked(call: ToolCall) -> bool:
        return any(o.plugin == "needs_approval" for x in track.verdicts.get(call.id, ()) for o in x.objections)

    return Tool(
        never_runs,
        name=spec.name,
        description=spec.description,
        schema=spec.schema,
        strict=spec.strict,
        effects=spec.effects,
        replay=spec.replay,
        version=spec.version,
        external=spec.external,
        needs_approval=asked if spec.needs_approval else False,
    )
