"""Finding a plugin, setting it up, and putting it through every check that can be made."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from importlib.metadata import EntryPoint, distribution, entry_points
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from seamline import Agent, BrokenPlugin, ConfigError, Plugin, import_object, suggest
from seamline.cli import how_to_install
from seamline_devkit._check import declarations, package
from seamline_devkit._check.report import CHECKS, Report, told
from seamline_devkit._check.scratch import Scratch, scratch
from seamline_devkit._check.trials import GIVE_OPTIONS, TRIALS, Trials

Target = str | Plugin | type[Plugin]


def examine(
    target: Target, *, options: Mapping[str, Any] | None = None, file: Path | None = None, deps: Any = None
) -> Report:
    """Raises ConfigError for a mistake of the caller's. All that is the plugin's fault is a finding."""
    if sum([options is not None, file is not None, isinstance(target, Plugin)]) > 1:
        raise ConfigError("Give the plugin's options in one way: as an instance, as options= or as file=.")
    file = file.expanduser().resolve() if file else None
    source = file.parent if file else Path.cwd()
    if isinstance(target, str) and target.endswith(".py"):
        target = _only_plugin_in(target, source)
    elif isinstance(target, str) and ":" in target:
        target = import_object(target, source)
    points = _points(target)
    cls = None if isinstance(target, str) else target if isinstance(target, type) else type(target)
    report = Report(points[0].name if points else cls.__name__ if cls else "")
    with scratch() as place:
        if cls := _load(report, points, cls):
            make = _maker(cls, target if isinstance(target, Plugin) else None, options or {}, file)
            _try_out(report, cls, make, place, source, deps)
        else:
            report.skip("It cannot be loaded.", "hooks", "options", *TRIALS)
    report.findings.sort(key=lambda finding: list(CHECKS).index(finding.check))
    return report


def _only_plugin_in(path: str, folder: Path) -> type[Plugin]:
    module = sys.modules[import_object(f"{path}:__name__", folder)]
    classes = [value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Plugin)]
    own = [cls for cls in classes if cls.__module__ == module.__name__ and not cls.__name__.startswith("_")]
    if not own:
        raise ConfigError(f"{path} defines no plugin. Write a subclass of seamline.Plugin in it.")
    if len(own) > 1:
        choices = ", ".join(f"{path}:{cls.__name__}" for cls in own)
        raise ConfigError(f"{path} has several plugins. Check one at a time: {choices}.")
    return own[0]


def _points(target: Target) -> list[EntryPoint]:
    known = entry_points(group="seamline.plugins")
    if isinstance(target, str):
        if target not in known.names:
            hint = suggest(target.removeprefix("seamline-"), known.names)
            if "/" in target or target == ".":
                hint = "Give a plugin's name, its file, or an import path such as shop:RefundLimit, and not a folder."
            raise ConfigError(f"No plugin named '{target}' is installed. {hint} {how_to_install(target)}")
        return list(known.select(name=target))
    cls = target if isinstance(target, type) else type(target)
    if not issubclass(cls, Plugin):
        raise ConfigError(f"{target!r:.80} is not a plugin. Give a name, or a subclass or instance of seamline.Plugin.")
    return [point for point in known if getattr(sys.modules.get(point.module), point.attr or "", None) is cls][:1]


def _load(report: Report, points: list[EntryPoint], cls: type[Plugin] | None) -> type[Plugin] | None:
    """Also makes the checks that need no import."""
    if len(points) > 1:
        rivals = " and ".join(sorted(point.dist.name if point.dist else point.value for point in points))
        report.add("loading", f"Both {rivals} claim this name.", "Uninstall one, or rename its entry point.")
        report.skip("It cannot be loaded.", *CHECKS)
        return None
    if not points:
        assert cls
        report.skip("It has no entry point in an installed distribution.", "kernel-range", "import-cost")
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        package.check_private_imports(report, cls.__module__, [Path(file)] if file else [])
        return cls
    (point,) = points
    package.check_private_imports(report, point.module, package.sources(point.module))
    if point.dist and not package.check_kernel_range(
        report, point.dist.name, distribution(point.dist.name).requires or []
    ):
        report.skip("It needs another kernel.", *(set(CHECKS) - {"private-imports"}))
        return None
    if not package.check_import_cost(report, point.module):
        report.skip("It cannot be loaded.", "loading", "import-cost")
        return None
    try:
        loaded = point.load()
    except (Exception, SystemExit) as error:
        remedy = f'Fix it, or install what it lacks. This shows where: python -c "import {point.module}"'
        report.add("loading", f"{point.value} cannot be imported: {told(error)}", remedy)
        report.skip("It cannot be loaded.", "import-cost")
        return None
    if isinstance(loaded, type) and issubclass(loaded, Plugin):
        return loaded
    report.add("loading", f"{point.value} is not a subclass of seamline.Plugin.", "Point the entry point at one.")
    return None


class _FileProblem(ConfigError):
    """The agent file is at fault, in a part that is not this plugin's."""


