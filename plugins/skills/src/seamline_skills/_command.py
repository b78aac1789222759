"""`kernel skills`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from seamline import ConfigError
from seamline.cli import AgentOptions, agent_options, print_json, say, write
from seamline_skills._folders import scan, scan_all
from seamline_skills._install import fetched, install
from seamline_skills._plugin import Skills, installed_folder
from seamline_skills._rules import name_problem
from seamline_skills._skill import Skill

_JSON = click.option("--json", "as_json", is_flag=True, help="Print exactly one JSON object, on failure too.")
_FOLDER = click.Path(file_okay=False, path_type=Path)
_TEMPLATE = """\
---
{head}---

# {name}

Write the steps to follow here. Put long material in files beside this one, such as references/details.md, and say
here when to read each.
"""


@click.group()
def skills() -> None:
    """List, add, check and write Agent Skills."""


def _configured(options: AgentOptions) -> tuple[Skills, Path]:
    agent = options.agent()
    plugin = next((plugin for plugin in agent.plugins.values() if isinstance(plugin, Skills)), None)
    if plugin is None:
        say("This agent does not use skills. To enable them, add [plugins.skills] to its file, or -p skills.")
    elif plugin.where or agent.wiring.filling("skill_source"):
        say("Only folders are read here. `kernel describe` also applies the agent's own sources and filter.")
    return plugin or Skills(), agent.folder


def _row(skill: Skill) -> dict[str, Any]:
    return {"name": skill.name, "description": skill.description, "folder": str(skill.folder)}


@skills.command("list")
@agent_options
def list_skills(options: AgentOptions) -> None:
    """Show the skills in the agent's folders."""
    plugin, folder = _configured(options)
    found, warnings = plugin._choose(plugin._scan(folder))
    ordered = [found[name] for name in sorted(found)]
    if options.as_json:
        print_json({"skills": [_row(skill) for skill in ordered], "warnings": warnings})
        return
    for skill in ordered:
        write(f"{skill.name}  ({skill.folder})\n  {skill.description}")
    for warning in warnings:
        say(f"Warning: {warning}")
    if not found:
        say("There are no skills. Use `kernel skills add` or `kernel skills new`, or set skills.paths.")
    if not plugin.shared_folders and not found and any((p / ".agents/skills").is_dir() for p in (Path(), Path.home())):
        say("To use those in .agents/skills, if you trust them: --set skills.shared_folders=true")


@skills.command()
@agent_options
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
def check(options: AgentOptions, paths: Sequence[Path]) -> int:
    """Validate the skills in PATHS, or else the agent's skills. Exits with 1 if any is invalid."""
    if paths:
        found = scan_all(Path(os.path.abspath(path)) for path in paths)
    else:
        plugin, folder = _configured(options)
        found = plugin._scan(folder)
    if not found:
        raise ConfigError("No SKILL.md was found. Give the path of a skill, or of a folder of skills.")
    rows: list[dict[str, Any]] = [
        {"path": str(f.path), "loads": bool(f.skill), "problems": [*f.warnings, *f.remarks]} for f in found
    ]
    passed = not any(row["problems"] for row in rows)
    if options.as_json:
        print_json({"ok": passed, "skills": rows})
    else:
        for row in rows:
            verdict = "does not load" if not row["loads"] else "loads, with problems" if row["problems"] else "ok"
            write("\n  ".join([f"{row['path']}: {verdict}", *row["problems"]]))
    return 0 if passed else 1


@skills.command()
@click.argument("source")
@click.option("--skill", "names", metavar="NAME", multiple=True, help="Add only this skill. Repeatable.")
@click.option("--to", type=_FOLDER, help="The folder of skills. Default: skills under SEAMLINE_HOME.")
@click.option("--force", is_flag=True, help="Replace a skill of the same name, and keep a backup.")
@_JSON
def add(source: str, names: Sequence[str], to: Path | None, force: bool, as_json: bool) -> None:
    """Copy the skills in SOURCE: a folder, a SKILL.md, a zip archive or a git URL. The model will follow them."""
    to, added = Path(os.path.abspath(to or installed_folder())), []
    with fetched(source) as path:
        chosen = _select(path, names, trusted=path == Path(os.path.abspath(os.path.expanduser(source))))
        for name in chosen:
            if problem := name_problem(name):
                raise ConfigError(f"{problem} Correct it, or choose other skills with --skill. Nothing was added.")
            if os.path.lexists(to / name) and not force:
                raise ConfigError(f"{to / name} exists, so nothing was added. To replace it, add --force.")
        for name, skill in chosen.items():
            replaced = install(skill, to / name)
            added.append({**_row(skill), "folder": str(to / name), "replaced": replaced and str(replaced)})
            if not as_json:
                write(f"Added {name} in {to / name}" + (f"\n  The old one is in {replaced}" if replaced else ""))
    if as_json:
        print_json({"added": added})


def _select(path: Path, names: Sequence[str], *, trusted: bool) -> dict[str, Skill]:
    """A downloaded source is not `trusted` with links, which could lead to other folders on this machine."""
    if path.is_file() and path.name.lower() != "skill.md":
        raise ConfigError(f"{path} is not named SKILL.md. Put it under that name in a folder of its own.")
    found: dict[str, Skill] = {}
    roots = [path] if path.is_file() else [path, *sorted(path.glob(".*/skills"))]
    for root in roots:
        if found or not (trusted or root.resolve().is_relative_to(path.resolve())):
            continue
        for finding in scan(root, follow_links=trusted):
            if finding.skill is None and finding.path / "skills" in roots:  # it gets its turn
                continue
            if finding.skill is None:
                say(f"Warning: {finding.path}: {' '.join(finding.warnings)}")
            elif found.setdefault(finding.skill.name, finding.skill) is not finding.skill:
                say(f"Warning: {finding.path}: Skipped, since an earlier skill has its name.")
    if not found:
        raise ConfigError("The source holds no skill that loads. Give one with a valid SKILL.md.")
    if missing := sorted(set(names) - found.keys()):
        raise ConfigError(f"The source has no skill '{missing[0]}'. Choose from: {', '.join(sorted(found))}.")
    return {name: skill for name, skill in found.items() if not names or name in names}


@skills.command()
@click.argument("name")
@click.option(
    "-d",
    "--description",
    default="Say what this skill does, and when to use it.",
    help="When the model should use the skill.",
)
@click.option("--to", type=_FOLDER, default="skills", show_default=True, help="The folder of skills.")
@_JSON
def new(name: str, description: str, to: Path, as_json: bool) -> None:
    """Create a skill called NAME, for you to fill in."""
    if problem := name_problem(name):
        raise ConfigError(problem)
    if not 0 < len(description := " ".join(description.split())) <= 1024 or not description.isprintable():
        raise ConfigError("A description takes 1 to 1,024 printable characters. Give another.")
    file = to / name / "SKILL.md"
    try:
        file.parent.mkdir(parents=True)
    except OSError as error:
        raise ConfigError(f"Cannot create {file.parent}: {error.strerror}. Choose another name or folder.") from error
    import yaml

    scalars = {"name": name, "description": description}
    head = yaml.safe_dump(scalars, allow_unicode=True, sort_keys=False, width=2048)
    file.write_text(_TEMPLATE.format(name=name, head=head), encoding="utf-8")
    if as_json:
        print_json({"name": name, "path": str(file.resolve())})
    else:
        write(f"Wrote {file}. To use it, put this in the agent file:")
        write(f"[plugins.skills]\npaths = [{json.dumps(str(to), ensure_ascii=False)}]")
