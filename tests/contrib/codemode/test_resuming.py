"""A script that pauses or is killed goes on in another process, and repeats no effect."""

import json

import pytest

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call
from seamline_codemode import CodeMode
from support.forked import python
from support.kit import approve, results

# Its arguments depend on the clock, on chance, on the order of a set, and on which of two tasks is ahead.
SCRIPT = """
import asyncio, datetime, random, time
order = []
async def pay_twice(name):
    order.append(await pay(f"{name} 1 {time.time()} {random.random()}"))
    await asyncio.sleep(0.001)
    order.append(await pay(f"{name} 2 {datetime.datetime.now()} {len(order)} {list({'x', 'yy', 'zzz'})}"))
await asyncio.gather(pay_twice("slow"), pay_twice("quick"))
await sign_off(f"end {datetime.date.today()} {time.monotonic()} {random.randint(0, 10**9)}")
"\\n".join(order)
"""
PROGRAM = f"""
import json, os, signal, sys
import anyio
from seamline import Agent, Plugin, hookimpl, tool
from seamline.testing import ScriptedModel, call

async def pay(note: str) -> str:
    await anyio.sleep(0.02 if note.startswith("slow") else 0)
    with open("effects", "a") as effects:
        print(note, file=effects)
    if note.startswith(os.environ.get("KILL_IN", "nothing")):
        os.kill(os.getpid(), signal.SIGKILL)
    return note

class Kill(Plugin):
    @hookimpl
    def on_commit(self):
        commits.append(1)
        if str(len(commits)) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)

def reply(request):
    return request.messages[-1].text if request.messages[-1].result else call("run_code", code={SCRIPT!r})

commits = []
sign_off = tool(pay, name="sign_off", needs_approval="ASK" in os.environ)
agent = Agent(ScriptedModel(reply), tools=[pay, sign_off], plugins=["sqlite", "codemode", Kill()])
if sys.argv[1] == "run":
    result = agent.run_sync("Go.", run_id="one")
else:
    result = agent.resume_sync("one", approver=lambda question: True)
asked = [question.arguments["note"] for question in result.questions]
print(json.dumps(dict(output=result.output if result.status == "completed" else None, asked=asked)))
"""


def attempt(folder, how, **environment):
    (folder / "program.py").write_text(PROGRAM)
    done = python(folder / "program.py", how, cwd=folder, SEAMLINE_HOME=str(folder / "home"), **environment)
    if done.returncode == -9:
        return None
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def effects(folder):
    path = folder / "effects"
    return path.read_text().splitlines() if path.exists() else []


@pytest.mark.slow
def test_an_approval_pauses_in_mid_script_and_another_process_goes_on(tmp_path):
    paused = attempt(tmp_path, "run", ASK="1")
    before = effects(tmp_path)
    assert len(before) == 4
    resumed = attempt(tmp_path, "resume", ASK="1")
    assert effects(tmp_path) == before + paused["asked"]
    assert sorted(resumed["output"].splitlines()) == sorted(before)


@pytest.mark.slow
def test_no_effect_repeats_whichever_commit_a_kill_follows(tmp_path):
    endings = set()
    for commit in range(1, 100):
        folder = tmp_path / str(commit)
        folder.mkdir()
        if attempt(folder, "run", KILL_AT=str(commit)):
            break
        output = attempt(folder, "resume")["output"]
        done = effects(folder)
        names = [tuple(note.split()[:2]) for note in done]
        assert len(names) == len(set(names)), (commit, done)
        if "may or may not have taken effect" in output:
            endings.add("in doubt")
        else:
            endings.add("whole")
            assert len(done) == 5 and sorted(output.splitlines()) == sorted(done[:4]), (commit, output)
    assert endings == {"in doubt", "whole"}


@pytest.mark.slow
def test_a_kill_between_an_effect_and_its_record_ends_the_script(tmp_path):
    assert attempt(tmp_path, "run", KILL_IN="slow 2") is None
    before = effects(tmp_path)
    assert "pay may or may not have taken effect" in attempt(tmp_path, "resume")["output"]
    assert effects(tmp_path) == before and len(before) == 4


def test_calls_that_need_approval_are_asked_about_together():
    paid = []

    @tool(needs_approval=lambda cents: cents > 1)
    async def pay(cents: int) -> None:
        paid.append(cents)

    code = "import asyncio\nawait asyncio.gather(pay(2), pay(1), pay(3))"
    model = ScriptedModel([call("run_code", code=code), "Done."])
    agent = Agent(model, tools=[pay], plugins=["codemode"])
    paused = agent.run_sync("Go.")
    assert ([question.arguments for question in paused.questions], paid) == ([{"cents": 2}, {"cents": 3}], [1])
    agent.resume_sync(paused.run_id, answers={paused.questions[0].id: True, paused.questions[1].id: False})
    assert paid == [1, 2]
    assert "PermissionError: pay: Denied" in results(model.requests[1])[0].text


def test_an_attempt_that_ends_sooner_says_that_an_earlier_one_got_further():
    tools = [tool(lambda: 1, name="first"), tool(lambda: 2, name="second", needs_approval=True)]
    model = ScriptedModel([call("run_code", code="x = 'a' * 20_000_000\nawait first()\nawait second()"), "Done."])
    agent = Agent(model, tools=tools, plugins=["codemode"])
    paused = agent.run_sync("Go.")
    smaller = agent.with_plugins(CodeMode(max_memory_mb=10))
    smaller.resume_sync(paused.run_id, answers=approve(paused), allow_changed=True)
    assert "it may have made 2 calls" in results(model.requests[1])[0].text


def test_a_script_that_takes_another_path_is_ended():
    made = []
    tools = [tool(lambda name=name: made.append(name), name=name) for name in ("first", "other")]
    code = "try:\n  await first()\nexcept NameError:\n  await other()\nawait last()"
    model = ScriptedModel([call("run_code", code=code), "Done."])
    agent = Agent(model, tools=[*tools, tool(lambda: 1, name="last", needs_approval=True)], plugins=["codemode"])
    paused = agent.run_sync("Go.")
    changed = agent.with_plugins(CodeMode(direct=["first"]))
    changed.resume_sync(paused.run_id, answers=approve(paused), allow_changed=True)
    assert made == ["first"] and "other calls than before" in results(model.requests[1])[0].text
