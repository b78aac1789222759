import gc
import logging
import os
import re
import tempfile

import pytest

from support import programs, slow

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command that a test runs compiles all its imports again
# The threads of llama.cpp and NumPy spin while they wait for each other, and crawl when they share cores.
os.environ.setdefault("OMP_THREAD_LIMIT", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Without these, google-auth and botocore look for credentials at a cloud's metadata address.
os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")
pytest.register_assert_rewrite("seamline.testing.journal", "seamline.testing.provider", "seamline_schedules.testing")
pytest.register_assert_rewrite("support.durable")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests, and skip those that need a server")


def pytest_configure(config):
    programs.quick = config.option.quick
    if config.option.quick and not config.option.markexpr:
        config.option.markexpr = "not slow"


def pytest_itemcollected(item):
    if slow.is_listed(item.path, item.originalname):
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since tests also wait. Each worker imports every test, so over eight gain little."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores + 1, 8)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Workers take the files with `slow` tests first, so that none is left with a long one at the end."""
    items[:] = with_one_trio_case_each(items)
    if hasattr(config, "workerinput"):
        slow = {item.path for item in items if item.get_closest_marker("slow")}
        items.sort(key=lambda item: item.path not in slow)


def with_one_trio_case_each(items):
    """Every async test runs on trio too. Outside the kernel, a test with several cases runs only its first there."""
    seen = set()
    for item in items:
        backend = item.callspec.params.get("anyio_backend") if hasattr(item, "callspec") else None
        if backend == "trio" and item.path.parent.name != "kernel":
            test = item.nodeid.partition("[")[0]
            if test in seen:
                continue
            seen.add(test)
        yield item


def pytest_collection_finish():
    """A full garbage collection would walk all that the tests import, and stall some test for a second each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def all_private_homes(tmp_path_factory):
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def logging_as_it_was():
    """A command that is called in this process sends the log to standard error from then on."""
    logger = logging.getLogger("seamline")
    handlers, propagate, level = logger.handlers[:], logger.propagate, logger.level
    yield
    logger.handlers, logger.propagate = handlers, propagate
    logger.setLevel(level)


@pytest.fixture(autouse=True)
def private_home(all_private_homes, monkeypatch):
    """No test sees the developer's own state, model or keys."""
    monkeypatch.setenv("SEAMLINE_HOME", os.path.join(tempfile.mkdtemp(dir=all_private_homes), "seamline"))
    for name in [name for name in os.environ if re.match(r"SEAMLINE_MODEL$|(OPENAI|ANTHROPIC|OLLAMA)_", name)]:
        monkeypatch.delenv(name)
