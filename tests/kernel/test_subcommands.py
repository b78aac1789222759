"""One plugin adds a command to another's group."""

from support.commands import install, kernel

GROUP = """
import click

@click.group()
def fruit(): ...

@fruit.command()
def peel():
    print("peeled")
"""
EXTRA = """
import click

@click.command()
@click.argument("pieces")
def cut(pieces):
    "Cut it up."
    print(f"cut in {pieces}")
"""


def test_a_dotted_entry_point_joins_a_group_and_a_broken_one_spoils_nothing(tmp_path):
    install(tmp_path, "fruit", GROUP, commands={"fruit": "fruit"})
    install(tmp_path, "knife", EXTRA, commands={"fruit.cut": "cut"})
    install(tmp_path, "rust", "raise OSError('blunt')", commands={"fruit.saw": "saw"})
    assert kernel("fruit", "cut", "4", PYTHONPATH=str(tmp_path)).stdout == "cut in 4\n"
    assert kernel("fruit", "peel", PYTHONPATH=str(tmp_path)).stdout == "peeled\n"
    assert "blunt" in kernel("fruit", "saw", PYTHONPATH=str(tmp_path)).stderr
    assert "Cut it up." in kernel("fruit", "--help", PYTHONPATH=str(tmp_path)).stdout
