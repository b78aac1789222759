"""The page, in a real Chromium against a real server."""

import base64
import json
import re
import subprocess
import sys
import threading
from functools import partialmethod

import anyio

from seamline import Agent, Ask, Deny, Image, ModelError, Plugin, Usage, hookimpl, tool
from seamline.testing import ScriptedModel, call, say
from seamline_subagents import Subagent, Subagents
from seamline_web import WebApp
from seamline_workspace import Workspace
from support.browser import PHONE, scrolls_sideways
from support.page import chat, expect, on_message, press, replies, send, wait_for
from support.page import page as page
from support.page import tab as tab
from support.strangers import MARKUP, Chores, Jottings, Kit
from support.web import TOKEN, hosted

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
MARKDOWN = """# Title

Some **bold *and* more**, *slanted*, ~~gone~~, `a < b`, snake_case_name and 2 * 3 * 4.

1. one
   - inner
   - [x] ticked

2. two

> quoted

| left | right |
|---|--:|
| a \\| b | 2 |

```python
print("<b>")

# no heading
```

[site](https://example.com/a_(b)) and https://example.org/x.
"""


class Halting(ScriptedModel):
    """Streams half a sentence, and the rest once it is let go."""

    def __init__(self):
        super().__init__(lambda request: "and the second." if len(self.requests) == 1 else "Steered.")
        self.go = threading.Event()

    async def complete(self, request, deltas):
        if self.requests:
            return await super().complete(request, deltas)
        deltas.text("The **first** half, ")
        await wait_for(self.go)
        await super().complete(request, deltas)
        return say("The **first** half, and the second.")


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return f"{order} refunded"


def test_it_asks_for_a_token_and_keeps_it_out_of_the_address(page, serve):
    server = serve(Agent(ScriptedModel([])))
    page.goto(server.url)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The server refused this token")).to_be_visible()

    page.goto(server.link)
    expect(page.get_by_text("No sessions yet.")).to_be_visible()
    assert server.token not in page.url
    page.reload()
    expect(page.get_by_label("Message", exact=True)).to_be_focused()

    page.goto(f"{server.url}/#session=missing")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()


def test_a_reply_shows_markdown_reasoning_and_cost_and_stays_text(page, serve):
    odd = "<img src=x> <b>tag</b> ![chart](https://example.com/c.png) [run](javascript:void(0)) [here](/api/info)"
    usage = Usage(1500, 20, cost_usd=0.0123)
    page.goto(serve(Agent(ScriptedModel([say(MARKDOWN, reasoning="Let me think.", usage=usage), odd]))).link)
    send(page, "<i>Hello</i>")

    reply = replies(page).first
    expect(reply.locator("h2")).to_have_text("Title")
    expect(reply.locator("strong em, p > em, del, p > code")).to_have_text(["and", "slanted", "gone", "a < b"])
    expect(reply).to_contain_text("snake_case_name and 2 * 3 * 4.")
    expect(reply.locator("ol > li")).to_have_count(2)
    expect(reply.locator("ol ul input")).to_be_checked()
    expect(reply.locator("blockquote, td")).to_have_text(["quoted", "a | b", "2"])
    assert reply.locator("pre").text_content() == 'print("<b>")\n\n# no heading'
    links = reply.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert links == ["https://example.com/a_(b)", "https://example.org/x"]
    expect(page.locator(".usage")).to_have_text("1.5K tokens in · 20 out · $0.0123")
    expect(page.locator(".message.user")).to_have_text("<i>Hello</i>")
    expect(page.get_by_text("Let me think.")).to_be_hidden()
    page.get_by_text("Reasoning").click()
    expect(page.get_by_text("Let me think.")).to_be_visible()
    expect(page.get_by_role("log")).to_contain_text("Agent: # Title")

    send(page, "More")
    reply = replies(page).last
    expect(reply).to_contain_text("<img src=x> <b>tag</b> Image: chart [run](javascript:void(0)) [here](/api/info)")
    expect(reply.locator("img, b, a")).to_have_text(["Image: chart"])

    streamed, whole = page.evaluate(
        """async (text) => {
            const { GrowingMarkdown, markdown } = await import("./markdown.js");
            const growing = new GrowingMarkdown();
            document.createElement("div").append(growing.element);
            for (const piece of text.match(/[^]{1,23}/g)) await growing.append(piece);
            return [growing.element.innerHTML, markdown(text).innerHTML];
        }""",
        MARKDOWN,
    )
    assert streamed == whole


