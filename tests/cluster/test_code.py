"""Programs from a model, on a real worker and in the real sandbox."""

import json
import re
import subprocess
import sys
import time

import pytest

from tests.support.cluster import until, wait_for_state
from toolpool import Caller, UsageError, converse
from toolpool.sources import code

SETTINGS = {"lease_seconds": 2}
TOOLS = """
    from dataclasses import dataclass
    from typing import Literal
    from toolpool.sources import code

    @dataclass
    class Order:
        id: int
        late: bool

    @tool
    async def get_order(id: int, detail: Literal["short", "long"] = "short") -> Order:
        '''Look up an order.

        Args:
            id: Its number.
        '''
        witness("read", id=id)
        return Order(id, id % 3 == 0)

    @tool
    async def get_gate() -> str:
        witness("at gate")
        await agate()
        return "open"

    @tool
    def get_login(ctx: Context) -> dict[str, str]:
        witness("login", token=ctx.caller.secrets["token"])
        return {"header": f"Bearer {ctx.caller.secrets['token']}", "user": "ann"}

    @tool
    def get_stock() -> int:
        if not is_open():
            raise ToolError("The warehouse is shut.")
        return 3

    @tool
    def get_table(ctx: Context) -> str:
        return f"{ctx.caller.secrets['token']},1\\n" * 20_000

    @tool
    def get_help(id: int) -> str:
        return Pool.current().call("refund", {"id": id, "card": "9999 8888 7777"}).text

    @tool(roles="boss")
    def get_salaries() -> int:
        return 7

    @tool(defer=True)
    def get_parcel(barcode: str) -> str:
        '''Track a parcel.'''
        return barcode

    @tool(name="get-mail", parameters={"type": "object", "properties": {"from": {"type": "string"}}})
    def get_mail(arguments: dict):
        return arguments

    @tool(effect=True, redact="card")
    def refund(id: int, note: str = "", card: str = "") -> str:
        if id < 0:
            raise ToolError("No such order.")
        witness("refund", id=id, note=note)
        return f"refunded {id} {card}".strip()

    @tool(effect=True)
    def charge(id: int) -> str:
        witness("charge")
        raise ConnectionError

    @tool(effect=True, approval=True)
    def wire(id: int) -> str:
        witness("wire", id=id)
        return f"wired {id}"

    @tool(effect=True)
    def wipe() -> None:
        witness("wipe")

    run_code = code(tools=["get*", "refund", "charge", "wire", "run_*"], max_calls=300, max_seconds=1)
"""
ANN = Caller("acme", "ann")


def run(pool, program, caller=ANN, **options):
    return pool.call("run_code", {"code": program}, caller=caller, **options)


def submit(pool, program, **options):
    return pool.submit([{"name": "run_code", "arguments": {"code": program}}], caller=ANN, **options)


def ids(cluster, what):
    return sorted(entry["id"] for entry in cluster.seen(what))


def test_a_program_in_a_fence_calls_tools_and_gives_its_value_its_prints_and_its_effects(served, pool):
    result = run(
        pool,
        "```python\r\nimport asyncio\r\n"
        "orders = await asyncio.gather(*[get_order(id=n) for n in range(200)])\n"
        "late = [order['id'] for order in orders if order['late']]\n"
        "await asyncio.gather(*[refund(id=n) for n in late])\n"
        "print('looked at', len(orders))\n"
        "{'late': len(late), 'mail': await get_mail(from_='bob')}\n```",
    )
    assert result.value == {"late": 67, "mail": {"from": "bob"}}, result.text
    assert ids(served, "refund") == list(range(0, 200, 3))
    assert all(words in result.text for words in ("67 happened", "looked at 200", 'refund {"id":198}', '"late":67'))
    assert len({call.batch_id for call in pool.calls(parent=result.id, limit=1000)}) == 3


def test_the_description_has_the_signatures_that_this_caller_may_use(pool):
    def described(caller):
        found = pool.definitions("plain", caller=caller, only=["run_code"])
        assert [one["name"] for one in found] == ["run_code", "search_tools"]
        return found[0]["description"]

    text = described(ANN)
    assert "async def get_order(*, id: int, detail: Literal['short', 'long'] = 'short') -> get_order_result" in text
    assert "{'id': int, 'late': bool}" in text and "id: Its number." in text and "from_: str" in text
    assert not any(words in text for words in ("get_salaries", "wipe", "def run_code", "def get_parcel"))
    assert "def get_salaries() -> int" in described(Caller(roles="boss"))
    (found,) = pool.call("search_tools", {"query": "parcel"}, caller=ANN).value
    assert found["signature"].startswith("async def get_parcel(*, barcode: str) -> str")
    assert run(pool, "await get_parcel(barcode='b')").value == "b"


