"""/skills and /skill, for the `chat_commands` seam."""

from collections.abc import Awaitable, Callable
from typing import Any

from anyio import to_thread

from seamline import Agent, ConfigError, Plugin, Run, suggest
from seamline_skills._content import body_of
from seamline_skills._skill import Skill

Offered = Callable[[Run], Awaitable[tuple[dict[str, Skill], list[str]]]]


def commands(plugin: Plugin, offered: Offered) -> dict[str, Any]:
    async def on_offer(chat: Any) -> dict[str, Skill]:
        """Sources and filters take a run, so they get one: in memory, so that a listing leaves the session as it is."""
        found: dict[str, Skill] = {}

        async def look(run: Run) -> None:
            found.update((await offered(run))[0])

        sources = [other for other in chat.agent.wiring.filling("skill_source").values() if other is not plugin]
        scratch = Agent(plugins=[plugin, *sources], folder=chat.agent.folder)
        await scratch.act(look, plugin=plugin, tenant=chat.tenant, user=chat.owner)
        return found

    async def skills(chat: Any, text: str) -> str:
        """List the skills."""
        lines = [f"{name}: {found.description}" for name, found in sorted((await on_offer(chat)).items())]
        return "\n".join(lines) or "There are no skills. Set skills.paths, or use `kernel skills add`."

    async def skill(chat: Any, text: str) -> None:
        """Send a skill's instructions, with a task."""
        name, *task = text.split(None, 1) or [""]
        if name not in (known := await on_offer(chat)):
            raise ConfigError(f"There is no skill {name!r:.200}. {suggest(name, known)}")
        body = await to_thread.run_sync(body_of, known[name])
        await chat.send(f"Use the skill {name}.{''.join(f' {words}' for words in task)}\n\n{body}")

    vars(skill)["choices"] = on_offer
    return {"skills": skills, "skill NAME [TASK]": skill}
