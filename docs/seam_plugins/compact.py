from seamline import Plugin, hookimpl


class Forget(Plugin):
    """When the conversation no longer fits, drop all that came before the user's last message."""

    @hookimpl
    def compact(self, request, overflow):
        if not overflow:
            return None
        starts = [index for index, message in enumerate(request.messages) if message.role == "user"]
        return request.messages[starts[-1] :]
