"""No plugin reads the kernel's English: with every message reworded, each still comes to the same conclusions."""

import ast
import codecs
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SPEAKING = ["_engine/*.py", "_journal/state.py", "_agent/tools.py", "_values/replies.py", "_values/messages.py"]


class Reword(ast.NodeTransformer):
    """Garbles each string that has a space, which takes in the kernel's own keys, and the reason of each stop."""

    def visit_Constant(self, node):
        if isinstance(node.value, str) and " " in node.value:
            node.value = codecs.encode(node.value, "rot13")
        return node

    def visit_Call(self, node):
        if getattr(node.func, "id", "") == "StopCause" and getattr(node.args[0], "value", "") == "shutdown":
            node.args[0].value = "closing time"
        return self.generic_visit(node)


def conclusions(folder, kernel):
    folder.mkdir()
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [kernel, ROOT / "tests"]))}
    command = [sys.executable, "-m", "support.rewording"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_rewording_the_kernels_messages_changes_no_plugins_behaviour(tmp_path):
    copy = shutil.copytree(ROOT / "kernel/src", tmp_path / "reworded", ignore=shutil.ignore_patterns("__pycache__"))
    for path in [path for pattern in SPEAKING for path in (copy / "seamline").glob(pattern)]:
        path.write_text(ast.unparse(Reword().visit(ast.parse(path.read_text()))))
    usual, reworded = conclusions(tmp_path / "a", ROOT / "kernel/src"), conclusions(tmp_path / "b", copy)
    assert "Denied by" in usual["sample"] and "Denied" not in reworded["sample"]
    assert reworded["facts"] == usual["facts"]
    assert ["outcome", "denied"] in usual["facts"]["denied"]["why"]
    assert ["plugin", "end_turn"] in usual["facts"]["acp"] and ["cut", "max_tokens"] in usual["facts"]["acp"]
