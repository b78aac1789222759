"""What is allowed, asked about or denied, for files and for commands."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Literal

from seamline import Agent, Ask, Deny, ToolError, home
from seamline_workspace._protected import (
    is_named_in_daily_work,
    is_protected_folder,
    is_within,
    protected_in,
    protected_paths,
)
from seamline_workspace._root import Place, Root
from seamline_workspace._rules import Rules, begins_with, names_under_rules, path_rule, resembles
from seamline_workspace._secrets import is_secret, secrets_among
from seamline_workspace._syntax import Script, only_reads, scan

Mode = Literal["readonly", "ask", "coding", "trusted"]
Access = Literal["read", "browse", "write"]
"""To `browse` is to list or search, which never shows what a withheld file holds."""
Reach = Literal["host", "network", "workspace"]
"""What a command can reach: all that the user can, only the workspace and the network, or only the workspace."""
Verdict = Deny | Ask | None

MAX_COMMAND_BYTES = 100_000
_MAX_PATHS = 2000
_Objection = type[Deny] | type[Ask] | None
_READ_OUTSIDE: dict[Mode, _Objection] = {"readonly": Deny, "ask": Ask, "coding": Ask, "trusted": None}
_WRITE_OUTSIDE: dict[Mode, _Objection] = {"ask": Ask, "coding": Deny, "trusted": Ask}
_STREAMS = frozenset({"/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"})


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    return min(filter(None, verdicts), key=lambda verdict: isinstance(verdict, Ask), default=None)


def _operands(commands: Iterable[list[str]]) -> list[str]:
    return [word.rpartition("=")[2] for command in commands for word in command[1:]]


@dataclass
class Policy:
    """One workspace's. Make one for each judgement, since it remembers what it saw on the disk."""

    root: Root
    agent: Agent[Any]
    mode: Mode
    read: Rules
    write: Rules
    commands: Rules

    @cached_property
    def protected(self) -> list[Path]:
        return protected_paths(self.agent, self.root.path)

    @cached_property
    def _protected_keys(self) -> set[str]:
        return {str(path).casefold() for path in self.protected}

    @cached_property
    def _home(self) -> Path:
        return Path(os.path.realpath(home()))

    def on_file(self, access: Access, place: Place) -> Verdict:
        if access == "write":
            return strictest(self._on_write(place))
        outside = self._outside(_READ_OUTSIDE, self.read, place)
        if access == "browse":
            return strictest([self._by_rule(Deny, self.read.deny, place), outside])
        return strictest([self.on_content(place), outside])

    def withheld(self, folder: Path, names: list[str]) -> set[str]:
        """Those of a folder's files that a search must not open."""
        return secrets_among(folder, names) | self.unreadable(folder, names)

    def unreadable(self, folder: Path, names: list[str]) -> set[str]:
        """Those of a folder's entries that a rule keeps from being read unasked."""
        if is_within(folder, self._home):
            return set(names)
        return names_under_rules(self.read.deny + self.read.ask, self.root, folder, names)

    def unwritable(self, folder: Path, names: list[str]) -> set[str]:
        """Those that a rule or their protection keeps from being changed unasked."""
        return self.under_write_rule(folder, names) | self._protected_among(folder, names)

    def under_write_rule(self, folder: Path, names: list[str]) -> set[str]:
        return names_under_rules(self.write.deny + self.write.ask, self.root, folder, names)

    def on_command(self, text: str, start: Root, reach: Reach, *, fed: bool = False, offer: str = "") -> Verdict:
        """`fed` is input for a running command. That may be a shell or anything else, so no rule allows it.

        The `offer` of a grant is made only if nothing but the mode asks, since a grant lifts no other question.
        """
        if self.mode == "readonly":
            return Deny("The workspace is read-only, and runs no commands.")
        if len(text.encode(errors="replace")) > MAX_COMMAND_BYTES:
            return Deny(f"That is over {MAX_COMMAND_BYTES:,} bytes. Put it in a file, and use the file.")
        script = scan(text)
        if denial := self._by_command(Deny, self.commands.deny, script):
            return denial
        is_confined = reach != "host" and self.root.holds(start.path)
        if self.mode == "trusted" and is_confined:
            return None
        asking = self._by_command(Ask, self.commands.ask, script)
        if self.mode == "coding" and is_confined and reach == "workspace":
            return asking
        by_rules = (
            script.plain
            and not fed
            and bool(script.commands)
            and all(any(begins_with(words, rule) for rule in self.commands.allow) for words in script.commands)
        )
        allowed = self.mode == "trusted" or by_rules
        general = Ask("Input to a command needs approval." if fed else "Running a command needs approval.", offer=offer)
        return strictest([asking, *self._on_named_files(script, start), None if allowed else general])

    def _on_write(self, place: Place) -> Iterator[Verdict]:
        if self.mode == "readonly":
            yield Deny("The workspace is read-only.")
            return
        yield self._by_rule(Deny, self.write.deny, place)
        yield self._outside(_WRITE_OUTSIDE, self.write, place)
        if self._is_protected(place) or ".git" in map(str.casefold, place.target.parts):
            yield Ask(f"{place} controls what the agent, git or an editor does, so changing it needs approval.")
        yield self.on_content(place)  # an edit tells what a file holds
        yield self._by_rule(Ask, self.write.ask, place)
        if self.mode == "ask" and not path_rule(self.write.allow, self.root, place.target):
            yield Ask(f"Changing {place} needs approval.")

    def on_content(self, place: Place) -> Verdict:
        """Whether the model may learn what a file holds, wherever it is."""
        secret = is_secret(place) or is_within(place.target, self._home)
        return (
            self._by_rule(Deny, self.read.deny, place)
            or (Ask(f"{place} may hold secrets, which the model could learn.") if secret else None)
            or self._by_rule(Ask, self.read.ask, place)
        )

    def _on_named_files(self, script: Script, start: Root) -> Iterator[Verdict]:
        """A command's redirections, and those of its words that name a guarded file."""
        words = _operands(script.suspected)
        changeable = set(_operands(command for command in script.suspected if not only_reads(command, script)))
        names = [
            name for name in dict.fromkeys([*sorted(script.written | script.read), *words]) if name not in _STREAMS
        ]
        if len(names) > _MAX_PATHS:
            yield Ask("The command has too many words to check.")
        for name in names[:_MAX_PATHS]:
            with suppress(ToolError):  # most words are not paths
                place = start.locate(name)
                if name in script.written:
                    verdict = self.on_file("write", place)
                    hard = self._by_rule(Deny, self.write.deny, place)
                    yield hard or (verdict and Ask(f"The command writes to {place}, which needs approval."))
                elif name in script.read:
                    yield self.on_file("read", place)
                elif os.path.lexists(place.target):
                    yield self.on_content(place)
                if name in changeable and self._is_protected(place) and not is_named_in_daily_work(place.target):
                    yield Ask(f"The command names {place}, which controls what the agent, git or an editor does.")

    def _is_protected(self, place: Place) -> bool:
        """By its target, or by the name through which it was reached."""
        paths = {place.target, Path(os.path.normpath(self.root.path / place.given))}
        return any(self._protected_among(path.parent, [path.name]) for path in paths)

    def _protected_among(self, folder: Path, names: list[str]) -> set[str]:
        above, root = str(folder), str(self.root.path)
        while above:
            if above.casefold() in self._protected_keys or is_protected_folder(above, root):
                return set(names)
            above = above.rpartition("/")[0]
        prefix = os.path.join(folder, "")
        listed = {name for name in names if (prefix + name).casefold() in self._protected_keys}
        return listed | protected_in(folder, names, root)

    def _outside(self, table: dict[Mode, _Objection], rules: Rules, place: Place) -> Verdict:
        objection = table[self.mode]
        if not objection or self.root.holds(place.target) or path_rule(rules.allow, self.root, place.target):
            return None
        remedy = " Use a relative path that stays inside it." if objection is Deny else ""
        return objection(f"{place} leads outside the workspace.{remedy}")

    def _by_rule(self, objection: type[Deny] | type[Ask], patterns: tuple[str, ...], place: Place) -> Verdict:
        """An objection holds for the name that was used, as well as for its target."""
        for path in (place.target, Path(os.path.normpath(self.root.path / place.given))) if patterns else ():
            if rule := path_rule(patterns, self.root, path):
                return objection(f"{place} falls under the {objection.__name__.lower()} rule '{rule}'.")
        return None

    def _by_command(self, objection: type[Deny] | type[Ask], patterns: tuple[str, ...], script: Script) -> Verdict:
        for rule, words in product(patterns, script.suspected):
            if resembles(words, rule):
                return objection(f"The command falls under the {objection.__name__.lower()} rule '{rule}'.")
        return None
