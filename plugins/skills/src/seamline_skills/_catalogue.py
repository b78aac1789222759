"""What the model is told about the skills on offer. A catalogue maps names to descriptions."""

from collections.abc import Mapping

Catalogue = Mapping[str, str]
_INTRODUCTION = (
    "Skills hold instructions for particular tasks. When a task fits a skill's description, call load_skill with its "
    "name before you start, and follow what it says."
)


def _lines(catalogue: Catalogue) -> str:
    return "\n".join(f"- {name}: {catalogue[name]}" for name in sorted(catalogue))


def introduction(catalogue: Catalogue) -> str | None:
    return f"{_INTRODUCTION}\n{_lines(catalogue)}" if catalogue else None


def changes(old: Catalogue, new: Catalogue) -> list[str]:
    parts = []
    if fresh := {name: description for name, description in new.items() if old.get(name) != description}:
        parts.append(f"{'These skills are new or changed:' if old else _INTRODUCTION}\n{_lines(fresh)}")
    if gone := sorted(old.keys() - new.keys()):
        parts.append(f"These skills are no longer available: {', '.join(gone)}.")
    return parts
