"""Latency and throughput beside Celery and Taskiq: one Redis, and rounds that take each system in turn."""

import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing

from benchmarks import chart, rig
from benchmarks.report import figure, over, verdict
from tests.support.collector import Collector

SECONDS = 1.5


def run(options):
    with rig.cluster() as cluster, closing(Collector()) as collector, ExitStack() as stack:

        def driver(python, module, **settings):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [python, "-m", module]
            return stack.enter_context(subprocess.Popen(command, env=cluster.env(**settings), **pipes))

        peers, celery, taskiq = options.peers, "benchmarks.peers.stock_celery", "benchmarks.peers.stock_taskiq"
        traced = {"namespace": "traced", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        cluster.worker(module=rig.TOOLS)
        cluster.worker(module=rig.TOOLS, **traced)
        cluster.worker(module=rig.TOOLS, namespace="many", PADDING=1000)
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "error"]
        for command in (
            [peers, "-m", "celery", "-A", celery, "worker", *options.celery_pool.split(), *quiet],
            [
                peers,
                "-m",
                "taskiq",
                "worker",
                f"{taskiq}:broker",
                "--workers=1",
                "--max-async-tasks=1000",
                "--log-level=ERROR",
            ],
        ):
            stack.callback(cluster.launch(command).drain)
        ours = driver(sys.executable, "benchmarks.ours")
        theirs = {"Celery": driver(peers, celery), "Taskiq": driver(peers, taskiq)}
        plan = {
            "turn: Redis round trip": (ours, "round trip"),
            "turn: toolpool": (ours, "latency"),
            "turn: Celery group": (theirs["Celery"], "latency"),
            "turn: Celery chord": (theirs["Celery"], "chord latency"),
            "turn: Taskiq": (theirs["Taskiq"], "latency"),
            "throughput: Celery": (theirs["Celery"], "throughput"),
            "throughput: Taskiq": (theirs["Taskiq"], "throughput"),
            "throughput: toolpool": (ours, "throughput"),
            "throughput: toolpool, sync tools": (ours, "sync throughput"),
            "throughput: toolpool, effects": (ours, "effect throughput"),
            "throughput: toolpool, 1,000 tools": (
                driver(sys.executable, "benchmarks.ours", namespace="many"),
                "throughput",
            ),
            "throughput: toolpool, recorded spans": (driver(sys.executable, "benchmarks.ours", **traced), "throughput"),
        }
        samples = defaultdict(list)
        for warming in [True] + [False] * options.rounds:
            for name, (process, command) in plan.items():
                before, began = rig.redis_cpu_seconds(cluster.redis.client), time.perf_counter()
                print(command, 0.5 if warming else SECONDS, file=process.stdin, flush=True)
                value = float(process.stdout.readline())
                if not warming:
                    samples[name].append(value)
                if name in ("throughput: toolpool", "throughput: toolpool, effects") and not warming:
                    share = (rig.redis_cpu_seconds(cluster.redis.client) - before) / (time.perf_counter() - began)
                    samples[name.replace("throughput", "Redis CPU per call")].append(share / value * 1e6)
            time.sleep(1)  # Spans still on their way must not slow the next round.
            assert warming or collector.bodies
            collector.bodies.clear()
    report(samples)
    if options.chart:
        options.chart.write_text(chart.draw(samples))


def report(samples):
    for name in sorted(samples, key=lambda name: name.startswith("Redis")):
        figure(name, samples[name], {"tu": "ms", "th": "calls/s", "Re": "µs"}[name[:2]])
    turn, plain = samples["turn: toolpool"], samples["throughput: toolpool"]
    verdict("turn: times faster than a Celery group", over(samples["turn: Celery group"], turn), at_least=3)
    verdict("turn: times faster than Taskiq", over(samples["turn: Taskiq"], turn), at_least=1.7)
    verdict("throughput: times Celery", over(plain, samples["throughput: Celery"]), at_least=5)
    verdict("throughput: times Taskiq", over(plain, samples["throughput: Taskiq"]), at_least=2)
    for variant, bar in {"sync tools": 0.6, "effects": 0.6, "recorded spans": 0.6, "1,000 tools": 0.9}.items():
        verdict(f"{variant}: share of plain", over(samples[f"throughput: toolpool, {variant}"], plain), at_least=bar)
