"""Taskiq, tuned: Redis streams, uvloop, and 2 ms polling."""

import asyncio
import os

import uvloop
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks import driving

url = os.environ["TOOLPOOL_URL"]
results = RedisAsyncResultBackend(url, result_ex_time=60, max_connection_pool_size=256)
broker = RedisStreamBroker(url, consumer_id="0", maxlen=10_000, max_connection_pool_size=256).with_result_backend(
    results
)


@broker.task(task_name="noop")
async def noop(n: int) -> int:
    return n


async def turn(first):
    tasks = await asyncio.gather(*(noop.kiq(n) for n in range(first, first + driving.TURN)))
    # One at a time: polling for all at once only takes processor time from the worker.
    return [(await task.wait_result(check_interval=0.002, timeout=60)).return_value for task in tasks]


if __name__ == "__main__":
    run = uvloop.new_event_loop().run_until_complete
    run(broker.startup())
    driving.obey(
        {
            "latency": lambda seconds: driving.latency(lambda first: run(turn(first)), seconds),
            "throughput": lambda seconds: run(driving.throughput(turn, seconds)),
        }
    )
