"""`kernel new`: write a plugin project from the templates."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import click

from seamline import __version__
from seamline.cli import print_json, write
from seamline_devkit._new_name import refuse_unusable


@dataclass(frozen=True)
class Kind:
    """`own` names the packages of Seamline that it needs beside the kernel. `files` has further templates, by path."""

    summary: str
    own: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)


KINDS = {
    "tool": Kind("Give the model a tool that counts words."),
    "guard": Kind("Deny some tools, and ask a person before others."),
    "context": Kind("Give the model a house style and the date."),
    "command": Kind("Add the command /note, and a status line, to every front end.", own=("frontend",)),
    "pack": Kind(
        "Bring a skill, a command and an MCP server in one preset.",
        own=("frontend", "mcp", "skills"),
        libraries=("mcp>=2.4.1,<3",),
        files={
            "src/{module}/preset.toml": "preset.toml",
            "src/{module}/server.py": "server.py",
            "src/{module}/skills/proofreading/SKILL.md": "SKILL.md",
        },
    ),
    "provider": Kind(
        "Serve models from a Chat Completions server.",
        own=("http", "retry"),
        files={"src/{module}/wire.py": "wire.py", "tests/conftest.py": "conftest.py"},
    ),
    "journal": Kind(
        "Keep the journal in a database file.",
        libraries=("anyio>=4.11,<5",),
        files={"src/{module}/store.py": "store.py", "tests/conftest.py": "conftest.py"},
    ),
}


@click.command()
@click.argument("name")
@click.option("--kind", type=click.Choice(list(KINDS)), default="tool", show_default=True, help="What the plugin does.")
@click.option(
    "--kernel",
    "source",
    metavar="PATH_OR_URL",
    help="Where the project's README and workflow install the kernel from. By default, where this one came from.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def new(name: str, kind: str, source: str | None, as_json: bool) -> None:
    """Write a working plugin project, with tests, in ./seamline-NAME."""
    refuse_unusable(name)
    folder = Path(f"seamline-{name}")
    project = _project(name, kind, _kernel_source(source, folder))
    _write(folder, project)
    if as_json:
        print_json({"name": name, "kind": kind, "path": str(folder.resolve()), "files": sorted(project)})
        return
    flag = "--preset" if kind == "pack" else "-p"
    write(
        f"Wrote {folder}, a {kind} plugin. Its code is in src/{_module(name)}. Next:\n\n"
        f"  cd {folder}\n"
        "  kernel plugins install -e '.[dev]'\n"
        "  pytest\n"
        f"  kernel check {name}\n"
        f"  kernel describe {flag} {name}"
    )


def _module(name: str) -> str:
    return "seamline_" + name.replace("-", "_")


def _kernel_source(given: str | None, folder: Path) -> str:
    """What to give pip in `folder`. A path is relative, so that it holds when both folders move together."""
    from urllib.request import url2pathname

    source = given or _installed_from()
    if source is None:
        return "path/to/seamline/kernel"
    if not source.isprintable() or "${{" in source:
        raise click.BadParameter(f"{source!r} cannot be used in a workflow. Give a plain path or git URL.")
    if source.startswith("git+"):
        if urlsplit(source).password:
            raise click.BadParameter("The URL holds a password, which the README would publish. Leave it out.")
        return source if "subdirectory=" in source else f"{source}#subdirectory=kernel"
    path = Path(url2pathname(urlsplit(source).path) if source.startswith("file:") else os.path.expanduser(source))
    if (path / "kernel/pyproject.toml").is_file():
        path /= "kernel"
    if given and not (os.path.isfile(path) or os.path.isfile(path / "pyproject.toml")):
        raise click.BadParameter(
            f"There is no kernel at {given!r}. Give a checkout of Seamline, the kernel's wheel, "
            "or a URL that starts with git+.",
            param_hint="--kernel",
        )
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # another drive
        return path.resolve().as_posix()


def _installed_from() -> str | None:
    origin = json.loads(distribution("seamline-kernel").read_text("direct_url.json") or "{}")
    url: str = origin.get("url", "")
    if origin.get("vcs_info", {}).get("vcs") == "git":
        return f"git+{url}@{origin['vcs_info']['commit_id']}"
    return url if url.startswith("file:") else None


def _project(name: str, kind: str, source: str) -> dict[str, str]:
    """The text of each file, by its path in the project."""
    chosen = KINDS[kind]
    major, minor = map(int, __version__.split(".")[:2])
    own = [f"seamline-{package}>={major}.{minor},<{major + 1}" for package in ("kernel", *chosen.own)]
    module = _module(name)
    url = source if source.startswith("git+") else ""
    values = {
        "name": name,
        "module": module,
        "Class": name.title().replace("-", "") + "Plugin",
        "summary": chosen.summary,
        "server": name[:20].rstrip("-"),  # it starts its tools' names, which providers limit to 64 characters
        "preset": "",
        "dependencies": "\n".join(f'    "{item}",' for item in sorted([*chosen.libraries, "pydantic>=2.12,<3", *own])),
        "kernel": shlex.quote(source),
        "kernel_url": json.dumps(url, ensure_ascii=False),
    }
    if kind == "pack":
        values["preset"] = f'\n[project.entry-points."seamline.presets"]\n{name} = "{module}:PRESET"\n'

    def render(template: str) -> str:
        text = files("seamline_devkit").joinpath(f"templates/{template}.tmpl").read_text(encoding="utf-8")
        return re.sub(r"@@(\w+)@@", lambda match: values[match[1]], text)

    values["manual"] = render(f"{kind}/manual.md").rstrip()
    project = {
        ".github/workflows/publish.yml": render("common/publish.yml"),
        ".gitignore": render("common/gitignore"),
        "README.md": render("common/README.md"),
        "pyproject.toml": render("common/pyproject.toml"),
        f"src/{module}/__init__.py": render(f"{kind}/plugin.py"),
        f"src/{module}/py.typed": "",
        f"tests/test_{module}.py": render(f"{kind}/test.py"),
    }
    for path, template in chosen.files.items():
        project[path.format(module=module)] = render(f"{kind}/{template}")
    return project


def _write(folder: Path, project: Mapping[str, str]) -> None:
    """All or nothing, and only in a folder that this call made."""
    try:
        folder.mkdir()
        try:
            for name, text in project.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text, encoding="utf-8", newline="\n")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except OSError as error:
        raise click.ClickException(
            f"Cannot write ./{folder}: {error.strerror}. Run this in a folder where you can write."
        ) from error
