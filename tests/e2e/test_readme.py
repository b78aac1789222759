import re
import subprocess
import sys
from pathlib import Path

from support.commands import kernel

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()


def test_the_description_is_the_real_one(tmp_path):
    shown = re.search(r"```text\n\$ kernel describe\n(.*?)```", README, re.S)[1]
    assert kernel("describe", cwd=tmp_path).stdout.startswith(shown)


def test_the_python_blocks_run(tmp_path):
    """On a scripted model in place of the hosted one."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", README, re.S))
    script = (
        "from seamline.testing import *\nmodel = ScriptedModel([call('refund', order='A1', cents=2000), 'Done.'])\n"
    )
    (tmp_path / "readme.py").write_text(script + re.sub(r'"openai:[^"]*"', "model", code))
    assert subprocess.check_output([sys.executable, "readme.py"], cwd=tmp_path, text=True) == "Done.\n"
