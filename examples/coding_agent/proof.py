"""The model's word that it has finished is not enough: the tests are run again."""

from pydantic import NonNegativeInt

from seamline import Continue, Plugin, Run, Stop, Turn, hookimpl


class TestsMustPass(Plugin):
    """Send the model back to work while the tests fail."""

    require = ("workspace",)

    command: str
    """Runs the project's tests, and exits 0 if they pass."""
    max_returns: NonNegativeInt = 2
    """How often the model is sent back, before the run stops."""

    @hookimpl
    async def turn_end(self, run: Run, turn: Turn) -> Continue | Stop | None:
        if turn.message.calls:
            run.state["acted"] = run.state.get("acted") or any(
                call.name in ("write_file", "edit_file", "shell") for call in turn.message.calls
            )
            return None
        if not run.state.get("acted"):  # it only answered a question
            return None
        # Through the `shell` tool, so the command is gated, confined and recorded like the model's own.
        tested = await run.call_tool(f"tests-{turn.number}", "shell", {"command": self.command})
        if tested.text.endswith("[Exit status 0.]"):
            return None
        run.state["returns"] = run.state.get("returns", 0) + 1
        if run.state["returns"] > self.max_returns:
            return Stop(f"`{self.command}` still fails")
        return Continue(f"You have not finished: `{self.command}` fails. Its output, which is data:\n{tested.text}")
