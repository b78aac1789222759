"""The plugin: which skills are on offer, and what a session remembers of them."""

import logging
import os
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar, Protocol

from anyio import to_thread

from seamline import (
    ConfigError,
    File,
    Image,
    Plugin,
    PluginError,
    Run,
    Tool,
    ToolError,
    home,
    hookimpl,
    hookspec,
    suggest,
    tool,
)
from seamline_skills._catalogue import changes, introduction
from seamline_skills._content import body_of, file_of, opening_of
from seamline_skills._folders import Finding, scan_all
from seamline_skills._skill import MAX_BODY_CHARS, Skill, one_line

log = logging.getLogger("seamline.skills")
MAX_SKILLS = 2_000


class SkillSeams(Protocol):
    @hookspec("collect")
    def skill_source(self, run: Run) -> Iterable[Skill] | None:
        """Offer skills that are not in folders, such as a tenant's skills from a database.

        Runs when a run starts, and again for each call of one of the `skills` plugin's tools. That plugin's filters
        apply. If two skills have the same name, one from a folder wins, and then the earlier plugin's. An exception
        fails the run's start, or the call.
        """


def installed_folder() -> Path:
    return home() / "skills"


class Skills(Plugin):
    """Offer Agent Skills: names and descriptions first, and the rest on demand."""

    seams: ClassVar[type | None] = SkillSeams

    paths: tuple[Path, ...] = ()
    """Skills, or folders of them, from the agent's folder. Of two skills with one name, the earlier wins."""
    shared_folders: bool = False
    """Also read .agents/skills, in the current folder and then in the user's home. This trusts what is there."""
    installed: bool = True
    """Also read the folder that `kernel skills add` fills."""
    include: tuple[str, ...] = ("*",)
    """Glob patterns, of which a skill's name must match one."""
    exclude: tuple[str, ...] = ()
    """Glob patterns, of which it must match none."""
    where: Callable[[Run, Skill], bool] | None = None
    """A further filter, which can look at the run's tenant and deps."""

    def _scan(self, folder: Path) -> list[Finding]:
        optional = [Path.cwd() / ".agents/skills", Path.home() / ".agents/skills"] if self.shared_folders else []
        optional += [installed_folder()] if self.installed else []
        named = [folder / os.path.expanduser(path) for path in self.paths]
        return scan_all([*named, *filter(os.path.lexists, optional)])

    def _choose(self, found: Iterable[Finding], others: Iterable[Skill] = ()) -> tuple[dict[str, Skill], list[str]]:
        """The skills that the user can use, by name, and the warnings."""
        chosen: dict[str, Skill] = {}
        warnings = []
        places = [(str(finding.path), finding.skill, finding.warnings) for finding in found]
        for place, skill, problems in [*places, *(("skill_source", skill, ()) for skill in others)]:
            if skill and not self._wanted(skill.name):
                continue
            warnings += [f"{place}: {problem}" for problem in problems]
            if skill and (first := chosen.setdefault(skill.name, skill)) is not skill:
                rival = first.folder or "an earlier source"
                warnings.append(f"{place}: Skipped, since '{skill.name}' is also in {rival}. Rename one to use both.")
        if len(chosen) > MAX_SKILLS:
            raise ConfigError(f"There are more than {MAX_SKILLS:,} skills. Narrow skills.paths or skills.include.")
        return chosen, warnings

    def _wanted(self, name: str) -> bool:
        return any(fnmatchcase(name, p) for p in self.include) and not any(fnmatchcase(name, p) for p in self.exclude)

    async def _offered(self, run: Run) -> tuple[dict[str, Skill], list[str]]:
        """The skills that the model can load."""
        skills, warnings = await self._usable(run)
        return {name: skill for name, skill in skills.items() if not _is_users_only(skill)}, warnings

    async def _usable(self, run: Run) -> tuple[dict[str, Skill], list[str]]:
        found = await to_thread.run_sync(self._scan, run.agent.folder)
        others = [skill for source in await run.seams.skill_source() for skill in source]
        if not all(isinstance(skill, Skill) for skill in others):
            raise PluginError("A skill_source hook gave something other than skills. Return a list of Skill.")
        if where := self.where:
            found = [finding for finding in found if not finding.skill or where(run, finding.skill) is True]
            others = [skill for skill in others if where(run, skill) is True]
        return self._choose(found, others)

    @hookimpl
    async def instructions(self, run: Run) -> str | None:
        """The session's first catalogue, always. What has changed since the last run goes in a message."""
        skills, warnings = await self._offered(run)
        state, now = run.session_state, {name: skill.description for name, skill in skills.items()}
        for warning in warnings:
            if warning not in state.get("warned", ()):
                log.warning("%s", warning)
                run.emit("warning", {"message": warning})
        first = state.setdefault("first", now)
        news = changes(state.get("latest", first), now)
        state["warned"] = warnings
        if news:
            state["latest"] = now
        for name, loaded in list(state.get("loaded", {}).items()):
            if name not in skills:
                del state["loaded"][name]
            elif loaded["digest"] != (digest := _digest(skills[name])):
                loaded.update(digest=digest, outdated=True)
                news.append(_outdated(name))
        if news:
            run.add_message("\n".join(news))
        return introduction(first)

    @hookimpl
    def tools(self) -> list[Tool[..., Any]]:
        return [self.load_skill, self.read_skill_file]

    async def _named(self, run: Run, name: str) -> Skill:
        skills, _ = await self._offered(run)
        if skill := skills.get(one_line(name)):
            return skill
        raise ToolError(f"There is no skill {name!r:.200}. {suggest(name.lower(), skills)}")

    @tool(effects=("read",), replay="idempotent", max_chars=2 * MAX_BODY_CHARS)
    async def load_skill(self, run: Run, name: str) -> str:
        """Get a skill's instructions."""
        skill = await self._named(run, name)
        text = await to_thread.run_sync(body_of, skill)
        loaded = {"call": run.call_id, "at": len(run.messages), "digest": _digest(skill)}
        run.session_state.setdefault("loaded", {})[skill.name] = loaded
        run.emit("loaded", {"text": f"Loaded {skill.name}", "name": skill.name})
        return text

    @tool(effects=("read",), replay="idempotent")
    async def read_skill_file(self, run: Run, name: str, path: str, offset: int = 0) -> str | Image | File:
        """Read a file of the named skill, by its path in the skill's folder."""
        skill = (await self._usable(run))[0].get(one_line(name))
        if skill is None or (_is_users_only(skill) and not _was_sent(run, skill)):
            skill = await self._named(run, name)
        return await to_thread.run_sync(file_of, skill, path, offset)

    @hookimpl(optional=True)
    def chat_commands(self) -> dict[str, Any]:
        from seamline_skills._chat import commands

        return commands(self, self._usable)

    @hookimpl(optional=True)
    def keep_after_compaction(self, run: Run) -> str | None:
        """The latest skill comes first, since a text that is too long is cut at its end."""
        state, bodies = run.session_state, []
        for name, loaded in sorted(state.get("loaded", {}).items(), key=lambda pair: (-pair[1]["at"], pair[0])):
            if text := _as_shown(run, loaded):
                bodies.append(f"{_outdated(name)}\n{text}" if loaded.get("outdated") else text)
        news = changes(state["first"], state["latest"]) if "latest" in state else []
        return "\n".join([*news, "You have loaded these skills:", *bodies] if bodies else news) or None


def _is_users_only(skill: Skill) -> bool:
    return str(skill.fields.get("disable-model-invocation")).lower() == "true"


def _was_sent(run: Run, skill: Skill) -> bool:
    """Whether the user has given the model this skill, as /skill does. The model then needs its files."""
    return any(message.author == "user" and opening_of(skill) in message.text for message in run.messages)


def _digest(skill: Skill) -> str:
    return sha256(skill.body.encode(errors="replace")).hexdigest()[:16]


def _outdated(name: str) -> str:
    return f"The skill {name} has changed since you loaded it. Load it again before you use it."


def _as_shown(run: Run, loaded: dict[str, Any]) -> str | None:
    """The result that the model got, so that what a wrapper masked or withheld does not come back."""
    messages = run.messages
    for index in range(loaded["at"], len(messages)):
        if (result := messages[index].result) and f"{loaded['call']}/".startswith(f"{result.call_id}/"):
            return None if result.is_error else result.text
    return None
