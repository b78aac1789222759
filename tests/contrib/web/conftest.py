from contextlib import ExitStack

import pytest

from support.web import served


@pytest.fixture
def serve():
    """Serves an agent, or a list of them, until the test ends. It takes the options of WebApp."""
    with ExitStack() as stack:
        yield lambda agents, **options: stack.enter_context(served(agents, **options))
