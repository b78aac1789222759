"""Drawing a graph as a Mermaid flowchart. Ids are made up and labels are escaped, so a name is only ever text."""

from __future__ import annotations

from collections.abc import Iterator

from seamline_graph._parts import END, START
from seamline_graph._plan import Plan

_SHAPES = {"function": '["{}"]', "agent": '("{}")', "approval": '{{{{"{}"}}}}'}


def draw(plan: Plan) -> str:
    return "\n".join(["flowchart TD", *_lines(plan, "n", "    ")])


def _text(name: str) -> str:
    return "".join(c if c.isalnum() or c in " .,-" else f"#{ord(c)};" for c in name).replace("#95;", "_")


def _lines(plan: Plan, prefix: str, indent: str) -> Iterator[str]:
    ids = {name: f"{prefix}{index}" for index, name in enumerate((START, *plan.nodes, END))}
    yield from (f'{indent}{ids[name]}(["{name}"])' for name in (START, END))
    for name, node in plan.nodes.items():
        text = _text(f"{name}, for each of {node.each}" if node.each else name)
        if node.kind == "graph":
            yield f'{indent}subgraph {ids[name]} ["{text}"]'
            yield from _lines(node.work, f"{ids[name]}_", indent + "    ")
            yield f"{indent}end"
        else:
            yield indent + ids[name] + _SHAPES[node.kind].format(text)
    for name in (START, *plan.nodes):
        yield from (f"{indent}{ids[name]} --> {ids[to]}" for to in plan.always[name])
        choices = [pair for edge in plan.choices.get(name, ()) for pair in edge.targets.items()]
        choices += [(label, (to,)) for label, to in plan.nodes[name].detours.items()] if name != START else []
        for label, targets in choices:
            for to in targets:
                caption = f'|"{_text(label)}"|' if label.strip() and label != to else ""
                yield f"{indent}{ids[name]} -.->{caption} {ids[to]}"
