"""From the values of a YAML file or a data set to cases."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from seamline import Answer, Deny, File, Message, Text
from seamline_evals import _datasets
from seamline_evals._answers import Scripted
from seamline_evals._case import Case, Turn, require_valid
from seamline_evals._check import Check
from seamline_evals._written_checks import KINDS, expected_value, read_check, scalar, switch
from seamline_formats.yaml_files import Unquoted, Value, read_yaml

Fields = dict[str, Value]
_SETTINGS = ("samples", "threshold", "model", "timeout", "approve", "status", "match", "ignore_case", "user")
_TEXTS = ("name", "model", "status", "match", "user")
_TURN_KEYS = ("prompt", "checks", "expected", "answers", "attachments", "status")
_CASE_KEYS = tuple(dict.fromkeys(("name", *_TURN_KEYS, "turns", "tags", "metadata", *_SETTINGS)))
_COLUMNS = (*_CASE_KEYS, "conversation", *KINDS)
_ANSWER_KEYS = ("approve", "deny", "text", "arguments", "result")
MAX_NAME = 60


def read_cases(path: Path) -> tuple[list[Case], Path | None]:
    """The cases, and the agent file if one is named."""
    if path.suffix.lower() in _datasets.SUFFIXES:
        return _cases(_dataset(path, {}), {}), None
    root = read_yaml(path)
    if root.is_null:
        raise root.error("The file is empty. List cases under `cases`.")
    top = {"cases": root}
    if not isinstance(root.content, list):
        top = root.table(("cases", "agent", "columns", "checks", "tags", *_SETTINGS), ["cases"])
    agent = path.parent / Path(top["agent"].as_typed()).expanduser() if "agent" in top else None
    if agent and not agent.is_file():
        raise top["agent"].error(f"There is no agent file {agent}. The path starts at this file's folder.")
    return _cases(_items(top), top), agent and agent.resolve()


def _items(top: Fields) -> list[Value]:
    listed = top["cases"]
    if isinstance(listed.content, str) and listed.content.lower().endswith(_datasets.SUFFIXES):
        columns = top["columns"].table(_COLUMNS) if "columns" in top else {}
        path = listed.path.parent / Path(listed.content).expanduser()
        return _dataset(path, {key: value.as_typed() for key, value in columns.items()})
    if not (isinstance(listed.content, list) and listed.content):
        raise listed.error("List at least one case here, each starting with a dash, or name a CSV or JSON Lines file.")
    if "columns" in top:
        raise top["columns"].error("`columns` is for a data set, as in `cases: data.csv`.")
    for item in listed.items():
        item.table(_CASE_KEYS, ["name"])
    return listed.items()


def _dataset(path: Path, columns: dict[str, str]) -> list[Value]:
    """Its rows as cases. A column that is named after a check is one, and the rows of a conversation are its turns."""
    items = []
    conversations: dict[str, Fields] = {}
    for row in _datasets.read_rows(path, _COLUMNS, columns):
        fields = row.table()
        checks = fields["checks"].items() if "checks" in fields else []
        checks = [*checks, *(Value(path, row.line, {kind: fields.pop(kind)}) for kind in KINDS if kind in fields)]
        fields["checks"] = Value(path, row.line, checks)
        if "conversation" not in fields:
            items.append(Value(path, row.line, fields))
            continue
        name = fields.pop("conversation")
        if name.as_typed() not in conversations:
            conversations[name.as_typed()] = {"name": name, "turns": Value(path, row.line, [])}
            items.append(Value(path, row.line, conversations[name.as_typed()]))
        _add_turn(conversations[name.as_typed()], row, fields)
    return items


def _add_turn(case: Fields, row: Value, fields: Fields) -> None:
    turn = {key: value for key, value in fields.items() if key in _TURN_KEYS}
    case["turns"].items().append(Value(row.path, row.line, turn))
    for key in fields.keys() - turn.keys() - {"name"}:
        first = case.setdefault(key, fields[key])
        if key != "metadata" and first.data() != fields[key].data():
            raise row.error(f"The rows of one conversation differ in '{key}'. Give it in the first row alone.")


def _cases(items: list[Value], top: Fields) -> list[Case]:
    defaults = _settings(top)
    shared_checks = _checks(top)
    cases: dict[str, Case] = {}
    unnamed: Counter[str] = Counter()
    for item in items:
        fields = item.table()
        given = defaults | _settings(fields) | _exchange(item, fields, is_case=True)
        given["checks"] = [*shared_checks, *given["checks"]]
        given["tags"] = list(dict.fromkeys([*_texts(top, "tags"), *_texts(fields, "tags")]))
        if "turns" in fields:
            given["turns"] = [_turn(turn) for turn in fields["turns"].items()]
        if "metadata" in fields:
            given["metadata"] = {key: value.data() for key, value in fields["metadata"].table().items()}
        if "name" not in given:  # after its prompt, so that a baseline finds it though the rows are moved
            first = given["turns"][0].prompt if given.get("turns") else given.get("prompt")
            name = " ".join(str(first).split())[:MAX_NAME]
            unnamed[name] += 1
            given["name"] = name if unnamed[name] == 1 else f"{name} ({unnamed[name]})"
        with item.blamed():
            case = Case(**given)
        if cases.setdefault(case.name, case) is not case:
            raise fields.get("name", item).error(
                f"Another case is named {case.name!r:.80}. Give each a name of its own."
            )
    return list(cases.values())


def _settings(fields: Fields) -> dict[str, Any]:
    found = {}
    for name, value in fields.items():
        if name in (*_SETTINGS, *_TEXTS):
            found[name] = value.as_typed() if name in _TEXTS else scalar(value)
            if name in ("status", "match"):
                found[name] = found[name].lower()
            with value.blamed():
                require_valid(name, found[name])
    return found


def _texts(fields: Fields, key: str) -> list[str]:
    return [item.as_typed() for item in fields[key].items()] if key in fields else []


def _checks(fields: Fields) -> list[Check]:
    return [read_check(check) for check in fields["checks"].items()] if "checks" in fields else []


def _turn(item: Value) -> Turn:
    fields = item.table(_TURN_KEYS) if item.is_table else {"prompt": item}
    given = _exchange(item, fields, is_case=False) | _settings(fields)
    with item.blamed():
        return Turn(given.pop("prompt", None), **given)


def _exchange(item: Value, fields: Fields, *, is_case: bool) -> dict[str, Any]:
    """The keys that a case and a turn both have."""
    given: dict[str, Any] = {"checks": _checks(fields)}
    if not fields.keys() & {"prompt", "turns", "attachments"}:
        raise item.error("'prompt' is missing. Add it.")
    if "prompt" in fields:
        prompt = fields["prompt"]
        if is_case and isinstance(prompt.content, list) and all(part.is_table for part in prompt.content):
            given |= _messages(prompt)
        else:
            given["prompt"] = prompt.data() if prompt.is_table else prompt.as_typed()
    if "expected" in fields:
        given["expected"] = expected_value(fields["expected"])
    if "answers" in fields:
        given["answers"] = [_scripted(answer) for answer in fields["answers"].items()]
    if "attachments" in fields:
        with fields["attachments"].blamed():
            names = _texts(fields, "attachments")
            given["attachments"] = [File.from_path(item.path.parent / Path(name).expanduser()) for name in names]
    return given


def _messages(prompt: Value) -> dict[str, Any]:
    """A prompt that is a chat, as in [{role: user, content: Hi}]: the last message is sent after the others."""
    messages = []
    for item in prompt.items():
        fields = item.table(("role", "content"), ("role", "content"))
        role = fields["role"].as_typed()
        if role not in ("user", "assistant"):
            raise item.error(f"A message's role is user or assistant, not {role!r:.40}. Instructions are the agent's.")
        messages.append(Message("user" if role == "user" else "assistant", (Text(fields["content"].as_typed()),)))
    if not messages or messages[-1].role != "user":
        raise prompt.error("The last message is the prompt, so its role must be user. Put the answer under `expected`.")
    return {"prompt": messages[-1].text, "history": messages[:-1]}


def _scripted(item: Value) -> Scripted:
    if not item.is_table:
        text = item.as_typed()
        return Scripted(Unquoted(text) if isinstance(item.content, Unquoted) else text)
    fields = item.table(("tool", "question", *_ANSWER_KEYS))
    given = [key for key in _ANSWER_KEYS if key in fields]
    answer: Any
    match given:
        case ["approve"]:
            answer = switch(fields["approve"])
        case ["deny"]:
            answer = Deny(fields["deny"].as_typed())
        case ["text"]:
            answer = fields["text"].data() if fields["text"].is_table else fields["text"].as_typed()
        case ["result"]:
            answer = Answer(result=fields["result"].data())
        case ["arguments"] | ["approve", "arguments"] if "approve" not in fields or switch(fields["approve"]):
            answer = Answer(True, arguments={key: value.data() for key, value in fields["arguments"].table().items()})
        case _:
            raise item.error(f"An answer has one of: {', '.join(_ANSWER_KEYS)}. Start each with a dash of its own.")
    about = {key: fields[key].as_typed() for key in ("tool", "question") if key in fields}
    return Scripted(answer, **about)
