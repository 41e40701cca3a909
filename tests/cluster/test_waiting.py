"""Calls that wait for a callback or a poll, and hold no worker."""

import pytest

from tests.support.cluster import TOOLPOOL, calls, statuses, until, wait_for_state
from toolpool import AlreadyDecided, Caller, NotFound

SECRET = "sk-live-51Hq8ZtKx0MARKED"
FLAGS = ("--concurrency", 1)
SETTINGS = {"public_url": "https://pool.example.com/"}
TOOLS = """
def signed(state, payload, ctx):
    with running(state=state, payload=payload, token=ctx.caller.secrets.get("token")):
        if payload == "slow":
            gate()
    if payload == "declined":
        raise ToolError("They declined.")
    if payload == "junk":
        raise KeyError(payload)
    return Later(state + [payload]) if payload in ("viewed", None) else {"seen": state, "last": payload}

@tool(effect=True, key="contract", finish=signed, concurrency=1)
def sign(contract: str, ctx: Context, timeout: float = 60, slowly: bool = False) -> dict | Later:
    witness("sent", contract=contract, id=ctx.call_id)
    if slowly:
        gate()
    return Later(list(ctx.caller.secrets.values()), timeout=timeout)

@tool(effect=True, key="deal", finish=signed, filters=lambda value, ctx: value if ctx.caller.roles else "withheld")
def agree(deal: str):
    return Later([])

@tool(filters=lambda value, ctx: f"filtered {value}")
async def render(timeout: float = 60):
    return Later(timeout=timeout)

async def look(state, payload, ctx):
    return "built" if state == 2 else Later(state + 1)

@tool(finish=look, process=True)
def build(ctx: Context):
    witness("url", url=ctx.callback_url)
    print("calling back at", ctx.callback_url)
    return Later(0, every=0.05)

def watch(job, payload, ctx):
    witness("polled", job=job, cancelled=ctx.cancelled)
    if ctx.cancelled and job == "stoppable":
        raise ToolError("It was stopped in time.")
    return "shipped" if ctx.cancelled and job == "gone" else Later(job)

def order(job: str):
    return Later(job, every=600)

ship, track = tool(order, name="ship", effect=True, finish=watch), tool(order, name="track", finish=watch)

@tool(effect=True, key="contract")
def post(contract: str, ctx: Context):
    witness("posted", contract=contract)
    return Later(ctx.callback_url)

def address(ctx):
    return ctx.callback_url

@tool(effect=True, key="contract")
def post_through_helper(contract: str, ctx: Context):
    witness("posted", contract=contract)
    return Later(address(ctx))

@tool
def quote(ctx: Context):
    order = type("Order", (), {"callback_url": "its own"})
    return order.callback_url
"""


def start(pool, contract, **options):
    arguments = {"contract": contract} | {name: options.pop(name) for name in ("timeout",) if name in options}
    result = pool.call("sign", arguments, on_approval="pending", **options)
    assert result.status == "pending" and "will come later" in result.text
    return result.id


def test_waiting_calls_give_back_their_worker_and_their_cap(served, pool):
    batch = pool.submit(calls("sign", *({"contract": f"many-{n}"} for n in range(5))))
    for call in wait_for_state(pool, "waiting", 5, tool="sign"):
        assert call.expires_at > call.created_at
        pool.complete(call.id, "viewed", by="ann")
        pool.complete(call.id, call.arguments["contract"], by="ann")
    assert [one.value for one in batch.wait(30)] == [{"seen": ["viewed"], "last": f"many-{n}"} for n in range(5)]
    assert len(served.seen("sent")) == 5
    assert pool.changes()[-1].kind in ("completed", "effect_ended")
    with pytest.raises(AlreadyDecided):
        pool.complete(call.id, "again", by="ann")


def test_a_deadline_answers_pending_and_a_resend_waits_for_the_same_result(served, pool):
    id = start(pool, "resent")
    again = pool.call("sign", {"contract": "resent"}, deadline=0.3)
    assert again.status == "pending"
    with pytest.raises(NotFound):
        pool.complete(id, "done", by=Caller("another", "eve"))
    pool.complete(again.id, "done", by="ann")
    assert pool.result(id, 30).value == pool.result(again.id, 30).value == {"seen": [], "last": "done"}
    assert len(served.seen("sent")) == 1


def test_a_callback_may_come_before_the_tool_has_returned(served, pool):
    batch = pool.submit(calls("sign", {"contract": "early", "slowly": True}))
    for payload in ("done", "done"):
        pool.complete(served.wait_for("sent")[0]["id"], payload, by="ann")
    served.open_gate()
    assert statuses(batch.wait(30)) == ["ok"] and len(served.seen("start")) == 1


def test_without_finish_the_payload_is_the_value_and_filters_see_it(pool):
    id = pool.call("render", on_approval="pending").id
    pool.complete(id, "film", by="ann")
    assert pool.result(id, 30).value == "filtered film"


def test_polling_and_a_token_that_no_log_shows(served, pool):
    assert pool.call("build").value == "built"
    url = served.seen("url")[0]["url"]
    assert url.startswith("https://pool.example.com/v1/callbacks/")
    assert "calling back at" in served.workers[0].log and url[-32:] not in served.workers[0].log


