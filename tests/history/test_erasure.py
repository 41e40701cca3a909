"""After an erasure, a marked value is in no key, row or object, and no effect runs again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.history.support import TOOLS, an_hour_passes, caught_up, keys_holding, rows, tables_holding
from tests.support.cluster import Cluster, calls
from tests.support.shards import Sharded
from toolpool import AlreadyDecided, AsyncPool, Caller, NotFound, ToolpoolError, UsageError

MARK = "JANE-7731"
JANE = Caller("acme", f"{MARK}@example.com", data={"name": MARK})


def everything(pool, caller, note, series):
    """A turn that leaves `note` in each place that a call can."""
    effects = [{"name": name, "arguments": {"order": series, "note": note}} for name in ("refund", "book")]
    large = calls("export", {"name": series, "word": f"{note} ", "times": 40_000})
    return [*pool.run([*effects, *large, *calls("echo", {"value": note})], caller=caller, turn=f"{note} {series}")]


@pytest.mark.parametrize("whose", [{}, {"user": JANE.user}, {"search": MARK.lower()}], ids=str)
def test_nothing_is_left_anywhere_and_no_effect_runs_again(serve, cluster, tmp_path, database, whose):
    pool = serve(history=database, store=f"file://{tmp_path}/store")
    old = everything(pool, JANE, MARK, "old")
    others = everything(pool, Caller("other", JANE.user[1:]), "kept", "1")
    colleague = pool.call("refund", {"order": "2", "note": "kept"}, caller=Caller("acme", "bob"))
    an_hour_passes(cluster, pool)
    failed = pool.call("fragile", {"note": MARK}, caller=JANE)
    denied = pool.call("publish", {"note": MARK}, caller=JANE, on_approval="pending")
    pool.deny(denied.id, by="ann", reason=f"not for {MARK}")
    pool.call("echo", {"wrong": MARK}, caller=JANE)
    everything(pool, JANE, MARK, "new")

    assert pool.erase(tenant="acme", by="ann", **whose) == (11 if whose else 12)
    for _ in range(2):
        assert not keys_holding(cluster, MARK) and not tables_holding(database, MARK)
        files = [*tmp_path.glob("history.db*"), *(tmp_path / "store").rglob("*.*")]
        assert not [path for path in files if MARK.encode() in Path(path).read_bytes()]
        caught_up(pool)
    assert [pool.result(one.id) for one in others] == others
    assert (pool.result(colleague.id) == colleague) is bool(whose)
    assert (pool.result(old[0].id).status, pool.result(old[0].id).value) == ("ok", None)
    assert pool.calls(tool="refund")[0].erased and [one.kind for one in pool.batch(old[0].id[:28]).events()]
    last = pool.changes(limit=1000)[-1]
    assert (last.kind, last.by, last.tenant, last.detail) == ("erased", "ann", "acme", {"calls": 11 if whose else 12})
    assert pool.erase(tenant="acme", by="ann", **whose) == 0
    with pytest.raises(AlreadyDecided, match="erased"):
        pool.retry(failed.id, by="ann")
    runs = len(cluster.seen())
    for series in ("old", "new"):
        again = everything(pool, JANE, MARK, series)[:3]
        assert {(one.status, one.replayed, one.value) for one in again} == {("ok", True, None)}
    assert len(cluster.seen()) == runs


@pytest.mark.parametrize("whose", [{}, {"user": JANE.user}, {"search": MARK}], ids=str)
def test_results_that_have_outlasted_their_turns_are_found_without_the_feed(serve, cluster, whose):
    pool = serve()
    pool.run([{"name": name, "arguments": {"order": "1", "note": MARK}} for name in ("refund", "book")], caller=JANE)
    pool.purge(older_than=0, by="ann")
    cluster.redis.client.delete("toolpool:changes")
    assert pool.erase(tenant="other", by="ann", **whose) == pool.erase(tenant=None, by="ann", **whose) == 0
    assert len(keys_holding(cluster, MARK)) == 2
    assert pool.erase(tenant="acme", by="ann", **whose) == 2
    assert not keys_holding(cluster, MARK)


def test_a_search_reads_all_of_a_large_result_and_spares_the_rest_of_the_turn(serve, cluster, tmp_path, database):
    source = "@tool\ndef report(n: int) -> list:\n    return ['word ' * 100_000 * n, 'line\\nJANE-7731' * (n == 1)]"
    pool = serve(source, history=database, store=f"file://{tmp_path}/store")
    first, second = pool.run(calls("report", {"n": 1}, {"n": 2}), caller=JANE)
    an_hour_passes(cluster, pool)
    assert len(pool.calls(search="word")) == 2
    assert pool.erase(tenant="acme", search=MARK, by="ann") == 1
    assert (pool.result(first.id).value, pool.result(second.id)) == (None, second)
    assert [call.id for call in pool.calls(search="word", user=JANE.user)] == [second.id]


def test_calls_that_have_not_ended_are_named_and_left(serve, cluster):
    pool = serve()
    turn = [*calls("publish", {"note": MARK}), *calls("charge", {"note": MARK}), *calls("echo", {"value": MARK})]
    waiting, unknown, _ = pool.run(turn, caller=JANE, on_approval="pending")
    erased = asyncio.run(AsyncPool(cluster.url).erase(tenant="acme", by="ann"))
    assert (erased, erased.left) == (1, (waiting.id, unknown.id))
    told = cluster.cli("erase", "--tenant", "acme", "--by", "ann")
    assert (told.returncode, told.stdout) == (1, f"Erased 0 calls.\n{waiting.id}\n{unknown.id}\n")
    pool.approve(waiting.id, by="ann")
    pool.resolve(unknown.id, by="ann", happened=True, value=MARK)
    assert pool.result(waiting.id).value == MARK
    assert cluster.cli("erase", "--tenant", "acme", "--search", MARK, "--by", "ann").stdout == "Erased 2 calls.\n"
    assert not keys_holding(cluster, MARK)


def test_erasures_side_by_side_keep_every_change_and_undo_nothing_of_each_other(serve, cluster):
    pool = serve()
    for name in ("a", "b", "c"):
        pool.run(calls("refund", *({"order": str(n), "note": f"{name}-MARK"} for n in range(800))), caller=Caller(name))
    before = [change.id for change in pool.changes(limit=5000)]
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda name: cluster.pool().erase(tenant=name, by="ann"), "ab")) == [800, 800]
    assert [bool(keys_holding(cluster, f"{name}-MARK")) for name in "abc"] == [False, False, True]
    assert [change.id for change in pool.changes(limit=5000)][:-2] == before


def test_an_erasure_reaches_no_further_than_it_was_told_or_allowed(serve, cluster):
    pool = serve()
    result = pool.call("echo", {"value": 1}, caller=JANE)
    for mistake in ({"user": ""}, {"search": ""}, {"search": " "}, {"tenant": ""}, {"by": ""}):
        with pytest.raises(UsageError):
            pool.erase(**{"tenant": "acme", "by": "ann"} | mistake)
    with pytest.raises(NotFound):
        pool.erase(tenant="acme", by=Caller("other", "ann"))
    with pytest.raises(UsageError, match="no tenant"):
        pool.erase(tenant=None, by=Caller("acme", "ann"))
    assert cluster.cli("erase", "--by", "ann").returncode == 2
    assert pool.result(result.id) == result


@pytest.mark.parametrize("whose", [{}, {"search": MARK}], ids=str)
def test_a_jobs_rows_are_erased_and_none_runs_again(serve, cluster, whose):
    pool = serve()
    lines = [{"order": "1", "note": MARK, "who": ""}, {"order": "2", "note": "", "who": MARK}]
    lines.append({"order": "3", "note": "kept", "who": ""})
    caller, options = Caller("acme", "ann"), {"columns": {"who": None}}
    job = pool.start_job("refunds", "refund", lines, caller=caller, **options).wait(30)
    failing = pool.start_job("fails", "fragile", [{"note": MARK}], caller=caller, trial=0, max_failures=5).wait(30)
    waiting = pool.start_job("waits", "publish", [{"note": MARK}], caller=caller)
    pool.purge(older_than=0, by="ann")

    erased = pool.erase(tenant="acme", by="ann", **whose)
    assert (erased, erased.left) == (3 if whose else 4, ("job:waits",))
    waiting.deny(by="bob")
    assert not pool.erase(tenant="acme", by="ann", **whose).left and not keys_holding(cluster, MARK)
    assert [(row.status, row.value) for row in job.rows()] == [("ok", None)] * 2 + [
        ("ok", "refunded kept" if whose else None)
    ]
    cluster.open_gate("gate-mended")
    failing.retry(by="ann")
    assert [row.status for row in failing.wait(30).rows()] == ["error"]
    assert pool.start_job("refunds", "refund", lines[::-1], caller=caller, **options).wait(30).state == "done"
    assert len(cluster.seen("refund")) == 3


def test_a_parent_and_its_children_are_kept_and_erased_on_redis_cluster(tmp_path, monkeypatch):
    source = (
        TOOLS
        + """
