import asyncio
import json
import re
import signal
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager, closing

import httpx2
import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.cluster import TOOLPOOL, Cluster, until
from toolpool import UsageError
from toolpool.cli.mcp import listening_address
from toolpool.cli.mcp import mcp as command

TOOLS = "tests.frameworks.mcp_tools"
LISTED = {"whoami", "audit", "send", "work", "draw", "wire", "search_tools", "read_result"}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("mcp"))) as cluster:
        cluster.worker(module=TOOLS)
        yield cluster


def serve_http(cluster, *flags):
    server = cluster.launch([*TOOLPOOL, "mcp", "--http", "0", *flags])
    until(lambda: "Serving MCP" in server.log or server.process.poll() is not None, what="the MCP server")
    assert server.process.poll() is None, server.log
    return server, re.search(r"http://127\.0\.0\.1:\d+/mcp", server.log)[0]


@pytest.fixture(scope="module")
def url(served):
    return serve_http(served, "--auth", f"{TOOLS}:identify")[1]


@asynccontextmanager
async def over_http(url, token, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=30, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@pytest.fixture(scope="module", params=["stdio-auto", "stdio-legacy", "http-auto", "http-legacy"])
async def client(request, served, url):
    """Both transports, in the protocol with sessions ("legacy") and in the one without."""
    transport, mode = request.param.split("-")
    heard = []

    async def hear(message):
        heard.append(getattr(message, "method", None))

    if transport == "http":
        connection = over_http(url, "ann", mode=mode, message_handler=hear)
    else:
        arguments = [*TOOLPOOL[1:], "mcp", "--tenant", "acme", "--roles", "admin"]
        server = StdioServerParameters(command=TOOLPOOL[0], args=arguments, env=served.env(), cwd=served.folder)
        connection = Client(server, mode=mode, message_handler=hear)
    async with connection as client:
        client.heard = heard
        yield client


async def names(client):
    return {tool.name for tool in (await client.list_tools()).tools}


def status(result):
    return result.meta["toolpool/result"]["status"]


@pytest.mark.anyio
async def test_tools_are_listed_with_schemas_and_annotations(client):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert tools.keys() - {"recite_poem"} == LISTED
    assert tools["send"].input_schema["required"] == ["label"]
    assert tools["whoami"].annotations.read_only_hint and tools["send"].annotations.destructive_hint


@pytest.mark.anyio
async def test_results_are_structured_and_identity_never_comes_from_the_message(client):
    result = await client.call_tool("whoami", meta={"tenant": "globex", "toolpool/tenant": "globex"})
    assert not result.is_error and result.structured_content == {"tenant": "acme", "roles": ["admin"]}
    assert (await client.call_tool("draw")).content[1].mime_type == "image/png"


@pytest.mark.anyio
async def test_failures_are_results_that_a_model_can_read(client):
    wrong, unknown = await client.call_tool("send", {}), await client.call_tool("whoam")
    assert wrong.is_error and status(wrong) == "invalid_arguments" and "label" in wrong.content[0].text
    assert unknown.is_error and "Did you mean whoami" in unknown.content[0].text
    bad_turn = await client.call_tool("whoami", meta={"toolpool/turn": 7})
    assert bad_turn.is_error and "toolpool/turn" in bad_turn.content[0].text


@pytest.mark.anyio
async def test_a_turn_in_meta_makes_a_retry_replay(client, served):
    label = uuid.uuid4().hex
    results = [await client.call_tool("send", {"label": label}, meta={"toolpool/turn": turn}) for turn in "aab"]
    assert [result.meta["toolpool/result"]["replayed"] for result in results] == [False, True, False]
    assert len(served.seen(label)) == 2


@pytest.mark.anyio
async def test_progress_arrives_while_the_tool_runs_and_always_grows(client, served):
    label, heard = uuid.uuid4().hex, []

    async def on_progress(progress, total, message):
        heard.append((progress, total, message))
        if message == "still half":
            served.open_gate(label)

    result = await client.call_tool("work", {"label": label}, progress_callback=on_progress)
    assert result.content[0].text == "worked"
    assert heard[:2] == [(0, None, "starting"), (1, 2, "half")] and heard[2][0] > 1


@pytest.mark.anyio
async def test_cancelling_a_request_stops_its_tool(client, served):
    label = uuid.uuid4().hex

    def seen(what):
        return asyncio.to_thread(until, lambda: any(entry["label"] == label for entry in served.seen(what)))

    request = asyncio.create_task(client.call_tool("work", {"label": label}))
    await seen("start")
    request.cancel()
    await seen("end")
    (call,) = [call for call in served.pool().calls(tool="work") if call.arguments["label"] == label]
    assert call.result.status == "cancelled"


@pytest.mark.anyio
async def test_a_search_lists_a_deferred_tool_and_its_cut_result_can_be_read(client):
    if client.mode == "legacy":
        assert client.server_capabilities.tools.list_changed
        await client.call_tool("search_tools", {"query": "poem"})
        await asyncio.to_thread(until, lambda: "notifications/tools/list_changed" in client.heard)
    else:
        listed = await names(client)
        await client.call_tool("search_tools", {"query": "poem"})
        assert await names(client) == listed
    assert "recite_poem" in await names(client)
    id, offset = re.search(
        r'id="(.+)" and offset=(\d+)', (await client.call_tool("recite_poem")).content[0].text
    ).groups()
    assert (await client.call_tool("read_result", {"id": id, "offset": int(offset)})).content[0].text.endswith("fin")


@pytest.mark.anyio
async def test_each_http_caller_has_its_own_identity_and_list(url):
    async with over_http(url, "ann", mode="legacy") as ann, over_http(url, "bob", mode="legacy") as bob:
        await ann.call_tool("search_tools", {"query": "poem"})
        assert await names(bob) == LISTED - {"audit"}
        assert status(await bob.call_tool("audit")) == "denied"
        assert (await bob.call_tool("whoami")).structured_content == {"tenant": "globex", "roles": []}


async def wiring(client, pool):
    """A request that waits for a person, its label, and its call's id."""
    label = uuid.uuid4().hex
    request = asyncio.create_task(client.call_tool("wire", {"label": label}))

    def found():
        return [call.id for call in pool.calls(state="awaiting_approval") if call.arguments["label"] == label]

    return request, label, (await asyncio.to_thread(until, found))[0]


@pytest.mark.anyio
async def test_an_approval_in_time_is_awaited_and_cancelling_the_request_withdraws_it(url, served):
    pool = served.pool()
    async with over_http(url, "ann") as client:
        request, label, id = await wiring(client, pool)
        served.open_gate(label)
        pool.approve(id, by="maria")
        assert (await request).content[0].text == "wired"
        request, _, id = await wiring(client, pool)
        request.cancel()
        assert (await asyncio.to_thread(pool.result, id, 30)).status == "cancelled"


@pytest.mark.anyio
async def test_a_slow_approval_is_answered_pending_before_a_client_gives_up_and_goes_on(served):
    assert next(option.default for option in command.params if option.name == "approval_wait") < 60
    pool = served.pool()
    async with Client(serve_http(served, "--approval-wait", "2")[1]) as client:
        unanswered, label, id = await wiring(client, pool)
        unfinished, other_label, other_id = await wiring(client, pool)
        pool.approve(other_id, by="maria")
        for result, words in ((await unanswered, "waiting for a person"), (await unfinished, "has been approved")):
            assert status(result) == "pending" and not result.is_error and words in result.content[0].text
        pool.approve(id, by="maria")
        for each_label, each_id in ((label, id), (other_label, other_id)):
            served.open_gate(each_label)
            await asyncio.to_thread(pool.result, each_id, 30)
            assert (await client.call_tool("read_result", {"id": each_id})).content[0].text == "wired"


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer nobody"}, {"Authorization": "Bearer revoked"}])
def test_a_request_that_auth_does_not_accept_gets_401(url, headers):
    assert httpx2.post(url, json={}, headers=headers, trust_env=False).status_code == 401


@pytest.mark.anyio
async def test_http_without_auth_serves_loopback_only_and_stops_on_sigterm(cluster):
    server, url = serve_http(cluster, "--tools", TOOLS, "--tenant", "acme", "--no-defer")
    async with Client(url) as client:
        assert await names(client) == LISTED - {"audit"} | {"recite_poem"}
        assert (await client.call_tool("whoami")).structured_content["tenant"] == "acme"
    for headers, refusal in [({"Origin": "http://page.invalid"}, 403), ({"Host": "page.invalid"}, 421)]:
        assert httpx2.post(url, json={}, headers=headers, trust_env=False).status_code == refusal
    assert server.drain() == 0
    assert [path.name for path in cluster.folder.iterdir() if path.is_dir()] == [".toolpool"]


def converse_raw(cluster, stop=None):
    """Calls `whoami` and `send` over bare pipes, and returns every line of stdout."""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    send = {"name": "send", "arguments": {"label": "raw"}, "_meta": {"toolpool/turn": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "whoami"}},
        {"id": 3, "method": "tools/call", "params": send},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    arguments = [*TOOLPOOL, "mcp", "--tools", TOOLS]
    with subprocess.Popen(arguments, cwd=cluster.folder, env=cluster.env(log_level="debug"), **pipes) as process:
        lines = []
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
            lines += [process.stdout.readline()] if "id" in message else []
        process.send_signal(stop) if stop else process.stdin.close()
        assert process.wait(30) == 0
        return lines + process.stdout.readlines()


def test_stdout_holds_only_protocol_and_keys_outlive_the_server(cluster):
    for stop in (signal.SIGTERM, None):
        lines = converse_raw(cluster, stop=stop)
        assert [json.loads(line)["id"] for line in lines] == [1, 2, 3]
    assert '"replayed":true' in lines[-1]
    assert len(cluster.seen("raw")) == 1


@pytest.mark.parametrize("address", ["0.0.0.0:80", "[::]:80", "192.0.2.1:80", "host.invalid:80", "0:80"])
def test_an_address_that_is_not_loopback_needs_auth(address):
    with pytest.raises(UsageError, match="--auth"):
        listening_address(address, authenticated=False)
    assert listening_address(address, authenticated=True)[1] == 80


@pytest.mark.parametrize("address", ["80", ":80", "localhost:80", "127.0.0.1:80", "[::1]:80"])
def test_the_address_is_loopback_unless_told_otherwise(address):
    assert listening_address(address, authenticated=False) in [("127.0.0.1", 80), ("::1", 80)]


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        # No tools are named, so even without its check this would stop before it binds.
        ("--http 192.0.2.1:80", "Add --auth"),
        ("--http eighty", "HOST:PORT"),
        ("--auth a:b", "Add --http"),
        ("--auth a:b --http 0 --roles admin", "Leave out"),
        ("", "Say where the tools are"),
    ],
)
def test_a_wrong_flag_names_its_cure(flags, cure):
    error = CliRunner().invoke(command, flags.split(), env={"TOOLPOOL_URL": None}).exception
    assert isinstance(error, UsageError) and cure in str(error)


def test_without_the_extra_the_error_names_the_install_command():
    script = "import sys; sys.modules['mcp'] = None; from toolpool.cli import main; main()"
    refused = subprocess.run([sys.executable, "-c", script, "mcp"], capture_output=True, text=True)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert 'pip install ".[mcp]"' in refused.stderr