def test_a_loops_variable_may_have_a_builtins_name_and_arguments_are_data(served, pool):
    assert run(pool, "[(await get_order(id=id))['id'] for id in (4, 5)]").value == [4, 5]
    program = "import datetime, typing\nvalue: typing.Any = [{}][0]\nawait get_mail(from_=typing.cast(str, value))"
    assert run(pool, program.format("datetime.date(2026, 1, 2)")).value == {"from": "2026-01-02"}
    assert "takes JSON data" in run(pool, program.format("len")).text


def test_every_module_that_the_description_names_can_be_imported(pool):
    (described, _) = pool.definitions("plain", only=["run_code"])
    modules = re.search(r"You can import (.*?)\.", described["description"])[1]
    assert run(pool, f"import {modules}\n1").value == 1


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("await get_order(id='7')", "async def get_order(*, id: int"),
        ("await get_ordr(id=7)", "Did you mean get_order"),
        ("(await get_order(id=7))['lat']", "'late': bool"),
        ("refund(id=7)", "await"),
        ("import requests", "There are only asyncio"),
        ("json.dumps(1)", "import json"),
        ("def (", "Correct it"),
        ("await wipe()", "not defined"),
        ("await get_salaries()", "not defined"),
        ("await run_code(code='1')", "not defined"),
    ],
)
def test_a_mistake_is_named_with_its_line_before_any_call(served, pool, line, cure):
    result = run(pool, f"await refund(id=1)\n{line}")
    assert result.status == "error" and f"Line 2: {line}" in result.text and cure in result.text
    assert served.seen() == []


@pytest.mark.parametrize(
    ("program", "said"),
    [
        ("while True: pass", "TimeoutError"),
        ("'x' * 10**10", "MemoryError"),
        ("def f(n): return f(n + 1)\nf(0)", "RecursionError"),
        ("import asyncio\nawait asyncio.gather(*[get_order(id=n) for n in range(10_000)])", "at most 300 calls"),
        ("while True: print('x' * 10_000)", "print less"),
        ("[[['x' * 1000] * 1000] * 1000] * 1000", "Return a summary"),
        ("await refund(id=1, note='x' * 5_000_000)", "Send less"),
        ("import os\nos.environ['TOOLPOOL_ENCRYPTION_KEY']", "not supported"),
        ("open('tools.py').read()", "PermissionError"),
        ("await __function('wipe')()  # type: ignore", "only the listed functions"),
        ("#" * 100_001, "shorter"),
        ("```\n```", "empty"),
    ],
    ids=lambda text: text[:20],
)
def test_a_program_past_a_limit_costs_only_its_own_call(served, pool, program, said):
    result = run(pool, program)
    assert result.status == "error" and said in result.text and len(result.text) < 16_300
    assert served.seen() == []
    assert run(pool, "1 + 1").value == 2


def test_a_tool_gets_the_callers_secret_and_the_program_does_not(served, pool):
    caller = Caller("acme", "ann", secrets={"token": "sk-live-51Hq8ZtKx0"})
    result = run(pool, "[text[::-1] for text in (await get_login()).values()]", caller)
    assert [text[::-1] for text in result.value] == ["Bearer [secret]", "ann"]
    assert served.seen("login")[0]["token"] == caller.secrets["token"]


def test_what_a_program_prints_comes_back_within_max_result(pool):
    result = run(pool, "await refund(id=1)\nprint('x' * 50_000)\n42")
    assert result.value == 42 and len(result.text) < 16_300
    assert all(words in result.text for words in ("Value: 42", 'refund {"id":1}', "xxxx", "read_result"))


def test_calls_one_after_another_meet_the_limit_and_cannot_catch_it(served, pool):
    program = (
        "import asyncio\nwhile True:\n try: await asyncio.gather(*[get_order(id=n) for n in range(100)])\n except: pass"
    )
    assert "at most 300 calls" in run(pool, program).text
    assert len(served.seen("read")) == 300