def test_a_run_is_rejoined_after_a_drop_and_a_reload_and_can_be_steered(page):
    model, cut, rejoins = Halting(), threading.Event(), []
    app = WebApp(Agent(model), token=TOKEN, drain_seconds=0)

    async def unreliable(scope, receive, send):
        if not scope.get("path", "").endswith("/events") or cut.is_set():
            rejoins.extend(value for name, value in scope.get("headers", ()) if name == b"last-event-id")
            await app(scope, receive, send)
            return
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(app, scope, receive, send)
            await wait_for(cut)
            tasks.cancel_scope.cancel()

    with hosted(unreliable, TOKEN) as server:
        page.goto(server.link)
        send(page, "Go")
        expect(page.locator(".draft strong")).to_have_text("first")
        with page.expect_response(re.compile("/events")):
            cut.set()
        expect(page.get_by_text("Working…")).to_be_visible()
        assert rejoins
        expect(page.locator(".draft")).to_have_text("The first half,")

        page.reload()
        expect(page.locator(".draft")).to_have_text("The first half,")
        with page.expect_response(lambda response: response.status == 202):
            send(page, "Shorter, please")
        expect(page.locator(".queued")).to_contain_text("Waits for the next turn")
        model.go.set()
        expect(replies(page)).to_have_text(["The first half, and the second.", "Steered."])
        expect(page.locator(".message.user")).to_have_text(["Go", "Shorter, please"])
        expect(page.locator(".draft")).to_be_empty()


def test_stopping_keeps_what_was_written(page, serve):
    page.goto(serve(Agent(Halting())).link)
    send(page, "Go")
    expect(page.locator(".draft")).to_contain_text("half")
    press(page, "Stop")
    expect(page.get_by_text("The run was cancelled.")).to_be_visible()
    expect(replies(page)).to_have_text(["The first half,"])


def test_a_failed_run_resumes_and_an_unsent_message_is_kept(page, serve):
    class NoSecrets(Plugin):
        @hookimpl
        def input_guardrail(self, message):
            return Deny("no passwords") if "password" in message.text else None

    model = ScriptedModel([ModelError("The model is away.", "rejected"), "Back."])
    page.goto(serve(Agent(model, plugins=[NoSecrets()])).link)
    page.route("**/api/sessions/*/messages?*", lambda route: route.abort(), times=1)
    send(page, "Hello")
    expect(page.get_by_text("The server cannot be reached")).to_be_visible()
    expect(page.get_by_label("Message", exact=True)).to_have_value("Hello")

    press(page, "Send")
    expect(page.locator(".status")).to_contain_text("The model is away.")
    press(page, "Retry")
    expect(replies(page)).to_have_text(["Back."])

    send(page, "My password")
    expect(page.locator(".status")).to_contain_text("no passwords")
    expect(page.locator(".message.user").last).to_contain_text("My password")


def test_a_message_that_a_guardrail_holds_stays_in_sight(page, serve):
    class Careful(Plugin):
        @hookimpl
        def input_guardrail(self, message):
            return Ask("it names a card") if "card" in message.text else None

    page.goto(serve(Agent(ScriptedModel(["One.", "Two."]), plugins=[Careful()])).link)
    mine, question = page.locator(".message.user"), page.locator(".question")
    send(page, "My card")
    expect(question).to_contain_text("Let this message through?")
    expect(mine).to_have_text(["My card"])
    send(page, "Never mind")
    expect(replies(page)).to_have_text(["One."])
    expect(mine).to_have_text(["My cardNot delivered", "Never mind"])

    send(page, "My other card")
    expect(question).to_be_visible()
    page.reload()
    expect(question).to_contain_text("My other card")
    press(page, "Approve")
    expect(replies(page)).to_have_text(["One.", "Two."])
    expect(mine).to_have_text(["Never mind", "My other card"])


