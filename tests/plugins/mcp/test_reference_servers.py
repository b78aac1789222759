"""The protocol's own servers: everything and filesystem speak 2025-11-25, git and time 2026-07-28."""

import json
import subprocess

import pytest

from seamline import Image
from seamline.events import ToolProgress
from seamline.testing import call
from support.kit import drain, results
from support.mcp_kit import agent_with
from support.programs import find

pytestmark = pytest.mark.slow


@pytest.fixture
def anyio_backend():
    return "asyncio"


def reference(name, *args, **options):
    return {"command": str(find(f"mcp-server-{name}")), "args": list(map(str, args)), "required": True, **options}


async def test_everything():
    calls = [
        call("e__get-sum", a=2, b=3),
        call("e__get-tiny-image"),
        call("e__get-structured-content", location="Chicago"),
        call("e__trigger-long-running-operation", duration=0.2, steps=2),
        call("e__trigger-elicitation-request"),
        call("e__list_resources"),
        call("e__read_resource", uri="demo://resource/dynamic/text/1"),
        call("e__get_prompt", name="args-prompt", arguments={"city": "Oslo"}),
    ]
    agent, _ = agent_with([calls, "Done."], e=reference("everything", prompts=True))
    events = await drain(agent.stream("Go.", approver=lambda question: "Ada"))
    seen = total, image, weather, _, form, resources, resource, prompt = results(events[-1].result)
    assert [result.text for result in seen if result.is_error] == []
    assert "5" in total.text and any(isinstance(part, Image) for part in image.content)
    assert "temperature" in json.loads(weather.text) and "Ada" in form.text
    assert (
        "demo://resource/dynamic/text/{" in resources.text and "Resource 1" in resource.text and "Oslo" in prompt.text
    )
    assert 0.5 in [event.fraction for event in events if isinstance(event, ToolProgress)]


async def test_three_servers_of_both_eras_side_by_side(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    note = str(tmp_path / "note.txt")
    script = [
        call("files__write_file", path=note, content="Buy tea."),
        call("files__read_text_file", path=note),
        call("git__git_status", repo_path=str(tmp_path)),
        call("time__convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
        call("time__get_current_time", timezone="Nowhere/Land"),
        "Done.",
    ]
    servers = {
        "files": reference("filesystem", tmp_path, trusted=True),
        "git": reference("git", "--repository", tmp_path),
        "time": reference("time"),
    }
    agent, model = agent_with(script, **servers)
    _, read, status, tokyo, nowhere = results(await agent.run("Go."))
    assert read.text == "Buy tea." and "note.txt" in status.text and "21:00" in tokyo.text and nowhere.is_error
    effects = {spec.name: spec.effects for spec in model.requests[0].tools}
    assert "read" in effects["files__read_text_file"] and effects["git__git_status"] is None
