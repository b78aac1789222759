"""Posting a notice, signed as the Standard Webhooks specification says."""

from __future__ import annotations

import base64
import hmac
import time
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator

from seamline_audit._courier import Undelivered, courier

if TYPE_CHECKING:
    from ssl import SSLContext

PAUSES = (0.25, 2.0)


class Webhook(BaseModel):
    """A receiver of notices."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    url: SecretStr
    secret: SecretStr
    """What signs each request: `whsec_` and base64, or any text of at least 16 characters."""
    timeout: float = Field(default=5, gt=0, le=60)

    @field_validator("url")
    @classmethod
    def _http(cls, url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ValueError("write it as https://HOST/PATH")
        return url

    @field_validator("secret")
    @classmethod
    def _strong(cls, secret: SecretStr) -> SecretStr:
        if len(_key(secret)) < 16:
            raise ValueError("it needs at least 16 bytes. Make one with `openssl rand -hex 32`")
        return secret


def _key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value()
    return base64.b64decode(text[6:] + "==") if text.startswith("whsec_") else text.encode()


def host(webhook: Webhook) -> str:
    """All that a message may show of the URL."""
    return urlsplit(webhook.url.get_secret_value()).hostname or ""


def post(webhook: Webhook, notice_id: str, body: bytes) -> None:
    import httpx

    local = host(webhook) in ("localhost", "127.0.0.1", "::1")
    url = webhook.url.get_secret_value()
    tls = _tls() if urlsplit(url).scheme == "https" else False  # loading authorities is slow
    with httpx.Client(timeout=webhook.timeout, verify=tls, trust_env=not local) as client:
        for pause in (*PAUSES, None):
            now = str(int(time.time()))
            signature = hmac.digest(_key(webhook.secret), f"{notice_id}.{now}.".encode() + body, "sha256")
            headers = {
                "content-type": "application/json",
                "webhook-id": notice_id,
                "webhook-timestamp": now,
                "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
            }
            try:
                with client.stream("POST", url, content=body, headers=headers) as response:
                    if response.is_success:
                        return
                    status = response.status_code
                problem, passing = f"it answered {status}", status in (408, 429) or status >= 500
            except httpx.TransportError as error:
                problem, passing = type(error).__name__, True
            if not passing or pause is None or courier.leaving.wait(pause):
                raise Undelivered(problem)


@lru_cache(maxsize=1)
def _tls() -> SSLContext:
    import httpx

    return httpx.create_ssl_context()
