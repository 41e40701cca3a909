"""A Redis that is short of memory drops finished turns, and nothing that is still needed."""

import json

import pytest

from tests.support.cluster import calls, statuses, until
from toolpool import Caller, NotFound, UsageError

TOOLS = """
@tool
async def page(size: int = 1, n: int = 0):
    return "x" * size

@tool(effect=True, key="n")
async def sign(n: int, size: int = 1):
    witness("signed", n=n)
    return "x" * size

@tool(approval=True)
async def ask(): ...

@tool(effect=True)
async def shaky():
    raise OSError
"""
MIB = 2**20


def limit_memory(cluster, room):
    client = cluster.redis.client
    client.config_set("maxmemory", most := client.info("memory")["used_memory"] + room)
    return most


def peak(cluster):
    return cluster.redis.client.info("memory")["used_memory_peak"]


@pytest.mark.parametrize("info", ["+info", "-info"])
def test_finished_turns_make_room_and_the_rest_stays(cluster, info):
    cluster.redis.client.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all", info)
    url = cluster.url.replace("unix://", "unix://app:pw@")
    cluster.serve(TOOLS, url=url, trust_redis=info == "-info")
    pool, most = cluster.pool(url), limit_memory(cluster, 12 * MIB)
    first = pool.call("page", {"size": 80_000})
    pool.call("sign", {"n": 1, "size": 80_000})
    asked, unknown = pool.run([{"name": "ask"}, {"name": "shaky"}], turn="t", on_approval="pending")
    for number in range(150):
        sizes = [80_000] * (4 if number % 5 == 0 else 1)
        results = pool.run(calls("page", *({"size": size} for size in sizes)))
        assert [len(result.value or "") for result in results] == sizes
    assert peak(cluster) <= 1.25 * most
    with pytest.raises(NotFound):
        pool.result(first.id)
    assert pool.result(results[0].id).status == "ok"
    assert [call.id for call in pool.calls(turn="t")] == [asked.id, unknown.id]
    again = pool.call("sign", {"n": 1, "size": 80_000})
    assert (again.replayed, len(again.value)) == (True, 80_000)
    memory = pool.status().memory
    assert memory.limit == (most if info == "+info" else None)
    assert memory.dropped_turns == 153 + 1 - len({call.batch_id for call in pool.calls(limit=1000)}) > 30


def test_a_result_that_does_not_fit_is_answered_like_one_that_is_too_large(cluster):
    pool = cluster.serve(TOOLS)
    most = limit_memory(cluster, 24 * MIB)
    reads = calls("page", *({"size": 500_000, "n": n} for n in range(80)))
    *results, effect = pool.run([*reads, *calls("sign", {"n": 1, "size": 1_500_000})], max_parallel=4)
    refused = [result for result in results if result.status != "ok"]
    assert 20 < len(refused) < 50 and set(statuses(refused)) == {"error"}
    assert refused[0].text == "page ran, but its result cannot be shown. The pool's Redis has no room for it."
    assert (effect.status, effect.value) == ("ok", None) and "took effect, so do not call it again" in effect.text
    assert peak(cluster) <= 1.25 * most
    assert pool.status().memory.dropped_results == len(refused) + 1
    assert until(lambda: pool.call("sign", {"n": 1, "size": 1_500_000}).replayed) and len(cluster.seen()) == 1


def test_a_turn_that_nobody_has_read_yet_is_spared(cluster):
    pool = cluster.serve(TOOLS)
    limit_memory(cluster, 4 * MIB)
    unread = pool.submit(calls("page", {"size": 100_000}))
    until(lambda: pool.call("page", {"size": 200_000}) and pool.status().memory.dropped_turns)
    assert len(unread.wait()[0].value) == 100_000


def test_keys_outlast_their_results(cluster):
    pool = cluster.serve(TOOLS)
    limit_memory(cluster, 12 * MIB)
    signed = [pool.call("sign", {"n": n, "size": 80_000}) for n in range(200)]
    assert {len(result.value or "") for result in signed} == {80_000}
    assert pool.status().memory.dropped_key_results > 50
    cluster.redis.client.config_set("maxmemory", 0)
    pool.purge(older_than=0, by="ann")
    oldest, newest = pool.run(calls("sign", *({"n": n, "size": 80_000} for n in (0, 199))))
    assert oldest.replayed and oldest.value is None and "took effect" in oldest.text
    assert newest.replayed and len(newest.value) == 80_000 and len(cluster.seen()) == 200


def used(cluster):
    client = cluster.redis.client
    return sum(client.memory_usage(key, samples=0) or 0 for key in client.scan_iter("toolpool:*"))