def _is_raised_by(cls: type[Plugin], error: ConfigError) -> bool:
    """Whether the plugin is broken, or has refused its options."""
    if isinstance(error, BrokenPlugin):
        return error.plugin in [cls.__name__, *(point.name for point in _points(cls))]
    return isinstance(error.__context__, ValidationError) and error.__context__.title == cls.__name__


def _maker(
    cls: type[Plugin], instance: Plugin | None, options: Mapping[str, Any], file: Path | None
) -> Callable[[], list[Plugin]]:
    def from_options() -> list[Plugin]:
        return [cls(**options)]

    def from_instance() -> list[Plugin]:
        assert instance
        fields = cls.model_fields
        try:
            return [cls(**{fields[name].alias or name: getattr(instance, name) for name in instance.model_fields_set})]
        except (ConfigError, TypeError, KeyError):  # its validators do not take their own output
            return [instance.model_copy()]

    def from_file() -> list[Plugin]:
        assert file
        try:
            enabled = Agent.from_file(file).plugins
        except ConfigError as error:
            if _is_raised_by(cls, error):
                raise
            raise _FileProblem(told(error)) from error
        if not (chosen := [plugin for plugin in enabled.values() if type(plugin) is cls][:1]):
            raise _FileProblem(f"{file} does not enable this plugin. Give it a [plugins.NAME] table.")
        for plugin in chosen:  # which grows
            required = [enabled[name] for name in plugin.required() if name in enabled]
            chosen += [other for other in required if not any(other is known for known in chosen)]
        return chosen[::-1]

    return from_file if file else from_instance if instance else from_options


def _try_out(
    report: Report, cls: type[Plugin], make: Callable[[], list[Plugin]], place: Scratch, source: Path, deps: Any
) -> None:
    declarations.check_options(report, cls)
    plugins, check, enabled = [], "options", list[Plugin]()
    try:
        plugins = make()
        check = "hooks"
        enabled = list(Agent(plugins=plugins, folder=source).plugins.values())
    except _FileProblem:
        raise
    except (Exception, SystemExit) as error:
        if check == "hooks" or isinstance(error, BrokenPlugin):
            declarations.check_hooks(report, cls, _required(cls, source))
        if report.status("hooks") != "failed":
            remedy = GIVE_OPTIONS if check == "options" else "Fix its hooks, and install each plugin in `require`."
            report.add(check, f"It cannot be set up: {told(error)}", remedy)
        report.skip("It cannot be set up.", "hooks", *TRIALS)
        return
    declarations.check_hooks(report, cls, enabled)
    place.bring(plugins, source)
    Trials(report, make, place, deps).run()


def _required(cls: type[Plugin], folder: Path) -> list[Plugin]:
    """The plugins whose seams it may fill."""
    try:
        return list(Agent(plugins=cls.require, folder=folder).plugins.values())
    except ConfigError:
        return []
