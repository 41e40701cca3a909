"""The demo: real Redis, two real worker processes, and a script in place of a model."""

import json
import os
import signal
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich.console import Console

from toolpool import Call, Caller, Pool
from toolpool.cli.common import table
from toolpool.cli.timeline import bar
from toolpool.local.cluster import LocalCluster
from toolpool_shared.settings import Settings
from toolpool_shared.telemetry.timeline import phases_of
from toolpool_workers.process.serve import Assignment


def _message(tool: str, *arguments: dict[str, Any]) -> dict[str, Any]:
    """What a model would send."""
    functions = [{"name": tool, "arguments": json.dumps(one)} for one in arguments]
    calls = [{"id": f"call_{i}", "type": "function", "function": function} for i, function in enumerate(functions)]
    return {"role": "assistant", "tool_calls": calls}


def _worker_pid(call: Call) -> int:
    """A worker's name is toolpool-PID-ID@HOST."""
    return int(next(str(step.detail) for step in call.history if step.kind == "started").split("-")[1])


def _draw(out: Console, calls: list[Call]) -> None:
    phases = [phases_of(call) for call in calls]
    total = max(drawn[-1][2] for drawn in phases)
    rows = [
        (
            f"{call.tool}({next(iter(call.arguments.values()))})",
            _worker_pid(call),
            bar(drawn, total, width=24),
            call.result and call.result.text,
        )
        for call, drawn in zip(calls, phases, strict=True)
    ]
    out.print(table(None, ["call", "worker", f"0 to {total:,} ms", "the model reads"], rows))


def _parallel_turn(out: Console, pool: Pool) -> None:
    out.print("1. A model asks for four forecasts at once. Each takes 400 ms.", style="bold")
    began = time.monotonic()
    pool.run(_message("get_weather", *({"city": city} for city in ("北京", "上海", "Oslo", "Lima"))), turn="weather")
    took = time.monotonic() - began
    _draw(out, pool.calls(turn="weather"))
    out.print(f"The turn took {took * 1000:.0f} ms.\n")


def _capped_burst(out: Console, pool: Pool) -> None:
    out.print("2. Six queries meet a cap of two, which holds across both workers.", style="bold")
    pool.run(_message("query_orders", *({"customer": number} for number in range(1, 7))), turn="orders")
    _draw(out, pool.calls(turn="orders"))
    out.print("A call that waits (·) does so in Redis, and holds no worker.\n")


def _killed_worker(out: Console, pool: Pool, workers: list[int], statement: Path) -> None:
    out.print("3. A worker dies after charging a card, and before saying so.", style="bold")
    message, caller = (
        _message("charge_card", {"order_id": "A-17", "cents": 4200}),
        Caller(data={"statement": statement}),
    )
    batch = pool.submit(message, turn="charge", caller=caller)
    next(batch.events())
    pid = _worker_pid(pool.calls(turn="charge")[0])
    if pid in workers:
        os.kill(pid, signal.SIGKILL)
        out.print(f"kill -9 {pid}. Its lease runs out, and the tool's `reconcile` asks the bank.")
    batch.wait()
    _draw(out, pool.calls(turn="charge"))
    (again,) = pool.run(message, turn="charge again", caller=caller)
    out.print(f"The agent retries: {again.status}, replayed={again.replayed}.")
    out.print(f"Charges on the card: {len(statement.read_text().splitlines())}", style="bold green")


def _job(out: Console, pool: Pool, statement: Path) -> None:
    out.print("\n4. A job refunds the 200 orders in a spreadsheet. One amount is mistyped.", style="bold")
    with tempfile.TemporaryDirectory() as folder:
        file, caller = Path(folder, "refunds.csv"), Caller(data={"statement": statement})
        for mistyped, then in (("420000", "Started"), ("4200", "Fixed and started again")):
            rows = [f"B-{number};{mistyped if number == 3 else 4200}" for number in range(1, 201)]
            file.write_text("\n".join(["Order ID;Cents", *rows]))
            job = pool.start_job("refunds", "refund_order", file, caller=caller).wait()
            counts = ", ".join(f"{count} {status}" for status, count in job.counts.items())
            out.print(f"{then}: {job.state}, with {counts}.")
            for row in job.rows(status="error"):
                out.print(f"Row {row.row}: {row.text}.")
    out.print(f"Refunds on the statement: {statement.read_text().count('refund')}", style="bold green")


def _waiting_call(out: Console, pool: Pool) -> None:
    out.print("\n5. A call waits for a courier, on no worker. Later, support searches for its order.", style="bold")
    (result,) = pool.run(_message("collect_parcel", {"order_id": "A-17"}), turn="return", on_approval="pending")
    pool.complete(result.id, "collected at 14:05", by="courier")
    out.print(f"The model is told {result.status}. The courier calls back: {pool.result(result.id).text}.")
    out.print(f"Calls about A-17: {', '.join(call.tool for call in pool.calls(search='A-17'))}", style="bold green")


def _program(out: Console, pool: Pool, statement: Path) -> None:
    from toolpool.demo.programs import PROGRAM

    out.print("\n6. In place of hundreds of calls, a model sends one program.", style="bold")
    out.print(PROGRAM, markup=False)
    before, caller = statement.read_text().count("refund"), Caller(data={"statement": statement})
    batch = pool.submit(_message("run_code", {"code": PROGRAM}), turn="late orders", caller=caller)
    while pool.calls(tool="run_code")[0].state in ("queued", "running"):
        time.sleep(0.05)
    for call in pool.calls(state="awaiting_approval"):
        out.print(f"It waits, on no worker, until a person approves {call.tool}. Then its earlier calls replay.")
        pool.approve(call.id, by="demo")
    first, second, *_ = batch.wait()[0].text.splitlines()
    out.print(f"The model reads: {first} {second}", markup=False)
    out.print(f"New refunds on the statement: {statement.read_text().count('refund') - before}", style="bold green")


def play(out: Console, settings: Settings) -> None:
    # A short lease, so that nobody waits long for the dead worker to be noticed.
    settings = settings.model_copy(update={"lease_seconds": 1})
    programs = ["toolpool.demo.programs"] if find_spec("pydantic_monty") else []
    cluster = LocalCluster(
        Assignment(modules=["toolpool.demo.tools", *programs], concurrency=2), None, 2, settings=settings
    )
    with Pool._of(cluster) as pool, tempfile.NamedTemporaryFile(prefix="toolpool-statement-") as statement:
        assert cluster.supervisor
        _parallel_turn(out, pool)
        _capped_burst(out, pool)
        _killed_worker(out, pool, cluster.supervisor.pids, Path(statement.name))
        _job(out, pool, Path(statement.name))
        _waiting_call(out, pool)
        if programs:
            _program(out, pool, Path(statement.name))
        else:
            out.print('\nTo see a model\'s program run too: pip install ".[code]"', markup=False)
