"""Runs that the first release paused at an input guardrail, or with a queued message, go on with nothing done twice."""

import shutil
from pathlib import Path

import pytest

from plugins.sqlite.fixtures import guarded
from seamline.journal import inspect_run

pytestmark = pytest.mark.anyio


@pytest.fixture
async def desk(tmp_path, monkeypatch):
    guarded.tickets.clear()
    monkeypatch.setenv("SEAMLINE_HOME", str(tmp_path))
    shutil.copy(Path(__file__).parent / "fixtures/guarded-1.db", tmp_path / "journal.db")
    async with guarded.agent() as agent:
        yield agent


async def approve(desk, run_id):
    paused = await inspect_run(await desk.journal(), run_id)
    return await desk.resume(run_id, {question.id: True for question in paused.questions})


@pytest.mark.parametrize("run_id", ["input", "later"])
async def test_a_guardrails_step_and_question_are_not_repeated(desk, run_id):
    assert (await desk.resume(run_id)).status == "paused"
    assert (await approve(desk, run_id)).status == "completed"
    assert guarded.tickets == []


async def test_the_next_message_has_keys_of_its_own(desk):
    await desk.run("Another complaint.", session_id="later", on_paused="queue")
    assert (await approve(desk, "later")).status == "paused"
    assert (await approve(desk, "later")).status == "completed"
    assert guarded.tickets == ["Another complaint."]


async def test_a_request_that_is_repeated_is_not_queued_again(desk):
    await desk.run("Thanks.", run_id="queued 2", session_id="queued", on_paused="queue")
    result = await approve(desk, "queued")
    assert [message.text for message in result.messages].count("Thanks.") == 1
