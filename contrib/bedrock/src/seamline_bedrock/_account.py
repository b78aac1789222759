"""The region, the credentials and the signature, from botocore. It is imported only once one of them is needed."""

from __future__ import annotations

import hashlib
import os
import re
import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

import anyio

from seamline import ConfigError, ModelError

if TYPE_CHECKING:
    import httpx

REMEDY = "Run `aws configure` or `aws sso login`, or set AWS_BEARER_TOKEN_BEDROCK or the option bedrock.api_key."


class Account:
    def __init__(self, region: str | None, profile: str | None) -> None:
        self._region, self._profile = region, profile
        self._credentials: Any = None
        self._lock = threading.Lock()  # a session is not safe in several threads

    @cached_property
    def region(self) -> str:
        """It reads only the environment and files."""
        region = self._region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        region = (region or self._region_of_profile() or "").strip()
        if not re.fullmatch(r"[a-z][a-z0-9-]*", region):
            problem = f"{region!r:.80} is not a region of AWS" if region else "The models of 'bedrock' need a region"
            raise ConfigError(f"{problem}. Set AWS_REGION or the option bedrock.region to one such as us-east-1.")
        return region

    def _region_of_profile(self) -> str | None:
        from botocore.exceptions import BotoCoreError

        try:
            region: str | None = self._session.get_config_variable("region")
        except BotoCoreError as error:
            raise ConfigError(f"{error}. Check AWS_PROFILE, the option bedrock.profile and ~/.aws/config.") from None
        return region

    @cached_property
    def _session(self) -> Any:
        from botocore.session import Session

        session = Session(profile=self._profile)
        if region := self._region or os.environ.get("AWS_REGION"):  # for the services that give credentials
            session.set_config_variable("region", region)
        return session

    async def sign(self, request: httpx.Request) -> list[str]:
        """A key that the option `headers` or a plugin gave takes the place of the signature."""
        if "authorization" in request.headers:
            return []
        credentials = self._credentials
        # Only credentials that expire have this method. Getting new ones blocks.
        if credentials is None or (hasattr(credentials, "refresh_needed") and credentials.refresh_needed()):
            keys = await anyio.to_thread.run_sync(self._fetch, abandon_on_cancel=True)
        else:
            keys = credentials.get_frozen_credentials()

        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        # Given the host and the body's digest, botocore has a third less to do.
        host, digest = request.headers["host"], hashlib.sha256(request.content).hexdigest()
        signed = AWSRequest(request.method, str(request.url), {"host": host, "X-Amz-Content-SHA256": digest})
        SigV4Auth(keys, "bedrock", self.region).add_auth(signed)
        request.headers.update(signed.headers.items())
        return [keys.secret_key, keys.token or ""]

    def _fetch(self) -> Any:
        from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError

        with self._lock:
            try:
                self._credentials = self._credentials or self._session.get_credentials()
                if self._credentials is None:
                    raise ModelError(f"No credentials for AWS were found. {REMEDY}", "authentication")
                return self._credentials.get_frozen_credentials()
            except (ConnectionError, HTTPClientError) as error:
                raise ModelError(f"Cannot get credentials from AWS: {_said(error)}. Try again.", "transport") from None
            except (BotoCoreError, ClientError, OSError, RuntimeError, ValueError) as error:
                raise ModelError(f"Cannot sign in to AWS: {_said(error)}. {REMEDY}", "authentication") from None


def _said(error: Exception) -> str:
    return " ".join(str(error).split())[:600].removesuffix(".")
