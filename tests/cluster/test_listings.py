"""Listing calls: every filter, in both directions, at a cost that does not grow with what Redis keeps."""

import asyncio
import itertools
import json
import random

import pytest

from tests.support.cluster import calls, until, wait_for_state
from toolpool import AsyncPool, Caller, UsageError
from toolpool_shared.model.records import NO_TENANT

TOOLS = """
@tool
async def read(n: int = 0):
    if n < 0:
        raise ToolError("no")

@tool
async def rare(): ...

@tool
async def page():
    return "x" * 100_000

@tool(approval=True)
async def ask(n: int = 0): ...

@tool(effect=True)
async def shaky():
    raise OSError

@tool(concurrency=1)
async def hold(n: int = 0):
    await agate()
"""
TENANTS = (None, "a", 'é "b"\0')


def ids(found):
    return [call.id for call in found]


def paged(pool, size, **filters):
    found = pool.calls(limit=size, **filters)
    while found and (page := pool.calls(limit=size, after=found[-1].id, **filters)):
        found += page
    return found


def test_every_filter_lists_what_a_scan_would(served, pool):
    chance = random.Random(7)
    kinds = [*calls("read", {}, {"n": -1}, {"n": "x"}), *calls("rare", {}), *calls("ask", {})]
    for number in range(40):
        turn = chance.choices(kinds, k=30 if number == 9 else chance.randint(1, 3))
        caller = Caller(tenant=chance.choice(TENANTS))
        pool.run(turn, caller=caller, turn=chance.choice((None, "x", "y/北")), on_approval="pending")
    held = pool.submit(calls("hold", {"n": 1}, {"n": 2}), caller=Caller(tenant="a"))
    wait_for_state(pool, "running")
    until(lambda: [call for call in pool.calls(state="parked") if call.history[-1].kind == "parked"])
    # Its card moves from the open turns to the closed, and gains a status.
    for call in pool.calls(state="awaiting_approval", tenant="a"):
        pool.deny(call.id, by="ann")
    everything = pool.calls(limit=1000)
    choices = {
        "tenant": TENANTS,
        "tool": (None, "read", "ask"),
        "turn": (None, "y/北"),
        "state": (None, "done", "awaiting_approval", "running", "parked"),
        "status": (None, "ok", "error", "pending", "denied"),
    }
    matched = 0
    for values in itertools.product(*choices.values()):
        filters = {name: value for name, value in zip(choices, values, strict=True) if value is not None}
        expected = [
            call.id
            for call in everything
            if filters.items() <= (dict(call) | {"status": call.result and call.result.status}).items()
        ]
        assert ids(pool.calls(limit=1000, **filters)) == expected, filters
        matched += bool(expected)
    assert matched > 80
    for filters in ({}, {"tenant": "a", "tool": "read"}, {"state": "awaiting_approval"}):
        expected = ids(pool.calls(limit=1000, **filters))
        assert ids(paged(pool, 7, **filters)) == expected
        assert ids(paged(pool, 7, newest_first=True, **filters)) == expected[::-1]
    newest = json.loads(served.cli("calls", "--newest-first", "--status", "error", "--limit", 1, "--json").stdout)
    assert [call["id"] for call in newest] == ids(pool.calls(status="error", limit=1000))[-1:]
    held.cancel()


def test_an_operator_lists_callers_without_a_tenant_and_spares_large_results(pool):
    for tenant in (None, "a"):
        pool.call("page", turn="pages", caller=Caller(tenant=tenant))
    [call] = pool._runner.call(pool._runner.operator.calls(tenant=NO_TENANT, turn="pages", brief=True))
    assert (call.tenant, call.result.status, call.result.value) == (None, "ok", None)
    assert [len(call.result.value) for call in pool.calls(turn="pages")] == [100_000] * 2


def test_an_unknown_status_is_refused(pool):
    with pytest.raises(UsageError, match="status is one of ok, "):
        pool.calls(status="failed")


def test_one_match_among_many_turns_takes_few_commands(cluster):
    async def fill(count):
        async with AsyncPool(cluster.url) as many:
            # Two tenants with a tool each, so that only the pair of filters is narrow.
            pairs = itertools.islice(itertools.cycle([("read", "a"), ("rare", "b")]), count)
            await asyncio.gather(*(many.call(tool, caller=Caller(tenant=tenant)) for tool, tenant in pairs))

    pool, client = cluster.serve(TOOLS), cluster.redis.client
    asyncio.run(fill(700))
    needle = pool.call("read", {"n": -1}, caller=Caller(tenant="b"), turn="needle")
    asyncio.run(fill(700))
    assert len(paged(pool, 300, tenant="a", newest_first=True)) == 700
    cluster.workers[0].kill()
    for filters in ({"turn": "needle"}, {"tenant": "b", "tool": "read"}, {"status": "error", "state": "done"}):
        for newest_first in (False, True):
            before = client.info("stats")["total_commands_processed"]
            assert ids(pool.calls(newest_first=newest_first, **filters)) == [needle.id]
            assert client.info("stats")["total_commands_processed"] - before < 60


