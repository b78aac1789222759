import json
import stat
from pathlib import Path

import anyio
import pytest

from seamline import Agent, Deny, Message, Run, Usage, tool
from seamline.cli import main
from seamline.testing import ScriptedModel, call
from seamline_audit import explain_run, report_html
from support.browser import PHONE, chromium, scrolls_sideways, visit
from support.kit import plugin

HOSTILE = '</dd></title></svg><script>alert(1)</script><img src=x onerror="alert(2)">\x1b[31m'


@tool(needs_approval=True)
async def refund(note: str) -> str:
    """Refund."""
    return note


async def look() -> str:
    """Look."""
    return "paid"


async def page_of(agent, prompt):
    async with agent:
        result = await agent.run(prompt, approver=lambda question: True, max_turns=500)
        return report_html(await explain_run(await agent.journal(), result.run_id))


def eventful():
    clerk = Agent(ScriptedModel([call("refund", note=HOSTILE + "x" * 9000), HOSTILE]), name="clerk", tools=[refund])

    async def delegate(run: Run) -> str:
        """Delegate."""
        run.record(HOSTILE, HOSTILE)
        return (await (await run.spawn("job", clerk, HOSTILE)).wait()).output

    guard = plugin(
        "Guard",
        before_tool_call=lambda call: Deny(HOSTILE) if call.name == "look" else None,
        compact=lambda request: [Message.user("Summary.")] if len(request.messages) > 5 else None,
    )
    script = [[call("look"), call(HOSTILE)], call("delegate"), HOSTILE]
    model = ScriptedModel(script, usage=Usage(900, 40, cost_usd=0.002))
    return Agent(model, tools=[look, delegate], plugins=[guard])


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    long = Agent(ScriptedModel([*[call("look")] * 118, call("refund", note="late"), "Done."]), tools=[look, refund])
    for name, agent in {"eventful": eventful(), "long": long}.items():
        (folder / f"{name}.html").write_text(anyio.run(page_of, agent, HOSTILE), "utf-8")
    return folder


def kernel(arguments):
    with pytest.raises(SystemExit) as left:
        main(arguments)
    return left.value.code


def test_the_command_writes_a_private_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Agent(ScriptedModel(["Grüße."]), plugins=["sqlite"]).run_sync("Hi.", run_id="../one")
    assert kernel(["runs", "report", "../o", "--json"]) == 0
    path = Path(json.loads(capsys.readouterr().out)["path"])
    assert (path, stat.S_IMODE(path.stat().st_mode)) == (tmp_path / "run-.._one.html", 0o600)
    assert "Grüße." in path.read_text("utf-8")
    assert kernel(["runs", "report", "../one", "-o", "-"]) == 0
    assert "Gr&#252;&#223;e." in capsys.readouterr().out

    assert kernel(["runs", "report", "../one", "-o", "gone/page.html"]) == 2
    assert "gone/page.html: No such file" in capsys.readouterr().err
    assert kernel(["runs", "report", "nothing", "-o", str(path)]) == 2
    assert "Grüße." in path.read_text("utf-8")


class TestInChromium:
    @pytest.fixture(scope="class")
    @classmethod
    def browser(cls, pages):
        with chromium() as browser:
            yield browser

    def test_the_page_is_whole_inert_and_fits_a_phone_in_light_and_dark(self, browser, pages):
        url = (pages / "eventful.html").as_uri()
        with visit(browser, url, viewport=PHONE, color_scheme="light") as page:
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            text = page.inner_text("body")
            for expected in ("Context size per turn", "Cost per turn", "$0.0020", "Child clerk", "broken by Guard"):
                assert expected in text
            assert "Cost\nunknown" in text  # the child has no price
            assert "Guard: deny (" + HOSTILE.replace("\x1b", "\\x1b") in text
            assert page.locator("script, img").count() == 0
            assert not scrolls_sideways(page)

            background = "getComputedStyle(document.body).backgroundColor"
            assert page.evaluate(background) == "rgb(247, 247, 245)"
            page.emulate_media(color_scheme="dark")
            assert page.evaluate(background) == "rgb(20, 22, 25)"
            assert (page.problems, page.requested) == ([], [url])

            page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))")
            assert page.evaluate("typeof ran") == "undefined"

    def test_a_long_run_is_folded_and_a_link_opens_the_call_without_script(self, browser, pages):
        with visit(browser, (pages / "long.html").as_uri(), java_script_enabled=False) as page:
            assert page.locator("figure").first.locator("rect").count() <= 100
            approval = page.locator("dd", has_text="by approver at")
            assert not approval.is_visible()
            page.locator("li a", has_text="refund").click()
            approval.wait_for()
            assert page.locator(".group[open]").count() == 1
