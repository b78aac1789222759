import os

import pytest


@pytest.fixture
def no_keys(monkeypatch):
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL", "_ENDPOINT")) or name.startswith("OPENAI_"):
            monkeypatch.delenv(name)
