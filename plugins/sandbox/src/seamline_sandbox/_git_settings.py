"""What git's settings mean for the sandbox: which are harmless, which name programs, and which commands inherit."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from seamline_sandbox._git import Setting

# A list of what is known to run nothing and to redirect nothing, since each release of git adds settings that do.
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf"
    r"|safecrlf|eol|quotepath|abbrev|whitespace|commentchar|sparsecheckout|sparsecheckoutcone)"
    r"|extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees)|index\.sparse"
    r"|(user|author|committer)\.(name|email)|init\.defaultbranch|(commit|tag)\.gpgsign|(advice|color)\..*"
    r"|branch\..*\.(merge|rebase|description)|branch\.(autosetupmerge|autosetuprebase|sort)"
    r"|remote\..*\.(fetch|push|mirror|prune|tagopt|promisor|partialclonefilter)|submodule\.(.*\.)?active"
    r"|pull\.(rebase|ff)|push\.(default|autosetupremote|followtags)|fetch\.prune|merge\.(ff|conflictstyle)"
    r"|rebase\.(autosquash|autostash|updaterefs)|rerere\.(enabled|autoupdate)|diff\.(algorithm|renames)|gc\.auto"
    r"|receive\.denycurrentbranch|lfs\.repositoryformatversion"
)
_ADDRESS_KEY = re.compile(r"(remote|submodule)\..*\.(push)?url|branch\..*\.(push)?remote")
# For any other scheme, and for `NAME::`, git runs a helper of that name.
_ADDRESS = re.compile(r"(https?|ssh|git|file)://[^-].*|(?!-|.*(::|://)).*")
_PROGRAM_KEY = re.compile(
    r"core\.(fsmonitor|editor|pager|sshcommand|askpass|gitproxy|alternaterefscommand)|sequence\.editor|pager\..*"
    r"|diff\.external|interactive\.difffilter|.*\.(clean|smudge|process|textconv|command|cmd|driver|helper|program)"
)
_INCLUDE_KEY = re.compile(r"include(if\..*)?\.path")
# Filters and aliases run inside the sandbox. Without its filter, a file of Git LFS would be committed whole.
_INHERITED = re.compile(r"(alias|filter)\..*")
_NOT_INHERITED = re.compile(r".*\.gpgsign|(remote|submodule|extensions)\..*|core\.(bare|repositoryformatversion)")
_CREDENTIAL = re.compile(rb"(?i)(?<=http://)[^/@\s]+@|(?<=https://)[^/@\s]+@|\b(extraheader|\w*(pass\w*|token))\s*=.*")


def is_harmless(key: str, value: str) -> bool:
    if _ADDRESS_KEY.fullmatch(key):
        return bool(_ADDRESS.fullmatch(value))
    return bool(_HARMLESS.fullmatch(key))


def is_inherited(key: str) -> bool:
    """Whether commands get this setting of the user's. They have no signing key and no credentials."""
    return bool(_HARMLESS.fullmatch(key) or _INHERITED.fullmatch(key)) and not _NOT_INHERITED.fullmatch(key)


def included_files(settings: Iterable[Setting], file: Path) -> list[Path]:
    """Whatever their conditions, since a command can change the branch that one depends on."""
    return [file.parent / os.path.expanduser(value) for key, value in settings if _INCLUDE_KEY.fullmatch(key)]


def hook_folders(settings: Iterable[Setting]) -> list[str]:
    return [os.path.expanduser(value) for key, value in settings if key == "core.hookspath" and value]


def program_words(settings: Iterable[Setting]) -> list[str]:
    """The words of the commands that git runs by itself. Any of them may be a script, from the work tree's top."""
    words = []
    for key, value in settings:
        if _PROGRAM_KEY.fullmatch(key):
            try:
                words += shlex.split(value.removeprefix("!"))
            except ValueError:
                words += value.split()
    return [os.path.expanduser(word) for word in words if word]


def as_text(settings: Iterable[Setting]) -> bytes:
    """A configuration file that has these settings."""
    lines, last_header = [], ""
    for key, value in settings:
        prefix, _, name = key.rpartition(".")
        section, has_subsection, subsection = prefix.partition(".")
        header = f"[{section} {_quoted(subsection)}]" if has_subsection else f"[{section}]"
        if header != last_header:
            lines.append(header)
        lines.append(f"\t{name} = {_quoted(value)}")
        last_header = header
    return os.fsencode("".join(f"{line}\n" for line in lines))


def without_credentials(text: bytes) -> bytes:
    """Git cannot work without its configuration, so commands get a copy that lacks passwords and tokens."""
    return _CREDENTIAL.sub(b"", text)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
