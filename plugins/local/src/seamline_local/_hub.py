"""Downloading a Hugging Face repository as GGUF."""

from __future__ import annotations

import errno
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import HFValidationError
from tqdm import tqdm  # type: ignore[import-untyped]

from seamline import ConfigError, ModelError
from seamline_local import _convert
from seamline_local._header import read_header
from seamline_local._worker import Checkpoint

_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "Q5_K_M", "Q8_0")
_SMALL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)", re.IGNORECASE)
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.EFBIG)


def download(name: str, folder: Path, checkpoint: Checkpoint) -> list[Path]:
    """The model's GGUF files, somewhere in `folder`."""
    repository, _, wanted = name.partition(":")
    hub = HfApi(endpoint=os.environ.get("HF_ENDPOINT"))
    try:
        info = hub.model_info(repository, timeout=30)
    except Exception as error:
        raise _explained(error, repository) from error
    files = sorted(sibling.rfilename for sibling in info.siblings or ())

    def get(file: str, *, quiet: bool = False) -> Path:
        checkpoint()
        bar = _bar(f"Fetching {repository} ({file})", checkpoint, quiet)
        try:
            return Path(hub.hf_hub_download(repository, file, revision=info.sha, local_dir=folder, tqdm_class=bar))
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
                raise
            raise _explained(error, repository) from error

    if chosen := _choose(repository, files, wanted):
        paths = [get(file) for file in chosen]
        try:
            read_header(paths[0])
        except ConfigError as error:
            raise ConfigError(f"{chosen[0]} in {repository} is not a whole GGUF file. Choose another model.") from error
        return paths

    try:
        if not (weights := [file for file in files if re.fullmatch(r"model(-\d+-of-\d+)?\.safetensors", file)]):
            raise _convert.Unsupported("it has no safetensors weights either")
        for file in sorted(set(_SMALL_FILES).intersection(files)):
            get(file, quiet=True)
        _convert.check(folder)
        shards = [get(file) for file in (["model.safetensors"] if "model.safetensors" in weights else weights)]
        with _bar("Converting to GGUF", checkpoint)(total=sum(shard.stat().st_size for shard in shards)) as bar:
            _convert.convert(folder, shards, folder / "model.gguf", bar.update)
            bar.update(bar.total - bar.n)
    except (_convert.Unsupported, ValueError, KeyError, TypeError, AttributeError) as error:
        reason = error if isinstance(error, _convert.Unsupported) else f"its files are malformed ({error!r:.200})"
        raise ConfigError(
            f"{repository} has no GGUF file and cannot be converted, because {reason}. "
            "Name a repository with GGUF files; theirs often end in -GGUF."
        ) from error
    return [folder / "model.gguf"]


def _choose(repository: str, files: Sequence[str], wanted: str) -> list[str]:
    """The shards of one GGUF model, or none if the repository has no GGUF model and none was asked for."""
    models: dict[str, list[str]] = {}
    for file in files:
        if file.lower().endswith(".gguf") and not re.search("mmproj|imatrix", file, re.IGNORECASE):
            models.setdefault(_SHARD.sub("", file), []).append(file)
    if not wanted and len(models) <= 1:
        return next(iter(models.values()), [])
    for label in [_SHARD.sub("", wanted)] if wanted else _PREFERRED:
        ending = re.compile(rf"(^|[-_./]){re.escape(label)}(\.gguf)?$", re.IGNORECASE)
        if matches := [model for model in models if ending.search(model)]:
            return models[min(matches, key=len)]
    problem = f"has no GGUF file for '{wanted}'" if wanted else "has several GGUF files"
    remedy = f"Write local:{repository}:FILE with one of: {', '.join(list(models)[:30])}."
    raise ConfigError(f"{repository} {problem}. {remedy if models else f'Write local:{repository} alone.'}")


def _bar(title: str, checkpoint: Checkpoint, quiet: bool = False) -> Any:
    """A progress bar's class. Its updates are where a cancelled download stops."""

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # no thread that outlives the download

        def __init__(self, *_: Any, total: int | None = None, initial: int = 0, **__: Any) -> None:
            super().__init__(
                desc=title,
                total=total,
                initial=initial,
                unit="B",
                unit_scale=True,
                disable=quiet or sys.stderr is None,
                mininterval=0.1 if sys.stderr and sys.stderr.isatty() else 5,
            )

        def update(self, n: float | None = 1) -> Any:
            checkpoint()
            return super().update(n)

    return Bar


def _explained(error: Exception, repository: str) -> ConfigError | ModelError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404) or isinstance(error, HFValidationError):
        return ConfigError(
            f"Hugging Face does not serve {repository}{f' (HTTP {status})' if status else ''}. "
            "Check the name; for a private or gated model, accept its terms and set HF_TOKEN."
        )
    cause = " ".join(str(error.__cause__ or error).split())[:200] or type(error).__name__
    return ModelError(
        f"Could not fetch {repository} from Hugging Face: {cause.rstrip('.')}. "
        "Check the connection and run again, or use a file that you have with local:FILE.gguf.",
        "transport",
        status=status,
    )
