"""What a program costs beside a turn, what its waits and its excesses cost, and what it saves a model."""

import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from benchmarks import rig
from benchmarks.report import figure, over, verdict
from tests.support.cluster import calls, until
from toolpool import Pool

GATHER = "import asyncio\nawait asyncio.gather(*[echo(n=n) for n in range({})])"
EXCESSES = {
    "an endless loop": "while True: pass",
    "a huge string": "'x' * 10**10",
    "deep recursion": "def f(n): return f(n + 1)\nf(0)",
    "10,000 calls": GATHER.format(10_000),
    "huge output": "while True: print('x' * 10_000)",
}


@contextmanager
def served():
    with rig.cluster() as cluster:
        worker, pool = cluster.worker(module="benchmarks.code_tools"), cluster.pool()
        assert pool.call("run_code", {"code": GATHER.format(100)}).status == "ok"
        yield cluster, worker, pool


def many_calls(options):
    with served() as (_, _, pool):
        turns, programs = [], []
        for _ in range(options.rounds):
            turns.append(rig.timed_turn(pool, "echo", 1000) * 1000)
            began = time.perf_counter()
            assert pool.call("run_code", {"code": GATHER.format(1000)}).value == list(range(1000))
            programs.append((time.perf_counter() - began) * 1000)
        figure("1,000 calls as a turn", turns, "ms")
        figure("1,000 calls from a program", programs, "ms")
        verdict("program over turn", over(programs, turns), at_most=1.5)


def _cpu_seconds(pid):
    """Of a process and the sandboxes that it has started. Linux only."""
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    own = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
    return own + sum(_cpu_seconds(child) for task in tasks for child in (task / "children").read_text().split())


def approvals(options):
    """Work is processor time in the worker and its sandbox. A slow approver waits until the program is dropped."""
    with served() as (_, worker, pool):

        def work(count, slow):
            began = _cpu_seconds(worker.pid)
            batch = pool.submit(calls("run_code", {"code": f"[await sign(n=n) for n in range({count})]"}), deadline=900)
            for _ in range(count):
                (asking,) = until(lambda: pool.calls(state="awaiting_approval"), every=0.02)
                until(lambda: not slow or pool.calls(state="waiting"), every=0.02)
                pool.approve(asking.id, by="boss")
            assert batch.wait()[0].value == list(range(count))
            return _cpu_seconds(worker.pid) - began

        work(3, slow=True)  # What a worker does only once would flatter the ratio.
        for name, slow in (("at once", False), ("after a wait", True)):
            few, many = (figure(f"{count} approvals, {name}", [work(count, slow)], "s") for count in (20, 200))
            verdict(f"200 over 20, {name}", [many / few], at_most=15)


def excesses(options):
    """Another tool is called for a second at a time, alone and while another process sends such programs."""
    command, pipes = [sys.executable, "-m", __spec__.name], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with served() as (cluster, _, pool), subprocess.Popen(command, env=cluster.env(), text=True, **pipes) as sender:

        def p99(name=""):
            print(name, file=sender.stdin, flush=True)
            sender.stdout.readline()
            times, end = [], time.perf_counter() + 1
            while time.perf_counter() < end:
                times.append(rig.timed_turn(pool, "echo", 1))
            sender.stdout.readline()
            return statistics.quantiles(times, n=100)[-1]

        for name, program in EXCESSES.items():
            began = time.perf_counter()
            assert pool.call("run_code", {"code": program}).status == "error"
            figure(f"{name}: refused after", [(time.perf_counter() - began) * 1000], "ms")
            verdict(f"{name}: another tool's p99", [p99(name) / p99() for _ in range(options.rounds)], at_most=2)


FETCH = """import asyncio
pages = await asyncio.gather(*[list_orders(page=n) for n in range(4)])
orders = await asyncio.gather(*[get_order(id=id) for page in pages for id in page])
late = [order for order in orders if order["days_late"]]
"""
CALLS_A_ROUND = 20
# Each task: its program, and what a model does with the orders in its context: the calls that it makes, and its answer.
TASKS = {
    "count the late orders": ("len(late)", lambda orders, late: ([], len(late))),
    "find the best customer": (
        "spent = {}\nfor o in orders:\n    spent[o['customer']] = spent.get(o['customer'], 0) + o['cents']\n"
        "max(spent, key=lambda customer: spent[customer])",
        lambda orders, late: (
            [],
            sum((Counter({o["customer"]: o["cents"]}) for o in orders), Counter()).most_common()[0][0],
        ),
    ),
    "refund every late order": (
        "len(await asyncio.gather(*[refund(id=o['id'], cents=o['cents']) for o in late]))",
        lambda orders, late: (calls("refund", *({"id": o["id"], "cents": o["cents"]} for o in late)), len(late)),
    ),
    "refund the five latest": (
        "worst = sorted(late, key=lambda o: -o['days_late'])[:5]\n"
        "len(await asyncio.gather(*[refund(id=o['id'], cents=o['cents']) for o in worst]))",
        lambda orders, late: (
            calls(
                "refund",
                *({"id": o["id"], "cents": o["cents"]} for o in sorted(late, key=lambda o: -o["days_late"])[:5]),
            ),
            5,
        ),
    ),
    "apologise to each who waited": (
        "len(await asyncio.gather(*[apologise(customer=c) for c in {o['customer'] for o in late}]))",
        lambda orders, late: (
            calls("apologise", *({"customer": name} for name in {o["customer"] for o in late})),
            len({o["customer"] for o in late}),
        ),
    ),
}


class Script:
    """Stands in for a model. Its context is the JSON of its definitions, its calls and their results."""

    def __init__(self, pool, tools):
        self.pool, self.rounds = pool, 1  # The last is its answer.
        self.context = len(json.dumps(pool.definitions("openai", only=tools)))

    def ask(self, wanted):
        values = []
        for first in range(0, len(wanted), CALLS_A_ROUND):
            results = self.pool.run(turn := wanted[first : first + CALLS_A_ROUND])
            assert all(result.status == "ok" for result in results), results[0].text
            self.rounds += 1
            self.context += len(json.dumps([turn, results.messages]))
            values += [result.value for result in results]
        return values


def tasks(options):
    with served() as (_, _, pool):
        for name, (program, decide) in TASKS.items():
            plain, coder = (
                Script(pool, ["list_orders", "get_order", "refund", "apologise"]),
                Script(pool, ["shop_code"]),
            )
            pages = plain.ask(calls("list_orders", *({"page": n} for n in range(4))))
            orders = plain.ask(calls("get_order", *({"id": id} for page in pages for id in page)))
            effects, answer = decide(orders, [order for order in orders if order["days_late"]])
            plain.ask(effects)
            assert coder.ask(calls("shop_code", {"code": FETCH + program})) == [answer]
            said = (f"{one.rounds:>2} rounds, {one.context:>6,} characters" for one in (plain, coder))
            print(f"  {name:<32}{'; as code '.join(said)}", flush=True)


PARTS = {"code-calls": many_calls, "code-approvals": approvals, "code-excesses": excesses, "code-tasks": tasks}

if __name__ == "__main__":
    with Pool() as own:
        for line in sys.stdin:
            print(flush=True)
            end = time.perf_counter() + 1
            while line.strip() and time.perf_counter() < end:
                assert own.call("run_code", {"code": EXCESSES[line.strip()]}).status == "error"
            print(flush=True)
