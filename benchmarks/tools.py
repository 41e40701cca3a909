"""The tools that the benchmarks call."""

import asyncio
import os
import time

from toolpool import Limit, tool


@tool
async def noop(n: int) -> int:
    return n


@tool
def sync_noop(n: int) -> int:
    return n


@tool(effect=True, key_ttl=60)
async def effect_noop(n: int) -> int:
    return n


@tool
async def nap(n: int, seconds: float) -> int:
    await asyncio.sleep(seconds)
    return n


@tool(concurrency=4)
async def capped_nap(n: int, seconds: float) -> int:
    await asyncio.sleep(seconds)
    return n


@tool(concurrency=1, timeout=3600)
async def serial(seconds: float) -> float:
    """Returns when it gave its slot up."""
    await asyncio.sleep(seconds)
    return time.monotonic()


@tool(concurrency=[1, Limit(1, per="n")], timeout=3600)
async def keyed(n: int, seconds: float) -> int:
    await asyncio.sleep(seconds)
    return n


padding = [tool(noop.__wrapped__, name=f"noop_{number}") for number in range(int(os.environ.get("PADDING", 0)))]
