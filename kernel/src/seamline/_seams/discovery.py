"""Finding what is installed, and importing only what is named."""

from __future__ import annotations

import importlib
import importlib.util
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache, reduce
from importlib.metadata import EntryPoint, distributions
from pathlib import Path
from types import ModuleType
from typing import Any

from seamline import __version__
from seamline._values.errors import BrokenPlugin, ConfigError, explain, suggest


@cache
def _scan(path: tuple[str, ...]) -> dict[str, dict[str, list[EntryPoint]]]:
    """Our entry points, by group and name. `path` only keys the cache.

    `entry_points()` would parse every distribution's metadata, and fail if one's is damaged.
    """
    copies: dict[str, list[Any]] = {}
    for dist in distributions():
        with suppress(Exception):
            copies.setdefault(getattr(dist, "_normalized_name", None) or dist.name, []).append(dist)
    groups: dict[str, dict[str, list[EntryPoint]]] = {}
    for name, found in copies.items():
        try:
            points = [point for point in _intact_copy(found).entry_points if point.group.startswith("seamline.")]
            for point in points:
                if not point.pattern.match(point.value):
                    raise ValueError(f"'{point.value}' is not module:name")
        except Exception as error:
            print(f"Warning: the entry points of {name!r} cannot be read: {error!r}. Reinstall it.", file=sys.stderr)
            continue
        for point in points:
            groups.setdefault(point.group, {}).setdefault(point.name, []).append(point)
    return {group: dict(sorted(named.items())) for group, named in groups.items()}


def _intact_copy(copies: list[Any]) -> Any:
    """Several folders of the path may show one distribution, and an upgrade may leave an empty one behind."""
    if len(copies) > 1:
        for copy in copies:
            if copy.read_text("METADATA") or copy.read_text("PKG-INFO"):
                return copy
    return copies[0]


def installed(group: str) -> Mapping[str, list[EntryPoint]]:
    """The entry points of `seamline.GROUP`, by name. A name with several is a clash."""
    return _scan(tuple(sys.path)).get(f"seamline.{group}", {})


def find(group: str, name: str) -> EntryPoint:
    kind = group.removesuffix("s")
    known = installed(group)
    if name not in known:
        remedy = _remedy_for_missing(name, known)
        if name in installed("presets"):
            remedy = f'That is a preset\'s name: write preset = "{name}", or pass --preset {name}.'
        elif group == "plugins" and name.isidentifier() and name[0].isupper() and name.lower() not in known:
            remedy = f'A class of your own needs its module, as in "shop:{name}".'
        raise ConfigError(f"No {kind} named '{name}' is installed. {remedy}")
    if len(known[name]) > 1:
        rivals = " and ".join(sorted(point.dist.name if point.dist else point.value for point in known[name]))
        raise BrokenPlugin(name, f"is claimed as a {kind} by both {rivals}. Uninstall one of them.")
    return known[name][0]


def _remedy_for_missing(name: str, known: Collection[str]) -> str:
    """The right spelling if the name looks mistyped, since installing that would fail. Otherwise, how to install it."""
    from difflib import get_close_matches

    if not known:
        return how_to_install(name)
    nearest = get_close_matches(name[:200].lower(), known, 1, 0.8)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"{suggest(name, known)} {how_to_install(name)}"


def how_to_install(*names: str) -> str:
    """The end of an error message about missing plugins, presets or commands: the command that installs them here."""
    import shlex
    import shutil

    kernel = shutil.which("kernel", path=Path(sys.executable).parent) or "kernel"  # PATH may lead to another one
    command = shlex.join([kernel, "plugins", "install", *names])
    return f"If it comes with Seamline, install it with `{command}`. Otherwise give that command its package's path."


def load(group: str, name: str) -> Any:
    """The object that an entry point of `seamline.GROUP` names."""
    point = find(group, name)
    needed = _newer_kernel(point)
    if needed:
        raise BrokenPlugin(
            name, f"needs seamline-kernel {needed} or later, and this is {__version__}. Upgrade the kernel."
        )
    try:
        return point.load()
    except (Exception, SystemExit) as error:
        remedy = f"Fix or reinstall {point.dist.name if point.dist else point.module}, or do without it."
        raise BrokenPlugin(name, f"cannot be loaded: {explain(error)}. {remedy}") from error


