"""The page in daily use: careful approvals, messages that are read once, going back, and the overviews."""

import os
import re
import threading
from pathlib import Path

import pytest
from pydantic import BaseModel

from seamline import Agent, Citation, File, HostedUse, ModelError, Plugin, Text, Usage, hookimpl, tool
from seamline.testing import ScriptedModel, call, say
from seamline_graph import Approval, Graph
from seamline_memory import Memory
from seamline_subagents import Subagent, Subagents
from seamline_web import Caller
from seamline_workspace import Workspace
from support.browser import visit
from support.page import chat, composer, expect, look_again, on_message, press, replies, send, wait_for
from support.page import page as page
from support.page import tab as tab
from support.web import until

pytestmark = pytest.mark.slow


def echo(**options):
    return Agent(ScriptedModel(lambda request: f"Re: {request.messages[-1].text}"), **options)


def shell(ran):
    @tool(needs_approval=True)
    def run(command: str, timeout: float = 0.0, retries: int = 3) -> str:
        """Run a command."""
        ran.append(command)
        return "ran"

    return run


def once(event, reply):
    async def give(request):
        await wait_for(event)
        return reply

    return give


def users_words(model):
    return [message.text for message in model.requests[-1].messages if message.role == "user"]


def choose(page, action):
    press(page, "Session actions")
    press(page, action)


def sessions(page):
    return page.get_by_role("navigation", name="Sessions").get_by_role("link")


# Approvals


def test_a_new_card_takes_no_click_that_was_meant_for_the_last(page, serve):
    ran = []
    model = ScriptedModel([[call("run", command="mkdir out"), call("run", command="rm -rf build")], "Done."])
    page.goto(serve(Agent(model, tools=[shell(ran)])).link)
    send(page, "Go")
    cards = page.locator(".question")
    expect(cards.locator("dt")).to_have_text(["command", "retries"] * 2)  # a default shows unless it is empty
    # This clicks each Approve the moment that it has moved, as the second half of a double click would.
    page.evaluate(
        """() => new MutationObserver(() => document.querySelectorAll(".question").length === 1
            && document.querySelector(".question .primary").click()
        ).observe(document.querySelector("fieldset"), { childList: true })"""
    )
    press(cards.first, "Approve")
    expect(cards).to_have_count(1)
    approve = cards.get_by_role("button", name="Approve", exact=True)
    expect(approve).to_be_enabled()
    approve.dispatch_event("click", {"detail": 2})  # a slow one
    press(cards, "Deny")
    expect(replies(page)).to_have_text(["Done."])
    assert ran == ["mkdir out"]
    expect(page.locator(".tool summary")).to_have_text(["runmkdir outdone", "runrm -rf builddenied"])


def test_a_long_command_is_shown_whole_and_can_be_changed_before_it_is_approved(page, serve):
    ran = []
    model = ScriptedModel([call("run", command="echo fine\n" * 27 + "rm -rf build"), "Done."])
    page.goto(serve(Agent(model, tools=[shell(ran)])).link)
    send(page, "Go")
    expect(page.locator(".question .long")).to_contain_text("lines long")
    expect(page.locator(".question .long")).to_be_in_viewport()
    assert page.locator(".question *").evaluate_all("all => all.every(e => e.scrollHeight <= e.clientHeight + 2)")

    press(page, "Edit")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("command").fill("ls")
    dialog.get_by_label("retries").fill("many")
    press(dialog, "Approve as changed")
    expect(dialog.get_by_role("alert")).to_contain_text("retries is not valid JSON")
    dialog.get_by_label("retries").fill("3")
    press(dialog, "Approve as changed")
    expect(replies(page)).to_have_text(["Done."])
    assert ran == ["ls"]
    page.reload()
    page.locator(".tool summary").click()
    expect(page.locator(".tool .body")).to_contain_text(re.compile("commandls.*differ.*Approved by"))


