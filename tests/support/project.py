"""An empty folder in which `kernel` runs inside the test's process, beside made-up distributions."""

import json
import logging
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from seamline.cli import main
from support.commands import install

GOOD = """
from seamline import Plugin
class Thing(Plugin):
    '''A thing.'''
    size: int = 3
    '''How large it is.'''
"""
RAISES = "print('noise')\nraise RuntimeError('no such library')"
MISFIT = """
from seamline import Plugin, hookimpl
class Thing(Plugin):
    @hookimpl
    def instructions(self): return "half"
    @hookimpl
    def before_tool_cal(self): pass
"""
WATCHED = "import pathlib\npathlib.Path('imported').touch()\n" + GOOD


class Project:
    def __init__(self, root, monkeypatch, capsys):
        self.folder, self.sites = root / "project", []
        self.file, self._monkeypatch, self._capsys = self.folder / "agent.toml", monkeypatch, capsys
        self.folder.mkdir()
        monkeypatch.chdir(self.folder)

    def install(self, name, source=GOOD, distribution=None):
        self.sites.append(site := self.folder.with_name(f"site{len(self.sites)}"))
        install(site, distribution or f"made-{name}", source, plugins={name: "Thing"})
        self._monkeypatch.syspath_prepend(site)
        return site

    def write(self, text):
        self.file.write_text(text)
        self.kernel("trust")

    def kernel(self, *arguments):
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as left:
            main(list(map(str, arguments)))
        out, err = self._capsys.readouterr()
        data = json.loads(out) if "--json" in arguments else None
        return SimpleNamespace(returncode=left.value.code, stdout=out, stderr=err, json=data)


@contextmanager
def empty_project(root, monkeypatch, capsys):
    logger = logging.getLogger("seamline")
    before = logger.handlers, logger.propagate, logger.level
    monkeypatch.setattr(sys, "path", list(sys.path))
    try:
        yield Project(root, monkeypatch, capsys)
    finally:
        logger.handlers, logger.propagate = before[:2]
        logger.setLevel(before[2])
        for name in [name for name in sys.modules if name.startswith("made_")]:
            del sys.modules[name]