def _newer_kernel(point: EntryPoint) -> str | None:
    """The kernel version that a distribution requires at least, if this one is older."""

    def release(text: str) -> tuple[int, ...]:
        return (*map(int, re.findall(r"\d+", text)), 0, 0)[:3]

    head = ((point.dist and point.dist.read_text("METADATA")) or "").partition("\n\n")[0]
    found = re.search(r"(?im)^Requires-Dist: seamline[-_.]kernel\b[^;\n]*?(?:>=|~=|==) *(\d[\d.]*\d|\d)[^;\n]*$", head)
    if found and release(found[1]) > release(__version__):
        return found[1]
    return None


def published_as(cls: type) -> EntryPoint | None:
    """A class's entry point. Only modules that are already imported are looked at."""
    for module, attribute, point in _plugin_targets(tuple(sys.path)):
        if module in sys.modules and vars(sys.modules[module] or object).get(attribute) is cls:
            return point
    return None


@cache
def _plugin_targets(path: tuple[str, ...]) -> list[tuple[str, str, EntryPoint]]:
    """Each plugin's module and attribute, which an entry point would parse again at every look."""
    points = [point for rivals in installed("plugins").values() for point in rivals]
    return [(point.module, point.attr, point) for point in points]


def version(point: EntryPoint) -> str:
    """A plugin's version. The name of its metadata's folder usually has it, and parsing the metadata is slow."""
    named = re.fullmatch(r"[^-]+-([^-]+)\.dist-info", getattr(point.dist, "_path", Path()).name)
    if named:
        return named[1]
    return point.dist.version if point.dist else ""


def plugin_for(prefix: str) -> str | None:
    """The plugin that serves a model prefix: the one of that name, else one that lists it in `seamline.models`."""
    plugins = installed("plugins")
    if prefix in plugins:
        return prefix
    if prefix not in installed("models"):
        return None
    target = find("models", prefix).value
    return next((name for name, points in plugins.items() if points[0].value == target), None)


def unknown_prefix(model: str, offered: list[str]) -> ConfigError:
    from difflib import get_close_matches

    prefix = model.partition(":")[0]
    served = [*offered, *installed("models")]  # a plugin need not list its own name there
    served += get_close_matches(prefix, installed("plugins"), 1, 0.75)
    if ":" not in model and re.search(r"[\d/]", model):  # a model's own name, such as gpt-4o, and so not a bare prefix
        provider, _, name = model.partition("/")
        if provider in served:
            return ConfigError(f"The model '{model}' has no prefix. Did you mean '{provider}:{name}'?")
        hint = suggest("", served)
        return ConfigError(
            f"The model '{model}' has no prefix. Write it as PREFIX:{model}, with its provider's. {hint}"
        )
    problem = f"No plugin serves the prefix '{prefix}' of model '{model}' (write PREFIX:NAME)."
    return ConfigError(f"{problem} {_remedy_for_missing(prefix, served)}")


def import_object(path: str, folder: Path) -> Any:
    """The object at "module:name" or "file.py:name". Modules in `folder` come first, and a file's path starts there."""
    module_name, _, attribute = path.rpartition(":")
    words = attribute.split(".")
    if not module_name.endswith(".py"):
        words += module_name.split(".")
    if not all(word.isidentifier() for word in words):
        raise ConfigError(f"'{path}' is not an import path. Write it as module:name, as in shop:refund.")
    module = import_module(module_name, folder)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        hint = suggest(attribute, (name for name in vars(module) if not name.startswith("_")))
        raise ConfigError(f"Module '{module_name}' has no '{attribute}'. {hint}") from None


def import_module(name: str, folder: Path) -> ModuleType:
    """The module with this name or, if the name ends in .py, at this path."""
    top, dot, inner = name.partition(".")
    local = next((file for file in (folder / f"{top}.py", folder / top / "__init__.py") if file.is_file()), None)
    if name.endswith(".py"):
        local = (folder / Path(name).expanduser()).resolve()
        folder, top, dot, inner = local.parent, local.stem.replace(".", "_"), "", ""
    if (local or (folder / top).is_dir()) and str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that the folder's other files shadow nothing
    try:
        if local:
            top = _import_file(top, local)
        return importlib.import_module(top + dot + inner)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"Cannot import '{name}' from {folder}: {explain(error)}") from error


def _import_file(name: str, file: Path) -> str:
    """The name to import the file by: its own, unless that means another module, such as another agent's."""
    importlib.invalidate_caches()
    known = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else importlib.util.find_spec(name)
    if known and known.origin and Path(known.origin).resolve() == file.resolve():
        return name
    alias = f"{name}@{abs(hash(file.resolve()))}"
    if alias not in sys.modules:
        spec = importlib.util.spec_from_file_location(alias, file)
        assert spec and spec.loader
        sys.modules[alias] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[alias])
        except BaseException:
            del sys.modules[alias]
            raise
    return alias
