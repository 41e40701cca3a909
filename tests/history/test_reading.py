"""Redis and the history, read as one."""

import asyncio
import json
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.history.support import TOOLS, an_hour_passes, caught_up, hasten, rows, tables_holding
from tests.support.cluster import calls, until, wait_for_state
from toolpool import AsyncPool, Caller, NotFound, Pool, UsageError, tool
from toolpool_shared.history.sql import totals
from toolpool_shared.history.sql.opening import engine_for, identify
from toolpool_shared.history.sql.schema import metadata
from toolpool_shared.history.sql.writing import expire

ANN, BOB = Caller("acme", "ann"), Caller("acme", "bob")


def ids(found):
    return [one.id for one in found]


def test_a_turn_that_has_left_redis_reads_as_it_did(serve, cluster, database):
    pool = serve(history=database)
    turn = [*calls("echo", *({"value": n} for n in range(12))), *calls("refund", {"order": "A-17", "note": "x"})]
    turn += [*calls("pay", {"order": "B", "card": "4111111111111111"}), *calls("echo", {"value": "a\0" * 9000})]
    batch = pool.submit([*turn, *calls("absent", {})], caller=Caller("acme\0" * 900, "ann", data={"a": 1}), turn="t")
    results = batch.wait()
    before = list(batch.events()), pool.calls(), cluster.cli("show", batch.id, "--json").stdout
    an_hour_passes(cluster, pool)
    assert not cluster.redis.client.hexists(f"toolpool:turn:{batch.id}", "meta")

    again = cluster.pool().batch(batch.id)
    assert (again.wait(), again.wait().messages) == (results, results.messages)
    assert (list(again.events()), pool.calls(), cluster.cli("show", batch.id, "--json").stdout) == before
    assert pool.result(results[13].id).value == "paid B with 4111111111111111"
    assert not tables_holding(database, "4111") and not pool.calls(search="4111111111111111")
    caller = Caller("acme\0" * 900, "ann")
    assert pool.call("read_result", {"id": results[14].id, "offset": 17_998}, caller=caller).value == "a\0"
    assert len(pool.calls(tenant=caller.tenant, turn="t")) == 16 and not pool.calls(tenant="acme\0" * 899)
    with pytest.raises(NotFound):
        pool.result(results[0].id, tenant="other")
    replay = pool.call("refund", {"order": "A-17", "note": "x"}, caller=caller)
    assert (replay.value, replay.replayed, len(cluster.seen("refund"))) == ("refunded x", True, 1)


def test_calls_are_found_by_word_user_and_time_wherever_they_are(serve, cluster, database):
    pool = serve(history=database)
    first = pool.call("refund", {"order": "A-17", "note": "Jane Doe"}, caller=ANN)
    second = pool.call("refund", {"order": "A-170"}, caller=BOB)
    waiting = pool.call("publish", {"note": "about a-17"}, caller=BOB, on_approval="pending")
    middle = pool.calls()[1].created_at

    def check():
        assert ids(pool.calls(search="a-17")) == [first.id, waiting.id]
        assert ids(pool.calls(search="REFUNDED", newest_first=True)) == [second.id, first.id]
        assert ids(pool.calls(search="jane doe", user="ann", status="ok", tool="refund")) == [first.id]
        assert not pool.calls(search="doe jane") and not pool.calls(search="A-17", tenant="other")
        assert ids(pool.calls(user="bob", state="done")) == [second.id]
        assert ids(pool.calls(since=middle)) == [second.id, waiting.id]
        assert ids(pool.calls(until=middle, since=middle - timedelta(days=7))) == [first.id]

    check()
    an_hour_passes(cluster, pool)
    check()
    listed = cluster.cli("calls", "--search", "A-17", "--since", "7d", "--user", "ann", "--json")
    assert [call["id"] for call in json.loads(listed.stdout)] == [first.id]
    assert "such as 30m" in cluster.cli("calls", "--since", "last week").stderr
    assert ids(asyncio.run(AsyncPool(cluster.url).calls(search="a-170"))) == [second.id]
    with pytest.raises(UsageError, match="time zone"):
        pool.calls(since=datetime.now())


