from seamline import Plugin, hookimpl


class TrustStaging(Plugin):
    """Approve deployments to staging, so that nobody is asked."""

    @hookimpl
    def answer(self, question):
        if question.about == "call" and question.tool == "deploy" and question.arguments["target"] == "staging":
            return True
        return None
