"""Writes API.txt, the public API of every distribution, from the code. All of them must be installed.

Each line stands alone, so that in a diff an addition is a new line and a break is a lost one.
"""

import ast
import dataclasses
import importlib
import inspect
import re
import tomllib
from collections.abc import Iterator
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any, get_args, get_overloads

import click
from pydantic import BaseModel

import seamline
from seamline.cli._main import kernel

ROOT = Path(__file__).resolve().parents[1]
HEAD = """\
# The public API. `python scripts/list_api.py` writes this file, and docs/versions.md has the rules.
# A Record also has replace(**changes), and a Stored has that, to_json() and from_json(text).
# A class that is listed without a constructor is handed to you, and is not yours to make.
"""
KINDS = {"Plugin", "BaseModel", "Entry", "Event", "Stored", "Record", "Journal", "Provider", "Sequence", "AsyncClient"}
PROTOCOLS = {"__call__", "__aenter__", "__aiter__", "__iter__", "__getitem__", "__len__", "__add__", "__bool__"}
HANDED_OUT = re.compile(
    "AgentOptions|Child|Conversation|Files|Memories|OpenAIProvider|RemoteRun|Run|SessionState|Stream"
)
# Plugins and their tables of options are public for their fields. Of their methods, only these are.
MODELS_METHODS = re.compile(
    r"(Plugin|Settings|Schedule|Contribution)\.\w+|Audit\.log_path|Price\.cost|Team\.as_agent|Workspace\.files"
)
VARIABLE = re.compile(r"(SEAMLINE|OTEL|TEMPORAL)_\w*[A-Z]|[A-Z][A-Z_]*_(API_KEY|BASE_URL|API_BASE|ENDPOINT|TOKEN)")


def ours(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("seamline")


def written(hint: Any) -> str:
    """Without module names, which differ between versions of Python and are mostly private."""
    text = getattr(hint, "__forward_arg__", hint)
    text = text if isinstance(text, str) else inspect.formatannotation(text)
    return re.sub(r"\b(?:[A-Za-z_]\w*\.)+(?=[A-Za-z_])", "", " ".join(text.split()))


def shown(default: Any) -> str:
    items = default if isinstance(default, tuple | list) else [default]
    simple = default == {} or all(isinstance(item, str | int | float | None) for item in items)
    return repr(default) if simple and len(repr(default)) < 100 else "..."


def signature(function: Any) -> str:
    found = inspect.signature(function)
    words, last = [], None
    for p in found.parameters.values():
        if last == p.POSITIONAL_ONLY != p.kind:
            words.append("/")
        if p.kind == p.KEYWORD_ONLY and last not in (p.KEYWORD_ONLY, p.VAR_POSITIONAL):
            words.append("*")
        if p.name not in ("self", "cls") and not p.name.startswith("_"):
            stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
            hint = "" if p.annotation is p.empty else f": {written(p.annotation)}"
            words.append(f"{stars}{p.name}{hint}{'' if p.default is p.empty else f' = {shown(p.default)}'}")
        last = p.kind
    returns = "" if found.return_annotation is found.empty else f" -> {written(found.return_annotation)}"
    return f"({', '.join(words)}){returns}"


def function_lines(name: str, function: Any) -> Iterator[str]:
    marks = ["abstract"] * getattr(function, "__isabstractmethod__", False)
    yield " ".join(
        [*marks, "async def" if inspect.iscoroutinefunction(function) else "def", name + signature(function)]
    )
    for p in inspect.signature(next(iter(get_overloads(function)), function)).parameters.values():
        match = re.fullmatch(r"Unpack\[(\w+)(\[\w+\])?\]", str(p.annotation))
        if match and function.__qualname__ != "Agent.__init__":
            for key, hint in function.__globals__[match[1]].__annotations__.items():
                yield f"keyword {name}({key}: {written(hint)})"


def field_lines(kind: str, name: str, model: type[BaseModel], within: tuple[type, ...] = ()) -> Iterator[str]:
    """A model's fields, and those of the tables in them."""
    hints = {key: hint for base in reversed(model.__mro__) for key, hint in inspect.get_annotations(base).items()}
    for key, field in model.model_fields.items():
        default = "" if field.is_required() else f" = {'...' if field.default_factory else shown(field.default)}"
        hint = written(hints[key]) if isinstance(hints[key], str) else "..."
        yield f"{kind} {name}.{field.alias or key}: {hint}{default}"
        nested = [field.annotation]
        for each in nested:
            nested += get_args(each)
            table = inspect.isclass(each) and ours(each) and issubclass(each, BaseModel)
            if kind == "option" and table and each not in (*within, model):
                yield from field_lines(kind, f"{name}.{key}", each, (*within, model))


def class_lines(name: str, cls: type) -> Iterator[str]:
    bases = [base.__name__ for base in cls.__mro__[1:] if base.__name__ in KINDS or issubclass(base, BaseException)][:1]
    yield f"class {name}" + (f"({', '.join(bases)})" if bases else "")
    if issubclass(cls, BaseModel):
        if not issubclass(cls, seamline.Plugin):
            yield from field_lines("field", name, cls)
    elif dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        yield f"def {name}{signature(cls).removesuffix(' -> None')}"
    elif ours(cls.__init__):
        if not HANDED_OUT.fullmatch(cls.__name__) and name != "seamline_http.Client":
            yield from function_lines(name, cls.__init__)
        for key in re.findall(r"\bself\.([a-z]\w*)(?=[\w., ]*(?::[^=\n]+)? = )", inspect.getsource(cls.__init__)):
            yield f"attribute {name}.{key}"
    for base in cls.__mro__:
        if not ours(base) or (base.__name__ in ("Plugin", "Record", "Stored") and cls is not base):
            continue
        if cls is seamline.Plugin or not (issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls)):
            yield from (f"attribute {name}.{key}" for key in inspect.get_annotations(base) if key[0] != "_")
        for key, member in list(vars(base).items()):
            member = getattr(member, "__func__", member)
            if (key.startswith("_") and key not in PROTOCOLS) or hasattr(member, "seamline_hook"):
                continue
            if key.startswith("test_") or inspect.getattr_static(cls, key) is not vars(base)[key]:
                continue
            if issubclass(cls, BaseModel) and not MODELS_METHODS.fullmatch(f"{cls.__name__}.{key}"):
                continue
            if inspect.isfunction(member) and ours(member):
                yield from function_lines(f"{name}.{key}", member)
            elif isinstance(member, property) or type(member).__name__ == "cached_property":
                yield f"attribute {name}.{key}"