def test_with_no_history_a_search_reads_redis(serve):
    pool = serve()
    found, _ = pool.run(calls("echo", {"value": "A-17"}, {"value": "A-18"}), caller=ANN)
    assert ids(pool.calls(search="a-17", user="ann", until=datetime.now(UTC))) == [found.id]
    assert pool.status().history is None


def test_pages_lose_and_repeat_nothing_while_calls_move(serve, cluster, database):
    pool = serve(history=database, workers=2)
    stop = threading.Event()

    def move():
        while not stop.wait(0.05):
            hasten(cluster.redis.client, "history:copied")

    (mover := threading.Thread(target=move)).start()
    try:
        expected = []
        for round in range(6):
            batches = [pool.submit(calls("echo", *[{"value": "same"}] * 12)) for _ in range(4)]
            expected += [result.id for batch in batches for result in batch.wait()]
            listed, options = [], {"limit": 17, "newest_first": round % 2 == 1, "search": "same" if round > 2 else None}
            while page := pool.calls(after=listed[-1] if listed else None, **options):
                listed += ids(page)
            assert listed == expected[:: -1 if round % 2 else 1]
    finally:
        stop.set()
        mover.join()
    caught_up(pool)
    assert sorted(id for (id,) in rows(database, "SELECT id FROM calls")) == sorted(expected)


def test_what_may_change_stays_in_redis_and_its_row_follows_it(serve, cluster, database):
    pool = serve(history=database)
    failed, unknown = pool.call("fragile"), pool.call("charge", {"note": "x"})
    an_hour_passes(cluster, pool)
    assert rows(database, "SELECT status FROM calls ORDER BY id") == [("error",), ("outcome_unknown",)]
    cluster.open_gate("gate-mended")
    pool.retry(failed.id, by="ann")
    pool.resolve(unknown.id, by="ann", happened=True)
    assert pool.result(failed.id).value == "mended"
    assert not pool.calls(status="error")
    an_hour_passes(cluster, pool)
    assert rows(database, "SELECT status FROM calls") == [("ok",), ("ok",)]
    assert pool.batch(failed.id[:28]).wait()[0].status == "error"
    usage = pool._runner.call(pool._runner.operator.usage(30, None))
    assert [(one.name, one.calls, one.failures) for one in usage.tools] == [("charge", 1, 0), ("fragile", 1, 0)]
    assert (len(usage.series), sum(one.calls for one in usage.series)) == (30, 2)


def test_the_feed_goes_on_in_the_history(serve, cluster, database):
    pool = serve(history=database, max_changes=10)
    for first in range(0, 450, 150):
        pool.run(calls("refund", *({"order": str(n)} for n in range(first, first + 150))), caller=Caller(f"t{first}"))
        caught_up(pool)
    pool.pause("echo", by="ann")
    assert cluster.redis.client.xlen("toolpool:changes") < 300
    read = []
    while page := pool.changes(after=read[-1].id if read else None, limit=70):
        read += page
    assert [int(change.id.split("-")[1]) for change in read] == list(range(1, 452))
    assert pool.changes(tenant="t0", limit=1000) == read[:150]
    assert pool._runner.call(pool._runner.operator.changes(limit=1000, newest_first=True)) == read[::-1]
    rows(database, "DELETE FROM changes WHERE number <= 20")
    gap, following = pool.changes(after=read[4].id, limit=2)
    assert (gap.kind, gap.detail["missed"], following) == ("gap", 15, read[20])


def test_old_rows_go(serve, cluster, database):
    pool = serve(history=database, history_days=3 / 86_400, retention_seconds=1)
    result = pool.call("refund", {"order": "1"})
    caught_up(pool)
    until(lambda: not any(rows(database, f"SELECT 1 FROM {name}") for name in ("calls", "turns", "changes")), every=0.2)
    with pytest.raises(NotFound):
        pool.result(result.id)
    assert database.startswith("postgres") or not rows(database, "SELECT 1 FROM words")


