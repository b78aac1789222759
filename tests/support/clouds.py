"""Keeps the tests of `google` and `bedrock` away from the developer's accounts, and from every other machine."""

import os
import re
import socket

import pytest


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch, tmp_path):
    for name in [name for name in os.environ if re.match(r"(?i)AWS_|GOOGLE_|GEMINI_|GCE_|GCLOUD_|\w+_PROXY$", name)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("CLOUDSDK_CONFIG", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    resolve, connect = socket.getaddrinfo, socket.socket.connect
    strays = []

    def check(host):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strays.append(host)
            raise OSError(f"{host} is not this machine")

    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *a, **k: check(host) or resolve(host, *a, **k))
    monkeypatch.setattr(socket.socket, "connect", lambda self, address: check(address[0]) or connect(self, address))
    yield
    assert not strays, f"Something tried to reach {strays}"


@pytest.fixture
def anyio_backend():
    return "asyncio"
