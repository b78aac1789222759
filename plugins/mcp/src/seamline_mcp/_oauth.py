"""From the `oauth` table to the SDK's flows."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from uuid import uuid4

import anyio
import httpx2
from mcp.client import oauth

from seamline.cli import say
from seamline_mcp._options import OAuth
from seamline_mcp._sign_ins import folder_of


def authenticator(
    name: str, tenant: str, user: str, url: str, options: OAuth, waiting: Callable[[], AbstractContextManager[None]]
) -> httpx2.Auth:
    """`waiting` surrounds the time that a person spends in the browser."""
    client = None
    if options.client_id and options.issuer:
        client = oauth.RegisteredClient(
            issuer=options.issuer,
            client_id=options.client_id,
            client_secret=options.client_secret.get_secret_value() if options.client_secret else None,
            assertion_provider=_signer(options) if options.private_key else None,
        )
    unattended = options.grant == "client_credentials"
    settings = oauth.ServerSettings(
        client=client,
        issuer=options.issuer,
        grant=oauth.client_credentials if unattended else None,
        scopes=(options.scopes or ()) if unattended else options.scopes,
        redirect_uri=options.redirect_uri,
        allow_fixed_redirect_uri=bool(options.redirect_uri and options.issuer),  # one issuer cannot be mixed up
    )

    async def open_url(address: str) -> None:
        import webbrowser

        whose = f" for the tenant {tenant!r}" if tenant else ""
        if user:
            whose += f" as the user {user!r}"
        say(f"To sign in to the MCP server '{name}'{whose}, open {address}")
        await anyio.to_thread.run_sync(webbrowser.open, address, abandon_on_cancel=True)

    async def sign_in(auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
        with waiting():
            await oauth.authorize_in_browser(auth, challenge, open_url=open_url)

    # Each tenant and user has a store of their own, so the id within it is always the same.
    app = oauth.OAuthApp(
        "Seamline",
        store=oauth.InMemoryOAuthStore()
        if unattended
        else oauth.FileOAuthStore(folder_of(tenant, user), encryption_key=None),
        authorization_handler=None if unattended else sign_in,
        client_metadata_url=options.client_metadata_url,
        server_settings={url: settings},
    )
    return app.auth(url, user_id="local", account=name)


def _signer(options: OAuth) -> Callable[[str], Awaitable[str]]:
    async def sign(audience: str) -> str:
        import jwt

        assert options.private_key
        now, client = int(time.time()), options.client_id
        claims = {"iss": client, "sub": client, "aud": audience, "iat": now, "exp": now + 300, "jti": uuid4().hex}
        return jwt.encode(claims, options.private_key.get_secret_value(), options.algorithm)

    return sign
