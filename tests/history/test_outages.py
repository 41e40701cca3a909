"""A database that is down, frozen, new or switched off."""

import json
import signal
import time

import psycopg
import pytest

from tests.history.support import TOOLS, caught_up, rows, tables_holding
from tests.operations.support import Scrape, port_of
from tests.support import release
from tests.support.cluster import calls, statuses, until
from toolpool import HistoryUnavailable, UsageError
from toolpool_shared.history.sql.locking import BUSY_SECONDS, write_alone
from toolpool_shared.history.sql.opening import engine_for


def check_of(cluster, name):
    return next(check for check in json.loads(cluster.cli("doctor", "--json").stdout) if check["name"] == name)


@pytest.fixture
def stopped(postgres):
    """The URL of a database whose server is down, until the test starts it."""
    url = postgres.new_database()
    postgres.kill()
    yield url
    if postgres.process.poll() is not None:
        postgres.start()


def test_redis_keeps_what_a_database_that_is_down_lacks(serve, cluster, postgres, stopped):
    pool = serve(TOOLS, "--http", 0, history=stopped, retention_seconds=1, max_changes=10)
    results = pool.run(calls("refund", *({"order": str(n)} for n in range(300))))
    until(lambda: pool.status().history.lag_seconds > 1.5)
    history = pool.status().history
    assert (history.uncopied_turns, history.uncopied_changes) == (1, 300) and "cannot be used" in history.error
    assert Scrape(port_of(cluster.workers[0])).values("toolpool_history_lag_seconds")[0] > 0
    assert pool.result(results[0].id) == results[0] and pool.calls(state="running") == []
    assert check_of(cluster, "history")["status"] == "failed"
    for ask in (pool.calls, lambda: pool.erase(tenant=None, by="ann"), lambda: pool.result("0" * 28 + "-0")):
        with pytest.raises(HistoryUnavailable):
            ask()
    assert pool.call("read_result", {"id": "0" * 28 + "-0"}).status == "unavailable"

    postgres.start()
    caught_up(pool)
    until(lambda: not cluster.redis.client.exists(f"toolpool:turn:{results[0].id[:28]}"))
    assert [call.result for call in pool.calls(tool="refund", limit=1000)] == results
    assert [change.kind for change in pool.changes(limit=1000)] == ["effect_ended"] * 300
    assert check_of(cluster, "history")["status"] == "ok"
    assert cluster.workers[0].log.count("history_unavailable") == 1


def test_a_frozen_database_delays_no_call_and_no_shutdown(serve, cluster, postgres):
    pool = serve(history=(url := postgres.new_database()))
    caught_up(pool)
    postgres.signal(signal.SIGSTOP)
    try:
        began, count = time.monotonic(), 0
        while time.monotonic() - began < 2:
            count += statuses(pool.run(calls("echo", {}), deadline=5)).count("ok") or pytest.fail("a call was held up")
        assert cluster.workers[0].drain() == 0
    finally:
        postgres.signal(signal.SIGCONT)
    cluster.worker()
    caught_up(pool)
    assert rows(url, "SELECT count(*) FROM calls") == [(count,)]


def test_a_worker_that_freezes_as_it_sends_rows_is_replaced(serve, cluster, postgres):
    pool = serve(history=(url := postgres.new_database()))
    sent = []
    for _ in range(2):  # The first step also deletes old rows, and has to be over.
        sent.append(pool.call("echo", {}).id)
        caught_up(pool)
    with psycopg.connect(url) as connection:
        connection.execute("LOCK toolpool.calls")
        sent.append(pool.call("echo", {}).id)
        until(lambda: rows(url, "SELECT 1 FROM pg_stat_activity WHERE query ~ '^COPY' AND wait_event_type = 'Lock'"))
        (frozen := cluster.workers[0]).freeze()
    cluster.worker()
    sent.append(pool.call("echo", {}).id)
    caught_up(pool, timeout=60)
    frozen.thaw()
    until(lambda: "history_unavailable" in frozen.log)
    assert frozen.drain() == 0
    assert rows(url, "SELECT id FROM calls ORDER BY id") == [(id,) for id in sent]
    assert rows(url, "SELECT sum(calls) FROM totals WHERE hours = 1 AND kind = 'tool'") == [(4,)]


