"""One system's run: the same seed gives the same faults, at the same points of the work."""

import json
import random
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

from benchmarks.chaos.submitter import TURN_SIZE
from tests.support.cluster import TOOLPOOL, Cluster, Redis

SYSTEMS = ("toolpool", "celery, early acks", "celery, late acks")
FAULTS = ("kill worker", "freeze worker", "kill redis", "kill submitter", "cut connections")
LEASE_SECONDS = 2


def wait(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)


class Run:
    def __init__(self, system, folder, effects):
        self.system = system
        self.turns = effects // TURN_SIZE
        self.cluster = Cluster(folder, Redis("--appendfsync", "always"))
        for name in ("journal", "quota"):
            (folder / name).touch()
        self.workers = [self.start_worker() for _ in range(3)]
        if system == "toolpool":
            self.workers[0].wait_until_ready()
        self.submitter = self.start_submitter()
        self.thaws = []

    def start_worker(self):
        module = "benchmarks.chaos.effects"
        if self.system == "toolpool":
            return self.cluster.launch(
                [*TOOLPOOL, "worker", module, "--concurrency", "16"], lease_seconds=LEASE_SECONDS
            )
        flags = ["--pool", "threads", "--concurrency", "16", "--without-mingle", "--without-gossip"]
        acks = "late" if "late" in self.system else "early"
        return self.cluster.launch([sys.executable, "-m", "celery", "-A", module, "worker", *flags], ACKS=acks)

    def start_submitter(self):
        return self.cluster.launch([sys.executable, "-m", "benchmarks.chaos.submitter", self.system, str(self.turns)])

    def size(self, name):
        return (self.cluster.folder / name).stat().st_size

    def journal(self):
        return [json.loads(line) for line in (self.cluster.folder / "journal").read_text().split("\n")[:-1]]

    def inject(self, fault, victim, seconds):
        if fault == "kill worker":
            self.workers[victim].kill()
        elif fault == "freeze worker":
            self.workers[victim].freeze()
            self.thaws.append(threading.Timer(seconds * 2 * LEASE_SECONDS, self.workers[victim].thaw))
            self.thaws[-1].start()
        elif fault == "kill redis":
            self.cluster.redis.kill()
            time.sleep(seconds)
            self.cluster.redis.start()
        elif fault == "kill submitter":
            self.submitter.kill()
            self.submitter = self.start_submitter()
        else:
            for kind in ("normal", "pubsub"):
                self.cluster.redis.client.client_kill_filter(_type=kind)

    def replace_dead_workers(self):
        self.workers = [worker if worker.process.poll() is None else self.start_worker() for worker in self.workers]

    def go(self, faults, seed):
        dice = random.Random(seed)
        plan = [FAULTS[index % len(FAULTS)] for index in range(faults)]
        dice.shuffle(plan)
        for step, fault in enumerate(plan, 1):
            # A share of the work is let through, and the fault comes while its effects are running.
            before, allowed = self.size("witness"), 2 * self.turns * step // faults
            (self.cluster.folder / "quota").write_bytes(b"." * allowed)
            wait(lambda before=before: self.size("witness") > before, 10)
            time.sleep(dice.uniform(0, 0.04))
            self.inject(fault, dice.randrange(3), dice.random())
            self.replace_dead_workers()
            wait(lambda allowed=allowed: len(self.journal()) >= allowed - 8, 10)
        for thaw in self.thaws:
            thaw.join()
        wait(lambda: self.submitter.process.poll() is not None, 180)
        return self.count_toolpool() if self.system == "toolpool" else self.count_celery()

    def count(self, answers):
        """`answers` holds (number, status, value) for each call that was answered."""
        paid = self.cluster.seen("paid")
        runs, sends = Counter(entry["number"] for entry in paid), Counter(entry["send"] for entry in paid)
        unknown = {number for number, status, _ in answers if status == "outcome_unknown"}
        answered = sum(status in ("ok", "outcome_unknown") for _, status, _ in answers)
        return {
            "effects repeated": sum(count > 1 for count in runs.values()),
            "single sends that ran twice": sum(count > 1 for count in sends.values()),
            "calls lost": 2 * self.turns * TURN_SIZE - answered,
            "ok with no effect": sum(s == "ok" and (value != n or n not in runs) for n, s, value in answers),
            "effects reported unknown": len(unknown),
        }

    def answers(self):
        return [(int(number), answer) for entry in self.journal() for number, answer in entry["answers"].items()]

    def count_toolpool(self):
        pool = self.cluster.pool()

        def open_calls():
            """Those of a killed submitter, which the journal does not know."""
            return sum(len(pool.calls(state=state, limit=10**6)) for state in ("queued", "parked", "running"))

        wait(lambda: not open_calls(), 30)
        counts = self.count([(number, *answer) for number, answer in self.answers()])
        counts["calls lost"] += open_calls()
        return counts

    def count_celery(self):
        """Workers are restarted first, since one that met an outage may have stopped consuming."""
        client = self.cluster.redis.client
        for worker in self.workers:
            worker.process.terminate()
            with suppress(Exception):
                worker.process.wait(20)
            worker.kill()
        self.replace_dead_workers()
        wait(lambda: not client.llen("celery") and not client.hlen("unacked"), 300)
        time.sleep(2)
        sent = self.answers()
        stored = client.mget(f"celery-task-meta-{task_id}" for _, task_id in sent)
        results = [(number, json.loads(one)) for (number, _), one in zip(sent, stored, strict=True) if one]
        return self.count([(number, "ok", one["result"]) for number, one in results if one["status"] == "SUCCESS"])

    def close(self):
        for thaw in self.thaws:
            thaw.cancel()
        self.cluster.close()
