"""The two promises: programs keep working, and stored data opens."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_public_api_is_the_one_that_is_listed():
    listed = set((ROOT / "API.txt").read_text().splitlines())
    found = set(runpy.run_path(ROOT / "scripts/list_api.py")["listing"]().splitlines())
    assert not sorted(listed - found), "These are gone or changed, which may break programs. See docs/versions.md."
    assert not sorted(found - listed), "These are new. If they are meant to be public, run: python scripts/list_api.py"


def test_every_stored_format_is_listed_with_its_version_and_fixture():
    rows = re.findall(r"^\| [^|]+ \| `(\w+)` \| (\d+) \| `(\S+)` \|$", (ROOT / "docs/versions.md").read_text(), re.M)
    sources = [*ROOT.glob("kernel/src/**/*.py"), *ROOT.glob("*/*/src/**/*.py")]
    in_code = {
        (path.parts[path.parts.index("src", len(ROOT.parts)) - 1], version)
        for path in sources
        for version in re.findall(r"^\w*(?:FORMAT|VERSION)(?:: \w+)? = (\d+)\b", path.read_text(), re.M)
    }
    assert in_code and in_code <= {(owner, version) for owner, version, _ in rows}
    for _, version, fixture in rows:
        for each in range(1, int(version) + 1):
            assert (ROOT / "tests" / fixture.replace("N", str(each))).exists(), fixture
