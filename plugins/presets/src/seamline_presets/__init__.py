"""Ready agent files. A preset's entry point gives the path of its file."""

from pathlib import Path

AIRGAPPED = Path(__file__).with_name("airgapped.toml")
CODING = Path(__file__).with_name("coding.toml")
DEFAULT = Path(__file__).with_name("default.toml")
FULL = Path(__file__).with_name("full.toml")
MINIMAL = Path(__file__).with_name("minimal.toml")
RESEARCH = Path(__file__).with_name("research.toml")
