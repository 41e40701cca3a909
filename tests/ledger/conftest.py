import pytest

from tests.ledger.rig import Rig, copy_scripts
from tests.support.cluster import Redis
from toolpool_shared.ledger import scripts


@pytest.fixture
def rig(tmp_path, monkeypatch):
    copy_scripts(tmp_path)
    monkeypatch.setattr(scripts, "_HERE", tmp_path)
    scripts.script.cache_clear()
    server = Redis("--appendonly", "no")
    rig = Rig(server)
    try:
        rig.reset()
        yield rig
    finally:
        scripts.script.cache_clear()
        rig.close()
        server.close()