@tool
async def agent(note: str) -> int:
    return len((await AsyncPool.current().call("export", {"name": "a", "word": f"{note} ", "times": 40_000})).value)
"""
    )
    monkeypatch.setenv("TOOLPOOL_STORE", store := f"file://{tmp_path}/store")
    history = f"sqlite:///{tmp_path}/history.db"
    with closing(Cluster(tmp_path, Sharded(replicas=0))) as cluster:
        pool = cluster.serve(source, history=history, store=store)
        parent = pool.call("agent", {"note": MARK}, caller=JANE)
        assert parent.value == 400_000 and pool.purge(older_than=0, by="ann") == 2
        assert [(call.tool, call.parent_id) for call in pool.calls(parent=parent.id)] == [("export", parent.id)]
        assert pool.erase(tenant="acme", user=JANE.user, by="ann") == 2
        assert not tables_holding(history, MARK) and MARK not in str(pool.changes())
        assert not list((tmp_path / "store").rglob("*.*"))


def test_a_budget_forgets_the_users_name_but_not_what_was_spent(serve, cluster):
    pool = serve('@tool(effect=True, budget=Budget(1, every="month", per="caller.user"))\ndef spend(n: int): ...')
    assert pool.call("spend", {"n": 1}, caller=JANE).status == "ok"
    assert pool.erase(tenant="acme", user=JANE.user, by="ann") == 1
    assert not keys_holding(cluster, MARK)
    assert pool.call("spend", {"n": 2}, caller=JANE).status == "denied"


def test_a_jobs_user_and_reasons_go_even_if_its_rows_went_earlier(serve, cluster, tmp_path):
    pool = serve(history=(history := f"sqlite:///{tmp_path}/history.db"))
    pool.start_job("done", "echo", [{"value": "first"}], caller=JANE).wait(30)
    pool.start_job("denied", "publish", [{"note": "second"}], caller=JANE).deny(by="ann", reason=f"not for {MARK}")
    assert pool.erase(tenant="acme", search="first", by="ann") == 1
    caught_up(pool)
    pool.erase(tenant="acme", user=JANE.user, by="ann")
    assert not keys_holding(cluster, MARK) and not tables_holding(history, MARK)
    assert pool.job("denied", tenant="acme").reason == "Denied by ann."


def test_a_result_that_was_only_replayed_stays_until_its_last_call_is_erased(serve, cluster, tmp_path):
    history, store = f"sqlite:///{tmp_path}/history.db", tmp_path / "store"
    pool = serve(history=history, store=f"file://{store}")
    first, _, last = (pool.call("export", {"name": "a"}, caller=Caller("acme", user)) for user in ("a", "b", "c"))
    assert pool.erase(tenant="acme", user="b", by="ann") == 1
    assert pool.result(first.id).value == pool.result(last.id).value == "é" * 300_000
    an_hour_passes(cluster, pool)
    cluster.redis.client.delete(f"toolpool:turn:{first.id[:28]}", "toolpool:changes")
    rows(history, f"DELETE FROM calls WHERE id = '{first.id}'")
    assert pool.erase(tenant="acme", user="c", by="ann") == 1
    assert not list(store.rglob("*.*"))


def test_an_erasure_ahead_of_the_copier_hides_no_change_from_a_reader(serve, cluster, tmp_path):
    pool = serve(history=f"sqlite:///{tmp_path}/history.db")
    pool.call("refund", {"order": "0"})
    caught_up(pool)
    cluster.redis.client.set("toolpool:history:copier", "a worker that is busy")
    for caller in (Caller("other"), JANE):
        pool.call("refund", {"order": "1"}, caller=caller)
    pool.erase(tenant="acme", by="ann")
    assert [change.tenant for change in pool.changes()] == [None, "other", "acme", "acme"]


def test_with_the_store_down_it_raises_and_can_be_repeated(serve, cluster, s3):
    pool = serve(store=f"{s3.url}/erased", outage_seconds=1, **s3.env)
    pool.call("export", {"name": "a", "word": f"{MARK} ", "times": 40_000}, caller=JANE)
    s3.kill()
    try:
        with pytest.raises(ToolpoolError, match="object store"):
            pool.erase(tenant="acme", user=JANE.user, by="ann")
    finally:
        s3.start()
    assert pool.erase(tenant="acme", user=JANE.user, by="ann") == 1
    assert not [path for path in s3.objects() if path.startswith("erased")] and not keys_holding(cluster, MARK)
