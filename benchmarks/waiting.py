"""What limits cost: handing slots over, and keeping calls parked. Also how soon a lost call is run again."""

import statistics
import time

from benchmarks import rig
from benchmarks.report import figure, over, verdict
from tests.support.cluster import calls, until
from toolpool import Caller

FOREVER = 3000


def handover(options):
    with rig.cluster() as cluster:
        cluster.worker(module=rig.TOOLS)
        pool = cluster.pool()
        rig.timed_turn(pool, "capped_nap", 8, seconds=0)
        ratios = [rig.timed_turn(pool, "capped_nap", 400, seconds=0.02) / 2 for _ in range(options.rounds)]
        verdict("400 calls of 20 ms, cap of 4: times ideal", ratios, at_most=1.15)


def park(cluster, pool, turn, **options):
    """Returns once every call that cannot run has been parked."""
    batches = [
        pool.submit(turn[start : start + 10_000], deadline=None, **options) for start in range(0, len(turn), 10_000)
    ]
    until(lambda: not any(queue["runnable"] for queue in cluster.status()["queues"]), 300)
    return batches


def parked(options):
    def measure():
        latency = statistics.median(rig.timed_turn(pool, "noop", 8) for _ in range(200)) * 1000
        time.sleep(1.5)  # The pool stops sweeping once it waits for nothing.
        before = client.info("stats")["total_commands_processed"]
        time.sleep(4)
        return latency, (client.info("stats")["total_commands_processed"] - before) / 4

    with rig.cluster() as cluster:
        cluster.worker(module=rig.TOOLS)
        pool, client, few, many = cluster.pool(), cluster.redis.client, [], []
        park(cluster, pool, calls("serial", *[{"seconds": FOREVER}] * 11))
        for _ in range(options.rounds):
            few.append(measure())
            (batch,) = park(cluster, pool, calls("serial", *[{"seconds": 0}] * 9990))
            many.append(measure())
            batch.cancel()
            batch.wait()
        (idle, quiet), (busy, loud) = zip(*few, strict=True), zip(*many, strict=True)
        verdict("another tool's turn: 10,000 parked beside 10", over(busy, idle), at_most=1.5)
        figure("Redis commands with 10,000 parked", loud, "a second")
        verdict("Redis commands: 10,000 parked beside 10", over(loud, quiet), at_most=1.1)


def fairness(options):
    with rig.cluster() as cluster:
        cluster.worker(module=rig.TOOLS)
        pool, releases = cluster.pool(), []
        for _ in range(options.rounds):
            (first,) = park(cluster, pool, calls("serial", *[{"seconds": 0.05}] * 1100), caller=Caller(tenant="first"))
            began = pool.call("serial", {"seconds": 0}, caller=Caller(tenant="second")).value
            # Counted from when it joined the wait: a release while its message was on the way could not be its own.
            step = next(step for step in pool.calls(tenant="second")[-1].history if step.kind == "parked")
            joined = step.at.timestamp() + 0.001 - time.time() + time.monotonic()
            first.cancel()
            releases.append(sum(joined < (result.value or 0) < began for result in first.wait()))
        verdict("second tenant behind 1,000: releases, at worst", [max(releases)], at_most=2)


def depth(options):
    """Redis's time to wake, admit and finish a call, while about this many others wait at the same limit."""

    def cost(cluster, pool):
        """A blocker is cancelled, 60 calls go through, and the next one blocks again."""
        (blocker,) = pool.calls(state="running", limit=1)
        batch, index = blocker.batch_id, int(blocker.id.rpartition("-")[2])
        before = rig.script_microseconds(cluster.redis.client)
        pool.batch(batch).group[index].revoke()
        time.sleep(0.4)
        spent = rig.script_microseconds(cluster.redis.client) - before
        assert pool.result(f"{batch}-{index + 60}", timeout=0).status == "ok"
        return spent / 60

    for name, tool, arguments in (
        ("calls parked", "serial", lambda n: {}),
        ("per values", "keyed", lambda n: {"n": n}),
    ):
        with rig.cluster() as few, rig.cluster() as many:
            pools, costs = {}, {few: [], many: []}
            for cluster in costs:
                cluster.worker(module=rig.TOOLS)
                pools[cluster] = cluster.pool()

            def add(cluster, numbers, tool=tool, arguments=arguments, pools=pools):
                turn = [arguments(n) | {"seconds": 0 if n % 61 else FOREVER} for n in numbers]
                park(cluster, pools[cluster], calls(tool, *turn))

            add(many, range(100_000 + 61 * options.rounds))
            add(few, range(61))
            for _ in range(options.rounds):
                add(few, range(61))
                for cluster in costs:
                    costs[cluster].append(cost(cluster, pools[cluster]))
        figure(f"admit and finish, 100,000 {name}", costs[many], "µs")
        verdict(f"100,000 {name} beside 100", over(costs[many], costs[few]), at_most=1.5)


def takeover(options):
    with rig.cluster() as cluster:
        pool, late = cluster.pool(), []
        victim = cluster.worker(module=rig.TOOLS)
        for _ in range(min(options.rounds, 3)):
            batch = pool.submit(calls("nap", {"n": 1, "seconds": 3}))
            until(lambda: pool.calls(state="running"))
            heir = cluster.worker(module=rig.TOOLS)
            victim.kill()
            killed = time.monotonic()
            assert batch.wait()[0].attempts == 2
            late.append(time.monotonic() - killed - 3 - 10)
            victim = heir
        verdict("a killed worker's call restarts: s past the lease", [max(late)], at_most=3)
