import os

import pytest

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command that a test runs compiles all its imports again


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test sees the developer's own state, model or keys."""
    monkeypatch.setenv("SEAMLINE_HOME", str(tmp_path_factory.mktemp("home") / "seamline"))
    for name in ("SEAMLINE_MODEL", "OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