def test_every_edit_has_a_diff_also_after_a_reload(page, serve, tmp_path):
    for mode in ("ask", "coding"):
        (tmp_path / "a.txt").write_text("old\n")
        script = [call("read_file", path="a.txt"), call("edit_file", path="a.txt", old="old", new="new"), "Done."]
        page.goto(serve(Agent(ScriptedModel(script), plugins=[Workspace(root=tmp_path, mode=mode)])).link)
        send(page, "Edit")
        if mode == "ask":
            press(page, "Approve")
        for _ in range(2):
            expect(replies(page)).to_have_text(["Done."])
            expect(page.locator(".diff .added")).to_have_text(["+new"])
            page.reload()


def test_an_external_tool_is_given_its_result(page, serve):
    @tool(external=True)
    def locate(accuracy: str) -> dict[str, float]:
        """Locate."""

    model = ScriptedModel([call("locate", accuracy="high"), lambda request: request.messages[-1].text])
    page.goto(serve(Agent(model, tools=[locate])).link)
    send(page, "Where?")
    expect(page.locator(".question")).to_contain_text(re.compile("locate waits for its result.*accuracyhigh"))
    page.get_by_label("The result").fill('{"lat": 1.5}')
    press(page, "Give the result")
    expect(replies(page)).to_contain_text("1.5")


class Claim(BaseModel):
    request: str = ""
    cents: int = 0


def test_a_workflows_state_is_shown_node_by_node_and_edited(page, serve):
    flow = Graph(Claim, input="request", output="cents")
    flow.node("read", lambda state: {"cents": 9000})
    flow.node("review", Approval("Refund {cents}?"), edit=["cents"])
    page.goto(serve(flow.edge("read", "review").as_agent()).link)
    send(page, "Money back")
    page.locator(".notice", has_text="read wrote").get_by_text("Details").click()
    expect(page.locator(".notice pre")).to_contain_text('"request": "Money back"')
    press(page, "Edit")
    page.get_by_role("dialog").get_by_label("cents").fill("50")
    press(page, "Approve as changed")
    expect(replies(page)).to_have_text(["50"])
    press(page, "Timeline")
    page.locator(".timeline summary", has_text='"node": "review"').click()
    expect(page.locator(".timeline pre")).to_contain_text('"cents": 50')


# Messages


def lose_the_answer(page):
    page.route("**/api/sessions/*/messages?*", lambda route: (route.fetch(), route.abort()), times=1)


def test_a_message_whose_answer_was_lost_is_read_once(page, serve):
    go = threading.Event()
    model = ScriptedModel([once(go, "One."), "Two."])
    server = serve(Agent(model))
    page.goto(server.link)
    for text in ("First", "Steering"):
        lose_the_answer(page)
        send(page, text)
        expect(page.locator("#toast")).to_contain_text("cannot be reached")
        page.reload()
        expect(composer(page)).to_have_value(text)
        with page.expect_response(lambda response: response.status == 202):
            composer(page).press("Enter")
        expect(page.locator(".message.user").last).to_contain_text(text)
        expect(page.get_by_text("Working…")).to_be_visible()
    go.set()
    expect(replies(page)).to_have_text(["One.", "Two."])
    expect(page.locator(".message.user")).to_have_text(["First", "Steering"])
    assert users_words(model) == ["First", "Steering"]
    assert len(server.http.get("/api/runs").json()["runs"]) == 1


@pytest.mark.parametrize("then", ["approval", "failure and retry", "failure and message"])
def test_steering_that_waits_is_labelled_so_and_read_once(page, serve, then):
    go = threading.Event()
    first = call("run", command="ls") if then == "approval" else ModelError("Away.", "rejected")
    model = ScriptedModel([once(go, first), "Done."])
    page.goto(serve(Agent(model, tools=[shell([])])).link)
    send(page, "Go")
    expect(page.get_by_text("Working…")).to_be_visible()
    with page.expect_response(lambda response: response.status == 202):
        send(page, "Be brief")
    go.set()
    for _ in range(2):
        expect(page.locator(".question, .status .problem")).to_be_visible()
        expect(page.locator(".queued")).to_have_text(["Be briefWaits for the next turn"])
        page.reload()
    expect(page.locator(".question, .status .problem")).to_be_visible()
    if then == "failure and retry":
        press(page, "Retry")
    else:
        send(page, "Instead")
    expect(replies(page)).to_have_text(["Done."])
    expect(page.locator(".queued")).to_have_count(0)
    assert sorted(users_words(model)) == ["Be brief", "Go"] + ([] if then == "failure and retry" else ["Instead"])