@pytest.mark.sharded
def test_a_corrected_program_replays_the_effects_that_happened(served, pool):
    program = (
        "import random, time\nfor n in (1, 2, {}):\n"
        "    await refund(id=n, note=str([random.random(), time.time()]), card='4242 4243')"
    )
    first = run(pool, program.format(-3), turn="fix")
    assert first.status == "error" and "Line 3" in first.text and "RuntimeError: error: refund: No such" in first.text
    assert "2 happened, 1 failed" in first.text and '"card":"[redacted]"' in first.text
    second = run(pool, program.format(3), turn="fix")
    assert second.status == "ok" and second.text.count("earlier, and not again") == 2
    assert ids(served, "refund") == [1, 2, 3]
    for server in getattr(served.redis, "servers", [served.redis]):
        assert not any(b"4242 4243" in file.read_bytes() for file in server.folder.rglob("*.aof"))


def test_in_a_conversation_a_correction_replays_and_the_next_message_begins_anew(served, pool):
    programs = iter(["await refund(id=1)\n[][0]", "await refund(id=1)\nawait refund(id=2)", None, "await refund(id=2)"])

    def ask(messages, tools):
        if (program := next(programs, None)) is None:
            return {"role": "assistant", "content": "Done."}
        function = {"name": "run_code", "arguments": json.dumps({"code": program})}
        return {"role": "assistant", "tool_calls": [{"id": "call_0", "type": "function", "function": function}]}

    messages = []
    for _ in range(2):
        messages.append({"role": "user", "content": "Refund."})
        converse(pool, ask, messages, format="openai", conversation="fixes", caller=ANN)
    assert ids(served, "refund") == [1, 2, 2]


def test_a_resumed_conversation_keeps_a_tool_that_was_found_with_its_signature(pool):
    function = {"name": "search_tools", "arguments": '{"query": "track parcel"}'}
    said = {"role": "assistant", "tool_calls": [{"id": "call_0", "type": "function", "function": function}]}
    messages, offered = [{"role": "user", "content": "Where?"}, said, *pool.run(said, caller=ANN).messages], []

    def ask(messages, tools):
        offered.extend(one["function"]["name"] for one in tools)
        return {"role": "assistant", "content": "There."}

    converse(pool, ask, messages, format="openai", caller=ANN)
    assert "signature" in messages[2]["content"] and "get_parcel" in offered


@pytest.mark.parametrize("ending", ["said", "[][0]", "said + 1"])
def test_the_model_reads_all_of_its_report_and_redis_holds_no_redacted_value(served, pool, ending):
    result = run(pool, f"said = await refund(id=1, note='ORDER-2026-00017', card='5555 4444 3333'); {ending}")
    assert "ORDER-2026-00017" in result.text
    assert result.value == ("refunded 1 5555 4444 3333" if ending == "said" else None)
    for server in getattr(served.redis, "servers", [served.redis]):
        assert not any(b"5555 4444 3333" in file.read_bytes() for file in server.folder.rglob("*.aof"))


def test_a_long_result_loses_its_secrets_and_nothing_else(pool):
    caller = Caller("acme", "ann", secrets={"token": "a-marked-token"})
    assert run(pool, "(await get_table()).count('[secret],1')", caller).value == 20_000


@pytest.mark.parametrize("ending", ["1", "[][0]"])
def test_a_program_is_told_of_effects_that_a_read_has_made(served, pool, ending):
    assert "effects of their own" in run(pool, f"await get_help(id=1)\n{ending}").text
    assert "effects of their own" not in run(pool, f"await get_order(id=1)\nawait refund(id=2)\n{ending}").text


def test_a_program_that_is_sent_again_while_it_waits_lists_the_first_ones_effects(served, pool):
    first, again = (run(pool, "await refund(id=1)\nawait wire(id=1)", turn="w", on_approval="pending") for _ in "12")
    assert all("1 happened, 1 waiting" in one.text for one in (first, again))
    pool.cancel(first.id, by="boss")


def test_an_operators_retry_makes_the_calls_of_a_failed_program_anew(served, pool):
    failed = run(pool, "await get_stock()")
    pool.retry(failed.id, by="ops")
    assert all("warehouse is shut" in one.text for one in (failed, pool.result(failed.id, 30)))
    served.open_gate()
    pool.retry(failed.id, by="ops")
    assert pool.result(failed.id, 30).value == 3


