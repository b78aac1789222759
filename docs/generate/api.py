"""The API pages. Griffe reads signatures and docstrings from the source, so nothing is imported."""

import html
import re
from collections.abc import Iterator
from functools import cache

import griffe
from packages import ROOT, everything

WIDTH = 100
FOLDERS = [ROOT / "kernel/src", *(package.folder / "src" for package in everything())]
STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


@cache
def _loaded() -> griffe.ModulesCollection:
    loader = griffe.GriffeLoader(search_paths=FOLDERS, allow_inspection=False)
    for folder in FOLDERS:
        for source in folder.glob("*/__init__.py"):
            loader.load(source.parent.name, try_relative_path=False)
    return loader.modules_collection


def _exports(module: griffe.Module) -> dict[str, griffe.Object]:
    """What `__all__` lists, else the public names that the module defines."""
    if module.path == "seamline":
        module = module["_api"]
    if module.exports is None:
        members = module.members.items()
        return {name: m for name, m in members if name[0] != "_" and not m.is_alias and not m.is_module}
    return {str(name): _definition(module.members[str(name)]) for name in module.exports}


def _definition(member: griffe.Object | griffe.Alias) -> griffe.Object:
    try:
        return member.final_target if isinstance(member, griffe.Alias) else member
    except griffe.AliasResolutionError:  # Griffe does not see the names of `A, B = 1, 2`
        return griffe.Attribute(member.name)


def modules() -> list[str]:
    """Those with a public path and something to show, the kernel's first."""
    names = []
    for folder in FOLDERS:
        paths = (path.relative_to(folder).with_suffix("") for path in folder.rglob("*.py"))
        dotted = (".".join(path.parts).removesuffix(".__init__") for path in paths)
        names += sorted(name for name in dotted if "._" not in name and re.fullmatch(r"[\w.]+", name))
    return [name for name in names if _is_module(name) and _exports(_loaded()[name])]


def _is_module(name: str) -> bool:
    try:
        return bool(_loaded()[name].is_module)
    except KeyError:
        return False


def _escaped(text: str) -> str:
    pieces = text.split("`")
    pieces[::2] = [re.sub(r"[*\[]", r"\\\g<0>", html.escape(piece, quote=False)) for piece in pieces[::2]]
    return "`".join(pieces)


def _prose(thing: griffe.Object) -> Iterator[str]:
    for paragraph in (thing.docstring.value if thing.docstring else "").split("\n\n"):
        if paragraph.startswith("Args:\n"):
            entries = re.findall(r"^    (\w+): (.*(?:\n {5,}.*)*)", paragraph, re.M)
            yield "\n".join(f"- `{name}`: {_escaped(' '.join(text.split()))}" for name, text in entries)
        else:
            yield paragraph if paragraph.startswith(("    ", "```")) else _escaped(paragraph)


def _declaration(name: str, annotation: object, value: object) -> str:
    return name + (f": {annotation}" if annotation else "") + ("" if value is None else f" = {value}")


def _signature(function: griffe.Function, name: str) -> str:
    parts, kinds = [], griffe.ParameterKind
    previous = None
    for parameter in function.parameters:
        if previous is kinds.positional_only and parameter.kind is not previous:
            parts.append("/")
        if parameter.kind is kinds.keyword_only and previous not in (kinds.keyword_only, kinds.var_positional):
            parts.append("*")
        previous, stars = parameter.kind, STARS.get(parameter.kind, "")
        if not parameter.name.startswith("_"):
            parts.append(
                _declaration(stars + parameter.name, parameter.annotation, None if stars else parameter.default)
            )
    parts += ["/"] if previous is kinds.positional_only else []
    marks = "".join(
        f"@{mark}\n" for mark in ("staticmethod", "classmethod", "abstractmethod") if mark in function.labels
    )
    marks += "".join(f"@{d.value}\n" for d in function.decorators if str(d.value).endswith("contextmanager"))
    head = f"{'async ' * ('async' in function.labels)}def {name}("
    tail = f") -> {function.returns}" if function.returns else ")"
    line = head + ", ".join(parts) + tail
    return marks + (line if len(line) <= WIDTH else head + "".join(f"\n    {part}," for part in parts) + f"\n{tail}")


def _code(text: str) -> str:
    return f"```pyi\n{text}\n```"


def _members(cls: griffe.Class) -> dict[str, griffe.Object]:
    """Its own, and those of its bases that have no page. A plugin's hooks are the kernel's to call, not the user's."""
    found = {}
    for owner in [*(base for base in reversed(cls.mro()) if base.path not in _documented()), cls]:
        for name, member in owner.members.items():
            hook = not member.is_alias and any("hookimpl" in str(d.value) for d in getattr(member, "decorators", ()))
            public = name == "__init__" or not name.startswith(("_", "model_config", "model_post_init"))
            if public and not member.is_alias and not hook and not (member.is_attribute and _of_every_record(member)):
                found[name] = member
    return found


@cache
def _documented() -> set[str]:
    return {thing.path for name in modules() for thing in _exports(_loaded()[name]).values()}


def _of_every_record(member: griffe.Object) -> bool:
    return member.module.path == "seamline._values.records"


def _class(cls: griffe.Class, name: str) -> Iterator[str]:
    members, bases = _members(cls), ", ".join(map(str, cls.bases))
    lines = [f"class {name}({bases})" if bases else f"class {name}"]
    attributes = {key: member for key, member in members.items() if isinstance(member, griffe.Attribute)}
    for key, member in attributes.items():
        value = member.value if "class-attribute" in member.labels else None
        lines.append("    " + _declaration(key, member.annotation, value))
    if isinstance(init := members.pop("__init__", None), griffe.Function) and init.lineno:
        unpacked = re.findall(r"self\.([a-z]\w*)", " ".join(re.findall(r"^ *(self\.\w+, .*?) = ", init.source, re.M)))
        lines += [f"    {key}" for key in unpacked if key not in attributes]
        # Only the kernel can make what takes a part of its engine.
        if not any("._engine." in getattr(p.annotation, "canonical_path", "") for p in init.parameters):
            lines += ["", *(f"    {line}" for line in _signature(init, "__init__").splitlines())]
    yield _code("\n".join(lines))
    yield from _prose(cls)
    described = {key: member.docstring.value for key, member in attributes.items() if member.docstring}
    yield "\n".join(f"- `{key}`: {_escaped(' '.join(text.split()))}" for key, text in described.items())
    if shared := [key for key, member in members.items() if member.is_function and _of_every_record(member)]:
        yield f"Like any [record](../api.md#records), it has {', '.join(f'`{key}`' for key in shared)}."
    for key, member in members.items():
        if isinstance(member, griffe.Function) and key not in shared:
            yield from (f"### `{name}.{key}`", _code(_signature(member, key)), *_prose(member))


def page(name: str) -> str:
    module = _loaded()[name]
    parts = [f"# {name}", *_prose(module)]
    for key, thing in _exports(module).items():
        parts.append(f"## `{key}`")
        if isinstance(thing, griffe.Class):
            parts += _class(thing, key)
        elif isinstance(thing, griffe.Function):
            parts += [_code(_signature(thing, key)), *_prose(thing)]
        elif isinstance(thing, griffe.Attribute):
            parts += [_code(_declaration(key, thing.annotation, thing.value)), *_prose(thing)]
        else:
            parts.append(f"The module [`{thing.path}`]({thing.path}.md).")
    return "\n\n".join(filter(None, parts)) + "\n"
