"""Markdown files of prompts, as commands."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from seamline import Agent, ConfigError, Plugin, home, hookimpl, read_text
from seamline_frontend._handle import Handle

MAX_PROMPTS = 500
MAX_PROMPT_BYTES = 200_000
_HEADER = re.compile(r"\s*---[^\S\n]*\n(.*?)^---[^\S\n]*$", re.DOTALL | re.MULTILINE)
_PLACEHOLDER = re.compile(r"(?P<escape>\\?)\$(?P<name>ARGUMENTS\b|[1-9](?!\d))")


class Prompts(Plugin):
    """Offer each Markdown file in `.agents/prompts`, in `prompts` under SEAMLINE_HOME and in `paths` as a command."""

    provides = ("prompts",)

    paths: tuple[Path, ...] = ()
    """Further folders. A relative path starts at the agent's folder."""

    @hookimpl(optional=True)
    def chat_commands(self, agent: Agent[Any]) -> dict[str, Callable[[Handle, str], Any]]:
        folders = [agent.folder / ".agents/prompts", home() / "prompts"]
        folders += [agent.folder / os.path.expanduser(path) for path in self.paths]
        files: dict[str, Path] = {}
        for folder in folders:
            for file in _prompt_files(folder):
                files.setdefault("-".join(file.stem.split()), file)
        return dict(_command(name, file) for name, file in files.items())


def _prompt_files(folder: Path) -> list[Path]:
    """A link counts only if it leads to Markdown: in a cloned repository, one could lead to a file of keys."""
    found = []
    for file in sorted(folder.glob("[!.]*.[mM][dD]")):
        target = Path(os.path.realpath(file))
        if target.suffix.lower() == ".md" and target.is_file() and file.stem.lower() != "readme":
            found.append(file)
    if len(found) > MAX_PROMPTS:
        raise ConfigError(f"{folder} has over {MAX_PROMPTS} prompts. Is it the right folder?")
    return found


def _command(name: str, file: Path) -> tuple[str, Callable[[Handle, str], Any]]:
    """Its usage and its function. The file is read again for each use, so an edit takes effect at once."""

    async def send(chat: Handle, text: str) -> None:
        await chat.send(_filled_in(_read(file)[1], text))

    try:
        header, body = _read(file)
    except ConfigError as error:  # using the command gives the same message, and the other files still work
        header, body = {}, str(error)
    send.__doc__ = (header.get("description") or body.lstrip("# ").partition("\n")[0])[:200]
    return f"{name} {header.get('argument-hint') or '[TEXT]'}", send


def _read(file: Path) -> tuple[dict[str, str], str]:
    """The header's fields, and the prompt. A YAML parser would refuse the usual `argument-hint: [file] [line]`."""
    text = read_text(file, MAX_PROMPT_BYTES)
    fields = {}
    header = _HEADER.match(text)
    if header:
        text = text[header.end() :]
        for name, value in re.findall(r"^([\w-]+):(.*(?:\n[ \t].*)*)", header[1], re.MULTILINE):
            on_one_line = " ".join(value.split())
            fields[name.lower()] = re.sub(r"^[>|]-? |^(['\"])(.*)\1$", r"\2", on_one_line)
    if not text.strip():
        raise ConfigError(f"{file} has no prompt. Write one in it.")
    return fields, text.strip()


def _filled_in(prompt: str, arguments: str) -> str:
    """A prompt that has no place for the arguments is followed by them."""
    try:
        words = shlex.split(arguments.replace("\\", "\\\\"))
    except ValueError:  # an apostrophe
        words = arguments.split()
    values = {"ARGUMENTS": arguments} | {str(number): word for number, word in enumerate(words, 1)}
    used = set()

    def value(match: re.Match[str]) -> str:
        if match["escape"] or match["name"] not in values:
            return f"${match['name']}"
        used.add(match["name"])
        return values[match["name"]]

    filled = _PLACEHOLDER.sub(value, prompt)
    if "ARGUMENTS" in used or len(used) == len(words):
        return filled
    return f"{filled}\n\n{arguments}"
