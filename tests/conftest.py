import gc
import logging

import pytest
import structlog

from tests.support import forking
from tests.support.cluster import Cluster
from tests.support.shards import Sharded
from toolpool import Pool
from toolpool_shared.telemetry.logs import log

# These take minutes for a few tests. Begun last, they would leave the other processes idle.
LONG = {"test_chaos.py", "test_machine.py", "test_redis_setups.py", "test_migration.py", "test_deployment.py"}
LONG |= {"test_console.py", "test_document.py", "test_rights.py", "test_serve.py"}


def pytest_addoption(parser):
    parser.addoption("--cold", action="store_true", help="start a new interpreter for each toolpool command")


def pytest_configure(config):
    forking.enabled = not config.getoption("cold")


def pytest_collectstart():
    gc.disable()


def pytest_collection_finish():
    # The providers' SDKs are millions of objects, which every full collection would walk.
    gc.freeze()
    gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONG)


@pytest.fixture(autouse=True)
def unconfigured_logging():
    """A command that a test runs in this process sets logging up for all of it. So does structlog's `capture_logs`."""
    root = logging.getLogger()
    handlers, level = set(root.handlers), root.level
    yield
    structlog.reset_defaults()
    if log.processors:
        log.processors = []
        root.handlers = [handler for handler in root.handlers if handler in handlers]
        root.setLevel(level)


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    logs = [worker.log for worker in cluster.workers]
    cluster.close()
    for text in logs:
        print(text[-4000:])  # pytest shows this if the test failed.


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("sharded") and "served" in metafunc.fixturenames:
        metafunc.parametrize("served", ["alone", "sharded"], indirect=True, scope="module")


@pytest.fixture(scope="module")
def served(request, tmp_path_factory):
    """One cluster for a test module, serving its `TOOLS` on `WORKERS` workers with its `FLAGS` and `SETTINGS`."""
    cluster = Cluster(
        tmp_path_factory.mktemp("served"), Sharded() if getattr(request, "param", "") == "sharded" else None
    )
    module = request.module
    try:
        flags = getattr(module, "FLAGS", ())
        cluster.serve(module.TOOLS, *flags, workers=getattr(module, "WORKERS", 1), **getattr(module, "SETTINGS", {}))
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def pool(served):
    """A pool on the module's cluster, whose witness file is empty and whose gates are shut."""
    served.reset()
    with Pool(served.url) as pool:
        yield pool
    for worker in served.workers:
        print(worker.log[-3000:])