def test_when_time_runs_out_an_effect_is_unknown_until_its_callback_comes(served, pool):
    assert pool.call("render", {"timeout": 0.1}).status == "timeout"
    result = pool.call("sign", {"contract": "late", "timeout": 0.1})
    assert result.status == "outcome_unknown" and "no word" in result.text
    for payload in ("junk", "done"):
        pool.complete(result.id, payload, by="ann")
    until(lambda: pool.result(result.id).status == "ok")
    assert len(served.seen("sent")) == 1


def test_finish_may_say_that_nothing_happened(served, pool):
    pool.complete(id := start(pool, "declined"), "declined", by="ann")
    assert pool.result(id, 30).text == "They declined."
    pool.cancel(id := start(pool, "declined"), by="ann")
    assert pool.result(id, 30).status == "outcome_unknown" and len(served.seen("sent")) == 2
    pool.resolve(id, by="ann", happened=False)
    assert pool.result(id).status == "error"


def test_a_duplicate_is_not_told_what_was_filtered_for_another_caller(pool):
    boss, clerk = Caller("acme", "ann", ["boss"]), Caller("acme", "bob")
    first, second = (pool.call("agree", {"deal": "A"}, caller=one, on_approval="pending") for one in (boss, clerk))
    pool.complete(first.id, "declined", by="ann")
    assert pool.result(first.id, 30).text == "They declined."
    assert (told := pool.result(second.id, 30)).status == "error" and "declined" not in told.text


def test_a_duplicate_that_came_before_the_wait_began_is_pending_too(served, pool):
    turn = calls("sign", {"contract": "early twin", "slowly": True})
    first = pool.submit(turn, on_approval="pending")
    served.wait_for("sent")
    second = served.launch([*TOOLPOOL, "worker", "tools"], **SETTINGS).wait_until_ready()
    again = pool.submit(turn, on_approval="pending")
    wait_for_state(pool, "parked")
    served.open_gate()
    assert statuses([*first.wait(30), *again.wait(30)]) == ["pending"] * 2
    pool.complete(f"{first.id}-0", "signed", by="ann")
    assert pool.result(f"{again.id}-0", 30).replayed and second.drain() == 0


def test_a_wait_outlasts_every_worker_and_redis_with_its_secrets_sealed(cluster):
    cluster.settings |= {"lease_seconds": 1, "grace_seconds": 0}
    pool = cluster.serve(TOOLS)
    id = start(pool, "lasting", caller=Caller(secrets={"token": SECRET}))
    pool.complete(id, "slow", by="ann")
    pool.complete(id, f"quotes {SECRET}", by="ann")
    cluster.wait_for("start")
    cluster.workers[0].kill()
    cluster.redis.kill()
    cluster.redis.start()
    cluster.open_gate()
    cluster.worker()
    assert pool.result(id, 60).value == {"seen": [SECRET], "last": "slow"}
    assert [entry["token"] for entry in cluster.seen("start")] == [SECRET] * 2 and len(cluster.seen("sent")) == 1
    assert not any(SECRET.encode() in path.read_bytes() for path in cluster.redis.folder.rglob("*") if path.is_file())


def test_without_a_public_url_a_tool_is_stopped_before_it_acts_or_else_keeps_its_key(cluster):
    pool = cluster.serve(TOOLS)
    for name, arguments in (("post", {"contract": "a"}), ("build", {})):
        result = pool.call(name, arguments)
        assert result.status == "error" and "did not run" in result.text and "TOOLPOOL_PUBLIC_URL" in result.text
    first, again = (pool.call("post_through_helper", {"contract": "b"}) for _ in range(2))
    assert statuses([first, again]) == ["outcome_unknown"] * 2 and "TOOLPOOL_PUBLIC_URL" in first.text
    assert [entry["contract"] for entry in cluster.seen("posted")] == ["b"]
    assert pool.call("quote").value == "its own"


@pytest.mark.parametrize(
    ("name", "job", "state", "status"),
    [
        ("ship", "stoppable", "done", "error"),
        ("ship", "gone", "done", "ok"),
        ("ship", "silent", "unknown", "outcome_unknown"),
        ("track", "gone", "done", "cancelled"),
        ("track", "silent", "done", "cancelled"),
    ],
)
def test_a_call_that_polls_is_polled_once_more_when_it_is_cancelled(served, pool, name, job, state, status):
    batch = pool.submit(calls(name, {"job": job}), turn=f"{name} {job}")
    wait_for_state(pool, "waiting", tool=name)
    batch.cancel()
    assert statuses(batch.wait(30)) == ["outcome_unknown" if name == "ship" else "cancelled"]
    served.wait_for("polled")
    (call,) = wait_for_state(pool, state, turn=f"{name} {job}")
    assert call.result.status == status
    assert [(entry["job"], entry["cancelled"]) for entry in served.seen("polled")] == [(job, True)]


def test_a_crowd_is_listed_in_order_and_each_of_it_runs_out(pool, monkeypatch):
    batches = [pool.submit(calls("render", *[{"timeout": timeout}] * 2)) for timeout in (600, 300)]
    ids = [call.id for call in wait_for_state(pool, "waiting", 4, tool="render")]
    assert ids == [f"{batch.id}-{index}" for batch in batches for index in range(2)]
    monkeypatch.setattr("toolpool_shared.ledger.turns.listing._MOST_QUEUED", 1)
    assert [call.id for call in pool.calls(state="waiting", tool="render")] == ids
    assert statuses(pool.run(calls("render", *[{"timeout": 0.2}] * 250))) == ["timeout"] * 250
    for batch in batches:
        batch.cancel()
