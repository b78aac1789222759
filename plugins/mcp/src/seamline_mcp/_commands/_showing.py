"""What is printed about a server. Values of variables and headers never are; arguments and URLs are masked by shape."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from seamline_mcp._commands._tables import VARIABLE, unset_variables

MASK = "***"
_SECRET_NAME = re.compile(r"key|token|secret|pass|pwd|auth|credential|cookie|header|bearer|^-H$", re.I)
_RANDOM = re.compile(r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z0-9]{12})[\w-]{20,}")


def _hidden(value: str) -> str:
    match = VARIABLE.fullmatch(value)
    return value if match and not match[2] else MASK


def _masked(word: str) -> str:
    word = VARIABLE.sub(lambda match: f"${{{match[1]}:-{MASK}}}" if match[2] else match[0], word)
    if "://" in word:
        word = re.sub(r"(?<=://)[^/\s]*@", f"{MASK}@", word)
        word = re.sub(r"([?&#;][^=&#;?]*=)([^&#]*)", lambda match: match[1] + _hidden(match[2]), word)
    for name in re.finditer(r"(?<![\w-])([\w-]+)[\"']?(?:=|:(?!//|-))\s*", word):
        if _SECRET_NAME.search(name[1]):
            word = word[: name.end()] + _hidden(word[name.end() :])
            break
    return _RANDOM.sub(MASK, word)


def _target(table: dict[str, Any]) -> list[str]:
    args = table.get("args")
    return [str(word) for word in [table.get("url") or table.get("command", ""), *(args if type(args) is list else ())]]


def _masked_target(table: dict[str, Any]) -> Iterator[str]:
    follows_flag = False
    for word in _target(table):
        yield _hidden(word) if follows_flag and not word.startswith("--") else _masked(word)
        follows_flag = word.startswith("-") and "=" not in word and bool(_SECRET_NAME.search(word))


def _pairs(table: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := table.get(key), dict) else {}


def shown(name: str, table: dict[str, Any]) -> dict[str, Any]:
    url = str(table.get("url", "")).partition("?")[0].rstrip("/")
    words = [word if re.fullmatch(r"[^\s'\"]+", word) else shlex.quote(word) for word in _masked_target(table)]
    return {
        "name": name,
        "transport": str(table.get("transport") or ("sse" if url.endswith("/sse") else "http" if url else "stdio")),
        "target": " ".join(words),
        "env": list(_pairs(table, "env")),
        "headers": list(_pairs(table, "headers")),
        "oauth": table.get("oauth", False) is not False,
        "trusted": table.get("trusted") is True,
        "enabled": table.get("enabled") is not False,
        "unset": unset_variables(table),
    }


def warnings(name: str, table: dict[str, Any]) -> Iterator[str]:
    if unset := unset_variables(table):
        yield f"{name} needs {', '.join(unset)}, not set here. The agent does not start until that is set."
    for key in ("env", "headers", "oauth"):
        for item, value in _pairs(table, key).items():
            if value and _SECRET_NAME.search(item) and not VARIABLE.search(str(value)):
                yield f"{name}: {key}.{item} is stored in plain text. To keep it out of the file, write ${{VARIABLE}}."


def render(rows: Sequence[dict[str, Any]]) -> str:
    width, lines = max(len(row["name"]) for row in rows), []
    for row in rows:
        facts = [f"{key}: {', '.join(row[key])}" for key in ("env", "headers", "unset") if row[key]]
        facts += [key for key in ("oauth", "trusted") if row[key]] + ([] if row["enabled"] else ["disabled"])
        line = f"{row['name']:{width}}  {row['transport']:5}  {row['target']}"
        lines.append((f"{line}  ({'; '.join(facts)})" if facts else line).replace("\n", "\\n"))
    return "\n".join(lines)
