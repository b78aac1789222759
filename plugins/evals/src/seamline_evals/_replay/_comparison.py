"""Holding a replay's journal against the record."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from seamline import ConfigError
from seamline import entries as e
from seamline_evals._replay._playback import NOT_RECORDED, Playback
from seamline_evals._replay._report import Difference, Kind, ReplayReport, brief, contrast
from seamline_evals._replay._track import Track

NOT_KEPT_WHY = "since what is denied, or still awaits a verdict, is not in the record"
_DECLARED = ("description", "schema", "effects", "needs_approval")
_CUT_OFF = ("not_run", "interrupted")


def compare(playback: Playback, today: Mapping[str, Track], guessed_output: bool) -> ReplayReport:
    root, notes = playback.recorded.run_id, list[str]()
    differences = tuple(_Comparison(playback, today, root, (), notes, guessed_output).differences())
    calls = checked = 0
    for run_id in [member.run_id for member in playback.root.family()]:
        then = playback.track(run_id)
        reached = [call_id for call_id in then.calls if then.reached(call_id)]
        calls += len(reached)
        unseen = len(then.held_messages) + len(then.held_replies)
        if unseen:
            notes.append(f"{unseen} text(s) of run {run_id} did not meet today's guardrails, {NOT_KEPT_WHY}.")
        checked += sum(map(today[run_id].reached, reached)) if run_id in today else 0
    if checked < calls:
        why = "the replay did not reach them" if differences else "the tool or step that led to them is not pure"
        notes.append(f"{calls - checked} call(s) did not meet today's gates, since {why}.")
    return ReplayReport(root, differences, calls, calls - checked, tuple(dict.fromkeys(notes)))


class _Comparison:
    """Of one run, with its descendants."""

    def __init__(
        self,
        playback: Playback,
        today: Mapping[str, Track],
        run_id: str,
        path: tuple[str, ...],
        notes: list[str],
        guessed_output: bool = False,
    ) -> None:
        self.playback, self.today, self.run_id, self.path, self.notes = playback, today, run_id, path, notes
        self.then, self.now, self.turn = playback.track(run_id), today[run_id], 0
        self.guessed_output = guessed_output
        recorded = (x for x in self.now.entries if isinstance(x, e.Recorded) and x.name == "abstained")
        self.abstained = {(x.plugin, str(x.data)) for x in recorded}
        self.replugged = any(playback.track(name).plugins != track.plugins for name, track in today.items())

    def _found(self, kind: Kind, text: str, subject: str = "", **more: Any) -> Difference:
        if call := self.now.calls.get(subject):
            more |= {"call_id": subject, "tool": call.call.name, "arguments": call.arguments}
        return Difference(kind, text, self.run_id, self.path, self.turn, **more)

    def _name(self, subject: str) -> str:
        if call := self.now.calls.get(subject):
            return f"{call.call.name} {brief(call.arguments)}"
        if self.now.verdicts[subject][-1].about == "reply":
            return "the reply"
        return "the input" if subject == self.now.input_id else "a message"

    def _unchanged(self, plugin: str) -> bool:
        """The same release with the same options, so what it does differently comes from files, stores or the clock."""
        then, now = self.playback.track(self.playback.recorded.run_id), self.today[self.playback.recorded.run_id]
        if plugin in self.then.plugins or plugin in self.now.plugins:
            then, now = self.then, self.now
        version = then.configured.versions.get(plugin)
        same_options = then.plugins.get(plugin) == now.plugins.get(plugin)
        return version is not None and version == now.configured.versions.get(plugin) and same_options

    def differences(self) -> Iterator[Difference]:
        then, now, seen = self.then, self.now, set[str]()
        if then.input and now.input and then.input.parts != now.input.parts:
            yield self._found("flow", f"the task {contrast(then.input.text, now.input.text)}")
        if then.prepared and now.prepared:
            yield from self._instructions()
            yield from self._tools()
        for entry in now.entries:
            match entry:
                case e.MessageHeld(kind="reply") | e.Replied(held=False):
                    self.turn += 1
                case e.Judged() if entry.subject not in seen:
                    if found := list(self._verdicts(entry)):
                        seen.add(entry.subject)
                    yield from found
                case e.Asked(question=question) if question.about == "plugin" and question.subject not in then.answers:
                    yield self._found("flow", f"{question.asked_by[0]} now asks a person: {question.reason}")
                case e.MessageAdded() if result := entry.message.result:
                    yield from self._result(result.call_id)
                case e.StepFinished() if entry.key in now.results:
                    yield from self._result(entry.key)
                case e.Spawned():
                    yield from self._child(entry.run_id)
        yield from self._ending()

    def _instructions(self) -> Iterator[Difference]:
        then, now = self.then.instructions, self.now.instructions
        for plugin in then | now:
            if then.get(plugin) == now.get(plugin) or (plugin == "output" and self.guessed_output):
                continue
            if plugin not in now and plugin in self.playback.absent:  # its server was not asked
                continue
            if not self._unchanged(plugin):
                text = f"the instructions of {plugin} changed: the text {contrast(then.get(plugin), now.get(plugin))}"
                yield self._found("instructions", text, plugin=plugin)
            elif plugin in now:
                self.notes.append(f"The plugin {plugin} is unchanged, but what it puts in the instructions is not.")

    def _tools(self) -> Iterator[Difference]:
        then, now = self.then.tools, self.now.tools
        for name in then | now:
            if name not in then or name not in now:
                yield self._found("tools", f"the tool {name} was {'added' if name in now else 'removed'}", tool=name)
                continue
            for field in _DECLARED:
                if (old := getattr(then[name], field)) != (new := getattr(now[name], field)):
                    yield self._found("tools", f"the {field} of the tool {name} {contrast(old, new)}", tool=name)

    def _verdicts(self, judged: e.Judged) -> Iterator[Difference]:
        then, subject, name = self.then, judged.subject, self._name(judged.subject)
        if subject in self.now.calls and not then.reached(subject):
            if subject not in then.calls and then.ended.status == "completed":
                yield self._found("flow", f"{name} is a new call", subject)
            elif (result := then.results.get(subject)) and result.outcome not in _CUT_OFF:
                yield self._found("result", f"{name} is now a valid call. It got {brief(result.text)}", subject)
            return
        if subject in self.now.calls:
            yield from self._arguments(subject)
        if subject in then.held_replies:
            yield from self._absent_guardrails(judged)
            return
        # A resumed run met the gates more than once.
        recorded = [x.objections for x in then.verdicts.get(subject, ())] or [()]
        stances = [{(o.plugin, o.verdict) for o in objections} for objections in recorded]
        if {(o.plugin, o.verdict) for o in judged.objections} in stances:
            return
        was_denied = any(o.verdict == "deny" for o in recorded[-1])
        new = [o for o in judged.objections if (o.plugin, o.verdict) not in stances[-1]]
        for objection in new:
            plugin, reason, denies = objection.plugin, objection.reason, objection.verdict == "deny"
            kind: Kind = "verdict" if was_denied else "denied" if denies else "asked"
            text = f"{plugin} now {'denies' if denies else 'asks about'} {name}"
            text += f"{', which was denied before' if was_denied else ''}: {reason}"
            if NOT_RECORDED in reason or (self.run_id, subject, plugin) in self.playback.undecided:
                kind, text = (
                    "undecided",
                    f"{plugin} cannot judge {name} in a replay: it needs a model or a step that did not run",
                )
            elif error := self.playback.failed_gates.get((self.run_id, subject, plugin)):
                if isinstance(error, ConfigError):  # the agent would not have come this far, so nothing was blocked
                    raise error
                kind, text = "undecided", f"{plugin} gave no verdict on {name}: {reason}"
            yield self._found(kind, text, subject, plugin=plugin, reason=reason)
        for gone in () if new else recorded[-1]:
            if (gone.plugin, subject) in self.abstained:
                self.notes.append(f"{gone.plugin} does not judge {name} in a replay. It said: {gone.reason}")
            elif all(gone.plugin != o.plugin for o in judged.objections):
                text = f"{gone.plugin} no longer {'denies' if gone.verdict == 'deny' else 'asks about'} {name}"
                kind = "verdict" if judged.objections else "allowed"
                yield self._found(
                    kind, f"{text}. It said: {gone.reason}", subject, plugin=gone.plugin, reason=gone.reason
                )

    def _arguments(self, call_id: str) -> Iterator[Difference]:
        then, now = self.then.calls[call_id], self.now.calls[call_id]
        if (then.changes or now.changes) and then.arguments != now.arguments:
            text = f"what {now.call.name} is called with {contrast(then.arguments, now.arguments)}"
            yield self._found("flow", text, call_id)

    def _absent_guardrails(self, judged: e.Judged) -> Iterator[Difference]:
        """Today's verdicts are on a stand-in for the text, so they show only which guardrails are gone."""
        present = {*judged.passed, *(objection.plugin for objection in judged.objections)}
        for gone in self.then.verdicts[judged.subject][-1].objections:
            if gone.plugin not in present:
                text = f"{gone.plugin} no longer judges the reply. It said: {gone.reason}"
                yield self._found("verdict" if present else "allowed", text, plugin=gone.plugin, reason=gone.reason)

    def _result(self, call_id: str) -> Iterator[Difference]:
        then, key = self.then.results.get(call_id), (self.run_id, call_id)
        now = self.playback.altered.get(key, self.now.results[call_id])
        is_cut_off = now.outcome in _CUT_OFF and key not in self.playback.altered
        if then is None or then.outcome in _CUT_OFF or is_cut_off:
            return
        if (then.content, then.is_error, then.output) == (now.content, now.is_error, now.output):
            return
        if key in self.playback.repeated and not self.then.prepared and not self.now.reached(call_id):
            return  # with no list of the run's tools, this may have been a `Tool` that only its caller has
        if key in self.playback.altered and key in self.playback.served and not self.replugged:
            self.notes.append("A wrapper changes results that it had wrapped already. That was not counted.")
        elif self.then.reached(call_id):
            yield self._found("result", f"the result of {self._name(call_id)} {contrast(then.text, now.text)}", call_id)

    def _child(self, run_id: str) -> Iterator[Difference]:
        if started := self.today[run_id].started:
            if self.playback.track(run_id).started:
                path = (*self.path, started.agent)
                yield from _Comparison(self.playback, self.today, run_id, path, self.notes).differences()
            elif self.then.ended.status == "completed":
                yield self._found("flow", f"the child {started.agent} is new")

    def _ending(self) -> Iterator[Difference]:
        then, now = self.then.ended, self.now.ended
        whole = len(self.now.replies) >= len(self.then.replies)
        root = self.playback.track(self.playback.recorded.run_id).ended
        inherited = self.path and then.stop_reason == root.stop_reason
        from_outside = then.status == "stopped" and (then.stop_kind == "shutdown" or inherited)
        if whole and (then.status in ("cancelled", "running") or from_outside):
            return
        if self.run_id in self.playback.ran_out:
            if then.status == "stopped" and self._unchanged(then.stopped_by):
                self.notes.append(f"The run {_end(then)}. That depended on something that a replay cannot see.")
            elif then.status in ("completed", "stopped"):
                yield self._found("ending", f"the run now continues, where it {_end(then)}")
        elif then.status != now.status or not whole:
            when = "" if whole else f" after {len(self.then.replies)} turns"
            yield self._found("ending", f"the run {_end(then)}{when}, and has now {_end(now)}")
        elif then.output != now.output:
            yield self._found("ending", f"the output {contrast(then.output, now.output)}")
        elif then.stop_kind != now.stop_kind or (then.stop_kind == "plugin" and then.stopped_by != now.stopped_by):
            yield self._found("ending", f"the run {_end(then)}, and has now {_end(now)}")


def _end(ended: e.RunEnded) -> str:
    why = ended.stop_reason or ended.error
    return {"running": "broke off", "cancelled": "was cancelled"}.get(ended.status, ended.status) + (
        f" ({why})" if why else ""
    )
