from seamline import Plugin, hookimpl
from seamline_frontend import Diff


class ColourDiffs(Plugin):
    """Draw the result of `git_diff` as a diff."""

    @hookimpl(optional=True)
    def render_result(self, call, result):
        if call.name == "git_diff" and not result.is_error:
            return Diff(result.text)
        return None