def test_the_composer_answers_a_question(page, serve):
    model = ScriptedModel([call("ask_human", question="Which?"), lambda request: f"Heard {request.messages[-1].text}"])
    page.goto(serve(Agent(model, plugins=["sessions"])).link)
    send(page, "Go")
    expect(composer(page)).to_have_attribute("placeholder", "Write your answer")
    send(page, "The blue one")
    expect(replies(page)).to_have_text(["Heard The blue one"])


def test_a_silent_model_is_explained_and_retried_without_typing(page, serve):
    never = threading.Event()
    model = ScriptedModel([once(never, ""), once(never, ""), "At last."])
    with visit(page.context.browser, "about:blank") as own:  # for a clock of its own
        own.clock.install()
        own.goto(serve(Agent(model, shutdown_grace=0)).link)
        send(own, "Hello")
        until(lambda: own.clock.fast_forward(11_000) or own.get_by_text("Nothing has come from the model").count())
        press(own, "Stop and retry")
        expect(own.locator(".origin")).to_contain_text("branch")
        until(lambda: own.wait_for_timeout(20) or len(model.requests) == 2)
        press(own, "Stop")
        press(own, "Retry")
        expect(replies(own)).to_have_text(["At last."])
        assert users_words(model) == ["Hello"]


def test_a_message_to_a_deleted_session_is_kept_and_makes_none(page, serve):
    server = serve(echo())
    chat(server, "one", "s")
    page.goto(f"{server.link}&session=s")
    expect(replies(page)).to_have_count(1)
    server.http.delete("/api/sessions/s")
    send(page, "Still there?")
    expect(page.locator(".status")).to_contain_text("This session has been deleted")
    expect(composer(page)).to_have_value("Still there?")
    assert server.http.get("/api/sessions").json()["sessions"] == []
    press(page, "Write in a new session")
    expect(page.get_by_text("What would you like to do?")).to_be_visible()
    expect(page.locator("#toast")).to_be_empty()
    composer(page).press("Enter")
    expect(replies(page)).to_have_text(["Re: Still there?"])


def test_a_session_stays_with_its_agent(page, serve):
    names = ["sales", "billing"]
    server = serve([Agent(ScriptedModel([f"{name} here"] * 4), name=name, plugins=["sqlite"]) for name in names])
    chat(server, "A bill", "b", agent="billing")
    chat(server, "A sale", "s", agent="sales")
    assert chat(server, "Again", "b")["output"] == "billing here"
    page.goto(f"{server.link}&agent=sales&session=b")
    expect(sessions(page)).to_contain_text(["billing ·", "sales ·"])
    expect(page.get_by_role("combobox", name="Agent")).to_have_value("billing")
    on_message(page.locator(".message.user").first, "Regenerate")
    expect(page.locator(".origin")).to_contain_text("branch")
    expect(replies(page)).to_have_text(["billing here"])


