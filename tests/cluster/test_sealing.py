"""Secrets and redacted arguments never reach Redis in clear, and only the right key opens them."""

import base64
import hashlib
import json

import celery
import pytest

from tests.support.cluster import KEY, calls, until, wait_for_state
from tests.support.collector import Collector
from toolpool import Caller, Context, Pool, UsageError, tool

TOKEN, CARD = "sk-live-51Hq8ZtKx0MARKED", "4242424242429876"
OTHER_KEY = "another sentence that is long enough to seal with"
CALLER = Caller(tenant="acme", secrets={"token": TOKEN})
TOOLS = """
@tool(
    effect=True, key="card", redact="card", concurrency=Limit(1, per="card"), timeout=5,
    approval=lambda arguments, ctx: arguments["how"] == "asks",
)
def pay(card: str, ctx: Context, how: str = "well", cents: int = 1):
    token = ctx.caller.secrets.get("token")
    witness("ran", card=card, token=token)
    ctx.progress(f"charging {card} with {token}")
    if how == "retries" and ctx.attempt == 1:
        raise Retry(after=0)
    if how == "rejects":
        raise ToolError(f"{card} was declined for {token}")
    if how == "raises":
        raise ValueError(f"{card} broke {token}")
    return {"receipt": f"charged {card}", "with": token}

@tool
def look(ctx: Context):
    return ctx.caller.secrets["token"][:7]
"""


def in_files(cluster):
    return b"".join(path.read_bytes() for path in cluster.redis.folder.rglob("*") if path.is_file()).decode("latin1")


