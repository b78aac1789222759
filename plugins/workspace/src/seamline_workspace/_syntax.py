"""What can be told about shell source without running it. Whatever is not plainly understood is marked as such."""

import re
from dataclasses import dataclass, field

_MAX_NESTING = 4
_MAX_WRAPPED = 12
_PART = r"""[^ \t\n;&|<>()`'"\\]++|\\.|'[^']*+'|"(?:[^"\\]++|\\.)*+\""""
_TOKEN = re.compile(
    r"(?P<blank>[ \t]+|\\\n|#[^\n]*)|(?P<redirect>\d{0,9}(?:<<[<-]?|<>|>>|>\||[<>]&?)|&>>?)|(?P<end>[;&|\n])"
    rf"|(?P<word>(?:{_PART})++)|(?P<other>.)",
    re.DOTALL,
)
_ASSIGNMENT = re.compile(r"\w+\+?=")
_KEYWORDS = frozenset({"!", "{", "}", "if", "then", "elif", "else", "while", "until", "do"})
_SHELLS = frozenset({"bash", "dash", "eval", "sh", "zsh"})
_WRAPPERS = frozenset(
    {"command", "doas", "env", "exec", "find", "nice", "nohup", "setsid", "sudo", "time", "timeout", "xargs"}
)

# None of these has an option that writes a file or runs a program.
_READERS = frozenset({"cat", "cmp", "diff", "du", "grep", "head", "ls", "nl", "stat", "tail", "test", "wc"})
_GIT_READERS = frozenset({"add", "blame", "diff", "log", "ls-files", "show", "status"})  # as to the work tree


@dataclass
class Script:
    commands: list[list[str]] = field(default_factory=list)
    """The words of each simple command, without their quotes."""
    suspected: list[list[str]] = field(default_factory=list)
    """The same without leading keywords and assignments, and what they seem to run in turn."""
    written: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    plain: bool = True
    """False if there is a substitution, expansion, group or here-document, so that `commands` may not be all."""


def scan(source: str, depth: int = 0) -> Script:
    script, words, redirect, inner = Script(), list[str](), "", list[str]()
    for token in _TOKEN.finditer(source + "\n"):
        if token.lastgroup == "word":
            word, expands = _unquote(token[0])
            if expands:
                script.plain = False
                inner += re.split(r"\$\(|`", word)[1:]
            if not redirect:
                words.append(word)
            elif not (redirect.endswith("&") and re.fullmatch(r"[0-9]+|-", word)) and "<<" not in redirect:
                (script.written if ">" in redirect else script.read).add(word)
                script.plain &= not re.search(r"[*?\[]|^~(?!/)", word)
            redirect = ""
        elif token.lastgroup == "redirect":
            redirect = token[0]
            script.plain &= "<<" not in redirect
        elif token.lastgroup != "blank":
            script.plain &= token.lastgroup == "end"
            script.commands += [words] if words else []
            words, redirect = [], ""
    script.commands += [words] if words else []
    for command in script.commands:
        first = next((i for i, word in enumerate(command) if word not in _KEYWORDS and not _ASSIGNMENT.match(word)), 0)
        reach = _MAX_WRAPPED if command[first].rpartition("/")[2] in _WRAPPERS else 1
        runs = [command[start:] for start in range(first, min(first + reach, len(command)))]
        script.suspected += runs
        inner += next((run[1:] for run in runs if run[0].rpartition("/")[2] in _SHELLS), [])
    if inner and depth < _MAX_NESTING:
        nested = scan("\n".join(inner), depth + 1)
        script.suspected += nested.suspected
        script.written |= nested.written
        script.read |= nested.read
    return script


def only_reads(words: list[str], script: Script) -> bool:
    """Whether this command of the script plainly leaves the files that it names as they are."""
    if not script.plain or any(command[0] == "xargs" for command in script.suspected):
        return False  # a name that it prints may become another command's argument
    program, *arguments = words
    if program == "git" and arguments:
        return arguments[0] in _GIT_READERS and not any(word.startswith("--ou") for word in arguments)  # --output
    if program == "sed":  # only as in `sed -n 2,9p FILE`
        return bool(re.fullmatch(r"-n [\d,$]+p( [^- ][^ ]*)*", " ".join(arguments)))
    return program in _READERS or (program == "rg" and not any(word.startswith("--") for word in arguments))


def _unquote(word: str) -> tuple[str, bool]:
    """The word's text, and whether the shell would put something else in its place."""
    pieces, expands = [], False
    for part in re.findall(_PART, word, re.DOTALL):
        if part[0] == "'":
            pieces.append(part[1:-1])
        elif part[0] == "\\":
            pieces.append(part[1].strip("\n"))
        elif part[0] == '"':
            expands |= "$" in part or "`" in part
            pieces.append(re.sub(r'\\(?:([$`"\\])|\n)', r"\1", part[1:-1]))
        else:
            expands |= "$" in part or "{" in part
            pieces.append(part)
    return "".join(pieces), expands
