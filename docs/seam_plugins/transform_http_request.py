from seamline import Plugin, hookimpl


class SessionHeader(Plugin):
    """Tell a gateway which session each model call belongs to."""

    require = ("http",)

    @hookimpl(inherit=True)
    def transform_http_request(self, run, request):
        return request.with_headers({"X-Session-Id": run.session_id})