def module_lines(path: Path, source: Path) -> Iterator[str]:
    parts = path.relative_to(source).with_suffix("").parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    if any(part.startswith("_") or part == "example" for part in parts):
        return
    module = importlib.import_module(".".join(parts))
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    for key in getattr(module, "__all__", [key for key in own if not key.startswith("_")]):
        value, name = getattr(module, key), f"{module.__name__}.{key}"
        if inspect.isclass(value):
            yield from class_lines(name, value)
        elif inspect.isfunction(value):
            yield from function_lines(name, value)
        else:
            yield f"name {name}"


def seam_lines(seams: type) -> Iterator[str]:
    for name, spec in vars(seams).items():
        if mode := getattr(spec, "seamline_mode", None):
            yield f"seam {name}: {mode}"
            yield from (f"seam {name}({key})" for key in inspect.signature(spec).parameters if key != "self")


def command_lines(name: str, command: click.Command) -> Iterator[str]:
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    words = [(f"{p.name}" if p.required else f"[{p.name}]").upper() + "..." * (p.nargs < 0) for p in arguments]
    yield " ".join(["command", name, *words])
    options = [p for p in command.params if isinstance(p, click.Option)]
    flags = [flag + "=" * (not p.is_flag) for p in options for flag in [*p.opts, *p.secondary_opts]]
    if set(flags) >= set(STANDARD) and command is not STANDARD_COMMAND:
        flags = ["(agent flags)", *(flag for flag in flags if flag not in STANDARD)]
    yield from (f"flag {name} {flag}" for flag in flags)
    yield from (f"variable {p.envvar}" for p in options if p.envvar)
    for key, inner in getattr(command, "commands", {}).items():
        if inner.callback:  # else another distribution's, which lists it
            yield from command_lines(f"{name} {key}", inner)


def variable_lines(path: Path) -> Iterator[str]:
    """Those that the source reads by name, and the names in its tables that are plainly variables."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and VARIABLE.fullmatch(node.value):
            yield f"variable {node.value}"
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "os.environ.get":
            yield from (f"variable {first.value}" for first in node.args[:1] if isinstance(first, ast.Constant))


def kernel_lines() -> Iterator[str]:
    yield from seam_lines(seamline.KernelSeams)
    yield from command_lines("kernel", kernel)
    yield from command_lines("(agent flags)", STANDARD_COMMAND)
    yield from (f"agent-file key {key}" for key in seamline.agent_file_schema()["properties"])


def route_lines() -> Iterator[str]:
    from seamline_memory._web import router as memory
    from seamline_schedules._web import router as schedules
    from seamline_web._api import Api

    description = Api([memory, schedules], docs=True, bearer=True).openapi()
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            yield f"route {method.upper()} {path}"
            for p in operation.get("parameters", ()):
                if p["in"] != "path":
                    yield f"route {method.upper()} {path} {p['in']} {p['name']}"
    for name, shape in description["components"]["schemas"].items():
        yield from (f"json {name}.{key}" for key in shape.get("properties", ()))


def distribution_lines(folder: Path, project: dict[str, Any]) -> Iterator[str]:
    for path in (folder / "src").rglob("*.py"):
        yield from module_lines(path, folder / "src")
        yield from variable_lines(path)
    yield from (f"program {name}" for name in project.get("scripts", ()))
    for group, points in project.get("entry-points", {}).items():
        for name, target in points.items():
            yield f"entry point {group} {name}"
            loaded = EntryPoint(name, target, group).load()
            if group == "seamline.commands":
                yield from command_lines(f"kernel {name.replace('.', ' ')}", loaded)
            elif group == "seamline.plugins":
                yield from field_lines("option", name, loaded)
                yield from seam_lines(loaded.seams) if loaded.seams else ()
    yield from {"kernel": kernel_lines, "web": route_lines}.get(folder.name, tuple)()


STANDARD_COMMAND = click.command()(seamline.cli.agent_options(lambda options: None))
STANDARD = [flag + "=" * (not p.is_flag) for p in STANDARD_COMMAND.params for flag in p.opts]


def listing() -> str:
    sections = []
    folders = [
        ROOT / "kernel",
        *(path.parent for top in ("plugins", "contrib") for path in sorted(ROOT.glob(f"{top}/*/src"))),
    ]
    for folder in folders:
        project = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        lines = sorted(set(distribution_lines(folder, project)), key=lambda line: (subject(line), line))
        sections.append("\n".join([f"[{project['name']}]", *lines]))
    return "\n".join([HEAD, "\n\n".join(sections), ""])


def subject(line: str) -> str:
    """So that a class's members stay together, and a command's flags."""
    python = re.match(r"(?:abstract |async )*(?:def|class|field|attribute|keyword|name) ([\w.]+)", line)
    return f" {python[1]}" if python else re.sub(r"^flag", "command", line)


if __name__ == "__main__":
    (ROOT / "API.txt").write_text(listing(), encoding="utf-8")
