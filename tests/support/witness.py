"""For tools under test: a record of their own runs, apart from the ledger's, and gates that the test opens."""

import asyncio
import json
import os
import time
from contextlib import contextmanager

__all__ = ["agate", "gate", "is_open", "running", "witness"]


def witness(what, **fields):
    line = json.dumps({"what": what, "at": time.monotonic(), "pid": os.getpid(), **fields}) + "\n"
    descriptor = os.open(f"{os.environ['WITNESS']}/witness", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, line.encode())
    os.close(descriptor)


@contextmanager
def running(**fields):
    witness("start", **fields)
    try:
        yield
    finally:
        witness("end", **fields)


def is_open(name="gate"):
    return os.path.exists(f"{os.environ['WITNESS']}/{name}")


def gate(name="gate"):
    while not is_open(name):
        time.sleep(0.01)


async def agate(name="gate"):
    while not is_open(name):
        await asyncio.sleep(0.02)
