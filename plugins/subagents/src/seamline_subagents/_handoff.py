"""Moving the conversation between agents.

The first agent's run conducts: whoever holds the conversation is its child in the foreground, for one *leg*. A holder
that passes the conversation on stops, and the next is its sibling. So a long chain does not nest, and the first agent's
gates are over every leg. A holder with handoffs of its own conducts those in the same way.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

from seamline import Agent, Finish, Message, Run, RunResult, SeamlineError, Stop, Text, Tool, ToolError, Turn
from seamline.entries import Recorded
from seamline.journal import fold
from seamline_subagents._filters import MARK, filtered, from_user
from seamline_subagents._jobs import outstanding
from seamline_subagents._options import NAME, Handoff, options_of
from seamline_subagents._reports import quoted

BACK = "transfer_back"
Leg = dict[str, Any]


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
            if holder and holder["agent"] in self.declared:
                self._begin(holder["agent"], 0, source=holder["run_id"])
            elif holder:
                run.session_state["holder"] = None
                run.emit("handoff", {"text": f"The agent {holder['agent']} is gone, so {run.agent.name} answers."})
        if run.state.get("leg", {}).get("turn") != 0 or "returned" in run.state:
            return None
        await run.accept_input()
        if isinstance(outcome := await self._conduct(), Finish):
            return outcome
        run.state["returned"] = True
        run.add_message(outcome)
        return None

    async def _holder(self) -> Any:
        """Each leg has a new session, so a holder's own holder is found in the session of the leg before."""
        run = self.run
        if (leg := _leg_of(run)) and not leg["by"]:
            earlier = fold(await run.entries(leg["source"])).plugin_state.get(self.plugin, {})
            run.session_state["holder"] = earlier.get("holder")
        return run.session_state.get("holder")

    def _begin(self, agent: str, turn: int, *, by: str = "", source: str = "") -> None:
        """`source` is the leg whose conversation goes on, and `by` who handed it over, if anybody did."""
        state = self.run.state
        number = state.get("leg", {}).get("number", 0) + 1
        state["leg"] = {"number": number, "agent": agent, "turn": turn, "by": by, "source": source}
        if by:
            state.setdefault("route", [by]).append(agent)

    async def _conduct(self) -> Finish | str:
        run = self.run
        while True:
            leg = run.state["leg"]
            if "report" in leg:
                return await self._hand_back(leg)
            if len(route := run.state.get("route", ())) > self.limit + 1:
                run.state["route"] = route[-2:]  # whoever resumes allows as many again
                loop = " > ".join(route)
                run.stop(f"the handoffs loop: {loop}. That is more than subagents.max_handoffs ({self.limit})")
            result, shared = await self._walk(leg)
            if result.status == "completed":
                return Finish(result.output)
            records = [entry for entry in await run.entries(result.run_id) if isinstance(entry, Recorded)]
            wishes = [record.data for record in records if (record.plugin, record.name) == (self.plugin, "transfer")]
            account = [*leg.get("earlier", ()), *_account(leg, result.messages[shared:], _relays(run))]
            if wishes and wishes[-1]["to"]:
                self._begin(wishes[-1]["to"], leg["turn"], by=leg["agent"], source=result.run_id)
                run.state["leg"]["earlier"] = account
            elif wishes:
                leg["report"] = "\n".join(account)
                run.state.setdefault("route", [leg["agent"]]).append(run.agent.name)
                run.session_state["holder"] = None
                self._announce(leg["agent"], run.agent.name, "")
            elif result.status == "failed":
                raise SeamlineError(f"{leg['agent']} failed: {result.error}") from result.exception
            else:
                if len(result.messages) <= shared:  # it never began, as when its guardrails refused
                    run.session_state["holder"] = leg["before"]
                run.stop(f"{leg['agent']} was {result.status}{f': {result.stop_reason}' if result.stop_reason else ''}")

    async def _walk(self, leg: Leg) -> tuple[RunResult[Any], int]:
        """Run the leg, or rejoin it. Gives its result, and how many of its messages it began with."""
        run, name = self.run, leg["agent"]
        if name not in self.declared:
            raise SeamlineError(f"The conversation is with '{name}', which is no longer a handoff. Declare it again.")
        agent, (history, prompt) = self.declared[name].agent, await self._opening(leg)
        if run.agent.output_type not in (None, str):
            agent = agent.clone(output_type=run.agent.output_type)
        leg.setdefault("before", run.session_state.get("holder"))
        child = await run.spawn(f"handoff {leg['number']}", agent, prompt, history=history, foreground=True)

        async def remember() -> None:
            if leg["by"]:
                self._announce(leg["by"], name, child.run_id)
            else:
                run.record("handoff", {"from": name, "to": name, "run_id": child.run_id})

        run.session_state["holder"] = {"agent": name, "run_id": child.run_id}
        # A step, so that the holder is committed while the leg runs.
        await run.step(f"holder {leg['number']}", remember, replay="idempotent", pure=True)
        return await child.wait(), len(history)

    async def _opening(self, leg: Leg) -> tuple[list[Message], Message]:
        run, name, relays = self.run, leg["agent"], _relays(self.run)
        history = list(fold(await run.entries(leg["source"])).view) if leg["source"] else []
        if not leg["by"]:
            message = await run.accept_input()
            if not history:  # the last leg was deleted with the session that this one was forked from
                history = await filtered(self.declared[name].filter, run.view[:-1], name, relays)
            return history, message
        history = await filtered(self.declared[name].filter, history or run.view, name, relays)
        notice = f"{MARK} {leg['by']} has handed this conversation to you, {name}. Take it from here."
        # Repeated, since it is the prompt that the holder's own input guardrails judge.
        if asked := next((message for message in reversed(history) if from_user(message, relays)), None):
            if _is_workflow(self.declared[name].agent):  # whose prompt is data
                return history, asked
            return history, Message(
                "user", (Text(f"{notice} The user's last message was:\n"), *asked.parts), self.plugin
            )
        return history, Message.user(notice, self.plugin)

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


def _is_workflow(agent: Agent[Any]) -> bool:
    return bool(agent.wiring.with_role("loop").keys() & agent.wiring.with_role("graph").keys())


def _leg_of(run: Run) -> Leg | None:
    """The parent's leg that this run is, if it is one. A name is never both a handoff's and a sub-agent's."""
    leg: Leg | None = run.parent.state.get("leg") if run.parent else None
    return leg if leg and leg["agent"] == run.agent.name else None


def _relays(run: Run | None) -> set[str]:
    """The names that this plugin has in the run and its ancestors, as the author of the tasks that it passes on."""
    names: set[str] = set()
    while run is not None:
        names.update(run.agent.wiring.with_role(NAME))
        run = run.parent
    return names


def _account(leg: Leg, messages: Sequence[Message], relays: Container[str]) -> list[str]:
    """What happened in a leg after its prompt, so that the first agent does not do it again."""
    lines = []
    for message in messages[1:]:
        if message.text and (message.role != "user" or from_user(message, relays)):
            who = f"result of {message.result.name}" if message.result else message.role
            lines.append(f"{leg['agent'] if who == 'assistant' else who}: {message.text[:2000]}")
        lines += [f"{leg['agent']} called {call.name}: {str(dict(call.arguments))[:2000]}" for call in message.calls]
    return lines
