"""The OpenAPI document as a page that needs no script."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from typing import Any

Json = Mapping[str, Any]
STYLE = """\
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }
body { max-width: 56rem; margin: 0 auto; padding: 1rem; overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; text-transform: capitalize; }
details, section { border-top: 1px solid #8886; padding: .5rem 0; }
summary { cursor: pointer; }
summary b { display: inline-block; width: 4.5rem; }
table { border-collapse: collapse; width: 100%; table-layout: fixed; margin: .5rem 0; }
caption { text-align: left; font-weight: 600; }
th, td { padding: .25rem .5rem; text-align: left; vertical-align: top; font-weight: normal; }
th { width: 24%; }
tr:nth-child(odd) { background: #8881; }
"""


def docs_html(document: Json) -> str:
    return "\n".join(_page(document))


def _page(document: Json) -> Iterator[str]:
    yield '<!doctype html><html lang="en"><meta charset="utf-8"><title>Seamline API</title>'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="stylesheet" href="docs.css">'
    yield '<link rel="icon" href="data:,">'
    yield f"<main><h1>Seamline API</h1><p>{_prose(document['info'])}"
    if document.get("security"):
        yield "Send <code>Authorization: Bearer TOKEN</code> with each request."
    yield 'For tools, there is <a href="openapi.json">openapi.json</a>.</p>'
    tag = None
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if tag != (tag := operation["tags"][0]):
                yield f"<h2>{escape(tag)}</h2>"
            yield from _operation(method, path, operation)
    yield "<h2>Shapes</h2>"
    for name, schema in document["components"]["schemas"].items():
        yield f'<section id="{escape(name)}"><h3>{escape(name)}</h3><p>{_prose(schema)}</p>'
        fields, required = schema.get("properties", {}), schema.get("required", ())
        yield _table("", [_field(key, field, key in required, field) for key, field in fields.items()]) + "</section>"
    yield "</main></html>"


def _operation(method: str, path: str, operation: Json) -> Iterator[str]:
    yield f"<details><summary><b>{method.upper()}</b><code>{escape(path)}</code></summary><p>{_prose(operation)}</p>"
    parameters = operation.get("parameters", ())
    yield _table("Parameters", [_field(f"{p['name']} ({p['in']})", p["schema"], p["required"], p) for p in parameters])
    if body := operation.get("requestBody"):
        yield f"<p>Body: {_content(body)}</p>"
    yield _table("Answers", [(status, _content(each), _prose(each)) for status, each in operation["responses"].items()])
    yield "</details>"


def _field(name: str, schema: Json, required: bool, described: Json) -> tuple[str, str, str]:
    default = f", default {escape(json.dumps(schema['default']))}" if "default" in schema else ""
    return name, _type(schema) + (", required" if required else default), _prose(described)


def _table(caption: str, rows: Iterable[tuple[str, str, str]]) -> str:
    cells = "".join(f"<tr><th><code>{escape(name)}</code><td>{kind}<td>{text}" for name, kind, text in rows)
    return f"<table><caption>{caption}</caption>{cells}</table>"


def _content(holder: Json) -> str:
    kinds = holder.get("content", {}).items()
    return ", ".join(_type(each["schema"]) if each.get("schema") else escape(kind) for kind, each in kinds)


def _type(schema: Json) -> str:
    if "$ref" in schema:
        name = escape(schema["$ref"].rpartition("/")[2])
        return f'<a href="#{name}">{name}</a>'
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return " | ".join(escape(json.dumps(value)) for value in schema["enum"])
    return f"list of {_type(schema['items'])}" if "items" in schema else escape(schema.get("type", "any"))


def _prose(described: Json) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(described.get("description", "")))
