from contextlib import ExitStack, closing

import pytest

from tests.support.cluster import Cluster, Redis


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def server(cleanup):
    """Starts a Redis with these options."""
    return lambda *options, **more: cleanup.enter_context(closing(Redis(*map(str, options), **more)))


@pytest.fixture
def cluster_on(tmp_path, cleanup):
    """A cluster on a server that the test has set up."""

    def make(server, url=None):
        cluster = cleanup.enter_context(closing(Cluster(tmp_path, server)))
        cleanup.callback(lambda: [print(worker.log[-3000:]) for worker in cluster.workers])
        cluster.url = url or server.url
        return cluster

    return make
