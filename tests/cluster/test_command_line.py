"""`toolpool run`, `tools`, `lint`, `calls`, `show` and `demo`."""

import json
import os
import pty
import re
import signal
import subprocess
from collections import Counter
from contextlib import suppress

import pytest

import toolpool
from tests.support.cluster import TOOLPOOL, calls, wait_for_state

TOOLS = '''
print("noise on import")

@tool
async def get_weather(city: str, delay: float = 0) -> str:
    """Get the current weather. Use when asked about conditions right now.

    Args:
        city: City name, for example Hangzhou.
        delay: Seconds to take.
    """
    print("noise from a tool")
    await asyncio.sleep(delay)
    return f"{city}: 21°C"

@tool(effect=True)
async def send_invoice(number: int) -> int:
    """Send an invoice to its customer. Use when an order has shipped.

    Args:
        number: The invoice's number.
    """
    await asyncio.sleep(0.002)
    witness("sent", number=number)
    return 1 // (number + 1)
'''


def write_lines(cluster, name, turns):
    (cluster.folder / name).write_text("".join(json.dumps(turn) + "\n" for turn in turns))


def test_an_openai_message_is_answered_with_three_tool_messages(cluster):
    cluster.write(TOOLS, "my_tools")
    cities = ["北京", "上海", "广州"]
    functions = [{"name": "get_weather", "arguments": json.dumps({"city": city})} for city in cities]
    tool_calls = [{"id": f"call_{n}", "type": "function", "function": one} for n, one in enumerate(functions)]
    message = json.dumps({"role": "assistant", "tool_calls": tool_calls}, indent=2)
    (cluster.folder / "turn.json").write_text(message, encoding="utf-16")
    done = cluster.cli("run", "turn.json", "--tools", "my_tools", url="")
    expected = [
        {"role": "tool", "tool_call_id": f"call_{n}", "content": f"{city}: 21°C"} for n, city in enumerate(cities)
    ]
    assert (done.returncode, json.loads(done.stdout)) == (0, expected) and "北京" in done.stdout


def test_turns_print_in_input_order_and_a_broken_line_costs_no_other(served, pool):
    slow, quick = (json.dumps(calls("get_weather", {"city": c, "delay": d})) for c, d in (("slow", 0.3), ("quick", 0)))
    done = served.cli("run", "-", "--results", input=f'{slow}\n\n{{"oops\n{{"not": "a turn"}}\n{quick}\n')
    assert [json.loads(line)[0]["value"] for line in done.stdout.splitlines()] == ["slow: 21°C", "quick: 21°C"]
    assert done.returncode == 2 and "line 3:" in done.stderr and "line 4:" in done.stderr


def test_the_exit_status_tells_failed_calls_from_unusable_input(served, pool):
    assert served.cli("run", "-", input='[{"name": "nope"}]').returncode == 1
    for arguments, settings, cause in [
        (["run", "missing.json"], {}, "missing.json"),
        (["run", "-"], {}, "empty"),
        (["run", "-"], {"url": ""}, "--tools"),
        (["run", "-", "--tools", "missing"], {}, "no module"),
        (["status"], {"url": "unix:///nonexistent/redis.sock", "outage_seconds": 0.1}, "Cannot reach Redis"),
        (["status"], {"lease_seconds": "soon"}, "TOOLPOOL_LEASE_SECONDS"),
    ]:
        failed = served.cli(*arguments, input="", **settings)
        assert (failed.returncode, failed.stdout) == (2, "")
        assert cause in failed.stderr and "Traceback" not in failed.stderr


@pytest.mark.parametrize("where", ["local", "cluster"])
def test_a_job_that_is_killed_halfway_and_run_again_sends_each_invoice_once(cluster, where):
    cluster.write(TOOLS)
    if where == "cluster":
        cluster.worker()
    write_lines(cluster, "invoices.jsonl", (calls("send_invoice", {"number": n}) for n in range(5000)))
    arguments = ["run", "invoices.jsonl", "--turn", "march", *(["--tools", "tools"] if where == "local" else [])]
    first = cluster.launch([*TOOLPOOL, *arguments])
    cluster.wait_for("sent", 2500)
    first.kill()
    assert len(cluster.seen("sent")) < 5000
    again = cluster.cli(*arguments)
    assert (again.returncode, len(again.stdout.splitlines())) == (0, 5000)
    assert Counter(entry["number"] for entry in cluster.seen("sent")) == Counter(range(5000))