def test_a_silent_model_is_explained_and_a_partial_cost_is_not_shown(page, serve, monkeypatch):
    monkeypatch.setattr("seamline_retry._silence.FIRST_NOTICE_SECONDS", 0.2)
    speak = threading.Event()

    class Silent(ScriptedModel):
        async def complete(self, request, deltas):
            await wait_for(speak)
            return await super().complete(request, deltas)

    model = Silent([say("Cheap.", usage=Usage(10, 5, cost_usd=0.00001)), "Unpriced."])
    page.goto(serve(Agent(model, plugins=["retry"])).link)
    send(page, "Go")
    expect(page.locator(".status")).to_contain_text("Still waiting for")
    page.reload()
    expect(page.locator(".status")).to_contain_text("Still waiting for")
    expect(page.locator(".message.user")).to_have_text("Go")
    speak.set()
    expect(page.locator(".usage")).to_have_text("10 tokens in · 5 out · under $0.0001")
    expect(page.locator(".status")).to_be_empty()
    send(page, "Again")
    expect(page.locator(".usage")).to_have_text("20 tokens in · 10 out")
    page.get_by_label("Search sessions").fill("p")
    expect(page.locator(".sessions li")).to_have_count(1)
    expect(page.locator(".sessions li a")).to_have_count(2)


def test_a_fork_says_what_it_leaves_behind(page, serve):
    def pay() -> str:
        """Pay."""
        return "paid"

    server = serve(Agent(ScriptedModel([call("pay"), "Done."]), tools=[pay]))
    chat(server, "Pay", "s")
    fork = server.http.post("/api/sessions/s/fork", json={"keep": 0}).json()
    page.goto(f"{server.link}&session={fork['session_id']}")
    expect(page.locator(".notice li")).to_contain_text("pay")


