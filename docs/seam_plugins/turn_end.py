from seamline import Continue, Plugin, hookimpl


class CheckOnce(Plugin):
    """Have the model check its first answer."""

    @hookimpl
    def turn_end(self, run, turn):
        if turn.results:
            return None
        # The number is kept, and not a flag, because a resumed run may show this turn again.
        if run.state.setdefault("first_answer", turn.number) == turn.number:
            return Continue("Check your answer, and give it again.")
        return None