def test_equal_lines_are_separate_turns_and_editing_the_file_repeats_none(served, pool):
    for numbers in ([1, 1, 2], [3, 2, 1, 1]):
        write_lines(served, "job.jsonl", (calls("send_invoice", {"number": n}) for n in numbers))
        assert served.cli("run", "job.jsonl", "--turn", "edited").returncode == 0
    assert sorted(entry["number"] for entry in served.seen("sent")) == [1, 1, 2, 3]


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_says_how_to_resume(served, pool):
    ours, theirs = pty.openpty()
    command = [*TOOLPOOL, "run", "-", "--turn", "april"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": theirs}
    with subprocess.Popen(command, env=served.env(TERM="xterm"), text=True, **pipes) as job:
        os.close(theirs)
        print(json.dumps(calls("send_invoice", {"number": 7})), file=job.stdin, flush=True)
        assert json.loads(job.stdout.readline())[0]["status"] == "ok"
        screen = b""
        while b"1 turns" not in screen:
            screen += os.read(ours, 4096)
        job.send_signal(signal.SIGINT)
        with suppress(OSError):
            while more := os.read(ours, 4096):
                screen += more
        assert job.wait(20) == 130
    os.close(ours)
    assert b"toolpool run - --turn april" in screen


def test_a_local_jobs_unknown_outcome_is_resolved_through_its_data_folder(cluster):
    cluster.write(TOOLS)
    arguments, turn = (
        ["run", "-", "--tools", "tools.py", "--turn", "t"],
        json.dumps(calls("send_invoice", {"number": -1})),
    )
    assert "outcome_unknown" in cluster.cli(*arguments, input=turn).stdout
    (unknown,) = json.loads(cluster.cli("calls", "--state", "unknown", "--json", "--data-dir", ".toolpool").stdout)
    assert (
        cluster.cli("resolve", unknown["id"], "--happened", "--value", "3", "--data-dir", ".toolpool").returncode == 0
    )
    assert cluster.cli(*arguments, input=turn).returncode == 0 and len(cluster.seen("sent")) == 1


def test_users_text_stays_text_on_a_terminal(served, pool):
    text = "[red]\x1b[2J:smile:\n"
    result = pool.call("get_weather", {"city": text}, caller=toolpool.Caller(tenant=text), turn=text)
    listing, shown = served.cli("calls", "--tenant", text).stdout, served.cli("show", result.id).stdout
    assert all("\x1b" not in output and "[red]\\x1b[2J:smile:\\n" in output for output in (listing, shown))
    assert "attempt 1" in shown and "█" in shown
    assert not any("[red]" in key for key in served.redis.client.scan_iter())


def test_tools_prints_definitions_which_lint_judges_and_compares(served, pool):
    printed = served.cli("tools", "tools", "--format", "anthropic").stdout
    assert json.loads(printed) == pool.definitions("anthropic")
    assert served.cli("lint", "tools").returncode == 0
    (served.folder / "old.json").write_text(printed.replace('"city"', '"town"'))
    broken = served.cli("lint", "tools", "--against", "old.json")
    assert broken.returncode == 1 and "town" in broken.stdout and "Fix:" in broken.stdout
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    vague = json.dumps([{"name": "weather", "description": "Get weather info.", "input_schema": schema}])
    assert len(json.loads(served.cli("lint", "-", "--json", input=vague).stdout)) >= 4


def test_version_and_demo(cluster):
    assert cluster.cli("--version").stdout == f"toolpool {toolpool.__version__}\n"
    demo = cluster.cli("demo")
    assert demo.returncode == 0, demo.stderr
    assert len({line.split()[1] for line in demo.stdout.splitlines() if line.startswith("get_weather")}) == 2
    assert all(words in demo.stdout for words in ("query_orders(6)", "kill -9", "replayed=True", "on the card: 1"))
    assert all(words in demo.stdout for words in ("paused, with 1 error", "done, with 200 ok", "statement: 200"))
    assert "approves email_customers" in demo.stdout
    assert all(words in demo.stdout for words in ("told pending", "at 14:05", "charge_card, collect_parcel"))
    assert re.search(r"(?s)Value: (\d+) late orders.*New refunds on the statement: \1\n", demo.stdout)


def test_ctrl_c_cancels_the_calls_that_have_not_started_and_lets_the_others_finish(cluster):
    pool = cluster.serve("@tool(effect=True, concurrency=1)\ndef send(n: int):\n    witness('sent')\n    gate()\n")
    write_lines(cluster, "job.jsonl", (calls("send", {"n": n}) for n in range(100)))
    job = cluster.launch([*TOOLPOOL, "run", "job.jsonl", "--turn", "t"])
    wait_for_state(pool, "parked", 31)
    job.process.send_signal(signal.SIGINT)
    wait_for_state(pool, "done", 31)
    cluster.open_gate()
    assert job.process.wait(20) == 130
    assert Counter(call.result.status for call in wait_for_state(pool, "done", 32)) == {"ok": 1, "cancelled": 31}
    assert len(cluster.seen("sent")) == 1
