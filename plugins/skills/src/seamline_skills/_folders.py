"""Finding and reading the skills in folders."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from seamline_skills._files import FolderFiles, decode, skipped
from seamline_skills._frontmatter import parse
from seamline_skills._rules import name_problem, violations
from seamline_skills._skill import BadSkill, Skill

MAX_DEPTH = 4
MAX_FOLDERS = 10_000
# Hidden folders in which published repositories keep skills.
_COLLECTIONS = frozenset({".curated", ".experimental", ".system"})
_OURS = (".adding-", ".replaced-")  # what `kernel skills add` leaves


@dataclass(frozen=True)
class Finding:
    """A SKILL.md, or a place where none could be read.

    `warnings` are for whoever runs the agent, and `remarks`, on what was tolerated, for the skill's author.
    """

    path: Path
    skill: Skill | None = None
    warnings: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


def read_skill(file: Path) -> Finding:
    files = FolderFiles(file.parent)
    try:
        fields, body, remarks = parse(decode(files[file.name]))
        name, description = fields.get("name", ""), fields.get("description", "")
        if not isinstance(name, str) or not isinstance(description, str):
            raise BadSkill("Its name and description must be text, not lists or tables. Put them in quotes.")
        skill = Skill(name.strip() or file.parent.name, description, body, files, fields, file.parent)
    except KeyError:
        return Finding(file, warnings=("Skipped. It is not a regular file. Replace it with one.",))
    except BadSkill as error:
        return Finding(file, warnings=(f"Skipped. {error}",))
    warnings = []
    if not name.strip():
        warnings.append(f"It has no name, so its folder's is used. Add 'name: {skill.name}'.")
    if problem := name_problem(skill.name):
        warnings.append(problem)
    elif skill.name != file.parent.name:
        warnings.append(f"The name '{skill.name}' differs from its folder's, '{file.parent.name}'. Rename one.")
    if file.name != "SKILL.md":
        remarks += ("Other agents look for the exact file name SKILL.md. Rename the file.",)
    return Finding(file, skill, tuple(warnings), (*remarks, *violations(skill)))


def scan(root: Path, *, follow_links: bool = True) -> Iterator[Finding]:
    """The skills at or under a path, nearest first. A skill's own subfolders are not searched."""
    if os.path.isfile(root):
        yield read_skill(root)
        return
    queue, seen = deque([(root, 0)]), set()
    while queue:
        folder, depth = queue.popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        if len(seen) > MAX_FOLDERS:
            yield Finding(root, warnings=(f"The search ended after {MAX_FOLDERS:,} folders. Name a narrower path.",))
            return
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            yield Finding(folder, warnings=(f"Skipped. It cannot be listed: {error.strerror}. Check the path.",))
            continue
        if file := next((name for name in names if name.lower() == "skill.md"), None):
            yield read_skill(folder / file)
        elif depth < MAX_DEPTH:
            inner = (folder / name for name in names if not skipped(name) or name in _COLLECTIONS)
            queue += ((p, depth + 1) for p in inner if os.path.isdir(p) and (follow_links or not p.is_symlink()))
            yield from _passed_over(folder, names)
        elif any(os.path.isfile(folder / name / "SKILL.md") for name in names):
            problem = f"The skills in it are more than {MAX_DEPTH} folders down, and are skipped. Name it in paths."
            yield Finding(folder, warnings=(problem,))


def _passed_over(folder: Path, names: list[str]) -> Iterator[Finding]:
    """A warning for each other hidden folder that holds skills. A hidden skill itself is one that was put away."""
    for name in names:
        if not name.startswith(".") or name in _COLLECTIONS or name.startswith(_OURS):
            continue
        if any(next((folder / name).glob(pattern), None) for pattern in ("*/SKILL.md", "skills/*/SKILL.md")):
            yield Finding(
                folder / name, warnings=("Skipped, since it is hidden. To use its skills, name it in paths.",)
            )


def scan_all(roots: Iterable[Path]) -> list[Finding]:
    """A skill that several paths lead to is found once."""
    found: dict[str, Finding] = {}
    for root in roots:
        for finding in scan(root):
            found.setdefault(os.path.join(os.path.realpath(finding.path.parent), finding.path.name), finding)
    return list(found.values())
