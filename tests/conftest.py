import os
import re

import pytest

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command that a test runs compiles all its imports again
pytest.register_assert_rewrite("seamline.testing.journal", "seamline.testing.provider")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test sees the developer's own state, model or keys."""
    monkeypatch.setenv("SEAMLINE_HOME", str(tmp_path_factory.mktemp("home") / "seamline"))
    for name in [name for name in os.environ if re.match(r"SEAMLINE_MODEL$|(OPENAI|ANTHROPIC|OLLAMA)_", name)]:
        monkeypatch.delenv(name)
