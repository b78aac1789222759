from seamline import Plugin, hookimpl


class PlanFirst(Plugin):
    """Have the model think hard on a run's first turn."""

    @hookimpl
    def transform_context(self, run, request):
        if run.turns == 0:
            return request.replace(settings=request.settings.replace(reasoning="high"))
        return None