def test_a_dead_run_is_shown_as_interrupted_and_resumes(page, serve):
    program = """
import os
from seamline import Agent
from seamline.testing import ScriptedModel
Agent(ScriptedModel(lambda request: os.kill(os.getpid(), 9)), plugins=["sqlite"]).run_sync("Go", session_id="s")
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    page.goto(f"{serve(Agent(ScriptedModel(['Back.']), plugins=['sqlite'])).link}&session=s")
    expect(page.locator(".status")).to_contain_text("The run was interrupted")
    expect(page.locator(".sessions .badge")).to_have_text("interrupted")
    press(page, "Resume")
    expect(replies(page)).to_have_text(["Back."])


def test_a_diff_from_another_front_end_is_approved_by_keyboard_on_a_phone(page, serve, tmp_path):
    (file := tmp_path / "query.sql").write_text("select 1\n-- old\n")
    todos = [{"content": "Read", "status": "completed"}, {"content": "Edit", "status": "in_progress"}]
    script = [
        [call("todo_write", todos=todos), call("read_file", path="query.sql")],
        call("edit_file", path="query.sql", old="-- old", new="-- new \u202e" + "wide" * 60),
        MARKDOWN,
    ]
    server = serve(Agent(ScriptedModel(script), plugins=["todo", Workspace(root=tmp_path, mode="ask")]))
    assert chat(server, "Edit the query")["status"] == "paused"
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    page.goto(server.link)
    press(page, "Open the menu")
    page.get_by_role("link", name=re.compile("Edit the query.*waiting")).click()
    page.reload()

    expect(page.locator(".diff .removed")).to_have_text("--- old")
    expect(page.locator(".diff .added")).to_contain_text("+-- new \\u202ewide")
    expect(page.locator(".pinned summary")).to_contain_text("Todo 1 of 2")
    assert not scrolls_sideways(page)
    assert page.locator(".scroller").evaluate("element => element.scrollWidth <= element.clientWidth")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(23, 25, 28)"
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_be_enabled()
    for _ in range(8):
        if not approve.evaluate("element => element === document.activeElement"):
            page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")

    expect(replies(page)).to_contain_text("Title")
    assert "-- new" in file.read_text()
    expect(page.locator(".tool .badge")).to_have_text(["done"] * 3)
    expect(page.get_by_label("Message", exact=True)).to_be_focused()


def test_questions_are_answered_denied_allowed_always_or_answered_elsewhere(page, serve):
    class Offering(Plugin):
        @hookimpl
        def before_tool_call(self, call):
            if order := call.arguments.get("order"):
                return Ask("Sure?", offer="every refund" if order == "C" else "")
            return None

    orders = [call("refund", order=order) for order in "ABCD"]
    model = ScriptedModel([call("ask_human", question="Which order?"), orders[:2], *orders[2:], "Done."])
    server = serve(Agent(model, tools=[refund.function], plugins=["sessions", Offering()]))
    page.goto(server.link)
    send(page, "Refund")
    page.get_by_label("Your answer").fill("The first")
    press(page, "Answer")

    cards = page.get_by_role("region", name="Approval")
    expect(cards.locator("dd")).to_have_text(["A", "B"])
    cards.last.get_by_label("Reason to deny").fill("Too late")
    press(cards.first, "Approve")
    expect(cards.locator("dd")).to_have_text(["B"])
    press(cards, "Deny")
    with page.expect_request(re.compile("/approve")) as sent:
        press(cards, "Always allow")
    assert sent.value.post_data_json["always"] is True
    expect(cards.locator("dd")).to_have_text(["D"])

    run = server.http.get("/api/runs").json()["runs"][0]["run_id"]
    server.http.post(f"/api/runs/{run}/approve", json={})
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(replies(page)).to_have_text(["Done."])
    expect(cards).to_have_count(0)
    results = [message.text for message in model.requests[-1].messages if message.role == "tool"]
    assert results[:2] == ["The first", "A refunded"]
    assert "Too late" in results[2]


def test_a_child_shows_its_path_in_cards_questions_and_the_timeline(page, serve):
    clerk = Agent(ScriptedModel([call("refund", order="A"), "Refunded."]), tools=[refund])
    plugin = Subagents(agents={"clerk": Subagent(agent=clerk, description="Refunds.")})
    page.goto(serve(Agent(ScriptedModel([call("clerk", task="Refund A"), "Done."]), plugins=[plugin])).link)
    send(page, "Go")
    expect(page.locator(".question .path")).to_have_text("clerk ›")
    press(page, "Approve")
    expect(replies(page)).to_have_text(["Done."])
    page.locator(".call .child summary").click()
    expect(page.locator(".child summary")).to_contain_text(["clerk ›", "refundAdone"])

    press(page, "Timeline")
    expect(page.locator(".subtree", has_text="refund: A refunded").locator(".path")).to_have_text("clerk ›")


def test_images_are_attached_and_shown(page, serve):
    @tool
    def draw() -> Image:
        """Draw."""
        return Image.from_bytes(PIXEL)

    model = ScriptedModel([call("draw"), "A dot."])
    page.goto(serve(Agent(model, tools=[draw])).link)
    chooser = page.locator("input[type=file]")
    chooser.set_input_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b""})
    expect(page.get_by_text("notes.txt is empty")).to_be_visible()
    chooser.set_input_files({"name": "dot.png", "mimeType": "image/png", "buffer": PIXEL})
    expect(page.get_by_alt_text("dot.png")).to_be_visible()
    send(page, "What is this?")
    expect(replies(page)).to_have_text(["A dot."])
    assert Image.from_bytes(PIXEL) in model.requests[0].messages[-1].parts
    expect(page.locator(".message.user img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".tool img")).to_have_js_property("naturalWidth", 1)


def test_sessions_are_renamed_exported_forked_and_deleted(page, serve):
    server = serve(Agent(ScriptedModel(lambda request: f"Re: {request.messages[-1].text}")))
    chat(server, "one", "first")
    chat(server, "two", "first")
    page.goto(f"{server.link}&session=first")
    sessions = page.get_by_role("navigation", name="Sessions").get_by_role("link")

    def choose(action):
        press(page, "Session actions")
        press(page, action)

    choose("Rename")
    page.get_by_label("Title").fill("Counting")
    page.keyboard.press("Enter")
    expect(sessions).to_contain_text(["Counting"])
    with page.expect_download() as download:
        choose("Export as JSON")
    assert "Re: two" in json.dumps(json.loads(download.value.path().read_text()))

    choose("Fork")
    expect(page.get_by_role("heading", level=1)).to_have_text("Counting (branch 1)")
    expect(replies(page)).to_have_text(["Re: one", "Re: two"])
    expect(sessions).to_have_count(2)
    choose("Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(sessions).to_have_count(1)
    assert server.http.get("/api/sessions/first").status_code == 200


def test_a_long_session_is_shown_a_window_at_a_time_and_searched(page, serve):
    @tool
    async def step(n: int) -> str:
        """Take a step."""
        return "stepped"

    script = [*([f"Step {n}.", call("step", n=n)] for n in range(60)), "Arrived."]
    server = serve(Agent(ScriptedModel(script), tools=[step], max_turns=100))
    chat(server, "Walk to the lighthouse", "walk")
    page.goto(f"{server.link}&session=walk")
    expect(replies(page).last).to_be_in_viewport()
    expect(replies(page)).to_have_count(25)
    press(page, "Show earlier messages")
    expect(replies(page)).to_have_count(50)
    expect(page.get_by_text("Step 36.")).to_be_in_viewport()
    expect(page.locator(".tool .badge")).to_have_text(["done"] * 50)

    page.get_by_label("Search sessions").fill("Step 7.")
    page.get_by_role("link", name=re.compile(r"Step 7\.")).click()
    expect(page.locator(".found")).to_contain_text("Step 7.")
    expect(page.locator(".found")).to_be_in_viewport()
    press(page, "Jump to the latest")
    expect(page.get_by_text("Arrived.")).to_be_in_viewport()


def test_each_agent_has_its_memory_schedules_and_seams(page, serve, monkeypatch):
    monkeypatch.setattr(Agent, "describe", partialmethod(Agent.describe, unused=False))  # spares importing every plugin
    keeper = Agent(ScriptedModel([]), name="keeper", plugins=["sqlite", "memory"])
    server = serve([Agent(ScriptedModel([]), name="plain"), keeper])
    page.goto(f"{server.link}&view=memory")
    expect(page.get_by_text("has no panel 'memory'")).to_be_visible()
    page.get_by_role("combobox", name="Agent").select_option("keeper")
    dialog, row = page.get_by_role("dialog"), page.locator(".row")

    def listed(what, key):
        return server.http.get(f"/api/{what}?agent=keeper").json()[key]

    for action, text in [("Add a note", "Likes tea"), ("Edit", "Likes <b>coffee</b>")]:
        press(page, action)
        dialog.get_by_role("textbox").fill(text)
        press(dialog, "Save")
        expect(row).to_contain_text(text)
        assert [note["text"] for note in listed("memory", "notes")] == [text]
    press(row, "Forget")
    press(dialog, "Forget")
    expect(page.get_by_text("No notes yet")).to_be_visible()

    page.get_by_role("link", name="Schedules").click()
    press(page, "Add a schedule")
    dialog.get_by_label("Prompt").fill("Report")
    dialog.get_by_label("Repeat").select_option("cron")
    dialog.get_by_role("textbox", name="When").fill("every day")
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("cron")
    dialog.get_by_role("textbox", name="When").fill("0 9 29 2 *")
    press(dialog, "Save")
    press(row, "Pause")
    expect(row.locator(".badge")).to_have_text("paused")
    assert [(each["prompt"], each["paused"]) for each in listed("schedules", "schedules")] == [("Report", True)]
    press(row, "Delete")
    press(dialog, "Delete")
    expect(page.get_by_text("No schedules yet")).to_be_visible()

    page.get_by_role("link", name="Seams and plugins").click()
    expect(page.get_by_role("row", name=re.compile("^journal"))).to_have_text("journalexclusivesqlite")
    expect(page.get_by_role("row", name=re.compile("^journal"))).to_be_in_viewport()


def by_name(request):
    """A prompt 'TOOL {arguments}' calls the tool, and all else is repeated."""
    last = request.messages[-1]
    name, brace, rest = last.text.partition(" {")
    return call(name, **json.loads("{" + rest)) if brace and not last.result else f"Heard {last.text}"


def test_a_strangers_commands_status_and_renderers(page, serve):
    server = serve(Agent(ScriptedModel(by_name), plugins=[Kit()]))
    page.goto(server.link)
    dialog, box = page.get_by_role("dialog"), page.get_by_label("Message", exact=True)
    expect(page.locator(".status-line")).to_contain_text("calm <b>")
    box.fill("/ha")
    expect(page.locator(".suggestions")).to_have_text("/handoff Start afresh with a brief.")
    send(page, "/show")
    expect(page.locator(".output p.plain").last).to_have_text(MARKUP)
    expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
    send(page, "/crash")
    expect(page.locator("#toast")).to_contain_text("ZeroDivisionError")
    expect(box).to_have_value("/crash")

    send(page, "/pay Ann")  # its renderer hides the call, but not from the approval
    expect(dialog.locator(".values")).to_have_text("toAnn")
    press(dialog, "Approve")
    expect(page.locator(".output").last).to_contain_text("Paid: wired")
    send(page, 'wire {"to": "Bob"}')
    expect(page.locator(".question .values")).to_have_text("toBob")
    press(page, "Approve")
    expect(replies(page).last).to_have_text("Heard wired")
    expect(page.locator(".assistant .call")).to_be_hidden()

    send(page, "/say pick {}")
    press(page.locator(".question"), "blue")
    expect(replies(page).last).to_have_text("Heard blue")
    send(page, "patch {}")
    expect(page.locator(".call .diff .added")).to_have_text("+new")
    expect(replies(page)).to_have_count(3)
    send(page, "//tmp (c)")
    expect(replies(page).last).to_have_text("Heard /tmp ©")

    send(page, "/handoff")
    press(dialog, "warm")
    expect(box).to_have_value("A warm brief")
    expect(replies(page)).to_have_count(0)
    box.press("Enter")
    expect(replies(page)).to_have_text(["Heard A warm brief"])
    assert len(server.http.get("/api/sessions").json()["sessions"]) == 2


def test_a_strangers_panels(page, serve):
    page.goto(serve(Agent(ScriptedModel(by_name), plugins=[Chores(), Jottings()])).link)
    send(page, f"chores {json.dumps({'done': ['Wash'], 'left': [MARKUP]})}")
    page.get_by_text("Chores 1 of 2").click()
    expect(page.locator(".checklist .pending")).to_contain_text(MARKUP)
    send(page, "/jottings")
    press(page, "Add")
    page.get_by_role("dialog").get_by_label("Jotting").fill(MARKUP)
    press(page, "Save")
    expect(page.locator(".row > p")).to_have_text(MARKUP)
    press(page.locator(".row"), "Drop")
    press(page.get_by_role("dialog"), "Drop")
    expect(page.get_by_text("Nothing is jotted.")).to_be_visible()


def test_plugins_hear_of_a_rewind_and_a_deletion_names_the_forks_that_stay(page, serve):
    kit = Kit()
    server = serve(Agent(ScriptedModel(by_name), plugins=[kit]))
    for word in ("one", "two"):
        chat(server, word, "s")
    page.goto(f"{server.link}&session=s")
    expect(replies(page)).to_have_count(2)
    on_message(page.locator(".message.assistant").first, "Branch from here")
    press(page, "no")
    expect(page.locator("#toast")).to_contain_text("you said no")
    on_message(page.locator(".message.assistant").first, "Branch from here")
    press(page, "yes")
    expect(replies(page)).to_have_count(1)

    page.evaluate("location.hash = 'session=s'")
    expect(replies(page)).to_have_count(2)
    press(page, "Session actions")
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.locator("#toast")).to_contain_text("These forks stay")
    expect(page.get_by_text("What would you like to do?")).to_be_visible()
    moves = [heard for heard in kit.heard if heard != "stopped"]
    assert moves == ["created", "start 0", "forked", "rewind 1", "switch 0", "deleted", "new 0"]
    assert kit.heard.count("stopped") == 3
    page.locator("#toast a").click()
    expect(replies(page)).to_have_count(1)
    expect(page.locator("#toast")).to_be_empty()
