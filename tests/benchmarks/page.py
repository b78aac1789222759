"""How the page's work grows with a session's length: python tests/benchmarks/page.py

Real Chromium, against a real server with a SQLite journal. Each figure is the least of three tries, and the two
sessions take turns. "Page" is the CPU time of the page's main thread, which is what makes a page feel slow, and
"server" is that of this process, less that of the thread which drives the browser. The aim is at most 2 times.

"First" is in a session that the server has never read, as after a restart. It then reads all of it once to show it.
"""

import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call
from support.browser import chromium, visit
from support.web import served

SHORT, LONG, TRIES = 50, 2_000, 3
STEP = "Step **{0}** reads `file_{0}.py`:\n\n- one point\n- another\n\n```python\nprint({0})\n```"
ANSWER = "A paragraph of the **answer**, with `code` and a few more words in it.\n\n" * 30


@tool
async def step(n: int) -> str:
    """Take a step."""
    return f"{n:<200}"


def record(session, messages):
    script = [*([STEP.format(n), call("step", n=n)] for n in range(messages // 2 - 1)), "Done."]
    agent = Agent(ScriptedModel(script), name="bench", tools=[step], plugins=["sqlite"])
    agent.run_sync("Go.", session_id=session, max_turns=messages)


def measure(page, server, session):
    """Seconds of CPU for each thing that a user does."""
    devtools, found = page.context.new_cdp_session(page), {}
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    box = page.get_by_label("Message", exact=True)

    def clocks():
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        metrics = {each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]}
        return metrics["TaskDuration"], time.process_time() - time.thread_time()

    @contextmanager
    def timed(name):
        before = clocks()
        yield
        found[name] = [end - start for start, end in zip(before, clocks(), strict=True)]

    def type_a_line():
        for character in "A line of thirty characters ..":
            page.keyboard.type(character)
            page.evaluate("new Promise(requestAnimationFrame)")

    # A fork, so that each try starts from the same length.
    fork = server.http.post(f"/api/sessions/{session}/fork", json={}).json()["session_id"]
    box.wait_for()
    for name in ("first open", "open"):
        page.evaluate("location.hash = ''")
        page.get_by_text("What would you like to do?").wait_for()
        with timed(name):
            page.evaluate("id => { location.hash = `session=${id}` }", fork)
            page.locator("[data-icon=more]").wait_for()
    for number, name in enumerate(("first reply", "reply")):
        with timed("type"):
            type_a_line()
        with timed(name):
            page.keyboard.press("Enter")
            page.locator("#announcer p").nth(number).wait_for(state="attached")
    return found


def main():
    record("short", SHORT)
    record("long", LONG)
    tries = {"short": [], "long": []}
    agent = Agent(ScriptedModel(lambda request: ANSWER), name="bench", tools=[step], plugins=["sqlite"])
    with served(agent) as server, chromium() as browser, visit(browser, "about:blank", reduced_motion="reduce") as page:
        page.set_default_timeout(120_000)
        for session in [*tries] * TRIES:
            page.goto("about:blank")
            page.goto(server.link)
            tries[session].append(measure(page, server, session))
        page.goto("about:blank")
        server.http.get("/api/sessions/long")  # by its end, what the page last asked has been answered too
    for action in tries["short"][0]:
        for index, side in enumerate(["page"] if action == "type" else ["page", "server"]):
            short, long = (min(each[action][index] for each in found) * 1000 for found in tries.values())
            print(f"{action:<16}{side:<8}{SHORT}: {short:5.0f} ms   {LONG}: {long:5.0f} ms   {long / short:.2f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["SEAMLINE_HOME"] = home
        main()
