"""The history and the object store: what copying costs, searches, Redis's memory, and a very large result."""

import asyncio
import itertools
import os
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from timeit import timeit
from unittest.mock import patch

import uvloop

from benchmarks import driving, rig
from benchmarks.report import figure, over, verdict
from tests.history.support import an_hour_passes, caught_up, rows
from tests.support.cluster import calls, until
from tests.support.stores import S3, Postgres
from tests.web.service import EVERY_ROLE, Service, token
from toolpool import AsyncPool, Caller, Pool
from toolpool_shared.history import words
from toolpool_shared.history.sql import totals
from toolpool_shared.history.sql.opening import engine_for

TOOLS = """
@tool
async def noop(n: int) -> int:
    return n

@tool
async def look(n: int, size: int = 5000) -> str:
    return " ".join(f"w{(n + i * 7) % 9973}" for i in range(size // 6))

@tool(effect=True, key="order")
async def refund(order: str) -> str:
    return f"refunded {order}"

@tool
def huge(size: int) -> str:
    return "x" * size
"""
TENANTS, TOOL_NAMES, DAYS, CALLS_A_TURN = 100, 20, 30, 4
_GIVING_WAY = "chrt", "--idle", "0"
_LEAD_SECONDS, _ROUND_SECONDS = 2.5, 5


@contextmanager
def cluster_with(**settings):
    names = {name if name.isupper() else f"TOOLPOOL_{name.upper()}": value for name, value in settings.items()}
    with rig.cluster() as cluster, patch.dict(os.environ, names):
        cluster.settings |= settings
        yield cluster, cluster.serve(TOOLS)


