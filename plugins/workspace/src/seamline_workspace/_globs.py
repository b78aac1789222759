"""Patterns in the syntax of .gitignore. They compile to RE2, so none can take exponential time."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from seamline_workspace._text import Decoded

_TOKEN = re.compile(rb"\\.|\*+|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]\\])*+\]|.", re.DOTALL)
_MEMBER = re.compile(rb"(\[:[a-z]+:\])|\\?(.)(?:-\\?(.))?", re.DOTALL)
_MAX_PATTERN = 4096
_MAX_ALTERNATIVES = 1000


class Globs:
    """An ordered list of patterns, of which the last that matches decides. Raises ValueError if it is too large."""

    def __init__(self, patterns: Iterable[tuple[bytes, bool]]) -> None:
        import re2  # type: ignore[import-untyped]

        options = re2.Options()
        options.encoding, options.dot_nl, options.log_errors = re2.Options.Encoding.LATIN1, True, False
        options.max_mem = 64 << 20
        self._set = re2.Set.FullMatchSet(options)
        self._outcomes: list[bool] = []
        for pattern, outcome in patterns:
            with suppress(ValueError, re2.error):  # as in git, a malformed pattern matches nothing
                self._set.Add(_translate(pattern))
                self._outcomes.append(outcome)
        try:
            self._set.Compile()
        except re2.error as error:
            raise ValueError("too many patterns") from error

    @classmethod
    def of(cls, glob: str) -> "Globs":
        """One pattern, in which `{a,b}` stands for alternatives."""
        return cls((os.fsencode(each), True) for each in alternatives(glob))

    @classmethod
    def from_ignore_file(cls, data: bytes) -> "Globs":
        patterns, decoded = [], Decoded.of(data)
        text = decoded.text if decoded else ""
        for raw in text.encode(errors="surrogateescape").splitlines():
            line = raw.rstrip(b" ")
            if (len(line) - len(line.rstrip(b"\\"))) % 2:
                line = raw[: len(line) + 1]  # an escaped space stays
            if line and not line.startswith(b"#"):
                patterns.append((line.removeprefix(b"!"), not line.startswith(b"!")))
        return cls(patterns)

    def match(self, path: str) -> bool | None:
        """True, False where a `!` pattern decides, or None. A folder's path ends with a slash."""
        found = self._set.Match(path.encode(errors="surrogateescape"))
        return self._outcomes[max(found)] if found else None


def alternatives(glob: str) -> list[str]:
    """The globs that one with braces stands for. Raises ValueError if they are too many."""
    done, waiting = [], [glob]
    while waiting:
        glob = waiting.pop()
        braces = re.search(r"\{([^{},]*+,[^{}]*+)\}", glob)
        if braces:
            waiting += [glob[: braces.start()] + choice + glob[braces.end() :] for choice in braces[1].split(",")]
        else:
            done.append(glob)
        if len(done) + len(waiting) > _MAX_ALTERNATIVES:
            raise ValueError("too many alternatives")
    return done


def _translate(pattern: bytes) -> bytes:
    if len(pattern) > _MAX_PATTERN:
        raise ValueError("too long")
    body = pattern.removesuffix(b"/")
    out = [b"" if b"/" in body else b"(?:.*/)?"]
    *parents, last = body.removeprefix(b"/").split(b"/")
    out += [b"(?:.*/)?" if _is_deep(part) else _segment(part) + b"/" for part in parents]
    out.append(b".*[^/]" if _is_deep(last) else b"[^/]+" if last == b"*" else _segment(last))
    return b"".join(out) + (b"/" if pattern.endswith(b"/") else b"/?")


def _is_deep(part: bytes) -> bool:
    return len(part) > 1 and not part.strip(b"*")


def _segment(part: bytes) -> bytes:
    out = []
    for token in (match[0] for match in _TOKEN.finditer(part)):
        if token in (b"[", b"\\"):
            raise ValueError("unfinished")
        if token.startswith(b"["):
            out.append(_bracket(token[1:-1]))
        else:
            out.append(b"[^/]*" if token.startswith(b"*") else b"[^/]" if token == b"?" else b"\\x%02x" % token[-1])
    return b"".join(out)


def _bracket(body: bytes) -> bytes:
    negated = body.startswith((b"!", b"^"))
    members = b"".join(
        named or b"\\x%02x-\\x%02x" % (low[0], max(low, high)[0])
        for named, low, high in _MEMBER.findall(body[negated:])
    )
    return b"[^/%s]" % members if negated else b"[%s]" % members
