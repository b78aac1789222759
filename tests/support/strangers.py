"""Plugins that no front end has heard of. They are written once, and tried on the page and in an editor."""

from functools import partial

import anyio

from seamline import Deny, Plugin, Run, hookimpl, tool
from seamline_frontend import Action, Check, Checklist, Diff, Field, Markdown, Panel, Row, Rows, Status, Table
from seamline_memory import Memory
from seamline_todo import Todo

MARKUP = "<img src=x onerror=alert(1)> **kept**"


class MyTodo(Todo):
    pass


class MyMemory(Memory):
    pass


class Chores(Plugin):
    provides = ("todo",)

    @hookimpl
    def tools(self):
        @tool(effects=["read"])
        def chores(run: Run, done: list[str], left: list[str]) -> str:
            """Set the chores."""
            run.session_state["chores"] = {"completed": done, "pending": left}
            return "Set."

        return [chores]

    @hookimpl(optional=True)
    def chat_panels(self):
        async def read(chat, phrase):
            chores = (await chat.session_state(self)).get("chores", {})
            return chores and Checklist([Check(text, status) for status in chores for text in chores[status]])

        return [Panel("chores", "Chores", read, pinned=True)]


class Jottings(Plugin):
    provides = ("memory",)
    kept: dict[str, list[str]] = {}

    @hookimpl(optional=True)
    def chat_panels(self):
        def read(chat, phrase):
            texts = self.kept.setdefault(chat.tenant, [])
            add = Action("add", lambda chat, text: texts.append(text), fields=[Field("text", "Jotting")])
            drop = partial(Action, "drop", confirm="Drop it?")
            rows = [Row(text, text, actions=[drop(lambda chat, text=text: texts.remove(text))]) for text in texts]
            return Rows(rows, actions=[add], empty="Nothing is jotted.")

        return [Panel("jottings", "Jottings", read)]

    @hookimpl(optional=True)
    def web_routes(self):
        from fastapi import APIRouter

        from seamline_web import Context

        router = APIRouter()

        @router.get("/memory")
        def jottings(context: Context) -> list[str]:
            return self.kept.get(context.tenant, [])

        return router


class Kit(Plugin):
    """Commands, a status line and renderers. `heard` gathers the user's moves."""

    mood: str = "calm"
    heard: list[str] = []

    @hookimpl
    def tools(self):
        @tool(needs_approval=True)
        def wire(to: str) -> str:
            """Wire money."""
            return "wired"

        @tool(effects=["read"])
        def patch() -> str:
            """Change a file."""
            return "--- a/x.py\n+++ b/x.py\n@@ -1,2 +1,2 @@\n same\n--- old\n+new\n"

        @tool(effects=["read"])
        async def pick(run: Run) -> str:
            """Ask for a colour."""
            return (await run.ask("colour", "Which colour?", choices=["red", "blue"])).value

        return [wire, patch, pick]

    @hookimpl(optional=True)
    def chat_commands(self):
        async def handoff(chat, text):
            """Start afresh with a brief."""
            tone = await chat.ask("Which tone?", ["dry", "warm"])
            if tone is None:
                return "No answer."
            await chat.open_session(None)
            chat.draft(f"A {tone} brief")
            return None

        async def tone(chat, text):
            return f"Chosen: {await chat.ask('Which tone?', ['dry', 'warm'])}"

        async def pay(chat, text):
            async def work(run):
                return (await run.call_tool("once", "wire", {"to": text})).text

            return f"Paid: {await chat.act(work, plugin=self, title='Pay')}"

        return {
            "handoff": handoff,
            "tone": tone,
            "pay WHOM": pay,
            "say TEXT": lambda chat, text: chat.send(text),
            "use MODEL": lambda chat, text: chat.reconfigure(model=text),
            "mood MOOD": lambda chat, text: chat.reconfigure(options={"Kit.mood": text}),
            "show": lambda chat, text: [self.mood, MARKUP, Markdown("**bold**"), Table([[MARKUP, "b"]], ["x", "y"])],
            "crash": lambda chat, text: 1 / 0,
        }

    @hookimpl(optional=True)
    def chat_status(self, chat):
        return Status(f"{self.mood} <b>{chat.agent.model}</b>")

    @hookimpl(optional=True)
    def render_call(self, call):
        return "" if call.name == "wire" else None

    @hookimpl(optional=True)
    def render_result(self, call, result):
        return {"wire": "", "patch": Diff(result.text)}.get(call.name)

    @hookimpl(optional=True)
    def render_reply(self, text):
        return text.replace("(c)", "©")

    @hookimpl(optional=True)
    async def before_move(self, chat, move):
        if move.kind == "rewind" and not await chat.confirm("Really rewind?"):
            return Deny("you said no")
        return None

    @hookimpl(optional=True)
    def chat_entered(self, move):
        self.heard.append(f"{move.kind} {len(move.dropped_runs)}")

    @hookimpl(optional=True)
    async def chat_background(self, chat):
        try:
            await anyio.sleep_forever()
        finally:
            self.heard.append("stopped")

    @hookimpl
    def on_session(self, change):
        self.heard.append(change.kind)