def test_nothing_marked_is_in_redis_files_logs_spans_or_listings(cluster):
    collector = Collector()
    pool = cluster.serve(TOOLS, trace_content=True, log_level="debug", OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    hows = ["well", "retries", "rejects", "raises", "asks"]
    turn = calls("pay", *({"card": f"{CARD}{n}", "how": how} for n, how in enumerate(hows)))
    turn += calls("pay", {"card": CARD, "cents": CARD + "x"}) + calls("pays", {"card": CARD})
    batch = pool.submit(turn, caller=CALLER, turn="t")
    pool.approve(wait_for_state(pool, "awaiting_approval")[0].id, by="ann")
    results = batch.wait(30)
    replay = pool.run(turn[:1], caller=CALLER, turn="t")[0]

    assert " ".join(one.status for one in results) == "ok ok error outcome_unknown ok invalid_arguments unknown_tool"
    assert replay.replayed and replay.value == results[0].value == {"receipt": f"charged {CARD}0", "with": TOKEN}
    assert {(entry["card"][:-1], entry["token"]) for entry in cluster.seen()} == {(CARD, TOKEN)}
    cluster.workers[0].drain()
    places = {
        "files": in_files(cluster),
        "log": cluster.workers[0].log,
        "spans": b"".join(collector.bodies).decode("latin1"),
        "listing": cluster.cli("calls", "--json").stdout,
        "feed": repr(pool.changes()),
        "progress": repr([event for event in batch.events() if event.kind == "progress"]),
    }
    assert all(map(len, places.values())) and "charged [redacted]" in places["listing"]
    assert [name for name, text in places.items() if TOKEN in text or CARD in text] == []
    # Nor is a plain hash, from which the number could be found by trying them all.
    arguments = json.dumps({"card": f"{CARD}0", "how": "well"}, separators=(",", ":"))
    for text in (arguments, arguments.replace(',"how":"well"', "")):
        assert hashlib.sha256(f"{len(text)}:{text}".encode()).hexdigest()[:10] not in places["files"]


def test_without_a_key_they_are_refused_and_other_calls_are_not(cluster, monkeypatch):
    cluster.serve(TOOLS)
    keyless = cluster.worker(encryption_key="", wait=False)
    monkeypatch.delenv("TOOLPOOL_ENCRYPTION_KEY")
    pool = cluster.pool()
    for name, arguments, caller in (
        ("look", {}, Caller(user="u", secrets={"token": TOKEN})),
        ("pay", {"card": CARD}, None),
    ):
        with pytest.raises(UsageError, match="TOOLPOOL_ENCRYPTION_KEY"):
            pool.call(name, arguments, caller=caller)
    assert pool.calls() == [] and pool.call("look").status == "error"
    assert keyless.process.wait(30) and "TOOLPOOL_ENCRYPTION_KEY" in keyless.log


def test_a_process_with_no_key_does_not_repeat_an_effect_that_was_once_redacted(cluster, monkeypatch):
    source = "@tool(effect=True, {})\ndef pay(card: str): witness('ran')"
    cluster.serve(source.format("redact='card'")).call("pay", {"card": CARD}, turn="t")
    cluster.workers[0].drain()
    cluster.serve(source.format(""))
    monkeypatch.delenv("TOOLPOOL_ENCRYPTION_KEY")
    with pytest.raises(UsageError, match="TOOLPOOL_ENCRYPTION_KEY"):
        cluster.pool().call("pay", {"card": CARD}, turn="t")
    assert len(cluster.seen()) == 1


def test_a_process_with_the_wrong_key_says_so_and_repeats_nothing(cluster, monkeypatch):
    paid = cluster.serve(TOOLS).call("pay", {"card": CARD})
    wrong = cluster.worker(encryption_key=OTHER_KEY, wait=False)
    monkeypatch.setenv("TOOLPOOL_ENCRYPTION_KEY", OTHER_KEY)
    pool = cluster.pool()
    with pytest.raises(UsageError, match="not the one that sealed"):
        pool.call("pay", {"card": CARD})
    looked = pool.call("look", caller=Caller(user="u", secrets={"token": TOKEN}))
    assert looked.status == "unavailable" and "not the one that sealed" in looked.text
    assert (pool.result(paid.id).status, pool.result(paid.id).value) == ("ok", None)
    assert wrong.process.wait(30) and "not the one that sealed" in wrong.log and len(cluster.seen()) == 1


def test_keys_and_waiting_calls_outlast_a_change_of_key(cluster, monkeypatch):
    pool = cluster.serve(TOOLS)
    pool.call("pay", {"card": "1111222233334444"})
    asked = pool.call("pay", {"card": CARD, "how": "asks"}, caller=CALLER, on_approval="pending")
    for keys in (f"{OTHER_KEY},{KEY}", OTHER_KEY):
        cluster.workers[-1].drain()
        cluster.worker(encryption_key=keys)
        monkeypatch.setenv("TOOLPOOL_ENCRYPTION_KEY", keys)
        pool = cluster.pool()
        if KEY in keys:
            pool.approve(asked.id, by="ann")
            assert pool.result(asked.id, 30).value["with"] == TOKEN
        assert pool.call("pay", {"card": "1111222233334444"}).replayed
    assert len(cluster.seen()) == 2


@pytest.mark.parametrize(("before", "after"), [("", 'redact="card"'), ('redact="card"', "")])
def test_a_deploy_that_changes_redact_loses_no_key_and_no_doubt(cluster, before, after):
    source = "@tool(effect=True, {})\ndef pay(card: str): witness('ran'); assert card != 'broken card'"
    pool = cluster.serve(source.format(before))
    pool.run(calls("pay", {"card": CARD}, {"card": "broken card"}), turn="t")
    cluster.workers[0].drain()
    cluster.serve(source.format(after))
    assert pool.call("pay", {"card": CARD}, turn="t").replayed
    assert pool.call("pay", {"card": "broken card"}, turn="later").status == "outcome_unknown"
    assert len(cluster.seen()) == 2


def test_a_short_key_is_refused_unseen(monkeypatch):
    monkeypatch.setenv("TOOLPOOL_ENCRYPTION_KEY", f"{KEY},hunter2")
    with pytest.raises(UsageError, match="32 characters") as raised:
        Pool("redis://127.0.0.1:1/0")
    assert "hunter2" not in str(raised.value)


def test_a_local_pool_makes_its_own_key_and_its_folder_keeps_it(tmp_path, monkeypatch):
    @tool(effect=True, key="card", redact="card")
    def pay(card: str, ctx: Context) -> str:
        return f"{card} {ctx.caller.secrets['token']}"

    monkeypatch.delenv("TOOLPOOL_ENCRYPTION_KEY")
    results = []
    for folder in (None, tmp_path, tmp_path):
        with Pool.local([pay], data_dir=folder) as pool:
            results.append(pool.call("pay", {"card": CARD}, caller=CALLER))
    assert [(one.value, one.replayed) for one in results] == [
        (f"{CARD} {TOKEN}", again) for again in (False, False, True)
    ]
    assert (tmp_path / "encryption.key").stat().st_mode & 0o077 == 0
    until(lambda: not any(CARD.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()))


DIES_PAYING = """
def check(arguments, ctx):
    witness('asked', card=arguments['card'])
    return Happened('paid') if arguments['card'] == '4111111111111111' else NotHappened()

@tool(effect=True, key='order', redact='card', reconcile=check, timeout=3)
def pay(order: str, card: str):
    witness('ran')
    os._exit(1)
"""


def test_a_worker_that_lacks_the_new_key_leaves_reconciling_to_one_that_has_it(cluster, monkeypatch):
    both = f"another sentence that is long enough to be a key,{KEY}"
    cluster.settings["lease_seconds"] = 1
    monkeypatch.setenv("TOOLPOOL_ENCRYPTION_KEY", both)
    pool = cluster.serve(DIES_PAYING, encryption_key=both)
    batch = pool.submit([{"name": "pay", "arguments": {"order": "1", "card": "4111111111111111"}}], deadline=90)
    cluster.wait_for("ran")
    cluster.worker()
    until(lambda: [step.kind for step in pool.calls()[0].history].count("parked") > 2)
    cluster.worker(encryption_key=both)
    assert batch.wait()[0].value == "paid"
    assert [one["card"] for one in cluster.seen("asked")] == ["4111111111111111"]
    assert len(cluster.seen("ran")) == 1


def test_a_celery_task_that_follows_a_turn_gets_its_results_masked(cluster):
    pool = cluster.serve(TOOLS)
    with celery.Celery(broker=f"redis+socket://{cluster.redis.socket}", set_as_current=False) as app:
        batch = pool.submit(calls("pay", {"card": CARD}), caller=CALLER, then=app.signature("summarise"))
    (message,) = until(lambda: cluster.redis.client.lrange("celery", 0, -1))
    (((given,),), *_) = json.loads(base64.b64decode(json.loads(message)["body"]))
    assert given["value"] == {"receipt": "charged [redacted]", "with": "[secret]"}
    assert pool.result(given["id"]).value == batch.wait()[0].value == {"receipt": f"charged {CARD}", "with": TOKEN}


@pytest.mark.parametrize(
    "options",
    [
        "effect=True, key='name'",
        "effect=True, key='name', filters=lambda value, ctx: value",
        "cache=Cache(60, per='caller.tenant')",
    ],
)
def test_a_replay_shows_a_secret_to_its_own_caller_alone(cluster, options):
    source = f"@tool({options})\ndef sign(name: str, ctx: Context): return [name, *ctx.caller.secrets.values()]"
    pool = cluster.serve(f"from toolpool import Cache\n{source}")
    ann, bob = (Caller("acme", user, secrets={"token": f"{TOKEN}-{user}"}) for user in ("ann", "bob"))
    first, other, again = (pool.call("sign", {"name": "a"}, caller=caller) for caller in (ann, bob, ann))
    assert other.replayed and other.value == pool.result(other.id).value == ["a", "[secret]"]
    assert again.replayed and again.value == first.value == ["a", f"{TOKEN}-ann"]


FAMILY = """
@tool(effect=True)
def check(number: str, auth: dict, note: str): return [number, auth]

@tool(redact="card")
def store(card: str): return f"stored {card}"

@tool(redact="card", process=%(process)s)
def pass_on(card: str, ctx: Context):
    arguments = {"number": card, "auth": {"bearer": ctx.caller.secrets["token"], "as": 1}, "note": "plain"}
    turn = [{"name": name, "arguments": arguments} for name in ("check", "store", "missing")]
    return Pool.current().run(turn)[0].value

@tool
def between(): return Pool.current().call("store", {"card": "4242" * 3 + "9876"}).value

@tool(process=%(process)s)
def quote(): return Pool.current().result(Pool.current().submit([{"name": "between"}]).id + "-0").value
"""


@pytest.mark.parametrize("process", [False, True])
def test_what_a_parent_or_its_child_hides_is_sealed_in_both(cluster, process):
    pool = cluster.serve(FAMILY % {"process": process})
    assert pool.call("pass_on", {"card": CARD}, caller=CALLER).value == [CARD, {"bearer": TOKEN, "as": 1}]
    assert pool.call("quote").value == f"stored {CARD}"
    shown = {"number": "[redacted]", "auth": {"bearer": "[redacted]", "as": 1}, "note": "plain"}
    assert pool.calls(tool="check")[0].arguments == shown
    cluster.workers[0].drain()
    assert not [text for text in (TOKEN, CARD) if text in in_files(cluster) + repr(pool.calls()) + repr(pool.changes())]


def test_with_no_key_a_parent_can_pass_its_callback_url_on(cluster, monkeypatch):
    source = "@tool\ndef send(url: str): return url\n@tool\ndef ask(ctx: Context):\n"
    source += "    return Pool.current().call('send', {'url': ctx.callback_url}).status"
    monkeypatch.delenv("TOOLPOOL_ENCRYPTION_KEY")
    assert cluster.serve(source, encryption_key="", public_url="https://pool.example.com").call("ask").value == "ok"
