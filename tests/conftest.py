import pytest

from tests.support.cluster import Cluster


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    logs = [worker.log for worker in cluster.workers]
    cluster.close()
    for log in logs:
        print(log[-4000:])  # pytest shows this if the test failed.
