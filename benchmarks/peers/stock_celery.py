"""Stock Celery, tuned: no gossip, mingle, heartbeat or events, deep prefetch, a short polling interval."""

import os

from celery import Celery, chord, group

from benchmarks import driving

app = Celery("peer", broker=os.environ["TOOLPOOL_URL"], backend=os.environ["TOOLPOOL_URL"])
app.conf.update(worker_prefetch_multiplier=64, broker_pool_limit=32, result_expires=60, worker_disable_rate_limits=True)


@app.task(name="noop")
def noop(n):
    return n


@app.task(name="collect")
def collect(values):
    return values


def header(first):
    return group(noop.s(n) for n in range(first, first + driving.TURN))


def as_group(first):
    with app.producer_or_acquire() as producer, producer.batch():
        result = header(first).apply_async(producer=producer)
    return result.get(interval=0.001, timeout=60)


def as_chord(first):
    return chord(header(first))(collect.s()).get(interval=0.001, timeout=60)


if __name__ == "__main__":
    driving.obey(
        {
            "latency": lambda seconds: driving.latency(as_group, seconds),
            "chord latency": lambda seconds: driving.latency(as_chord, seconds),
            "throughput": lambda seconds: driving.throughput_on_threads(as_group, seconds),
        }
    )
