"""The log's format: each line is JSON, and ends in a hash of itself and of the line before.

What was said stands in a part of its own, of which the hash covers only a salted digest. So that part can be erased,
and the chain still holds:

    {"v":2,"seq":7,"event":"message",...,"digest":"...", "salt":"...","text":"Hello.","hash":"..."}
    {"v":2,"seq":7,"event":"message",...,"digest":"...", "salt":null,"hash":"..."}
"""

from __future__ import annotations

import hashlib
import hmac
import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import SchemaSerializer, core_schema, to_json

from seamline import ConfigError

VERSION = 2
MAX_LINE = 16_000_000
# Every hash of format 2 starts with this, so that no such head can be passed off as a migrated log's former one.
MARK = b"00000002"
_SALT = b', "salt":'  # with a space, which compact JSON has nowhere else outside its strings
_ERASED = _SALT + b"null"
_ENDING = re.compile(rb',"hash":"([0-9a-f]{64})"\}')
_ENDING_SIZE = len(',"hash":""}') + 64
_to_json = SchemaSerializer(core_schema.any_schema(), {"ser_json_inf_nan": "strings"}).to_json

# The fields that say what happened and who did it, and so outlive their session. Any other may quote someone.
_LASTING = frozenset(
    """at event run_id session_id tenant agent parent_run_id child_run_id source children id kind role author based_on
    plugin name by status stopped_by stop_kind is_act model settings plugins versions purpose seconds input_tokens
    output_tokens reasoning_tokens cache_read_tokens cache_write_tokens requests cost_usd call_id tool repaired verdict
    passed objected_by question_id about asked_by expires_at approved always is_error outcome messages left_out
    recovered keyed torn count former_head converted_head hosted_tools web_searches code_executions""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Link:
    """A whole line. Its hash covers `body`, which has the digest of `said`. In format 1, `body` is all of it."""

    record: dict[str, Any]
    body: bytes
    said: bytes
    hash: bytes

    @staticmethod
    def parse(line: bytes) -> Link | None:
        if not is_whole(line):
            return None
        line = line.rstrip(b"\r\n")
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            return None
        if type(record.get("v")) is not int or type(record.get("seq")) is not int:
            return None
        body, said = line[:-_ENDING_SIZE], b""
        if record["v"] == VERSION:
            body, salt, rest = body.partition(_SALT)
            said = salt + rest
        return Link(record, body, said, record["hash"].encode())

    @property
    def is_erased(self) -> bool:
        return self.said == _ERASED

    @property
    def owner(self) -> tuple[str, str | None]:
        """Its tenant and its session."""
        return self.record.get("tenant", ""), self.record.get("session_id")

    def follows(self, previous: bytes, key: bytes | None) -> bool:
        return hmac.compare_digest(self.hash, _seal(previous, self.body, key, self.record["v"]))

    def matches_digest(self) -> bool:
        if not self.said:
            return self.record["v"] != VERSION or "digest" not in self.record
        return self.body.endswith(_digest(self.said)) or (self.is_erased and "digest" in self.record)

    def erased(self) -> bytes:
        """The line without what was said."""
        return _line(self.body, self.said and _ERASED, self.hash)

    def check_version(self, path: Path) -> None:
        if self.record["v"] > VERSION:
            raise ConfigError(f"{path} has format {self.record['v']}, and this is {VERSION}. Upgrade seamline-audit.")


def is_whole(line: bytes) -> bool:
    return bool(_ENDING.fullmatch(line.rstrip(b"\r\n")[-_ENDING_SIZE:]))


def encode(record: dict[str, Any], common: bytes = b"") -> tuple[bytes, bytes]:
    """A line's lasting members, and its erasable ones. `common` has more of the first kind, each after a comma."""
    lasting = record.copy()
    erasable = {name: lasting.pop(name) for name in record if name not in _LASTING}
    members, said = _members(lasting) + common, b""
    if erasable:
        said = b'%b"%b",%b' % (_SALT, os.urandom(16).hex().encode(), _members(erasable))
        members += _digest(said)
    if len(members) + len(said) > MAX_LINE - 10_000:
        kept = {name: value for name, value in record.items() if len(to_json(value)) < 1000}
        return encode({**kept, "left_out": sorted(record.keys() - kept.keys())}, common)
    return members, said


def own_event(event: str, **fields: Any) -> tuple[bytes, bytes]:
    """An encoded line that comes from no run."""
    return encode({"at": round(time.time(), 3), "event": event, **fields})


def chained(encoded: tuple[bytes, bytes], seq: int, previous: bytes, key: bytes | None) -> tuple[bytes, bytes]:
    """The line with this number after that hash, and its own hash."""
    members, said = encoded
    body = b'{"v":%d,"seq":%d,%b' % (VERSION, seq, members)
    sealed = _seal(previous, body, key, VERSION)
    return _line(body, said, sealed), sealed


def _line(body: bytes, said: bytes, sealed: bytes) -> bytes:
    return b'%b%b,"hash":"%b"}\n' % (body, said, sealed)


def _digest(said: bytes) -> bytes:
    return b',"digest":"%b"' % hashlib.sha256(said).hexdigest().encode()


def _seal(previous: bytes, body: bytes, key: bytes | None, version: int) -> bytes:
    data = previous + body
    sealed = (hmac.digest(key, data, "sha256").hex() if key else hashlib.sha256(data).hexdigest()).encode()
    return MARK + sealed[len(MARK) :] if version == VERSION else sealed


def _members(record: dict[str, Any]) -> bytes:
    """In ASCII, so that no recorded text can end a line or drive a terminal."""
    data = _to_json(record)[1:-1]
    if not data.isascii():
        data = to_json(record, ensure_ascii=True, inf_nan_mode="strings")[1:-1]
    return data