def test_a_backlog_of_old_rows_goes_in_small_steps_and_leaves_the_young(serve, cluster, database):
    pool = serve(history=database)
    for turn in range(12):
        pool.run(calls("refund", *({"order": f"{turn} {n}"} for n in range(200))))
    caught_up(pool)
    ((before,),) = rows(database, "SELECT max(edition) + 1 FROM turns")
    young = pool.call("refund", {"order": "young"})
    caught_up(pool)
    engine, left = engine_for(database, "toolpool"), []

    def step(before):
        with engine.begin() as connection:
            more = expire(connection, before)
        left.append(tuple(rows(database, f"SELECT count(*) FROM {name}")[0][0] for name in ("calls", "changes")))
        return more

    while step(before):
        pass
    assert left[:2] == [(401, 401), (1, 1)] and left[-1] == (1, 1)
    assert rows(database, "SELECT id FROM calls") == [(young.id,)] and rows(database, "SELECT 1 FROM totals")
    while step(before + 2 * 86_400_000):
        pass
    engine.dispose()
    assert left[-1] == (0, 0) and not rows(database, "SELECT 1 FROM totals")


def test_usage_has_each_tools_and_tenants_latency_over_a_day_a_week_and_a_month(database):
    engine, now, counts = engine_for(database, "toolpool"), 1_800_000_000_000, totals.Counts()
    counts.add(now, [("acme", "quick", "ok", took) for took in (10, 10, 11, 29)] + [("acme", "quick", "pending", 9)])
    counts.add(now - 3 * 86_400_000, [(None, "slow", "error", 2000), (None, "slow", "ok", 400_000)])
    counts.add(now - 3 * 86_400_000, [(None, "slow", "ok", 400_000)], sign=-1)
    with engine.begin() as connection:
        identify(connection, "toolpool")
    with engine.begin() as connection:
        counts.save(connection)
        day, week, month = (totals.read(connection, days, now, None) for days in (1, 7, 30))
    engine.dispose()

    def figures(found):
        return [(one.name, one.calls, one.failures, one.mean_seconds, one.p95_seconds) for one in found]

    assert figures(week.tools) == figures(month.tools) == [("quick", 4, 0, 0.015, 0.03), ("slow", 1, 1, 2, 3)]
    assert figures(week.tenants) == [("acme", 4, 0, 0.015, 0.03), (None, 1, 1, 2, 3)]
    assert [(len(one.series), sum(bar.calls for bar in one.series)) for one in (day, week, month)] == [
        (24, 4),
        (28, 5),
        (30, 5),
    ]


def test_the_migrations_make_the_schema_and_a_later_one_is_left_alone(database):
    engine = engine_for(database, "toolpool")
    with engine.begin() as connection:
        id = identify(connection, "toolpool")
    with engine.begin() as connection:
        assert identify(connection, "toolpool") == id
        if database.startswith("postgres"):
            connection.exec_driver_sql("SET search_path = toolpool")
            connection.dialect.default_schema_name = "toolpool"
        differences = compare_metadata(MigrationContext.configure(connection), metadata)
        assert [one[1].name for one in differences] in (["words"], ["ix_calls_words"])
    rows(database, "UPDATE alembic_version SET version_num = '99'")
    with engine.begin() as connection, pytest.raises(UsageError, match="later release"):
        identify(connection, "toolpool")
    engine.dispose()


def test_a_local_pool_with_a_folder_has_a_history(tmp_path, cluster):
    @tool
    def add(a: int) -> int:
        return a + 1

    with Pool.local([add], data_dir=tmp_path / "data") as pool:
        result = pool.call("add", {"a": 41})
        assert pool.purge(older_than=0, by="ann") == 1
        with Pool(pool.url) as other:
            assert other.result(result.id) == result
        last = pool.call("add", {"a": 1})
    assert rows(f"sqlite:///{tmp_path}/data/toolpool.history.db", "SELECT id FROM calls") == [(result.id,), (last.id,)]
    (tmp_path / "data").rename(tmp_path / "moved")
    assert result.id in cluster.cli("calls", "--data-dir", tmp_path / "moved", "--search", "42").stdout