def test_small_results_of_effects_stay_however_many_their_turn_has(cluster):
    pool, small = cluster.serve(TOOLS), calls("sign", *({"n": -n} for n in range(1, 201)))
    pool.run(small)
    limit_memory(cluster, 8 * MIB)
    for n in range(200):
        pool.call("sign", {"n": n, "size": 80_000})
    assert {(result.replayed, result.value) for result in pool.run(small)} == {(True, "x")}


def test_an_effects_large_result_is_stored_once_and_outlasts_its_turn(cluster):
    def sign(*numbers):
        return pool.run(calls("sign", *({"n": n, "size": 1_000_000} for n in numbers)))

    pool = cluster.serve(TOOLS)
    sign(*range(6))
    sign(*range(6, 12))
    assert 12e6 < used(cluster) < 14e6
    assert [(result.replayed, len(result.value)) for result in sign(0)] == [(True, 1_000_000)]
    assert pool.purge(older_than=0, by="ann") == 3 and 12e6 < used(cluster) < 14e6
    assert {(result.replayed, len(result.value)) for result in sign(*range(12))} == {(True, 1_000_000)}
    assert len(cluster.seen("signed")) == 12


def test_results_that_are_stored_once_do_not_fill_redis(cluster):
    pool = cluster.serve(TOOLS)
    limit_memory(cluster, 100 * MIB)
    for first in range(0, 135, 3):
        results = pool.run(calls("sign", *({"n": first + n, "size": 1_000_000} for n in range(3))))
        assert [len(result.value or "") for result in results] == [1_000_000] * 3


def test_with_a_key_ttl_a_key_that_outlives_retention_has_its_own_result(cluster, monkeypatch):
    monkeypatch.setenv("TOOLPOOL_RETENTION_SECONDS", "1")
    pool = cluster.serve(TOOLS.replace('key="n"', 'key="n", key_ttl=600'))
    first = pool.call("sign", {"n": 1, "size": 80_000})
    until(lambda: not cluster.redis.client.exists(f"toolpool:turn:{first.id[:-2]}"))
    assert len(pool.call("sign", {"n": 1, "size": 80_000}).value) == 80_000 and len(cluster.seen()) == 1


def test_old_turns_make_room_behind_new_ones_that_expire_sooner(cluster, monkeypatch):
    pool, client = cluster.serve(TOOLS), cluster.redis.client
    last = [pool.submit(calls("page", {"size": 1_000_000})) for _ in range(12)][-1]
    until(lambda: 0 < client.pttl(f"toolpool:turn:{last.id}") < (86_400 - 5) * 1000)
    monkeypatch.setenv("TOOLPOOL_RETENTION_SECONDS", "3600")
    brief = cluster.pool()
    for _ in range(130):
        brief.call("page")
    brief.calls(tool="page", limit=1)
    client.config_set("maxmemory", int(client.info("memory")["used_memory"] / 0.93))
    until(lambda: not client.exists("toolpool:note:unlimited"))  # The note that there is no limit.
    assert brief.call("page").status == "ok" and brief.status().memory.dropped_turns


def test_purge_drops_finished_turns_and_no_keys(served, pool):
    def turns():
        return sorted((call.tenant, call.tool) for call in pool.calls(limit=1000))

    for tenant in ("a", "b"):
        pool.call("sign", {"n": 1}, caller=Caller(tenant=tenant))
        pool.call("ask", caller=Caller(tenant=tenant), on_approval="pending")
    pool.call("shaky", turn="t", caller=Caller(tenant="a"))
    for _ in range(210):
        pool.call("page", caller=Caller(tenant="a"))
    assert pool.purge(older_than=3600, by="ann") == 0
    assert pool.purge(older_than=0, tenant="a", by="ann") == 211
    assert turns() == [("a", "ask"), ("a", "shaky"), ("b", "ask"), ("b", "sign")]
    assert served.cli("purge", "--older-than", "0s", "--by", "bo").stdout == "Dropped 1 finished turn.\n"
    assert pool.calls(tool="sign") == [] and not served.redis.client.exists("toolpool:index:ends")
    assert pool.call("sign", {"n": 1}, caller=Caller(tenant="a")).replayed
    purges = [(one.by, one.tenant, one.detail["turns"]) for one in pool.changes() if one.kind == "purged"]
    assert purges == [("ann", None, 0), ("ann", "a", 211), ("bo", None, 1)]
    assert json.loads(served.cli("status", "--json").stdout)["memory"]["dropped_turns"] == 0


@pytest.mark.parametrize("arguments", [{"older_than": -1}, {"older_than": "1h"}, {"tenant": ""}, {"by": ""}])
def test_purge_refuses_what_it_cannot_mean(pool, arguments):
    with pytest.raises(UsageError):
        pool.purge(**{"older_than": 0, "by": "ann"} | arguments)
