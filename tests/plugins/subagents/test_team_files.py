import json

import pytest

from seamline import Agent, ConfigError, ModelError
from seamline.cli import main
from seamline.testing import ScriptedModel
from seamline_subagents import Team, suggest
from support.commands import kernel

SHOP = '''
from seamline import Agent, tool
from seamline.testing import ScriptedModel, call

@tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return "refunded"

checker = Agent(ScriptedModel(lambda request: "It is due."))
payer = Agent(ScriptedModel(lambda r: "Paid." if r.messages[-1].result else call("refund", order="A1")), tools=[refund])

def shout(given):
    return " ".join(c.text.upper() for c in given)
'''
CANDIDATES = {
    "review": "Reviews code changes for bugs.",
    "research": Team(members={"librarian": {"goal": "Find and summarise papers."}}),
    "translation": Agent(instructions="Translate documents. 翻译文件"),
}


def status(*arguments):
    with pytest.raises(SystemExit) as leaving:
        main(arguments)
    return leaving.value.code


@pytest.fixture
def write(tmp_path):
    (tmp_path / "team_shop.py").write_text(SHOP)

    def write(text, name="desk.toml"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def test_another_process_approves_and_reads_the_contributions(write, capsys):
    file = write("""
        [plugins.sqlite]
        [plugins.team.members]
        checker = { agent = "team_shop:checker", role = "Checker" }
        payer = "team_shop:payer"
    """)
    assert status("run", "-f", file, "--json", "Refund A1.") == 3
    paused = json.loads(capsys.readouterr().out)

    done = kernel("approve", paused["run_id"], "-f", file, "--json").json
    assert done["output"] == "Paid." and done["usage"]["requests"] == 3
    given = [(c["member"], c["role"], c["output"]) for c in done["details"]["team"]["contributions"]]
    assert given == [("checker", "Checker", "It is due."), ("payer", "", "Paid.")]


def test_the_command_prints_the_merged_answer_alone(write, capsys):
    file = write("""
        [plugins.team]
        formation = "parallel"
        merge = "team_shop:shout"
        members = { a = "team_shop:checker", b = "team_shop:checker" }
    """)
    assert status("run", "-f", file, "Is it due?") == 0
    printed = capsys.readouterr()
    assert printed.out == "IT IS DUE. IT IS DUE.\n" and "a: It is due." in printed.err


def test_a_team_that_is_its_own_member_names_the_loop(write):
    with pytest.raises(ConfigError, match=r"desk\.toml -> desk\.toml"):
        Agent.from_file(write('[plugins.team.members.me]\nfile = "desk.toml"'))


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("Please look for a bug in this change", "review"),
        ("Summarising a paper", "research"),
        ("I need a translator", "translation"),
        ("请翻译这个", "translation"),
        ("What is the weather for us?", None),
    ],
)
async def test_suggest_by_words(task, name):
    found = await suggest(task, CANDIDATES)
    assert (found and found.name) == name


async def test_suggest_by_model_is_held_to_the_names_and_falls_back_on_words():
    choices = [json.dumps({"name": name, "reason": "It fits."}) for name in ("made-up", "translation", None)]
    model = ScriptedModel([*choices, ModelError("Down.")])
    found = await suggest("Put this into German.", CANDIDATES, model=model)
    assert (found.name, found.by) == ("translation", "model")
    assert "Find and summarise papers." in model.requests[0].instructions
    assert await suggest("Bake a cake.", CANDIDATES, model=model) is None
    found = await suggest("Review this.", CANDIDATES, model=model)
    assert (found.name, found.by) == ("review", "words") and "Down." in found.reason


def test_the_command_suggests_one_of_a_files_teams(write, capsys):
    write('[plugins.team.members.clerk]\ngoal = "Refund orders."', "billing.toml")
    file = write("""
        [plugins.subagents.agents]
        billing = { file = "billing.toml" }
        docs = { description = "Writes manuals." }
    """)
    assert status("suggest", "-f", file, "--words", "I want a refund") == 0
    assert capsys.readouterr().out == "billing\n"
    assert status("suggest", "-f", file, "--words", "--json", "Bake a cake") == 1
    assert json.loads(capsys.readouterr().out)["name"] is None
