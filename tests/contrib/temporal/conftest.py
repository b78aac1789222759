import pytest

from support import postgres, temporal


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def database_server():
    with postgres.server() as server:
        yield server


@pytest.fixture(scope="module")
def temporal_server(tmp_path_factory):
    with temporal.server(tmp_path_factory.mktemp("temporal")) as server:
        yield server
