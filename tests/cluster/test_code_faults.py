"""Programs that wait, crowd each other, or meet a fault."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.cluster.test_code import ANN, SETTINGS, TOOLS, ids, run, submit
from tests.support.cluster import calls, until, wait_for_state


def sandboxes(worker):
    return [
        int(pid)
        for task in Path(f"/proc/{worker.pid}/task").iterdir()
        for pid in (task / "children").read_text().split()
    ]


def approve_when_dropped(pool, batch):
    (asking,) = wait_for_state(pool, "awaiting_approval", parent=f"{batch.id}-0")
    wait_for_state(pool, "waiting")
    pool.approve(asking.id, by="boss")


@pytest.mark.parametrize("held", [0, 2**23, 40 * 2**20], ids=["little", "much", "most of its memory"])
def test_a_program_goes_on_as_it_was_however_much_it_holds(served, pool, held):
    program = (
        f"import random\nheld = 'x' * {held}\nnotes = []\nfor n in range(3):\n    print('round', n)\n"
        "    notes.append(str(random.random()))\n    await refund(id=0)\n    await wire(id=n)\nnotes"
    )
    batch = submit(pool, program, turn=f"held {held}")
    for _ in range(3):
        approve_when_dropped(pool, batch)
    (result,) = batch.wait(30)
    assert "6 happened" in result.text and "round 0\nround 1\nround 2\n" in result.text
    assert (ids(served, "refund"), ids(served, "wire")) == ([0, 0, 0], [0, 1, 2])
    again = run(pool, f"{program}  # in one go", turn=f"held {held}")
    assert again.value == result.value and again.text.count("earlier, and not again") == 6


def test_a_worker_does_not_read_the_earlier_steps_again_after_a_wait(served, pool):
    batch = submit(pool, "for n in range(250):\n    await get_order(id=n)\nawait wire(id=1)\nawait get_gate()")
    (asking,) = wait_for_state(pool, "awaiting_approval")
    wait_for_state(pool, "waiting")
    # Filing its steps in the index reads them too: once by now, and again when it has ended.
    until(lambda: not served.redis.client.exists("toolpool:index:unfiled"))
    served.redis.client.config_resetstat()
    pool.approve(asking.id, by="boss")
    served.wait_for("at gate")
    assert served.redis.client.info("commandstats")["cmdstat_hmget"]["calls"] < 250
    served.open_gate()
    assert batch.wait(30)[0].value == "open"


def test_a_corrected_program_waits_with_the_first_for_the_same_approval(served, pool):
    first, second = (run(pool, f"[{n}, await wire(id=1)]", turn="twice", on_approval="pending") for n in (1, 2))
    assert (first.status, second.status) == ("pending", "pending")
    pool.approve(wait_for_state(pool, "awaiting_approval")[0].id, by="boss")
    assert [pool.result(one.id, 30).value for one in (first, second)] == [[1, "wired 1"], [2, "wired 1"]]
    assert ids(served, "wire") == [1]


def test_programs_that_wait_for_a_slow_tool_leave_room_for_others(served, pool):
    batch = pool.submit(calls("run_code", *({"code": f"[{n}, await get_gate()]"} for n in range(66))), caller=ANN)
    until(lambda: len(served.seen("at gate")) == 66, 120)  # Sandboxes start at a low priority.
    assert run(pool, "1 + 1").value == 2
    served.open_gate()
    assert [one.value for one in batch.wait(60)] == [[n, "open"] for n in range(66)]
    assert len(served.seen("at gate")) == 66


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="It finds the sandbox through /proc.")
def test_a_program_outlives_its_sandbox(cluster):
    pool = cluster.serve(TOOLS)
    batch = submit(pool, "print('began')\n[await refund(id=1), await get_gate(), await refund(id=1)]")
    cluster.wait_for("at gate")
    for pid in sandboxes(cluster.workers[0]):
        os.kill(pid, signal.SIGKILL)
    cluster.open_gate()
    (result,) = batch.wait(30)
    assert result.value == ["refunded 1", "open", "refunded 1"] and result.text.count("began") == 1
    assert ids(cluster, "refund") == [1, 1]
    assert "did not run" in run(pool, "await refund(id='one')").text


def test_a_type_check_remembers_nothing_and_lets_a_variable_have_a_tools_name(served, pool):
    assert run(pool, "secret = 5\nrefund = await refund(id=secret)\nrefund").value == "refunded 5"
    assert run(pool, "known = 1\nknown").value == 1
    assert "did not run" in run(pool, "known").text


def test_a_program_that_fails_after_it_lost_its_worker_says_why(cluster):
    pool = cluster.serve(TOOLS, **SETTINGS)
    batches = [submit(pool, f"{first}\nawait get_gate()\n[][0]") for first in ("await refund(id=1)", "pass")]
    cluster.wait_for("at gate", 2)
    cluster.workers[0].kill()
    cluster.open_gate()
    cluster.worker(**SETTINGS)
    acted, idle = (batch.wait(60)[0] for batch in batches)
    assert all(one.status == "error" and "IndexError" in one.text for one in (acted, idle))
    assert "1 happened" in acted.text and ids(cluster, "refund") == [1] and not pool.calls(state="unknown")


def test_a_program_waits_while_effects_are_refused_because_redis_evicts(cluster):
    pool = cluster.serve(TOOLS, **SETTINGS)
    batch = submit(pool, "await get_gate()\nawait refund(id=1)")
    cluster.wait_for("at gate")
    cluster.redis.client.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", "8gb")
    until(lambda: "effects_refused" in cluster.workers[0].log)
    cluster.open_gate()
    wait_for_state(pool, "parked", tool="refund")
    cluster.workers[0].kill()
    second = cluster.worker(**SETTINGS)
    until(lambda: any("call_refused" in line and "run_code" in line for line in second.log.splitlines()))
    cluster.redis.client.config_set("maxmemory-policy", "noeviction", "maxmemory", 0)
    assert batch.wait(30)[0].value == "refunded 1" and ids(cluster, "refund") == [1]


def test_a_program_cannot_use_a_tool_that_was_taken_from_it_while_it_waited(cluster):
    pool = cluster.serve(TOOLS)
    batch = submit(pool, "await wire(id=1)\nawait refund(id=1)")
    wait_for_state(pool, "waiting")
    cluster.workers[0].drain()
    cluster.serve(TOOLS.replace('"refund", "charge"', '"charge"'))
    approve_when_dropped(pool, batch)
    (result,) = batch.wait(30)
    assert "refund was taken out" in result.text and "1 happened" in result.text and not cluster.seen("refund")


@pytest.mark.parametrize(
    ("program", "state"), [("await get_gate()", "running"), ("await wire(id=7)", "awaiting_approval")]
)
def test_a_program_that_is_cancelled_before_any_effect_leaves_no_doubt(served, pool, program, state):
    batch = submit(pool, program)
    wait_for_state(pool, state, parent=f"{batch.id}-0")
    until(lambda: state == "running" or pool.calls(state="waiting"))
    batch.cancel()
    assert batch.wait(30)[0].status == "cancelled"
    assert not pool.calls(state="unknown") and not pool.calls(state="awaiting_approval")


def test_a_run_that_takes_another_way_stops_and_lists_the_earlier_ones_effects(cluster):
    pool, client = cluster.serve(TOOLS, **SETTINGS), cluster.redis.client
    batch = submit(pool, "await refund(id=1)\nawait wire(id=1)\nawait refund(id=2)")
    wait_for_state(pool, "waiting")
    cluster.workers[0].kill()
    # No program can tell its runs apart, so the record is made to say that it asked for something else.
    step = f"toolpool:turn:{pool.calls(tool='refund')[0].batch_id}"
    client.hset(step, "head", json.dumps(json.loads(client.hget(step, "head")) | {"asked": "another"}))
    pool.approve(wait_for_state(pool, "awaiting_approval")[0].id, by="boss")
    cluster.worker(**SETTINGS)
    (result,) = batch.wait(60)
    assert result.status == "error" and "took another way" in result.text and "2 happened" in result.text
    assert (ids(cluster, "refund"), ids(cluster, "wire")) == ([1], [1])
