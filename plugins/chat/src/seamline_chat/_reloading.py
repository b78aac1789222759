"""Importing an agent's own modules afresh."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def modules_forgotten(folder: Path) -> Iterator[None]:
    """Have the modules and packages that lie directly in a folder imported afresh. An error brings the old back."""
    forgotten = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if file and name != "__main__" and Path(file).is_relative_to(folder):
            top = Path(file).relative_to(folder).parts[0].removesuffix(".py")
            # The name rules out what is installed below the folder, as in a virtual environment.
            if name.partition(".")[0].partition("@")[0] == top:
                forgotten[name] = sys.modules.pop(name)
    try:
        yield
    except BaseException:
        sys.modules.update(forgotten)
        raise
