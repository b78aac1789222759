"""The Python code that the agent runs: the modules that it has loaded, and what those in the workspace import."""

import ast
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.machinery import all_suffixes
from pathlib import Path
from types import ModuleType

_MAX_SOURCE_BYTES = 1_000_000
_SUFFIXES = tuple(all_suffixes())
_RUN_AT_START = ("sitecustomize", "usercustomize")

_resolved = lru_cache(maxsize=16_384)(os.path.realpath)
_path = lru_cache(maxsize=16_384)(Path)  # making and hashing one for each module would slow every command
_own_folders = cache(sysconfig.get_paths)


def code_paths(named: Iterable[Path], root: Path) -> list[Path]:
    """The files and folders that hold it. `named` are further modules, which may not be loaded yet."""
    installed = installed_folders()
    # Some entries only pose as modules, which would deceive `isinstance`.
    modules = tuple(module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType))
    found = dict.fromkeys([*_loaded_files(modules, installed), *map(os.path.realpath, named)])

    # An import inside a function has not happened yet, and will at the next call of a tool.
    waiting = [Path(file) for file in found if file.startswith(f"{root}/")]
    search_path = [folder for folder in _search_path() if folder.is_relative_to(root) and folder not in installed]
    while waiting:
        file = waiting.pop()
        if os.path.isfile(file):
            found[os.path.realpath(file.parent / "__pycache__")] = None
        for imported in map(os.path.realpath, _imported_files(file, search_path)):
            if imported not in found:
                found[imported] = None
                waiting.append(Path(imported))
    return [*installed, Path(os.path.realpath(sys.prefix), "pyvenv.cfg"), *map(_path, found)]


def would_be_imported(folder: Path, names: list[str]) -> set[str]:
    """The files that could be loaded in place of a module, as `rates/__init__.py` is in place of `rates.py`."""
    found, inside = set(), f"{folder}/"
    for start in filter(inside.startswith, _prefixes_of(tuple(sys.path), os.getcwd())):
        package = inside.removeprefix(start).replace("/", ".")
        for name in names:
            module = (package + name.partition(".")[0]).removesuffix(".__init__")
            if (module in sys.modules or module in _RUN_AT_START) and name.endswith(_SUFFIXES):
                found.add(name)
    return found


@lru_cache(maxsize=1)
def _loaded_files(modules: tuple[ModuleType, ...], installed: tuple[Path, ...]) -> list[str]:
    """The files of these modules, apart from those in the installed folders."""
    prefixes, files = tuple(f"{folder}/" for folder in installed), []
    for module in modules:
        # Reading it this way keeps a lazy module from loading.
        file = object.__getattribute__(module, "__dict__").get("__file__")
        if isinstance(file, str) and not _resolved(file).startswith(prefixes):
            files.append(_resolved(file))
    return files


def _search_path() -> list[Path]:
    return _folders_of(tuple(sys.path), os.getcwd())


@lru_cache(maxsize=8)
def _folders_of(entries: tuple[str, ...], current: str) -> list[Path]:
    return [Path(os.path.realpath(os.path.join(current, entry))) for entry in entries]


@lru_cache(maxsize=8)
def _prefixes_of(entries: tuple[str, ...], current: str) -> list[str]:
    return [f"{folder}/" for folder in _folders_of(entries, current)]


def installed_folders() -> tuple[Path, ...]:
    """Those of the interpreter and its packages. Each is protected whole, which spares listing its modules."""
    own = _own_folders()
    folders = [Path(_resolved(own[key])) for key in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")]
    folders += [folder for folder in _search_path() if folder.name in ("site-packages", "dist-packages")]
    return tuple(dict.fromkeys(folders))


def _imported_files(file: Path, search_path: list[Path]) -> Iterator[str]:
    try:
        status = file.stat()
    except OSError:
        return
    if file.suffix != ".py" or not file.is_file() or status.st_size > _MAX_SOURCE_BYTES:
        return
    for level, name in _imports(file, status.st_mtime_ns):
        starts = file.parents[level - 1 : level] if level else [file.parent, *search_path]
        for start in starts:
            stem = os.path.join(start, *name.split("."))
            yield from filter(os.path.isfile, [f"{stem}.py", f"{stem}/__init__.py"])


@lru_cache(maxsize=4096)
def _imports(file: Path, modified: int) -> set[tuple[int, str]]:
    """What a file may import, each with its number of leading dots. `modified` only keeps the cache fresh."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return set()
    found: set[tuple[int, str]] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            level, names = 0, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            level, names = node.level, [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            found.update((level, ".".join(parts[: end + 1])) for end in range(len(parts)))
    return found
