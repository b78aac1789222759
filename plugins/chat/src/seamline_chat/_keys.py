"""`kernel keys`: the user's own variables, in the `.env` of SEAMLINE_HOME."""

import io
import os
import re
import sys
from pathlib import Path

import click

from seamline import ConfigError, decode_text, home, read_text
from seamline.cli import print_json, say, write

MAX_KEY_BYTES = 100_000


@click.group(invoke_without_command=True)
@click.pass_context
def keys(context: click.Context) -> None:
    """Store API keys in a file that only you can read. The environment and ./.env override them."""
    if context.invoked_subcommand is None:
        context.invoke(list_keys)


@keys.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print the names as one JSON object.")
def list_keys(as_json: bool) -> None:
    """List the keys' names, and never their values."""
    names = list(dict.fromkeys(name for name, _ in _entries() if name))
    if as_json:
        print_json({"keys": names, "path": str(_path())})
    elif names:
        write("\n".join(names))
    else:
        say("No key is stored. To store one: kernel keys set NAME")


@keys.command("set", context_settings={"allow_extra_args": True})
@click.argument("name")
def set_key(name: str) -> None:
    """Store the variable NAME, such as OPENAI_API_KEY. Type its value at the hidden prompt, or pipe it in."""
    # Neither error repeats what was typed, which may be the key.
    if click.get_current_context().args or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ConfigError(
            "Give only the variable's name, as in: kernel keys set OPENAI_API_KEY. It asks for the value."
        )
    if sys.stdin.isatty():
        value = click.prompt(f"{name} (not shown)", hide_input=True, err=True)
    else:
        value = decode_text(sys.stdin.buffer.read(MAX_KEY_BYTES + 1), "Standard input")
    store_key(name, checked_key(value))
    say(f"{name} is stored in {_path()}.")
    if os.environ.get(name, value.strip()) != value.strip():
        say(f"The environment has another {name}, which wins. Unset it to use this one.")


@keys.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete the variable NAME."""
    entries = _entries()
    if name not in dict(entries):
        raise ConfigError("No key has that name. `kernel keys` lists them.")
    write_private(_path(), "".join(text for each, text in entries if each != name))
    say(f"{name} is deleted.")


@keys.command()
def path() -> None:
    """Print the file's path."""
    write(str(_path()))


def checked_key(value: str) -> str:
    value = value.strip()
    if not value or not value.isprintable() or len(value) > MAX_KEY_BYTES:
        raise ConfigError(f"A key is one line of 1 to {MAX_KEY_BYTES:,} printable characters. Nothing was stored.")
    return value


def store_key(name: str, value: str) -> None:
    """The file's other lines and its comments stay as they are."""
    others = "".join(text for each, text in _entries() if each != name)
    if others and not others.endswith("\n"):
        others += "\n"
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    write_private(_path(), f'{others}{name}="{escaped}"\n')


def write_private(file: Path, text: str) -> None:
    """Replace a file of SEAMLINE_HOME in one step, with one that only its owner can read."""
    import tempfile

    file = file.resolve()  # it may be a link into the user's own collection of settings
    try:
        home().mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=file.parent, delete=False) as draft:
            draft.write(text)
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(file)
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}. Set SEAMLINE_HOME to a writable folder.") from error


def _path() -> Path:
    return home() / ".env"


def _entries() -> list[tuple[str | None, str]]:
    """The file in pieces, each with the name that it sets."""
    from dotenv.parser import parse_stream

    if not _path().exists():
        return []
    return [(binding.key, binding.original.string) for binding in parse_stream(io.StringIO(read_text(_path())))]
