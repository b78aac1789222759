"""One language server as the user describes it."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, SecretStr, StringConstraints

_PASSED = (
    "PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "VIRTUAL_ENV",
    "CONDA_PREFIX", "JAVA_HOME", "GOPATH", "GOROOT", "CARGO_HOME", "RUSTUP_HOME",
)  # fmt: skip
_LANGUAGES = {  # the protocol's identifiers, where they are not the extension itself
    "python": "py pyi", "javascript": "js mjs cjs", "javascriptreact": "jsx", "typescript": "ts mts cts",
    "typescriptreact": "tsx", "rust": "rs", "ruby": "rb", "c": "h", "cpp": "cc cxx hpp hh", "csharp": "cs",
    "kotlin": "kt kts", "shellscript": "sh bash", "markdown": "md", "yaml": "yml", "haskell": "hs", "elixir": "ex exs",
}  # fmt: skip


def _extension(text: str) -> str:
    bare = text.removeprefix(".").lower()
    if not bare or any(mark in bare for mark in "./*, "):
        raise ValueError(f"{text!r} is not a file extension. Write one such as '.py'")
    return "." + bare


class Server(BaseModel):
    """A program that speaks the Language Server Protocol on its standard streams."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    command: str = Field(min_length=1)
    """A name on PATH or beside this Python, or a path from the agent file's folder."""
    args: tuple[str, ...] = ()
    extensions: tuple[Annotated[str, AfterValidator(_extension)], ...] = Field(min_length=1)
    language: str | None = None
    """The protocol's language identifier. By default it follows from each file's extension."""
    env: dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], SecretStr] = Field(default={})
    initialization_options: dict[str, JsonValue] = Field(default={})
    settings: dict[str, JsonValue] = Field(default={})


def find_program(server: Server, folder: Path) -> str | None:
    if os.sep in server.command:
        return shutil.which(os.path.abspath(folder / os.path.expanduser(server.command)))
    places = [place for place in os.get_exec_path() if os.path.isabs(place)]  # "." may be the model's to write
    return shutil.which(server.command, path=os.pathsep.join([*places, os.path.dirname(sys.executable)]))


def not_installed(name: str, server: Server) -> str:
    return (
        f"The language server '{name}' needs the program '{server.command}', which was not found. "
        f"Install it, or set lsp.servers.{name}.command."
    )


def environment(server: Server) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _PASSED if name in os.environ}
    return inherited | {name: value.get_secret_value() for name, value in server.env.items()}


def language_of(server: Server, path: Path) -> str:
    bare = path.suffix[1:].lower()
    return server.language or next((name for name, known in _LANGUAGES.items() if bare in known.split()), bare)
