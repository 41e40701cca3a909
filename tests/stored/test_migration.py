"""What the releases' own processes leave in Redis, with calls in flight, opens whole."""

import json

import pytest

from tests.support.cluster import TOOLPOOL, calls, statuses, until, wait_for_state
from tests.support.release import RELEASE, released
from toolpool import Caller, UsageError

FIRST_RELEASE = "01b8ce0"
TOOLS = """
@tool(effect=True, timeout=30)
def charge(order: str, cents: int = 100, size: int = 1):
    if order == "declined" and not is_open():
        raise ToolError("Not now.")
    witness("charged", order=order)
    assert not order.startswith("broken") or is_open()
    if order == "running":
        gate()
    return "x" * size

@tool(effect=True, key="order", key_ttl=None)
def refund(order: str, cents: int):
    witness("refunded")
    return cents

@tool(effect=True, approval=True{redact})
def pay(card: str, ctx: Context):
    witness("paid", card=card, token=ctx.caller.secrets["token"])

@tool(retries=0{redact})
def check(card: str):
    return f"valid {card}"

@tool(concurrency=1)
def query(n: int):
    witness("queried", n=n)
    gate()
    return n

@tool(rate=Rate("3/hour", max_wait=0))
def export(): ...
"""
CALLER = 'Caller("acme", "u7", secrets={"token": "the marked token"})'
LEAVE_WORK = f"""
import json
from tests.support.cluster import calls, wait_for_state
pool, caller, ids = Pool(), {CALLER}, {{}}
def call(name, tool, turn, **arguments):
    ids[name] = pool.call(tool, arguments, caller=caller, turn=turn, on_approval="pending", deadline=None).id
call("done", "charge", "t", order="done")
call("spelled out", "charge", "t", order="spelled", cents=100)
call("large", "charge", "t", order="large", size=50_000)
call("for good", "refund", "t", order="A", cents=5)
call("declined", "charge", "t", order="declined")
call("unknown", "charge", "t", order="broken")
call("doubter", "charge", "t", order="broken")
call("settled", "charge", "t", order="broken and settled")
pool.resolve(ids["settled"], by="ann", happened=True, value="seen")
call("asked", "pay", "t", card="4242424242424242")
pool.run(calls("export", {{}}, {{}}))
ids["checked"] = pool.run(calls("check", {{"card": "5555444433332222"}}, {{"card": ["5555444433332222"]}}))[0].id
for name, turn in {{
    "capped": calls("query", *({{"n": n}} for n in range(12))),
    "running": calls("charge", {{"order": "running"}}),
}}.items():
    ids[name] = pool.submit(turn, caller=caller, turn="t", deadline=None).id
wait_for_state(pool, "running", 2)
ids["duplicate"] = pool.submit(calls("charge", {{"order": "running"}}), caller=caller, turn="t", deadline=None).id
wait_for_state(pool, "parked", 12)
os.kill(int(sys.argv[1]), signal.SIGKILL)
ids["queued"] = pool.submit(calls("charge", {{"order": "queued"}}), caller=caller, turn="t", deadline=None).id
print(json.dumps(ids))
pool.close()
"""


def run_on(tree, cluster, source, *arguments):
    """The source has to close its pool: a release can crash as it exits with one open."""
    return cluster.python(source, *arguments, **tree.env)


