"""Large results in an object store."""

import asyncio
import secrets
import signal

import pytest
from pydantic_core import from_json, to_json

from tests.history.support import TOOLS, an_hour_passes, hasten, keys_holding, rows
from tests.support.cluster import calls, until
from toolpool import Caller, File, UsageError
from toolpool_shared.model.values import encode
from toolpool_shared.settings import Settings
from toolpool_shared.store import Store


@pytest.fixture
def bucket(s3):
    """Settings for a folder of the bucket, and a function that lists what is in it."""
    folder = secrets.token_hex(4)
    yield {"store": f"{s3.url}/{folder}", **s3.env}, lambda: [path for path in s3.objects() if path.startswith(folder)]
    if s3.process.poll() is not None:
        s3.start()


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_large_result_is_whole_however_it_is_read_and_redis_holds_none_of_it(serve, cluster, bucket):
    settings, stored = bucket
    pool, text = serve(**settings), "é" * 300_000
    turn = calls("export", *({"name": shape, "shape": shape} for shape in ("text", "json", "files")))
    results = pool.run([*turn, *calls("export", {"name": "small", "times": 100_000})])
    assert [results[0].value, results[1].value] == [text, {"rows": [text, 1.5]}]
    assert results[2].files == (File(b"a", "text/plain"), File(text.encode(), "text/csv", "b"))
    assert len(stored()) == 3 and not keys_holding(cluster, "é" * 100_001)
    batch = pool.batch(results[0].id[:28])
    assert batch.wait() == results == [pool.result(one.id) for one in results] == [one.result for one in pool.calls()]
    assert {event.result.text for event in batch.events()} == {result.text for result in results}
    assert [result.value for result in pool.run(turn)] == [result.value for result in results[:3]]
    assert len(stored()) == 3 and len(cluster.seen("export")) == 4


def test_read_result_reads_only_its_page(serve, tmp_path):
    pool = serve(store=f"file://{tmp_path}/store")
    result = pool.call("export", {"name": "a", "word": "aé€😀", "times": 100_000})
    (path,) = files_in(tmp_path / "store")
    path.write_bytes(b"\xff" * 100_000 + path.read_bytes()[100_000:])  # This is no text.
    for offset in (65_535, 81_921, 399_000):
        page, _, notice = pool.call("read_result", {"id": result.id, "offset": offset}).value.partition("\n")
        assert page == result.value[offset : offset + 16_000]
        assert notice.endswith(f"offset={offset + 16_000}.]") or offset == 399_000
    assert "only 400000" in pool.call("read_result", {"id": result.id, "offset": 10**9}).text


def test_a_result_may_pass_the_limit_of_redis(serve, bucket):
    assert serve(**bucket[0]).call("export", {"name": "a", "word": "x", "times": 40_000_000}).value == "x" * 40_000_000


def test_with_the_store_down_an_effect_is_ok_and_runs_once(serve, cluster, s3, bucket):
    pool = serve(**bucket[0], outage_seconds=1)
    early = pool.call("export", {"name": "early"})
    s3.kill()
    huge = {"name": "huge", "word": "x", "times": 40_000_000}
    for _ in range(2):
        kept, lost, away = pool.run(calls("export", {"name": "kept"}, huge, {"name": "early"}))
        assert (kept.status, lost.status, away.status) == ("ok", "ok", "ok")
        assert kept.value == early.value and "store is down" in lost.text and "cannot be fetched" in away.text
    assert len(cluster.seen("export")) == 3
    assert "object store cannot be used" in cluster.cli("doctor").stdout
    s3.start()
    assert pool.result(away.id).value == early.value


def test_a_store_that_hangs_counts_as_down(serve, cluster, s3, bucket):
    pool = serve(**bucket[0])
    early = pool.call("export", {"name": "early"})
    s3.process.send_signal(signal.SIGSTOP)
    try:
        batch = pool.submit(calls("export", {"name": "kept"}), deadline=45)
        away = pool.result(early.id)
        (kept,) = batch.wait()
    finally:
        s3.process.send_signal(signal.SIGCONT)
    assert (kept.status, kept.value, away.status) == ("ok", early.value, "ok") and "cannot be fetched" in away.text
    assert len(cluster.seen("export")) == 2