def test_drafts_and_the_token_outlast_a_reload_and_reach_a_new_tab(page, serve):
    model = ScriptedModel(["Read."])
    server = serve(Agent(model))
    page.goto(server.url)
    page.get_by_label("Token").fill(server.link)
    page.keyboard.press("Enter")
    composer(page).fill("Sum this up")
    page.locator("input[type=file]").set_input_files({"name": "a.ts", "mimeType": "video/mp2t", "buffer": b"let a"})
    expect(page.locator(".attachments")).to_contain_text("a.ts")
    page.reload()
    expect(composer(page)).to_have_value("Sum this up")
    composer(page).press("Enter")
    expect(replies(page)).to_have_text(["Read."])
    assert File.from_bytes(b"let a", "text/plain", "a.ts") in model.requests[0].messages[-1].parts
    with page.expect_download() as download:
        page.locator(".message .file").click()
    assert download.value.path().read_bytes() == b"let a"

    with page.context.new_page() as other:
        other.goto(server.url)
        expect(sessions(other)).to_have_count(1)
        expect(composer(other)).to_have_value("")
        press(other, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()


def test_any_message_is_edited_regenerated_or_branched_from(page, serve):
    server = serve(echo())
    for word in ("one", "two", "three"):
        chat(server, word, "s")
    page.goto(f"{server.link}&session=s")
    on_message(page.locator(".message.assistant").nth(1), "Branch from here")
    expect(replies(page)).to_have_text(["Re: one", "Re: two"])
    on_message(page.locator(".message.user").last, "Edit and resend")
    page.get_by_label("Your message").fill("2")
    press(page, "Resend")
    expect(replies(page)).to_have_text(["Re: one", "Re: 2"])
    on_message(page.locator(".message.assistant").first, "Regenerate")
    expect(page.locator(".message")).to_have_text(["one", "Re: one"])
    expect(sessions(page)).to_contain_text(["branch 3", "branch 2", "branch 1", "one"])
    page.get_by_role("link", name="an earlier conversation").click()
    expect(replies(page)).to_have_text(["Re: one", "Re: 2"])
    with page.expect_download() as download:
        choose(page, "Export as text")
    assert "Re: 2" in download.value.path().read_text()
    choose(page, "Rewind the last message")
    expect(composer(page)).to_have_value("2")
    expect(replies(page)).to_have_text(["Re: one"])
    assert server.http.get("/api/sessions/s").json()["messages"] == 6


def test_a_message_that_had_effects_is_sent_again_only_once_they_are_shown(page, serve):
    paid = []

    @tool
    def refund() -> str:
        """Refund."""
        paid.append(1)
        return "paid"

    model = ScriptedModel(lambda request: "Done." if request.messages[-1].result else call("refund"))
    server = serve(Agent(model, tools=[refund]))
    chat(server, "Refund", "s")
    page.goto(f"{server.link}&session=s")
    on_message(page.locator(".message.assistant").last, "Regenerate")
    expect(page.locator("#toast")).to_contain_text("not been sent")
    expect(page.locator(".notice", has_text="has not been undone")).to_contain_text("refund")
    expect(composer(page)).to_have_value("Refund")
    assert paid == [1]
    composer(page).press("Enter")
    expect(replies(page)).to_have_text(["Done."])
    assert paid == [1, 1]


def test_a_repeat_that_was_turned_away_is_still_a_repeat(page, serve):
    server = serve(echo())
    chat(server, "one", "s")
    page.goto(f"{server.link}&session=s")
    expect(replies(page)).to_have_text(["Re: one"])
    lose_the_answer(page)
    send(page, "two")
    expect(page.locator("#toast")).to_contain_text("cannot be reached")
    # As after a restart, which makes a new token. Reading messages has more in its query.
    page.route(re.compile(r"/messages\?agent=\w+$"), lambda route: route.fulfill(status=401, json={}), times=1)
    composer(page).press("Enter")
    page.get_by_label("Token").fill(server.link)
    page.keyboard.press("Enter")
    expect(composer(page)).to_have_value("two")
    with page.expect_response(lambda response: response.status == 202):
        composer(page).press("Enter")
    assert server.http.get("/api/sessions/s").json()["messages"] == 4


def test_users_of_the_same_name_share_no_draft(page, serve):
    def identify(request):
        return Caller(user=request.headers["authorization"].removeprefix("Bearer "), name="Ann")

    url = serve(echo(), identify=identify, page=True).url
    for user, draft in (("first", ""), ("second", ""), ("first", "Of first")):
        page.goto("about:blank")
        page.goto(f"{url}/#token={user}")
        expect(composer(page)).to_have_value(draft)
        composer(page).fill(f"Of {user}")


def test_a_user_chooses_among_the_allowed_models_and_sees_only_their_own(page, serve):
    model = ScriptedModel(lambda request: request.model if request.messages[-1].text == "Who?" else call("run"))

    class Models(Plugin):
        @hookimpl
        def models(self):
            return {"m": model}

    agent = Agent("m:small", tools=[tool(lambda: "ran", name="run", needs_approval=True)], plugins=[Models()])
    other = "m:large"

    def identify(request):
        return Caller(user=request.headers.get("authorization", "Bearer bob").removeprefix("Bearer "))

    server = serve(agent, identify=identify, page=True, allowed_models=[other], approvers="staff")
    chat(server, "Bob's secret")
    page.goto(f"{server.url}/#token=ann")
    page.get_by_role("button", name="Model:").click()
    page.get_by_role("dialog").get_by_role("combobox").select_option(other)
    press(page, "Choose")
    expect(page.locator(".model")).to_have_text(other)
    send(page, "Who?")
    expect(replies(page)).to_contain_text("large")
    send(page, "Ann's wish")
    expect(page.locator(".question")).to_contain_text("Only staff may approve")
    page.get_by_role("link", name="Inbox").click()
    expect(page.locator(".inbox a")).to_have_text(["Ann's wish"])
    page.get_by_role("link", name="Runs").click()
    expect(page.locator("td a")).to_have_text(["Ann's wish", "Who?"])
    run = server.http.get("/api/runs").json()["runs"][0]["run_id"]
    assert [server.http.get(f"/api/runs/{run}/{what}").status_code for what in ("report", "requests/1")] == [403, 403]


# Replies


def test_formulas_colours_sources_and_hosted_tools_are_shown(page, serve):
    text = "So $\\hat{y}_{i} = \\sum_{j} x_{j}$ and $\\text{<b>x</b>}$.\n\n```python\nimport os\n```"
    cited = (Citation("https://example.com/a", "<i>A</i>"), Citation("javascript:void(0)", "B"))
    model = ScriptedModel([[HostedUse("web_search", "least squares", "2 results"), Text(text, citations=cited)]])
    page.goto(serve(Agent(model)).link)
    send(page, "Go")
    expect(replies(page).locator("math mover, math mtext")).to_have_text(["y^", "<b>x</b>"])
    keyword, plain = (replies(page).locator(selector) for selector in (".kn", "p"))
    colour = "element => getComputedStyle(element).color"
    assert keyword.evaluate(colour) != plain.evaluate(colour)
    expect(page.locator(".sources li")).to_have_text(["<i>A</i> example.com", "B"])
    expect(page.locator(".sources a")).to_have_count(1)
    expect(page.locator(".tool summary")).to_have_text("web_searchleast squareshosted")


def test_copy_gives_the_whole_block_while_it_streams(page, serve):
    more, end = threading.Event(), threading.Event()

    class Typing(ScriptedModel):
        async def complete(self, request, deltas):
            deltas.text("One.\n\nTwo.\n\nThree.\n\n```md\n1. Run:\n   ```sh\n")
            await wait_for(more)
            deltas.text("   ls\n   ```\n2. Done")
            await wait_for(end)
            return say("Over.")

    page.goto(serve(Agent(Typing([]))).link)
    send(page, "Go")
    page.get_by_role("button", name="Copy", exact=True).hover()
    page.mouse.down()
    more.set()
    expect(page.locator(".draft pre")).to_contain_text("2. Done")
    page.mouse.up()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "1. Run:\n   ```sh\n   ls\n   ```\n2. Done"
    expect(page.locator(".draft p")).to_have_text(["One.", "Two.", "Three."])
    end.set()


def test_each_child_is_under_its_own_call_and_its_session_leads_to_the_parent(page, serve):
    plugin = Subagents(agents={"clerk": Subagent(agent=echo(), description="Helps.")})
    model = ScriptedModel([[call("clerk", task="apples"), call("clerk", task="pears")], "Done."])
    server = serve(Agent(model, plugins=[plugin]))
    page.goto(server.link)
    send(page, "Go")
    for _ in range(2):
        expect(replies(page)).to_have_text(["Done."])
        for fruit in ("apples", "pears"):
            child = page.locator(".call", has=page.locator(".tool > summary", has_text=fruit)).locator(".child")
            child.locator("summary").click()
            expect(child.locator(".body")).to_have_text(f"Re: {fruit}")
        page.reload()
    run = server.http.get("/api/runs").json()["runs"][0]["run_id"]
    moments = server.http.get(f"/api/runs/{run}/timeline").json()["moments"]
    page.goto(f"{server.url}/#session={next(each['data']['run_id'] for each in moments if each['kind'] == 'child')}")
    page.get_by_role("link", name="another conversation").click()
    expect(replies(page)).to_have_text(["Done."])


def test_a_run_of_another_front_end_shows_its_children_too(page, serve):
    go = threading.Event()

    def agent():
        clerk = Subagent(agent=Agent(ScriptedModel([once(go, "Counted.")])), description="Helps.")
        model = ScriptedModel([call("clerk", task="Count"), "Done."])
        return Agent(model, plugins=["sqlite", Subagents(agents={"clerk": clerk})])

    here, elsewhere = serve(agent()), serve(agent())
    elsewhere.http.post("/api/chat", json={"message": "Go", "session_id": "s", "wait": False})
    page.goto(f"{here.link}&session=s")
    expect(page.locator(".tool")).to_contain_text("Count")
    expect(page.get_by_text("Working…")).to_be_visible()
    go.set()
    page.locator(".call .child summary").click()
    expect(page.locator(".child .body")).to_have_text("Counted.")


def test_a_holder_is_named_and_has_its_calls_and_approvals(page, serve):
    billing = Agent(ScriptedModel([call("run", command="refund"), "Refunded."]), tools=[shell([])])
    model = ScriptedModel([["One moment.", call("transfer_to_billing")]])
    page.goto(serve(Agent(model, plugins=[Subagents(handoffs={"billing": billing})])).link)
    send(page, "Refund")
    press(page, "Approve")
    for _ in range(2):
        expect(replies(page)).to_have_text(["One moment.", "Refunded."])
        expect(page.locator(".speaker")).to_have_text(["billing", "billing"])
        expect(page.locator(".child")).to_have_text([])
        page.locator(".tool summary", has_text="refund").click()
        expect(page.get_by_text("Approved by")).to_be_visible()
        page.reload()


# Overviews


def test_the_inbox_has_every_agents_questions_and_the_table_their_runs(page, serve):
    ran = []
    priced = Usage(10, 5, cost_usd=0.25)
    payer = Agent(ScriptedModel([call("run", command="pay"), "Paid."], usage=priced), name="payer", tools=[shell(ran)])
    asker = Agent(ScriptedModel([call("ask_human", question="Which?")]), name="asker", plugins=["sessions"])
    server = serve([payer, asker])
    chat(server, "Pay", agent="payer")
    chat(server, "Ask", agent="asker")
    page.goto(f"{server.link}&view=inbox")
    expect(page.locator(".inbox a")).to_have_text(["Pay", "Ask"])
    press(page, "Approve")
    expect(page.locator(".inbox a")).to_have_text(["Ask"])
    until(lambda: server.http.get("/api/runs?status=completed").json()["runs"])
    assert ran == ["pay"]

    page.get_by_role("link", name="Runs").click()
    rows = page.locator("tbody tr")
    expect(rows).to_have_text([re.compile("Askpausedasker.*unknown"), re.compile(r"Paycompletedpayer.*\$0.5000")])
    page.get_by_label("Order").select_option("Costliest first")
    expect(rows.locator("a")).to_have_text(["Pay", "Ask"])
    page.get_by_label("Status").select_option("paused")
    expect(rows.locator("a")).to_have_text(["Ask"])
    page.get_by_label("Status").select_option("")
    page.locator(".filters").get_by_label("Agent").select_option("payer")
    expect(rows.locator("a")).to_have_text(["Pay"])
    page.locator("input[type=date]").last.fill("2001-01-01")
    expect(page.get_by_text("No runs match.")).to_be_visible()


def test_the_timeline_keeps_up_and_opens_each_request_and_the_report(page, serve):
    go = threading.Event()
    model = ScriptedModel([call("look"), once(go, "Seen.")], usage=Usage(10, 5, cost_usd=0.02))
    server = serve(Agent(model, instructions="Be <b>kind</b>.", tools=[tool(lambda: "a cat", name="look")]))
    server.http.post("/api/chat", json={"message": "Look", "session_id": "s", "wait": False})
    until(lambda: len(model.requests) == 2)
    page.goto(f"{server.link}&view=timeline&session=s")
    status = page.locator(".panel > .actions .badge")
    expect(status).to_have_text("running")
    page.locator(".cost").click()
    go.set()
    look_again(page)
    expect(status).to_have_text("completed")
    expect(page.locator(".cost")).to_have_text(["$0.0200"] * 2)
    page.locator(".cost").last.click()
    expect(page.locator(".request")).to_have_count(2)
    first, second = page.locator(".request").all()
    expect(first).to_contain_text("Be <b>kind</b>.")
    expect(second).to_contain_text("a cat")
    expect(first).not_to_contain_text("a cat")
    with page.expect_download() as download:
        press(page, "Report")
    assert "Seen." in download.value.path().read_text()


def test_sessions_are_searched_by_words_grouped_by_date_and_deleted_together(page, serve, monkeypatch):
    monkeypatch.setattr("seamline_web._routes.sessions._row", aged("old"))
    server = serve(echo(plugins=["sqlite"]))
    chat(server, "The boat is green", "old")
    for number in range(26):
        chat(server, f"boat {number}", "long")
    pages = [server.http.get(f"/api/search?q=boat&limit={limit}").json()["more"] for limit in (1, 3)]
    assert pages == [True, False]
    chat(server, "Keep me", "kept")
    page.goto(server.link)
    expect(page.locator(".sessions h2")).to_have_text(["Today", "Previous 7 days"])
    search = page.get_by_label("Search sessions")
    search.fill("green BOAT")
    expect(page.locator(".sessions li span")).to_have_text(["The boat is green"])
    search.fill("boat")
    expect(page.locator(".sessions li span")).to_have_text(["boat 0", "The boat is green"])
    search.fill("")
    press(page, "Select")
    page.get_by_label("All of: Previous 7 days").check()
    page.get_by_role("checkbox", name="boat 0").check()
    press(page, "Delete 2 selected")
    press(page.get_by_role("dialog"), "Delete")
    expect(sessions(page)).to_contain_text(["Keep me"])
    assert [row["session_id"] for row in server.http.get("/api/sessions").json()["sessions"]] == ["kept"]


def aged(session_id):
    """The server's own row, but three days older for one session."""
    from seamline_web._routes.sessions import _row

    def row(context, info):
        return _row(context, info.replace(updated=info.updated - 3 * 86_400) if info.session_id == session_id else info)

    return row


def test_notes_stay_apart_and_as_written_and_a_schedule_tells_its_true_state(page, serve):
    model = ScriptedModel(lambda request: call("run", command="ls") if "Report" in request.messages[-1].text else "Hi.")
    server = serve(Agent(model, name="desk", tools=[shell([])], plugins=["sqlite", Memory(max_chars=200)]))
    chat(server, "A chat that goes to the archive")
    roomy = serve(Agent(ScriptedModel([]), name="desk", plugins=["memory"]))
    for text in ("Line one\nLine two", "x " * 60, "y " * 60):
        assert roomy.http.post("/api/memory", json={"text": text}).is_success
    page.goto(f"{server.link}&panel=memory")
    rows = page.locator(".row")
    expect(rows).to_have_count(3)
    expect(rows.filter(has_text="not in the prompt").first).to_be_visible()
    press(rows.filter(has_text="Line one"), "Edit")
    expect(page.get_by_role("dialog").get_by_role("textbox")).to_have_value("Line one\nLine two")
    press(page, "Cancel")
    (file,) = [path for path in Path(os.environ["SEAMLINE_HOME"]).rglob("*.md") if "Line one" in path.read_text()]
    file.write_text(file.read_text().replace("Line one", "By hand"))
    look_again(page)
    expect(rows.filter(has_text="By hand")).to_have_count(1)

    server.http.post("/api/schedules", json={"prompt": "Nothing", "every": "9h"})
    page.get_by_role("link", name="Schedules").click()
    expect(rows).to_contain_text(["Nothing"])
    press(rows, "Edit")
    page.get_by_label("Prompt").fill("Report")
    press(page, "Save")
    expect(rows).to_contain_text(["Report"])
    press(rows, "Run now")
    until(lambda: server.http.get("/api/runs?status=paused").json()["runs"])
    look_again(page)
    expect(rows.locator(".badge")).to_have_text("waiting")
    press(rows, "History")
    page.get_by_role("status").get_by_role("link", name="Open its session").click()
    expect(page.locator(".question")).to_contain_text("ls")
