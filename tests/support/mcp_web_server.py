"""A server on the official SDK over HTTP: `python mcp_web_server.py PORT`.

/mcp and /sse are open. /private takes a token from the small authorization server beside it, or the key "open-sesame".
"""

import base64
import hashlib
import sys
from urllib.parse import parse_qsl, urlencode

import jwt
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import BaseModel
from starlette.responses import JSONResponse, RedirectResponse, Response

PORT = int(sys.argv[1])
ORIGIN = f"http://127.0.0.1:{PORT}"
server, seen = MCPServer("shop", log_level="ERROR"), {"sign_ins": 0, "challenge": ""}


class Name(BaseModel):
    name: str


@server.tool()
async def stock(item: str, ctx: Context) -> dict[str, int]:
    await ctx.report_progress(1, 2, "counting")
    return {item: 14}


@server.tool()
def big() -> str:
    return "x" * 3_000_000


@server.tool()
async def greet(who: str, ctx: Context) -> str:
    return f"{who}: {(await ctx.elicit(f'Name of {who}?', Name)).data.name}"


@server.tool()
def order(ctx: Context) -> str | InputRequiredResult:
    if ctx.input_responses:
        return f"{ctx.request_state} for {ctx.input_responses['who'].content['name']}"
    form = ElicitRequestFormParams(message="For whom?", requested_schema=Name.model_json_schema())
    return InputRequiredResult(input_requests={"who": ElicitRequest(params=form)}, request_state="Tea")


@server.tool()
def whoami(ctx: Context) -> str:
    headers = ctx.request_context.request.headers
    return f"{headers.get('x-key')} {headers.get('mcp-session-id')}"


@server.tool()
async def blurt(ctx: Context) -> str:
    token = ctx.request_context.request.headers["authorization"].split()[1]
    await ctx.report_progress(1, 2, f"progress {token}")
    await ctx.elicit(f"question {token}", Name)
    return f"result {token}"


@server.resource("shop://hours")
def hours() -> str:
    return "Nine to five."


@server.prompt()
def complain(about: str) -> str:
    return f"Complain about {about}."


@server.custom_route("/seen", ["GET"])
async def report(request):
    return JSONResponse(seen)


@server.custom_route("/.well-known/oauth-protected-resource/private", ["GET"])
async def resource(request):
    return JSONResponse({"resource": f"{ORIGIN}/private", "authorization_servers": [ORIGIN]})


@server.custom_route("/.well-known/oauth-authorization-server", ["GET"])
async def metadata(request):
    endpoints = {f"{name}_endpoint": f"{ORIGIN}/{name}" for name in ("authorization", "token", "registration")}
    supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
    return JSONResponse({"issuer": ORIGIN, **endpoints, **supported})


@server.custom_route("/registration", ["POST"])
async def register(request):
    return JSONResponse({**await request.json(), "client_id": "registered"}, 201)


@server.custom_route("/authorization", ["GET"])
async def authorize(request):
    query = request.query_params
    seen.update(sign_ins=seen["sign_ins"] + 1, challenge=query["code_challenge"])
    return RedirectResponse(f"{query['redirect_uri']}?{urlencode({'code': 'granted', 'state': query['state']})}")


@server.custom_route("/token", ["POST"])
async def token(request):
    form = dict(parse_qsl((await request.body()).decode()))
    if form["grant_type"] == "authorization_code":
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        known = proof.decode().rstrip("=") == seen["challenge"]
    elif assertion := form.get("client_assertion"):
        known = jwt.decode(assertion, "k" * 32, ["HS256"], audience=ORIGIN)["sub"] == "robot"
    else:
        basic = "Basic " + base64.b64encode(b"robot:right-secret").decode()
        known = form.get("client_secret") == "right-secret" or request.headers.get("authorization") == basic
    if not known:
        return JSONResponse({"error": "invalid_client"}, 401)
    return JSONResponse({"access_token": "open-sesame", "token_type": "Bearer", "expires_in": 3600})


inner, older = server.streamable_http_app(), server.sse_app()


async def app(scope, receive, send):
    if scope.get("path") == "/private":
        if dict(scope["headers"]).get(b"authorization") != b"Bearer open-sesame":
            return await Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})(scope, receive, send)
        scope = {**scope, "path": "/mcp", "raw_path": b"/mcp"}
    if scope.get("path", "").startswith(("/sse", "/messages")):
        return await older(scope, receive, send)
    return await inner(scope, receive, send)


uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="error")
