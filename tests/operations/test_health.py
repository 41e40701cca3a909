import os
import signal
import socket

import pytest

from tests.operations.support import SHOP, Load, Scrape, charges, get, port_of, wait_for_status
from tests.support.cluster import calls, is_running, statuses, until

HOLD = """
    @tool(effect=True, key="n")
    async def hold(n: int) -> None:
        witness("start")
        await agate()
"""


def test_a_worker_is_alive_throughout_but_ready_only_between_its_start_and_its_drain(cluster):
    cluster.write(HOLD + "\n    @lifespan\n    async def slow():\n        await agate('open')\n        yield")
    worker = cluster.worker("--http", 0, wait=False)
    port = port_of(worker)
    assert '"host":"127.0.0.1"' in worker.log
    assert get(port, "/healthz") == (200, "ok\n")
    assert get(port, "/readyz") == (503, "process 0: starting\n")
    assert get(port, "/")[0] == 404

    cluster.open_gate("open")
    wait_for_status(port, "/readyz", 200)
    batch = cluster.pool().submit(calls("hold", {"n": 1}))
    cluster.wait_for("start")
    worker.process.terminate()
    assert "draining" in wait_for_status(port, "/readyz", 503)
    assert get(port, "/healthz")[0] == 200
    cluster.open_gate()
    assert statuses(batch.wait(30)) == ["ok"]


def test_a_silent_redis_costs_readiness_but_neither_liveness_nor_the_scrape(cluster):
    cluster.serve(SHOP, "--http", 0, lease_seconds=0.5, socket_timeout_seconds=0.3)
    port = port_of(cluster.workers[0])
    cluster.redis.process.send_signal(signal.SIGSTOP)
    assert "Redis is unreachable" in wait_for_status(port, "/readyz", 503)
    for _ in range(2):  # Together these outlast the patience of /healthz.
        scrape = Scrape(port)
        assert scrape.values("toolpool_redis_up") == [0]
        assert scrape.values("toolpool_worker_running") == [0]
        assert scrape.values("toolpool_backlog") == []
    assert get(port, "/healthz")[0] == 200

    cluster.redis.process.send_signal(signal.SIGCONT)
    wait_for_status(port, "/readyz", 200)
    until(lambda: Scrape(port).values("toolpool_redis_up") == [1])


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("@tool\nasync def hang() -> None: gate()", "blocked the event loop"),
        ("@tool(timeout=0.1)\ndef hang() -> None: gate()", "past their timeout"),
    ],
    ids=["event loop", "threads"],
)
def test_a_worker_that_answers_but_makes_no_progress_is_not_healthy(cluster, source, reason):
    pool = cluster.serve(source, "--http", 0, lease_seconds=0.5, threads=1)
    port = port_of(cluster.workers[0])
    pool.submit(calls("hang", {}))
    assert reason in wait_for_status(port, "/healthz", 503)
    cluster.open_gate()
    wait_for_status(port, "/healthz", 200)


def test_an_unusable_http_address_is_refused_with_the_cure(cluster):
    cluster.write(SHOP)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cluster.cli("worker", "tools", "--processes", 2, "--http", taken.getsockname()[1])
    assert (done.returncode, "Give --http another address" in done.stderr) == (2, True)
    done = cluster.cli("worker", "tools", "--http", "localhost")
    assert (done.returncode, "PORT or HOST:PORT" in done.stderr) == (2, True)


def test_one_port_speaks_for_all_processes_and_a_dead_one_is_replaced(cluster):
    source = """
        @tool
        async def hold() -> int:
            witness("start")
            await agate()
            return os.getpid()
    """
    pool = cluster.serve(source, "--processes", 2, "--concurrency", 1, "--http", 0, lease_seconds=1)
    port = port_of(cluster.workers[0])
    wait_for_status(port, "/readyz", 200)
    batch = pool.submit(calls("hold", {}, {}))
    doomed, survivor = (entry["pid"] for entry in cluster.wait_for("start", 2))
    until(lambda: Scrape(port).values("toolpool_worker_running") == [1, 1])

    os.kill(doomed, signal.SIGKILL)
    heir = cluster.wait_for("start", 3)[2]["pid"]
    cluster.open_gate()
    assert {result.value for result in batch.wait(30)} == {survivor, heir}
    until(lambda: Scrape(port).values("gen_ai_execute_tool_duration_seconds_count") == [1, 1])

    os.kill(survivor, signal.SIGSTOP)
    try:
        assert wait_for_status(port, "/healthz", 503).count("has not answered") == 1
        assert Scrape(port).values("toolpool_calls_total", status="ok") == [2]
    finally:
        os.kill(survivor, signal.SIGCONT)
    wait_for_status(port, "/readyz", 200)
    assert cluster.workers[0].drain() == 0
    assert not is_running(survivor) and not is_running(heir)


def test_a_rolling_restart_under_load_fails_no_call(cluster):
    pool = cluster.serve(SHOP, workers=2)
    first, second = cluster.workers
    with Load(pool) as load:
        third = cluster.worker()
        assert first.drain() == second.drain() == 0
        load.wait_for_more()
        assert third.drain() == 0  # For a moment there is no worker at all.
        cluster.worker()
        load.wait_for_more()
    assert {(result.status, result.attempts) for result in load.results} == {("ok", 1)}
    assert charges(cluster) == dict.fromkeys(range(len(load.results) // 2), 1)