def test_a_turn_from_a_slow_clock_is_listed_in_the_midst_of_those_that_are_filed(cluster, monkeypatch):
    pool, caller = cluster.serve(TOOLS), Caller(tenant="a")
    made = [pool.call("read", caller=caller).id for _ in range(150)]
    assert ids(pool.calls(tenant="a", limit=1000)) == made
    with monkeypatch.context() as patch:
        patch.setattr("time.time_ns", lambda: int(made[40][:13], 16) * 1000 + 1000)
        late = pool.call("rare", caller=caller)
    assert ids(pool.calls(tenant="a", limit=1000)) == [*made[:41], late.id, *made[41:]]


def test_a_turn_leaves_the_index_when_it_expires(cluster, monkeypatch):
    lasting, client = cluster.serve(TOOLS), cluster.redis.client
    kept = lasting.call("read", caller=Caller(tenant="a"))

    def entries():
        lasting.calls(tenant="a")
        return {key: client.zcard(key) for key in ("toolpool:index", "toolpool:index:ends", "toolpool:turns:open")}

    before = entries()
    monkeypatch.setenv("TOOLPOOL_RETENTION_SECONDS", "1")
    brief = cluster.pool()
    batch = brief.submit(calls("hold", {}), turn="t", caller=Caller(tenant="a"))
    assert entries() != before
    cluster.open_gate()
    batch.wait()
    until(lambda: entries() == before, what="the index to shrink")
    assert ids(lasting.calls(tenant="a")) == [kept.id]


def test_turns_that_close_together_are_found_and_leave_the_index_too(cluster, monkeypatch):
    lasting, client = cluster.serve(TOOLS), cluster.redis.client
    monkeypatch.setenv("TOOLPOOL_RETENTION_SECONDS", "8")
    brief = cluster.pool()
    batches = [brief.submit(calls("hold", {}), turn=f"t{n}", caller=Caller(tenant="a")) for n in range(60)]
    assert cluster.cli("cancel", "--tool", "hold", "--by", "ann").returncode == 0
    assert len(lasting.calls(tenant="a", status="cancelled", tool="hold")) == 60
    assert ids(lasting.calls(turn="t7")) == [f"{batches[7].id}-0"]
    until(lambda: not client.exists("toolpool:index", "toolpool:index:ends"), what="the index to empty")


def test_the_sweep_keeps_the_index_and_a_retry_changes_it(cluster):
    pool, client = cluster.serve(TOOLS), cluster.redis.client
    for n in range(30):
        pool.call("ask", {"n": n}, on_approval="pending")
    stopped = pool.call("hold", deadline=0.2)
    until(lambda: not client.exists("toolpool:index:unfiled") and client.zcard("toolpool:index:ends") == 1)
    assert client.zcard("toolpool:index") == 30 * 2 + 5
    assert ids(pool.calls(status="timeout")) == [stopped.id]
    cluster.open_gate()
    until(lambda: not client.exists("toolpool:strays"))
    pool.retry(stopped.id, by="ann")
    assert pool.result(stopped.id, 30).status == "ok"
    assert (pool.calls(status="timeout"), ids(pool.calls(status="ok"))) == ([], [stopped.id])

    cluster.workers[0].kill()
    queued = pool.submit(calls("read", {}))

    def commands():
        before = client.info("stats")["total_commands_processed"]
        assert ids(pool.calls(state="queued")) == [f"{queued.id}-0"]
        return client.info("stats")["total_commands_processed"] - before

    assert min(commands() for _ in range(3)) < 30  # A last sweep may fall into one of them.


def test_a_duplicate_is_listed_by_the_status_that_it_learns_later(pool):
    first, resent = (pool.call("shaky", turn="doubt") for _ in range(2))
    assert ids(pool.calls(tool="shaky", status="outcome_unknown")) == [first.id, resent.id]
    pool.resolve(first.id, by="ann", happened=True)
    assert ids(pool.calls(tool="shaky", status="ok")) == [first.id, resent.id]


def test_a_turn_that_is_purged_as_soon_as_it_ends_hides_no_other(cluster):
    pool, acme = cluster.serve(TOOLS), Caller(tenant="acme")
    failed = pool.call("read", {"n": -1}, caller=acme)
    denied, _ = (pool.call("ask", {"n": n}, on_approval="pending") for n in (1, 2))
    cluster.workers[0].kill()  # Nothing sweeps now, so only listings file turns.
    assert ids(pool.calls(tenant="acme")) == [failed.id]
    pool.retry(failed.id, by="ann")
    pool.deny(denied.id, by="ann")
    assert pool.purge(older_than=0, by="ann") == 1
    assert ids(pool.calls(tenant="acme")) == [failed.id]