def _cpu_seconds(cluster):
    ticks = Path(f"/proc/{cluster.workers[0].pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + rig.redis_cpu_seconds(cluster.redis.client)


async def _load(pool, seconds, rate=None):
    """Returns how many calls ran. With a `rate`, agents pause so as to run no more than that a second."""
    count, began = 0, time.perf_counter()

    async def turn(first):
        nonlocal count
        count += driving.TURN
        await asyncio.sleep(max(began + count / rate - time.perf_counter(), 0) if rate else 0)
        return [one.value for one in await pool.run(calls("noop", *({"n": first + n} for n in range(driving.TURN))))]

    await driving.throughput(turn, seconds)
    return count


async def _longest_lag(pool, rate):
    load, lags = asyncio.create_task(_load(pool, 10, rate)), []
    while not (await asyncio.wait([load], timeout=0.2))[0]:
        lags.append((await pool.status()).history.lag_seconds)
    return max(lags)


async def _steady(cluster, pool):
    """Calls a second, and processor time for each, once as much waits to be copied at the start as at the end."""
    load = asyncio.create_task(_load(pool, _LEAD_SECONDS + _ROUND_SECONDS + 0.1))
    marks = []
    for pause in (_LEAD_SECONDS, _ROUND_SECONDS):
        await asyncio.sleep(pause)
        ended = int(cluster.redis.client.hget("toolpool:counts", "calls|noop|ok"))
        marks.append((time.perf_counter(), _cpu_seconds(cluster), ended))
    await load
    seconds, used, count = (after - before for before, after in zip(*marks, strict=True))
    return count / seconds, used / count * 1e6


@contextmanager
def _on_cores(cores):
    """For the processes and threads that are started meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def cost(options):
    """PostgreSQL has the last core to itself, and all else has the others. Linux only."""
    *ours, last = sorted(os.sched_getaffinity(0))
    with _on_cores([last]):
        postgres = Postgres()
    with closing(postgres), _on_cores(ours), cluster_with() as plain:
        drivers = {"none": AsyncPool(plain[0].url)}
        with cluster_with(history=postgres.url()) as kept:
            drivers["PostgreSQL"], rates, costs = AsyncPool(kept[0].url), defaultdict(list), defaultdict(list)
            caught_up(kept[1])
            for _ in range(options.rounds):
                for (name, driver), (cluster, _) in zip(drivers.items(), (plain, kept), strict=True):
                    rate, used = uvloop.run(_steady(cluster, driver))
                    until(lambda at=cluster: not at.redis.client.exists("toolpool:history:uncopied"), 120, every=0.1)
                    rates[name].append(rate)
                    costs[name].append(used)
            for name in drivers:
                figure(f"{name}: throughput", rates[name], "calls/s")
                figure(f"{name}: the worker's and Redis's time a call", costs[name], "µs")
            verdict("throughput, beside none", over(rates["PostgreSQL"], rates["none"]), at_least=0.85)
            figure("the same by the worker's and Redis's time", over(*costs.values()), "")
            lag = uvloop.run(_longest_lag(drivers["PostgreSQL"], statistics.median(rates["PostgreSQL"]) / 2))
            verdict("the longest lag at half load, in seconds", [lag], at_most=5)
            for driver in drivers.values():
                uvloop.run(driver.close())


def _fill(url, model, count):
    """Copies of a real turn, spread over the month. Each has a tenant and a user, each call an order and a tool."""
    start, turns = int((time.time() - DAYS * 86_400) * 1e6), count // CALLS_A_TURN
    spread = f"""generate_series(0, {turns - 1}) t,
        LATERAL (SELECT {start} + t::bigint * {DAYS * 86_400 * 10**6 // turns} AS at) a,
        LATERAL (SELECT lpad(to_hex(at), 13, '0') || lpad(to_hex(t), 15, '0') AS batch) b"""
    (common,), (sometimes,) = words.hashes("refunded"), words.hashes("urgent")
    # Indexes are built faster at the end, and rows are read the same whether or not they were logged.
    indexes = rows(url, "SELECT indexname, indexdef FROM pg_indexes WHERE indexname ~ '^ix_(calls|turns)'")
    rows(
        url,
        f"""DROP INDEX {", ".join(name for name, _ in indexes)};
        ALTER TABLE turns SET UNLOGGED; ALTER TABLE calls SET UNLOGGED;
        CREATE TEMPORARY TABLE model AS SELECT * FROM calls WHERE batch_id = '{model}'; ANALYZE model;
        INSERT INTO turns SELECT batch, at / 1000,
            replace(replace(head, '"t1"', '"t' || t % {TENANTS} || '"'), '"u1"', '"u' || t % 503 || '"'),
            replace(meta, (SELECT meta::jsonb ->> 'at' FROM turns WHERE batch_id = '{model}'), (at / 1000)::text),
            events FROM turns, {spread} WHERE batch_id = '{model}';
        INSERT INTO calls SELECT batch, position, batch || '-' || position, NULL, to_timestamp(at / 1e6), n % 900,
            't' || t % {TENANTS}, 'u' || t % 503, NULL, own_tool, own_status,
            replace(replace(request, 'MODEL', name), 'refund', own_tool),
            replace(replace(record, '"ok"', '"' || own_status || '"'), 'refund', own_tool),
            replace(replace(answer, 'MODEL', name), '"ok"', '"' || own_status || '"'), NULL, NULL, NULL,
            ARRAY[{common}, abs(hashint4(n) / 2) + 1] || CASE WHEN n % 701 = 0 THEN ARRAY[{sometimes}] END
            FROM {spread}, LATERAL (SELECT *, t * {CALLS_A_TURN} + position AS n FROM model OFFSET 0) c,
            LATERAL (SELECT CASE WHEN n % 701 = 0 THEN 'urgent ' ELSE '' END || 'B-' || n AS name,
                'tool' || (t % {TENANTS} + n % 1013 % 10) % {TOOL_NAMES} AS own_tool,
                CASE WHEN n % 1009 = 0 THEN 'error' ELSE 'ok' END AS own_status OFFSET 0) d;
        {"; ".join(definition for _, definition in indexes)}; ANALYZE""",
    )


def _fill_totals(url):
    """Every tenant has used some of the tools in every hour."""
    engine, now, dice = engine_for(url, "toolpool"), int(time.time() * 1000), random.Random(1)
    for day in range(DAYS):
        counts = totals.Counts()
        for hour, tenant in itertools.product(range(day * 24, day * 24 + 24), range(TENANTS)):
            counts.add(now - hour * 3_600_000, [(f"t{tenant}", f"tool{dice.randrange(TOOL_NAMES)}", "ok", hour)])
        with engine.begin() as connection:
            counts.save(connection)
    engine.dispose()


def _visits(stack, url, count):
    """What to time, on a history of that many calls."""
    cluster, pool = stack.enter_context(cluster_with(history=url))
    caller, orders = Caller("t1", "u1"), ({"order": f"MODEL {n}"} for n in range(CALLS_A_TURN))
    model = pool.run(calls("refund", *orders), caller=caller)[0]
    wanted = pool.call("refund", {"order": "A-17"}, caller=caller)
    an_hour_passes(cluster, pool)
    _fill_totals(url)
    _fill(url, model.id[:28], count)
    service = stack.enter_context(closing(Service(cluster)))
    operator, tenant = (service.client(token("ann", "t1", roles)) for roles in (EVERY_ROLE, "view payloads"))
    day = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 20 * 86_400))
    # A tenant uses half of the tools, and t1 never tool0. One call in 701 is urgent.
    own = ["/", "/calls", *(f"/calls?search={word}" for word in ("A-17", "urgent", "refunded")), "/calls?tool=tool0"]
    pages = [*own, "/calls?user=u7", f"/calls?until={day}", "/calls?within=1h", "/calls?status=error"]
    pages += ["/calls?search=A-17&tool=tool3", "/calls?status=denied"]
    pages += ["/activity", *(f"/usage?days={days}" for days in (1, 7, 30))]

    def find():
        assert [call.id for call in pool.calls(search="A-17")] == [wanted.id]

    def visit(visitor, page):
        return lambda: visitor.get(page).raise_for_status()

    actions = {"pool.calls(search='A-17')": find, "a call's page": visit(operator, f"/calls/{wanted.id}")}
    actions |= {page: visit(operator, page) for page in pages}
    return actions | {f"{page}, one tenant": visit(tenant, page) for page in own}


def search(options):
    """The two sizes take turns, so that whatever else the machine does falls on both."""
    tuning = "shared_buffers=1GB", "maintenance_work_mem=1GB", "max_wal_size=8GB", "fsync=off", "autovacuum=off"
    sizes, medians = (options.calls // 10, options.calls), []
    with closing(Postgres(*(f"--{one}" for one in tuning))) as postgres, ExitStack() as stack:
        histories = [_visits(stack, postgres.new_database(), size) for size in sizes]
        for name in histories[0]:
            times = [[timeit(one[name], number=1) * 1000 for one in histories] for _ in range(2 * options.rounds + 1)]
            by_size = zip(sizes, zip(*times[1:], strict=True), strict=True)
            medians.append([figure(f"{size:,}: {name}", samples, "ms") for size, samples in by_size])
    verdict("the slowest, in milliseconds", [max(large for _, large in medians)], at_most=200)
    verdict("the most that one grows by", [max(large / small for small, large in medians)], at_most=2)


def memory(options):
    """Runs a tenth of an hour's turns, and then lets the hour pass for them. It counts what the keys take."""
    count, a_day = 720, 2 * 86_400
    with closing(Postgres()) as postgres, cluster_with(history=postgres.url()) as (cluster, pool):

        def used_after(turns, *, leaving):
            for n in range(turns):
                pool.run(calls("look", *({"n": n + i} for i in range(3))))
            an_hour_passes(cluster, pool) if leaving else caught_up(pool)
            client = cluster.redis.client
            return sum(client.memory_usage(key, samples=0) or 0 for key in client.scan_iter(count=1000))

        empty = used_after(20, leaving=True)
        held, left = used_after(count, leaving=False) - empty, max(used_after(0, leaving=True) - empty, 0)
    without = figure("a day of turns in Redis", [held / count * a_day / 1e6], "MB")
    kept = figure("with a history", [(empty + (held / 24 + left * 23 / 24) / count * a_day) / 1e6], "MB")
    verdict("with a history, beside none", [kept / without], at_most=0.1)


def _p99(pool, going):
    times = []
    while going():
        times.append(rig.timed_turn(pool, "noop", 1) * 1000)
    return statistics.quantiles(times, n=100, method="inclusive")[98], max(times)


def large(options):
    """The store and the application that gets the result would be other machines, so they give way to the rest."""
    with closing(S3(*_GIVING_WAY)) as s3, cluster_with(store=s3.url, **s3.env) as (cluster, pool):
        command, samples = [*_GIVING_WAY, sys.executable, "-m", __spec__.name], defaultdict(list)
        with subprocess.Popen(command, env=cluster.env(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
            os.set_blocking(other.stdout.fileno(), False)
            for _ in range(options.rounds + 1):
                os.write(other.stdin.fileno(), b"\n")
                began = time.monotonic()
                beside = _p99(pool, lambda: other.poll() is None and not other.stdout.read())
                assert other.poll() is None
                took = time.monotonic() - began
                alone = _p99(pool, lambda end=began + 2 * took: time.monotonic() < end)
                for name, value in zip(("beside", "longest", "alone", "took"), (*beside, alone[0], took), strict=True):
                    samples[name].append(value)
    figure("100 MB arrive whole in", samples["took"][1:], "s")
    figure("a small call's p99, alone", samples["alone"][1:], "ms")
    figure("the longest small call beside them", samples["longest"][1:], "ms")
    verdict("a small call's p99 beside them, over alone", over(samples["beside"], samples["alone"])[1:], at_most=2)


PARTS = {"history-cost": cost, "history-search": search, "history-memory": memory, "large-result": large}

if __name__ == "__main__":
    with Pool() as own:
        for _ in sys.stdin:
            assert own.call("huge", {"size": 10**8}).value.count("x") == 10**8
            print(flush=True)