def test_a_writer_that_is_only_slow_is_waited_for(serve, postgres):
    pool = serve(history=(url := postgres.new_database()))
    caught_up(pool)
    engine = engine_for(url, "toolpool")
    with engine.begin() as connection:
        write_alone(connection)
        connection.exec_driver_sql("CREATE TABLE slow (line text)")
        pool.call("echo", {})
        with connection.connection.cursor() as cursor, cursor.copy("COPY slow FROM STDIN") as copy:

            def has_sent_for_long():
                copy.write(b"x" * 100_000 + b"\n")
                return pool.status().history.lag_seconds > BUSY_SECONDS + 3

            until(has_sent_for_long, 60, every=1)
    engine.dispose()
    caught_up(pool)
    assert rows(url, "SELECT count(*) FROM calls") == [(1,)] and rows(url, "SELECT 1 FROM public.slow")


def test_when_redis_runs_short_meanwhile_keys_stay_and_the_gap_is_recorded(serve, cluster, postgres, stopped):
    pool, client = serve(history=stopped), cluster.redis.client
    pool.call("refund", {"order": "1"})
    client.config_set("maxmemory", client.info("memory")["used_memory"] + 6 * 2**20)
    assert {pool.call("echo", {"value": "x" * 100_000}).status for _ in range(80)} == {"ok"}
    assert pool.call("refund", {"order": "1"}).replayed
    client.config_set("maxmemory", 0)
    postgres.start()
    caught_up(pool)
    (gap,) = [change for change in pool.changes() if change.kind == "history_gap"]
    assert 0 < gap.detail["calls"] == pool.status().history.lost_calls == 82 - len(pool.calls())


def test_what_the_release_left_is_copied_and_none_of_it_in_clear(serve, cluster, database):
    old = release.released().env
    cluster.write(TOOLS)
    worker = cluster.worker(**old)
    turn = [*calls("pay", {"order": "A-17", "card": "4111111111111111"}), *calls("echo", *[{}] * 3)]
    assert cluster.cli("run", "-", "--turn", "old", input=json.dumps(turn), **old).returncode == 0
    worker.drain()
    pool = serve(history=database)
    assert len(pool.calls()) == 4
    caught_up(pool)
    assert pool.purge(older_than=0, by="ann") == 1
    (call,) = pool.calls(search="a-17")
    assert pool.result(call.id).value == "paid A-17 with 4111111111111111"
    assert rows(database, "SELECT kind FROM changes")[0] == ("effect_ended",)
    assert not tables_holding(database, "4111")


def test_a_process_without_the_setting_is_told_and_erases_nothing(cluster, postgres):
    pool = cluster.serve(TOOLS, history=postgres.new_database())
    with pytest.raises(UsageError, match="Set TOOLPOOL_HISTORY"):
        pool.erase(tenant="acme", by="ann")
    assert "history_not_set" in cluster.cli("calls").stderr
    assert check_of(cluster, "history")["status"] == "failed"


def test_a_day_after_the_history_is_switched_off_turns_expire_again(cluster, tmp_path):
    pool, client = cluster.serve(TOOLS, history=f"sqlite:///{tmp_path}/history.db"), cluster.redis.client
    cluster.workers[0].drain()
    cluster.worker()
    key = f"toolpool:turn:{pool.call('echo').id[:28]}"
    assert client.ttl(key) == -1
    client.hset("toolpool:state", "history_idle", 216_000)
    until(lambda: pool.status().history is None)
    assert client.ttl(key) > 0 and not client.keys("toolpool:history*")


def test_a_damaged_turn_is_a_gap_and_holds_up_no_other(serve, cluster, postgres, stopped):
    pool = serve(history=stopped)
    damaged, sound = pool.call("echo"), pool.call("echo")
    cluster.redis.client.hset(f"toolpool:turn:{damaged.id[:28]}", "s0", "[]")
    postgres.start()
    until(lambda: pool.status().history.lost_calls == 1)
    assert [call.id for call in pool.calls()] == [sound.id]


def test_a_database_that_is_full_is_shown_and_loses_nothing(serve, cluster, postgres):
    pool = serve(history=(url := postgres.new_database()))
    caught_up(pool)
    refuse = "BEGIN RAISE disk_full; END"
    rows(url, f"CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS '{refuse}'")
    rows(url, "CREATE TRIGGER no_room BEFORE INSERT ON calls FOR EACH ROW EXECUTE FUNCTION refuse()")
    results = pool.run(calls("refund", {"order": "1"}, {"order": "2"}))
    until(lambda: "disk_full" in (pool.status().history.error or ""))
    assert [call.result for call in pool.calls()] == results and not rows(url, "SELECT * FROM turns")
    rows(url, "DROP TRIGGER no_room ON calls")
    caught_up(pool)
    assert rows(url, "SELECT id FROM calls ORDER BY id") == [(result.id,) for result in results]
    assert set(rows(url, "SELECT calls FROM totals")) == {(2,)}
