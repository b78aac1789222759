"""How much of a command an answer of "always" covers: its first words, where they say what it does."""

import re

from seamline_workspace._syntax import Script

_SUBCOMMAND = re.compile(r"[a-z][a-z0-9:_-]*")
_MAX_WORDS = 3
_QUOTED = re.compile(r"""\\.|'[^']*+'|"(?:[^"\\]++|\\.)*+\"""", re.DOTALL)

# These have no subcommands, so the program alone is the prefix.
_SIMPLE = frozenset({
    "cat", "cmp", "diff", "du", "echo", "grep", "head", "ls", "mkdir", "nl", "pwd", "rg", "stat", "tail", "wc", "which",
    "black", "eslint", "flake8", "jest", "mypy", "prettier", "pylint", "pyright", "pytest", "tsc", "unittest", "vitest",
})  # fmt: skip
# These get no prefix. They run what their arguments say, change the shell for what follows, destroy, or send data.
_NEVER = frozenset({
    "bwrap", "busybox", "chroot", "command", "doas", "docker", "env", "eval", "exec", "find", "flock", "ionice",
    "kubectl", "nice", "nohup", "parallel", "podman", "script", "setsid", "ssh", "stdbuf", "strace", "su", "sudo",
    "time", "timeout", "tmux", "watch", "xargs",
    "awk", "bash", "dash", "fish", "gawk", "ksh", "perl", "php", "ruby", "sed", "sh", "zsh",
    "alias", "builtin", "case", "cd", "coproc", "declare", "do", "elif", "else", "enable", "export", "for", "function",
    "hash", "if", "let", "mapfile", "popd", "printf", "pushd", "read", "readarray", "readonly", "select", "set",
    "shopt", "source", "test", "then", "trap", "typeset", "unset", "until", "while",
    "chmod", "chown", "cp", "dd", "install", "kill", "killall", "ln", "mv", "pkill", "rm", "rmdir", "shred", "tar",
    "tee", "truncate", "curl", "nc", "rsync", "scp", "wget",
})  # fmt: skip
_GIT = frozenset({"add", "blame", "commit", "diff", "log", "ls-files", "rev-parse", "show", "status"})
_RUNNERS = (["uv", "run"], ["poetry", "run"], ["pdm", "run"], ["bundle", "exec"], ["pnpm", "exec"], ["npx"])
_NEEDS_A_NAME = frozenset({"dlx", "eval", "exec", "run", "x"})
# Options that name a program to run, or a file to write or remove. Many programs take them shortened.
_RISKY_OPTION = re.compile(r"--?(exec|toolexec|eval|ext-|force|hostname-bin|pre\b|script-shell|node-options|basetemp)")


def prefixes_of(text: str, script: Script) -> list[str | None]:
    """For each simple command, the prefix that may stand for it, or None. Empty if nothing in the text can have one."""
    # A glob or ~ names files that the rules never see. A quote in a comment would hide one from this check.
    unquoted = _QUOTED.sub("", text)
    has_glob = re.search(r"[*?\[#]|(?<!\w)~", unquoted)
    redirected = (script.written | script.read) - {"/dev/null"}
    if not script.plain or has_glob or redirected:
        return []
    return [_prefix(words) for words in script.commands]


def _prefix(words: list[str]) -> str | None:
    length = _length(words)
    if not length or any(_RISKY_OPTION.match(word) for word in words):
        return None
    if not all(re.fullmatch(r"[\w./:@+-]+", word, re.ASCII) for word in words[:length]):
        return None  # a leading assignment, or a word whose quotes matter
    return " ".join(words[:length])


def _length(words: list[str]) -> int:
    """How many words the prefix has, or 0 if there is none."""
    if not words:
        return 0
    program, arguments = words[0].rpartition("/")[2], words[1:]
    if program in _NEVER or not program[:1].isalnum():
        return 0
    if program in _SIMPLE:
        return 1
    if program == "git":
        writes_output = any(word.startswith("--ou") for word in arguments)
        return 2 if arguments and arguments[0] in _GIT and not writes_output else 0
    for runner in [*_RUNNERS, *([[program, "-m"]] if program.startswith("python") else [])]:
        if [program, *arguments][: len(runner)] == runner:
            inner = _length(words[len(runner) :])
            return len(runner) + inner if inner else 0
    if any(re.search(r"[;&|`$=\n]", word) for word in arguments if not word.startswith("--")):
        return 0  # a program that we do not know may hand such a word to a shell, as make does a variable
    if program.startswith(("python", "node")):
        return 2 if arguments and arguments[0].endswith((".py", ".js", ".mjs")) else 0
    length = 1
    while length < min(len(words), _MAX_WORDS) and _SUBCOMMAND.fullmatch(words[length]):
        length += 1
    last = words[length - 1]
    return 0 if length == 1 or last in _NEEDS_A_NAME or (last in _NEVER and last not in ("test", "install")) else length
