"""Choosing, among named teams, workflows and agents, the one that suits a task."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from seamline import Agent, ConfigError, ModelError, Provider, RunFailed
from seamline_subagents._options import options_of
from seamline_subagents._teams._plugin import Team

CHOOSE = "Choose the candidate that suits the user's task best, or null if none does. Do not do the task.\nCandidates:"
_FILLER = re.compile(
    "a|about|all|an|and|any|are|as|at|be|by|can|do|for|from|has|have|how|i|in|into|is|it|its|me|my|of|on|or|our|please|"
    "that|the|their|them|then|these|this|to|us|we|what|when|which|who|why|will|with|you|your"
)


class Suggestion(BaseModel):
    """A candidate's name, why it was chosen, and what chose it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    reason: str
    by: Literal["words", "model"]


async def suggest(
    task: str, among: Agent[Any] | Mapping[str, Any], *, model: str | Provider | Agent[Any] | None = None
) -> Suggestion | None:
    """The candidate that suits the task, or None if none does. It runs none of them.

    Args:
        among: By name, a description, a `Team`, an agent, or anything with a `description`. An agent in place of the
            mapping stands for the agents of its `subagents` plugin.
        model: What chooses: a model, or an agent whose model and provider are used. Without one, or if it fails, the
            choice goes by the words that the task shares with each name and description.
    """
    if not task.strip():
        raise ConfigError("The task is empty. Say what is to be done.")
    if isinstance(among, Agent):
        options = options_of(among)
        among = options.agents if options else {}
    if not (described := {name: _description(candidate) for name, candidate in among.items()}):
        raise ConfigError(
            "There is nothing to choose from. List teams or workflows as [plugins.subagents.agents.NAME]."
        )
    if model is None:
        return _by_words(task, described)
    try:
        return await _by_model(task, described, model)
    except RunFailed as failure:
        if not isinstance(failure.result.exception, ModelError) or not (found := _by_words(task, described)):
            raise
        return found.model_copy(update={"reason": f"{found.reason} The model failed: {failure.result.error}"})


def _description(candidate: Any) -> str:
    if isinstance(candidate, str):
        return candidate
    if isinstance(candidate, Team):
        members = [f"{name} ({m.role} {m.goal})".replace(" ( )", "") for name, m in candidate.members.items()]
        return f"{candidate.description} Members: {', '.join(members)}".strip()
    if isinstance(candidate, Agent):
        for team in candidate.wiring.with_role("team").values():
            return _description(team)
        return " ".join(part for part in candidate.instructions if isinstance(part, str))[:1000]
    parts = getattr(candidate, "description", None), getattr(candidate, "agent", None)
    if parts == (None, None):
        raise ConfigError(f"{candidate!r:.80} has no description. Give a text, a Team or an Agent for each name.")
    return " ".join(_description(part) for part in parts if part)


def _words(text: str) -> dict[str, str]:
    """Words by their stems, so that "reviews" meets "reviewer". Scripts without spaces go by pairs of characters."""
    found: dict[str, str] = {}
    for word in re.findall(r"[^\W_]+", text.casefold()):
        if re.search(r"[\u0e00-\u0e7f\u3040-\u9fff]", word):
            found |= {word[i : i + 2]: word[i : i + 2] for i in range(max(len(word) - 1, 1))}
        elif not _FILLER.fullmatch(word):
            found.setdefault(re.sub(r"(?<=.{3})(ing|ion|er|or|ed|e|(?<!s))?s?$", "", word, count=1), word)
    return found


def _by_words(task: str, described: Mapping[str, str]) -> Suggestion | None:
    """A word counts for more the fewer candidates have it. A tie goes to the shorter description."""
    wanted = _words(task)
    stems = {name: _words(f"{name} {text}") for name, text in described.items()}
    spread = Counter(stem for own in stems.values() for stem in own)

    def score(name: str) -> tuple[float, int]:
        shared = wanted.keys() & stems[name].keys()
        return math.fsum(math.log(1 + len(stems) / spread[stem]) for stem in shared), -len(stems[name])

    best = max(stems, key=score)
    shared = [word for stem, word in wanted.items() if stem in stems[best]]
    return Suggestion(name=best, reason=f"Words in common: {', '.join(shared)}.", by="words") if shared else None


async def _by_model(task: str, described: Mapping[str, str], model: str | Provider | Agent[Any]) -> Suggestion | None:
    listing = "".join(f"\n- {name}: {' '.join(text.split())}" for name, text in described.items())
    properties = {"reason": {"type": "string"}, "name": {"enum": [*described, None]}}
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    agent = model if isinstance(model, Agent) else Agent(model)
    wiring = agent.wiring
    serving = wiring.filling("models")
    needed = {name for plugin in serving.values() for role in plugin.required() for name in wiring.with_role(role)}
    plugins = [plugin for name, plugin in wiring.enabled.items() if name in serving or name in needed]
    chooser = agent.clone(name="suggest", instructions=CHOOSE + listing, tools=(), plugins=plugins, output_type=schema)
    choice = (await chooser.run(task)).output
    return None if choice["name"] is None else Suggestion(name=choice["name"], reason=choice["reason"], by="model")
