"""Ready agent files. A preset's entry point gives the path of its file."""

from pathlib import Path

CODING = Path(__file__).with_name("coding.toml")
DEFAULT = Path(__file__).with_name("default.toml")
MINIMAL = Path(__file__).with_name("minimal.toml")