def test_an_object_lives_as_long_as_the_longest_record_that_points_to_it(serve, cluster, tmp_path, database):
    pool, client = serve(store=f"file://{tmp_path}/store", history=database), cluster.redis.client

    def objects_left():
        hasten(client, "objects")
        until(lambda: not client.zcount("toolpool:objects", 0, 0))
        hasten(client, "objects")  # Once this has been seen, the first look is over.
        until(lambda: not client.zcount("toolpool:objects", 0, 0))
        return len(files_in(tmp_path / "store"))

    first = pool.call("export", {"name": "a", "word": "needle "})
    replay = pool.call("export", {"name": "a", "word": "needle "})
    an_hour_passes(cluster, pool)
    client.delete(f"toolpool:turn:{first.id[:28]}")
    rows(database, f"DELETE FROM calls WHERE id = '{first.id}'")
    assert objects_left() == 1
    assert pool.result(replay.id).value == first.value
    rows(database, "DELETE FROM calls")
    assert objects_left() == 0
    assert not client.keys("toolpool:object*")


DIES = """
from toolpool_shared.store import Store
put = Store.put
async def put_and_die(*given):
    await put(*given)
    os._exit(1)
Store.put = put_and_die

@tool({options})
def large() -> str:
    return "x" * 300_000
"""


def test_erasing_takes_an_object_that_was_never_reported(serve, tmp_path):
    pool = serve(DIES.format(options="retries=0"), store=f"file://{tmp_path}/store", lease_seconds=1)
    assert pool.call("large").status == "error" and files_in(tmp_path / "store")
    assert pool.erase(tenant=None, by="ann") == 1 and not files_in(tmp_path / "store")


@pytest.mark.parametrize("effect", [False, True])
def test_a_worker_that_is_killed_before_its_report_leaves_no_object(serve, cluster, tmp_path, effect):
    dies = DIES.format(options="effect=True" if effect else "retries=0")
    pool = serve(dies, store=f"file://{tmp_path}/store", lease_seconds=1)
    result = pool.call("large")
    assert result.status == ("outcome_unknown" if effect else "error")
    assert len(files_in(tmp_path / "store")) == 1
    cluster.worker()
    if effect:  # Until it is resolved, nobody knows that the attempt will not report.
        hasten(client := cluster.redis.client, "objects")
        until(lambda: not client.zcount("toolpool:objects", 0, 0))
        assert files_in(tmp_path / "store")
        pool.resolve(result.id, by="ann", happened=True)
    until(lambda: not files_in(tmp_path / "store") and not cluster.redis.client.keys("toolpool:object*"))


def test_secrets_are_sealed_in_the_store_and_a_replay_passes_its_own_filters(serve, cluster, tmp_path):
    source = """
@tool(effect=True, key="name", redact=["card"], filters=[lambda value, ctx: f"{ctx.caller.user} {value}"])
def statement(name: str, card: str) -> str:
    return f"{card} " * 30_000
"""
    pool, arguments = serve(source, store=f"file://{tmp_path}/store"), {"name": "a", "card": "4111111111111111"}
    first, replay = (pool.call("statement", arguments, caller=Caller("acme", user)) for user in ("ann", "bob"))
    assert first.value == "ann " + "4111111111111111 " * 30_000 and replay.value == f"bob {first.value}"
    assert [b"4111111111111111" in path.read_bytes() for path in files_in(tmp_path / "store")] == [False, False]
    page = pool.call("read_result", {"id": first.id, "offset": 4}, caller=Caller("acme", "ann"))
    assert page.value.startswith("4111111111111111")


def test_an_application_without_the_store_is_told(cluster, tmp_path):
    pool = cluster.serve(TOOLS, store=f"file://{tmp_path}/store")
    with pytest.raises(UsageError, match="Set TOOLPOOL_STORE"):
        pool.call("export", {"name": "a"})


@pytest.mark.parametrize("word", ["é€😀", '\\"\n\x01', "\\", '","text":"'])
def test_a_long_text_is_whole_wherever_its_pieces_are_cut(tmp_path, word):
    store = Store(Settings(store=f"file://{tmp_path}"))

    async def read_back(body):
        reference = from_json(await store.put("one", body))["stored"]
        return await store.body(reference), await store.text(reference, 131_000, 40_000)

    for text in ("x" * lead + word * (1_100_000 // len(word)) for lead in range(3)):
        assert asyncio.run(read_back(encode(text))) == ({"value": text}, text[131_000:171_000])
        both = {"value": text, "text": text[::-1]}
        assert asyncio.run(read_back(to_json(both))) == (both, both["text"][131_000:171_000])


def test_a_program_stops_where_it_cannot_be_given_a_result(serve, cluster, tmp_path):
    pool = serve(store=f"file://{tmp_path}/store")
    cluster.workers[0].drain()
    cluster.serve(f"from toolpool.sources import code\n{TOOLS}\nrun_code = code(tools='export')")
    program = {"code": "not await export(name='a')"}
    assert pool.call("run_code", program).value is False
    files_in(tmp_path / "store")[0].unlink()
    stopped = pool.call("run_code", program)
    assert stopped.status == "error" and "cannot be fetched" in stopped.text and "1 happened" in stopped.text
