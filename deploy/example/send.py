"""Sends turns as a model might, mistakes included, so that the dashboard and the traces have something to show."""

import argparse
import secrets
import time

from toolpool import Pool


def turn(order_id: str) -> list[dict[str, object]]:
    return [
        {"name": "get_weather", "arguments": "{'city': 'Bergen'}"},  # Repaired, then retried.
        {"name": "get_weather", "arguments": {"town": "Hangzhou"}},  # Refused.
        *({"name": "count_orders", "arguments": {"customer": number}} for number in range(3)),  # One has to wait.
        {"name": "charge_card", "arguments": {"order_id": order_id, "cents": 1999}},
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=60)
    turns, job = parser.parse_args().turns, secrets.token_hex(3)
    with Pool() as pool:
        for number in range(turns):
            results = pool.run(turn(f"{job}-{number // 2}"))  # Every second charge is a replay.
            print(results[0].trace_id, *(result.status for result in results), flush=True)
            time.sleep(0.5)
