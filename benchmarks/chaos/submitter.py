"""Sends every turn twice, no faster than the quota file allows. After a kill it resumes from its journal."""

import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kombu.exceptions import OperationalError
from redis import RedisError

from toolpool import Pool, RedisUnavailable

TURN_SIZE = 10


def main(system, turns):
    from benchmarks.chaos.effects import app  # It needs the run's environment.

    pool, journal = Pool(), os.open("journal", os.O_WRONLY | os.O_APPEND)
    done = {json.loads(line)["send"] for line in Path("journal").read_text().splitlines()}
    room = threading.Semaphore(16)

    def deliver(turn):
        numbers = range(turn * TURN_SIZE, (turn + 1) * TURN_SIZE)
        if system != "toolpool":
            return {number: app.send_task("pay", [number]).id for number in numbers}
        calls = [{"name": "pay_tool", "arguments": {"number": number}} for number in numbers]
        results = pool.run(calls, turn=f"turn-{turn}", deadline=120)
        return {number: [result.status, result.value] for number, result in zip(numbers, results, strict=True)}

    def send(index):
        while True:
            try:
                # A turn's two sends are eight apart, so some overlap and some do not.
                answers = deliver(index // 2 if index % 2 else (index // 2 + 4) % turns)
                break
            except (RedisUnavailable, RedisError, OperationalError, RuntimeError):
                time.sleep(0.1)
        os.write(journal, json.dumps({"send": index, "answers": answers}).encode() + b"\n")

    with ThreadPoolExecutor(16) as threads:
        for index in sorted(set(range(2 * turns)) - done):
            while os.path.getsize("quota") <= index:
                time.sleep(0.005)
            room.acquire()
            threads.submit(send, index).add_done_callback(lambda _: room.release())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
    os._exit(0)
