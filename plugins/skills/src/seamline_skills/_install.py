"""Copying skills from a folder, a zip archive or a git repository."""

import os
import re
import shutil
import subprocess
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from seamline import ConfigError
from seamline_skills._files import relative_path
from seamline_skills._skill import BadSkill, Skill

MAX_FILES = 10_000
MAX_BYTES = 200_000_000
CLONE_SECONDS = 300
_TOO_LARGE = f"holds more than {MAX_FILES:,} files or {MAX_BYTES // 10**6} MB. Add a smaller part of it."


@contextmanager
def fetched(source: str) -> Iterator[Path]:
    """The source as a path on disk."""
    path = Path(os.path.abspath(os.path.expanduser(source)))
    remote = re.match(r"(https|ssh|file)://|\w+@[\w.-]+:", source)
    if not remote and not path.exists():
        raise ConfigError(f"There is no {source}. Give a folder, a SKILL.md, a zip archive or a git URL.")
    if not remote and (path.is_dir() or path.suffix.lower() == ".md"):
        yield path
        return
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, path.stem.strip(".") or "skill")
        if remote:
            _clone(source, folder)
        else:
            _unzip(path, folder)
        yield folder


def _clone(url: str, folder: Path) -> None:
    command = ["git", "clone", "--quiet", "--depth=1", "--", url, str(folder)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=CLONE_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        problem = f"git is missing, or took more than {CLONE_SECONDS} seconds."
        raise ConfigError(f"{problem} Download the skill, and give its folder.") from None
    if done.returncode:
        raise ConfigError(f"git could not clone the repository. Check its URL.\n{done.stderr.strip()[-500:]}")


def _unzip(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
            if len(members) > MAX_FILES or sum(member.file_size for member in members) > MAX_BYTES:
                raise ConfigError(f"{path} {_TOO_LARGE}")
            for member in members:
                try:
                    member.filename = relative_path(member.filename)
                except BadSkill:
                    raise ConfigError(f"{path} holds {member.filename!r}, which leads out of it. Repack it.") from None
                os.chmod(archive.extract(member, folder), 0o755 if member.external_attr >> 16 & 0o100 else 0o644)
    except (zipfile.BadZipFile, RuntimeError, OSError, EOFError) as error:
        raise ConfigError(f"Cannot unpack {path} as a zip archive: {error}. Unpack it, and give the folder.") from error


def install(skill: Skill, target: Path) -> Path | None:
    """Copy what the model could read, all or nothing. Gives the place to which what was at `target` has moved."""
    assert skill.folder
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=".adding-") as scratch:
        staged, size = Path(scratch, "skill"), 0
        for count, path in enumerate(skill.files, 1):
            try:
                data = skill.files[path]
            except BadSkill as error:
                raise ConfigError(f"{skill.folder / path}: {error}") from error
            assert isinstance(data, bytes)
            if count > MAX_FILES or (size := size + len(data)) > MAX_BYTES:
                raise ConfigError(f"{skill.folder} {_TOO_LARGE}")
            (copy := staged / path).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
            if (skill.folder / path).stat().st_mode & 0o100:
                copy.chmod(copy.stat().st_mode | 0o111)
        replaced = None
        if os.path.lexists(target):
            replaced = Path(mkdtemp(dir=target.parent, prefix=".replaced-"), target.name)
            shutil.move(target, replaced)
        staged.rename(target)
    return replaced
