import itertools

import pytest

from support import postgres

_numbers = itertools.count()


@pytest.fixture(scope="package")
def server():
    with postgres.server() as running:
        yield running


@pytest.fixture
def place(server):
    """The options for an empty journal. A schema is much cheaper than a database."""
    return {"url": server.url(), "namespace": f"test_{next(_numbers)}"}


@pytest.fixture
def sql(server, place):
    """Run SQL in that journal's schema, as the superuser."""
    url = f"{server.url()}?options=-csearch_path%3D{place['namespace']}"
    return lambda query, values=None: server.execute(query, values, url=url)