def test_an_unknown_outcome_is_listed_and_trying_again_makes_no_second_effect(served, pool):
    result = run(
        pool,
        "seen = []\nfor _ in range(3):\n    try:\n        await charge(id=1)\n"
        "    except RuntimeError as error:\n        seen.append(str(error).split(':')[0])\nseen",
    )
    assert result.value == ["outcome_unknown"] * 3 and 'Unknown:\n- charge {"id":1}' in result.text
    assert len(served.seen("charge")) == 1


def test_a_program_that_waits_for_a_person_is_pending_with_its_effects_and_goes_on(served, pool):
    program = "import asyncio\nawait refund(id=1)\nawait asyncio.gather(wire(id=1), wire(id=2))"
    result = run(pool, program, on_approval="pending")
    assert result.status == "pending" and "1 happened, 2 waiting" in result.text
    first, second = wait_for_state(pool, "awaiting_approval", 2, parent=result.id)
    pool.approve(first.id, by="boss")
    pool.deny(second.id, by="boss", reason="Too much.")
    ended = pool.result(result.id, 30)
    assert "denied: wire" in ended.text and "2 happened, 1 failed" in ended.text
    assert (ids(served, "refund"), ids(served, "wire")) == ([1], [1])


def test_a_slow_tool_does_not_make_a_program_pending(served, pool):
    batch = submit(pool, "await get_gate()", on_approval="pending")
    served.wait_for("at gate")
    time.sleep(1)  # Several looks at the step.
    served.open_gate()
    assert batch.wait(30)[0].value == "open"


def test_a_program_waits_while_redis_is_too_full_to_take_its_calls(served, pool):
    batch = submit(pool, "await get_gate()\n(await get_order(id=1))['id']")
    served.wait_for("at gate")
    served.redis.client.config_set("maxmemory", served.redis.client.info("memory")["used_memory"] // 2)
    served.open_gate()
    try:
        until(lambda: "turn_refused" in served.workers[0].log)
    finally:
        served.redis.client.config_set("maxmemory", 0)
    assert batch.wait(30)[0].value == 1


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_a_program_that_is_cut_short_lists_what_it_has_done(served, pool, ending):
    batch = submit(
        pool, f"await refund(id=1)\nawait get_gate()  # {ending}", deadline=4 if ending == "deadline" else 60
    )
    served.wait_for("at gate")
    if ending == "cancel":
        batch.cancel()
    (result,) = batch.wait(30)
    assert result.status == "outcome_unknown" and 'Happened:\n- refund {"id":1}' in result.text
    streamed = next(event.result for event in batch.events() if event.result)
    assert all('refund {"id":1}' in one.text for one in (streamed, pool.result(result.id)))


def test_a_program_outlives_a_killed_worker_and_the_replacement_of_all_while_it_waits(cluster):
    pool = cluster.serve(TOOLS, **SETTINGS)
    batch = submit(
        pool,
        "import random, time\nnote = f'{random.random()} {time.time()}'\nprint('began')\n"
        "await refund(id=1, note=note)\nawait get_gate()\n[note, await wire(id=1), await refund(id=2, note=note)]",
    )
    cluster.wait_for("at gate")
    cluster.workers[0].kill()
    cluster.open_gate()
    second = cluster.worker(**SETTINGS)
    wait_for_state(pool, "waiting")
    second.kill()
    pool.approve(wait_for_state(pool, "awaiting_approval")[0].id, by="boss")
    cluster.worker(**SETTINGS)
    (result,) = batch.wait(60)
    assert result.value[1:] == ["wired 1", "refunded 2"] and result.text.count("began") == 1
    assert [(one["id"], one["note"]) for one in cluster.seen("refund")] == [(1, result.value[0]), (2, result.value[0])]
    assert abs(float(result.value[0].split()[1]) - time.time()) < 120


@pytest.mark.parametrize("options", [{"tools": []}, {"tools": [print]}, {"max_calls": 0}, {"effect": False}])
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        code(**{"tools": "*"} | options)


def test_the_sandbox_is_imported_only_by_code_which_names_its_extra():
    source = (
        "import sys; sys.modules['pydantic_monty'] = None\nimport toolpool.cli, toolpool.sources\n"
        "try: toolpool.sources.code(tools='*')\nexcept ImportError as error: print(error)"
    )
    assert 'pip install ".[code]"' in subprocess.check_output([sys.executable, "-P", "-c", source], text=True)
