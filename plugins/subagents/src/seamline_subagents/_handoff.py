"""Moving the conversation between agents.

The first agent's run conducts: whoever holds the conversation is its child in the foreground, for one *leg*. Each
holder has one session, which all its legs continue. A holder that passes the conversation on stops, and the next is its
sibling. So a long chain does not nest, and the first agent's gates are over every leg. A holder with handoffs of its
own conducts those in the same way.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

from seamline import Finish, Message, Run, RunResult, SeamlineError, Stop, Tool, ToolError, Turn
from seamline.journal import fold
from seamline_subagents._filters import from_user
from seamline_subagents._jobs import outstanding
from seamline_subagents._openings import Leg, first_release_entries, is_workflow, opening, relays_of, session_of
from seamline_subagents._options import Handoff, options_of
from seamline_subagents._reports import quoted
from seamline_subagents._stints import FIRST_AGENT, Stints

BACK = "transfer_back"


class AnotherTurn(Exception):
    """The first agent is about to take a turn, although a holder has answered. It must be told that answer first."""


def tool_name(target: str) -> str:
    """The empty name stands for the first agent."""
    return f"transfer_to_{target}" if target else BACK


def _transfer_tool(hooks_run: Run, target: str, description: str) -> Tool[..., Any]:
    """In a child, the inherited hooks have other state than the tool has, so they pass their own `run`."""

    async def transfer(run: Run, note: str = "") -> str:
        """
        Args:
            note: What the next agent should know.
        """
        if jobs := [job["id"] for job in outstanding(run)]:
            raise ToolError(f"Background jobs are running: {', '.join(jobs)}. Wait for them or cancel them first.")
        turn, call_id = run.state.get("transfer", (None, None))
        if turn == run.turns and call_id != run.call_id:
            raise ToolError("The conversation is already being handed over, and can go to one agent only.")
        run.state["transfer"] = [run.turns, run.call_id]
        hooks_run.state["last_transfer"] = {"turn": run.turns, "call_id": run.call_id, "to": target, "note": note}
        return f"The conversation goes to {target}." if target else "The conversation goes back."

    return Tool(
        transfer,
        name=tool_name(target),
        description=description,
        effects=(),
        parallel=False,
        replay="idempotent",
        pure=True,
    )


class Handoffs:
    """As one run sees them: the first agent's, or, through an inherited hook, a descendant's."""

    def __init__(self, run: Run, plugin: str, declared: Mapping[str, Handoff], limit: int) -> None:
        self.run = run
        self.plugin = plugin  # the name that its records and state are stored under
        self.declared = declared
        self.limit = limit

    def _targets(self) -> list[str]:
        run, owner = self.run, self.run.owner
        if run.id == owner.id:
            return list(self.declared)
        if _leg_of(run) is None or not run.parent or run.parent.id != owner.id:
            return []
        holder = self.declared[run.agent.name]
        options = options_of(run.agent)
        own = options.handoffs if options else {}
        others = [name for name in (self.declared if holder.to is None else holder.to) if name != run.agent.name]
        return [name for name in others if name not in own] + [""] * holder.back

    def tools(self) -> list[Tool[..., Any]]:
        def describe(name: str) -> str:
            if not name:
                return "Hand the conversation back to the first agent, if the user needs what you cannot do."
            return f"Hand the conversation over to {name}, who then answers the user. {self.declared[name].description}"

        return [_transfer_tool(self.run, name, describe(name).strip()) for name in self._targets()]

    async def after_turn(self, turn: Turn) -> Finish | Stop | str | None:
        """Act on the turn's transfer, if it has one. A text tells the first agent that it has the word again."""
        run = self.run
        transfer = self._transfer_in(turn)
        if transfer is None:
            return None
        target, note = transfer
        if run.id != run.owner.id:
            run.record("transfer", {"to": target, "note": note})
            run.owner.state["leg"]["next"] = target
            return Stop(f"handed the conversation to {target or run.owner.agent.name}")
        if run.state.get("leg", {}).get("turn") != turn.number:
            self._begin(target, turn.number, by=run.agent.name)
        return await self._conduct()

    def _transfer_in(self, turn: Turn) -> tuple[str, str] | None:
        """The target and the note."""
        targets = {tool_name(name): name for name in self._targets()}
        for call, result in zip(turn.message.calls, turn.results, strict=True):
            if call.name in targets and not result.is_error:
                return targets[call.name], str(call.arguments.get("note", ""))
        # A transfer that another tool made, such as one that runs a script, is not among the turn's calls.
        last = self.run.state.get("last_transfer")
        if last and last["turn"] == turn.number and all(call.id != last["call_id"] for call in turn.message.calls):
            return last["to"], last["note"]
        return None

    async def before_loop(self) -> Finish | None:
        """Pass a session's next message to the agent that holds the conversation."""
        run = self.run
        if "opened" not in run.state:
            holder = await self._holder()
            run.state["opened"] = True
            if holder:
                self._begin(holder, 0)
            else:
                await self._take_back()
        if run.state.get("leg", {}).get("turn") != 0 or "returned" in run.state:
            return None
        await run.accept_input()
        if isinstance(outcome := await self._conduct(), Finish):
            return outcome
        run.state["returned"] = True
        run.add_message(outcome)
        return None

    def has_unheard_answer(self) -> bool:
        """Whether the first agent's last turn ended with a holder's answer, which is not among its own messages."""
        return "answer" in self.run.state.get("leg", {})

    async def report_answer(self) -> None:
        """Give the first agent the conversation back, with all that the holder said and called."""
        run = self.run
        leg = run.state["leg"]
        name, answer = leg["agent"], leg["answer"]
        if "report" not in leg:
            said = fold(await run.entries(answer["session_id"])).messages[leg["position"] :]
            account = [*leg.get("earlier", ()), *_account(name, said[:-1], relays_of(run))]
            leg["report"] = "\n".join([*account, f"{name} answered the user: {said[-1].text}"])
            if not self._returns_by_itself(name):  # which has been announced
                self._announce(name, run.agent.name, "")
            await self._take_back(answer["position"])
        run.add_message(await self._hand_back(leg))
        del leg["answer"]

    async def _holder(self) -> str | None:
        run = self.run
        leg = _leg_of(run)
        # The first release kept a holder's own holder in the session of the leg before.
        if leg and run.parent and not leg["by"] and (entries := await first_release_entries(run.parent, leg)):
            old = fold(entries).plugin_state.get(self.plugin, {}).get("holder")
            run.session_state["holder"] = old and {**old, "run_id": session_of(old["run_id"], entries)}
        holder = run.session_state.get("holder")
        if not holder:
            return None
        name: str = holder["agent"]
        if name not in self.declared:
            run.emit("handoff", {"text": f"The agent {name} is gone, so {run.agent.name} answers."})
            return None
        return None if self._returns_by_itself(name) else name

    def _returns_by_itself(self, name: str) -> bool:
        return self.declared[name].back and is_workflow(self.declared[name].agent)

    async def _take_back(self, position: int | None = None) -> None:
        """The first agent's messages are part of the conversation again: from this position on, or else from now."""
        if self.run.session_state.get("holder"):
            self.run.session_state["holder"] = None
        await Stints(self.run).begin(FIRST_AGENT, len(self.run.messages) if position is None else position)

    def _begin(self, agent: str, turn: int, *, by: str = "") -> None:
        state = self.run.state
        number = state.get("leg", {}).get("number", 0) + 1
        before = self.run.session_state.get("holder")
        state["leg"] = {"number": number, "agent": agent, "turn": turn, "by": by, "before": before}
        if by:
            state.setdefault("route", [by]).append(agent)

    async def _conduct(self) -> Finish | str:
        run = self.run
        while True:
            leg = run.state["leg"]
            name = leg["agent"]
            if "report" in leg:
                return await self._hand_back(leg)
            if len(route := run.state.get("route", ())) > self.limit + 1:
                run.state["route"] = route[-2:]  # whoever resumes allows as many again
                loop = " > ".join(route)
                run.stop(f"the handoffs loop: {loop}. That is more than subagents.max_handoffs ({self.limit})")
            result = await self._walk(leg)
            if result.status == "completed":
                if self._returns_by_itself(name) and leg["by"]:
                    self._announce(name, leg["by"], "")
                if leg["turn"]:  # another plugin's `Continue`, or steering, may keep the loop going
                    leg["answer"] = {"session_id": result.session_id, "position": len(run.messages)}
                return Finish(result.output)
            said = result.messages[leg["position"] :]
            account = [*leg.get("earlier", ()), *_account(name, said, relays_of(run))]
            if leg.get("next"):
                self._begin(leg["next"], leg["turn"], by=name)
                run.state["leg"]["earlier"] = account
            elif "next" in leg:
                leg["report"] = "\n".join(account)
                run.state.setdefault("route", [name]).append(run.agent.name)
                self._announce(name, run.agent.name, "")
                await self._take_back()
            elif result.status == "failed":
                raise SeamlineError(f"{name} failed: {result.error}") from result.exception
            else:
                if not said:  # it never began, as when its guardrails refused
                    run.session_state["holder"] = leg["before"]
                run.stop(f"{name} was {result.status}{f': {result.stop_reason}' if result.stop_reason else ''}")

    async def _walk(self, leg: Leg) -> RunResult[Any]:
        """Run the leg, or rejoin it."""
        run, name = self.run, leg["agent"]
        if name not in self.declared:
            raise SeamlineError(f"The conversation is with '{name}', which is no longer a handoff. Declare it again.")
        agent = self.declared[name].agent
        if run.agent.output_type not in (None, str):
            agent = agent.clone(output_type=run.agent.output_type)
        leg.setdefault("before", run.session_state.get("holder"))
        given = await opening(run, leg, self.declared[name], self.plugin)
        session = None if "source" in leg else name
        # A workflow has the conversation for this run alone, however that ends.
        keeps_it = not self._returns_by_itself(name)
        if keeps_it and session:
            run.session_state["holder"] = {"agent": name}
        key = f"handoff {leg['number']}"
        child = await run.spawn(key, agent, given.prompt, history=given.history, session=session, foreground=True)
        if keeps_it and not session:
            run.session_state["holder"] = {"agent": name, "run_id": child.run_id}

        async def announce() -> None:
            self._announce(leg["by"], name, child.run_id)

        if leg["by"]:  # in a step, so that a resume does not repeat it
            await run.step(f"holder {leg['number']}", announce, replay="idempotent", pure=True)
        return await child.wait()

    async def _hand_back(self, leg: Leg) -> str:
        async def handoff_report() -> str:
            return str(leg["report"])

        # Fetched by a call, so that the text meets the gates and wrappers that any tool result would.
        report = Tool(handoff_report, effects=(), replay="idempotent", pure=True)
        result = await self.run.call_tool(f"report {leg['number']}", report, {})
        return quoted(f"{leg['agent']} has handed the conversation back to you. Answer the user.", result)

    def _announce(self, by: str, to: str, run_id: str) -> None:
        self.run.record("handoff", data := {"from": by, "to": to, "run_id": run_id})
        self.run.emit("handoff", {"text": f"{by} hands over to {to}", **data})


def _leg_of(run: Run) -> Leg | None:
    """The parent's leg that this run is, if it is one. A name is never both a handoff's and a sub-agent's."""
    leg: Leg | None = run.parent.state.get("leg") if run.parent else None
    return leg if leg and leg["agent"] == run.agent.name else None


def _account(name: str, messages: Sequence[Message], relays: Container[str]) -> list[str]:
    """What happened in a leg after its prompt, so that the first agent does not do it again."""
    lines = []
    for message in messages[1:]:
        if message.text and (message.role != "user" or from_user(message, relays)):
            who = f"result of {message.result.name}" if message.result else message.role
            lines.append(f"{name if who == 'assistant' else who}: {message.text[:2000]}")
        lines += [f"{name} called {call.name}: {str(dict(call.arguments))[:2000]}" for call in message.calls]
    return lines