@pytest.mark.parametrize("commit", [FIRST_RELEASE, RELEASE])
def test_calls_in_flight_keys_and_doubts_carry_over(cluster, commit):
    old, caller = released(commit), Caller("acme", "u7", secrets={"token": "the marked token"})
    cluster.write(TOOLS.replace("{redact}", "" if commit == FIRST_RELEASE else ', redact="card"'))
    left = run_on(old, cluster, LEAVE_WORK, cluster.worker(lease_seconds=1, **old.env).pid)
    assert not left.returncode, left.stderr
    ids = json.loads(left.stdout)
    cluster.reset()
    cluster.open_gate()
    cluster.worker(lease_seconds=1)
    pool = cluster.pool()

    def send(tool, turn="t", **arguments):
        return pool.call(tool, arguments, caller=caller, turn=turn)

    assert [result.value for result in pool.batch(ids["capped"]).wait(30)] == list(range(12))
    assert sorted(entry["n"] for entry in cluster.seen("queried")) == list(range(12))
    ended = [statuses(pool.batch(ids[name]).wait(30)) for name in ("queued", "running", "duplicate")]
    assert ended == [["ok"], ["outcome_unknown"], ["outcome_unknown"]]

    replays = [
        send("charge", order="done"),
        send("charge", order="done", cents=100),
        send("charge", order="spelled", cents=100),
    ]
    replays += send("charge", order="large", size=50_000), send("refund", "other", order="A", cents=5)
    assert [(one.replayed, one.value) for one in replays] == [(True, value) for value in (*"xxx", "x" * 50_000, 5)]
    assert send("refund", order="A", cents=6).status == "key_conflict"
    assert send("charge", "later", order="broken").status == "outcome_unknown"
    assert send("charge", "later", order="broken and settled").value == "seen"
    pool.resolve(ids["unknown"], by="ann", happened=True, value="at the bank")
    assert send("charge", order="broken").value == "at the bank"
    if commit != FIRST_RELEASE:
        assert pool.result(ids["doubter"]).value == "at the bank" and "resolved" in {one.kind for one in pool.changes()}
        assert "gap" not in {change.kind for change in pool.changes(after="0-0")}

    assert [call.id for call in wait_for_state(pool, "awaiting_approval", tenant="acme")] == [ids["asked"]]
    duplicate = pool.call("pay", {"card": "4242424242424242"}, caller=caller, turn="t", on_approval="pending")
    stored = str(cluster.redis.client.hgetall(f"toolpool:turn:{ids['asked'][:-2]}"))
    assert "the marked token" not in stored and ("4242424242424242" in stored) == (commit == FIRST_RELEASE)
    stored = str(cluster.redis.client.hgetall(f"toolpool:turn:{ids['checked'][:-2]}"))
    assert ("5555444433332222" in stored) == (commit == FIRST_RELEASE)
    assert pool.result(ids["checked"]).value == "valid 5555444433332222"
    pool.approve(ids["asked"], by="ann")
    assert statuses(pool.result(id, 30) for id in (ids["asked"], duplicate.id)) == ["ok", "ok"]
    assert [(entry["card"], entry["token"]) for entry in cluster.seen("paid")] == [
        ("4242424242424242", "the marked token")
    ]

    assert statuses(pool.run(calls("export", {}, {}), max_parallel=1)) == ["ok", "unavailable"]
    pool.retry(ids["declined"], by="ann", secrets=caller.secrets)
    until(lambda: pool.result(ids["declined"]).status == "ok")
    assert send("charge", order="declined").replayed
    assert [entry["order"] for entry in cluster.seen("charged")] == ["queued", "declined"]
    assert not cluster.seen("refunded")
    assert ids["done"] in [call.id for call in pool.calls(tenant="acme", status="ok", tool="charge")]
    assert [limit.in_use for limit in pool.status().limits if limit.kind == "cap"] == [0]


SMALL = "@tool(effect=True)\nasync def charge(n: int):\n    witness('charged')\n    return n"
MANY = """
pool = Pool()
batches = [pool.submit([{"name": "charge", "arguments": {"n": n}}], turn="t") for n in range(1500)]
[batch.wait() for batch in batches]
pool.close()
"""


def test_it_waits_for_old_workers_resumes_after_a_kill_and_locks_old_processes_out(cluster, monkeypatch):
    old, client = released(), cluster.redis.client
    cluster.write(SMALL)
    worker = cluster.worker(**old.env)
    assert not run_on(old, cluster, MANY).returncode
    monkeypatch.setenv("TOOLPOOL_OUTAGE_SECONDS", "0.3")
    with pytest.raises(UsageError, match="earlier release's workers to stop"):
        cluster.pool().calls()
    monkeypatch.undo()
    first = cluster.worker(wait=False)
    until(lambda: "migration_waits" in first.log)
    worker.drain()
    until(lambda: client.exists("toolpool:index:unfiled"), every=0.001)
    first.kill()
    assert client.hexists("toolpool:state", "migrating") and client.keys("toolpool:key:*")

    both = [cluster.worker(wait=False) for _ in range(2)]
    assert sum(one.wait_until_ready().log.count("migration_finished") for one in both) == 1
    again = cluster.pool().run(calls("charge", *({"n": n} for n in range(1500))), turn="t")
    assert [(result.replayed, result.value) for result in again] == [(True, n) for n in range(1500)]

    late = cluster.launch([*TOOLPOOL, "worker", "tools"], **old.env)
    asked = run_on(old, cluster, "print(Pool().call('charge', {'n': -1}, turn='t'))")
    assert asked.returncode and not asked.stdout and late.process.wait(30)
    assert len(cluster.seen()) == 1500


def test_a_later_format_is_refused_on_connecting(cluster):
    cluster.redis.client.hset("toolpool:state", "format", 99)
    with pytest.raises(UsageError, match="later release"):
        cluster.pool().calls()


def test_a_data_folder_migrates_by_itself(cluster):
    cluster.write(SMALL)
    lines = "".join(json.dumps(calls("charge", {"n": n})) + "\n" for n in range(3))
    command = "run", "-", "--tools", "tools", "--turn", "march"
    runs = [cluster.cli(*command, input=lines, url="", **env) for env in (released().env, {})]
    assert [run.returncode for run in runs] == [0, 0] and runs[0].stdout.count("\n") == 3 == len(cluster.seen())
