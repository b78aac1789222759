"""Schemathesis sends what the OpenAPI document allows and forbids, and holds the answers against it.

For a longer hunt, set SCHEMATHESIS_FLAGS, as to "--max-examples 100".
"""

import os
import subprocess
import sys

import pytest

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call

# Some requests that fit the schema are rightly refused, such as a blank message or a wrong cron line.
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
]
CONFIG = """
[dictionaries.ids]
values = ["paused", "done", "unknown"]
[parameters]
"path.run_id" = { dictionary = "ids" }
"path.session_id" = { dictionary = "ids" }
"query.agent" = "shop"
"""


@pytest.mark.slow
def test_the_api_keeps_to_its_document(serve, tmp_path):
    @tool(needs_approval=True)
    def refund() -> str:
        """Refund."""
        return "refunded"

    model = ScriptedModel(lambda request: call("refund") if request.messages[-1].text == "paused" else "Hello.")
    server = serve(Agent(model, name="shop", tools=[refund], plugins=["sqlite", "memory"]), schedules=False)
    for name in ("paused", "done"):
        server.http.post("/api/chat", json={"message": name, "run_id": name, "session_id": name}).raise_for_status()
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--seed", "1"]
    command += ["-H", f"Authorization: Bearer {server.token}", "--checks", ",".join(CHECKS)]
    command += os.environ.get("SCHEMATHESIS_FLAGS", "--phases fuzzing --max-examples 2").split()
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env={**os.environ, "NO_PROXY": "*"})
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    operations = sum(map(len, server.http.get("/openapi.json").json()["paths"].values()))
    assert f"Tested: {operations}" in done.stdout