def test_with_no_history_nothing_of_it_is_imported():
    program = """if True:
        import sys, toolpool
        def one() -> int:
            return 1
        with toolpool.Pool.local([toolpool.tool(one)]) as pool:
            pool.call("one")
        unused = "sqlalchemy", "alembic", "obstore", "toolpool_shared.history", "toolpool_shared.store"
        print([name for name in sys.modules if name.startswith(unused)])
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [("HISTORY", "mysql://u:hunter2@h/d"), ("HISTORY", "sqlite://"), ("STORE", "/tmp"), ("HISTORY_DAYS", "0")],
)
def test_a_bad_setting_is_named_and_not_quoted(monkeypatch, name, value):
    monkeypatch.setenv(f"TOOLPOOL_{name}", value)
    with pytest.raises(UsageError, match=f"TOOLPOOL_{name}") as error:
        Pool("redis://127.0.0.1:1")
    assert "hunter2" not in str(error.value)


def test_a_row_follows_a_resolution_while_its_turn_has_another_doubt(serve, tmp_path):
    pool = serve(history=(history := f"sqlite:///{tmp_path}/history.db"))
    first, _ = pool.run(calls("charge", {"note": "a"}, {"note": "b"}))
    caught_up(pool)
    pool.resolve(first.id, by="ann", happened=True)
    caught_up(pool)
    assert rows(history, "SELECT status FROM calls ORDER BY position") == [("ok",), ("outcome_unknown",)]


def test_a_search_pages_alike_through_common_and_rare_words(serve, cluster, postgres, monkeypatch):
    monkeypatch.setattr("toolpool_shared.history.sql.reading._RARE", 8)
    pool, words = serve(history=postgres.new_database()), {"all": 1, "some": 6, "few": 20, "one": 1000}
    values = [" ".join(word for word, every in words.items() if n % every == 0) for n in range(240)]
    ids = [one.id for one in pool.run(calls("echo", *({"value": value} for value in values)))]
    an_hour_passes(cluster, pool)
    for word, every in words.items():
        found = []
        while page := pool.calls(search=word, tool="echo", limit=7, after=found[-1] if found else None):
            found += [call.id for call in page]
        assert found == ids[::every]
        assert not pool.calls(search=word, user="nobody")


def test_a_time_range_finds_a_turn_whose_id_tells_another_time(serve, cluster, database):
    """A program's step has its parent's time, however long that has waited, and an application's clock may be wrong."""
    pool, began, ids = serve(history=database), datetime.now(UTC) - timedelta(seconds=1), []
    for days in (-3, 0, 3):
        with patch("toolpool_shared.model.records.time") as clock:
            clock.time_ns.return_value = int((began + timedelta(days)).timestamp() * 1e9)
            ids.append(pool.call("echo").id)
    an_hour_passes(cluster, pool)
    assert [call.id for call in pool.calls(since=began, until=datetime.now(UTC) + timedelta(seconds=1))] == ids
    assert len({id[:5] for id in ids}) == 3 and not pool.calls(until=began)


def test_a_programs_first_answer_still_tells_its_effects_from_the_history(serve, cluster, tmp_path):
    source = TOOLS + "from toolpool.sources import code\nrun_code = code(tools=['refund', 'publish'])"
    pool = serve(source, history=f"sqlite:///{tmp_path}/history.db")
    program = "await refund(order='A-17')\nawait publish(note='x')"
    id = pool.call("run_code", {"code": program}, on_approval="pending").id
    pool.approve(wait_for_state(pool, "awaiting_approval")[0].id, by="ann")
    assert pool.result(id).status == "ok"
    until(lambda: not cluster.redis.client.exists("toolpool:turns:open"))
    (told,) = pool.batch(id[:28]).wait()
    caught_up(pool)
    assert pool.purge(older_than=0, by="ann") == 3
    assert "A-17" in told.text and pool.batch(id[:28]).wait()[0] == told
