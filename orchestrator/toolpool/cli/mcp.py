"""`toolpool mcp`. The SDK is an optional extra, so it is imported only when the command runs."""

import ipaddress
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

from toolpool.cli.common import comma_separated, quiet_settings, require_one_source, url_option
from toolpool.local.cluster import LocalCluster
from toolpool.pool import AsyncPool
from toolpool_shared.connection.address import parse_listen_address
from toolpool_shared.errors import UsageError
from toolpool_shared.model.context import Caller
from toolpool_shared.telemetry.export import flush_telemetry, start_trace_export
from toolpool_shared.tools.loading import import_function
from toolpool_workers.process.serve import Assignment, exit_now


@click.command()
@click.option("--tools", metavar="MODULE", help="Serve this module's tools here, in place of using a cluster.")
@click.option("--data-dir", metavar="DIR", help="With --tools: where keys are kept.  [default: .toolpool, beside them]")
@click.option("--tenant", help="The caller's tenant.")
@click.option("--user", help="The caller's user.")
@click.option("--roles", metavar="A,B", multiple=True, callback=comma_separated, help="The caller's roles.")
@click.option("--http", metavar="[HOST:]PORT", help="Serve streamable HTTP at /mcp, not stdio. HOST is 127.0.0.1.")
@click.option("--auth", metavar="MODULE:FN", help="With --http: FN(headers) gives each request's Caller.")
@click.option(
    "--deadline", type=click.FloatRange(0, min_open=True), default=300, show_default=True, help="Seconds a call."
)
@click.option("--priority", type=click.Choice(["high", "normal", "low"]), default="normal", show_default=True)
@click.option("--on-approval", type=click.Choice(["wait", "pending"]), default="wait", show_default=True)
@click.option(
    "--approval-wait",
    type=click.FloatRange(0, min_open=True),
    default=50,
    show_default=True,
    help="Seconds until a call that waits for a person is answered `pending`. Many clients give up after 60.",
)
@click.option("--no-defer", is_flag=True, help="List deferred tools too, for a client that lists tools only once.")
@url_option
def mcp(
    tools: str | None, data_dir: str | None, url: str | None, http: str | None, auth: str | None, **options: Any
) -> None:
    """Serve the pool over the Model Context Protocol."""
    try:
        from toolpool.mcp import transports
        from toolpool.mcp.server import PoolServer
    except ImportError as error:
        raise UsageError(
            f'`toolpool mcp` needs the mcp extra ({error}). In your clone of toolpool, run: pip install ".[mcp]"'
        ) from None
    caller = Caller(options.pop("tenant"), options.pop("user"), options.pop("roles"))
    if auth and http is None:
        raise UsageError("--auth reads HTTP headers. Add --http, or name the caller with --tenant, --user and --roles.")
    if auth and caller != Caller():
        raise UsageError("--auth decides who is calling. Leave out --tenant, --user and --roles.")
    address = None if http is None else listening_address(http, authenticated=bool(auth))
    require_one_source(tools, data_dir, url)
    with redirect_stdout(sys.stderr):
        identify = import_function(auth) if auth else None
    with ExitStack() as stack:
        listener = stack.enter_context(listen(*address)) if address else None
        # A client starts its servers in whichever folder it likes.
        folder = data_dir or str(Path(tools or "").parent / ".toolpool")
        pool = stack.enter_context(open_pool(tools, folder, url))
        server = PoolServer(pool, None if identify else caller, **options)
        if listener:
            transports.serve_http(server, listener, identify)
        else:
            transports.serve_stdio(server)
    # After a signal, a thread is still blocked on stdin.
    flush_telemetry()
    exit_now(0)


def listening_address(text: str, *, authenticated: bool) -> tuple[str, int]:
    host, port = parse_listen_address(text)
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = False  # A name may resolve to anything.
    if not (loopback or authenticated):
        raise UsageError(
            f"{host} is not a loopback address, so anyone who can reach it could run your tools. "
            f"Add --auth MODULE:FN, or use --http 127.0.0.1:{port}."
        )
    return host, port


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error.strerror}. Give --http another address.") from None
    # asyncio does this only for sockets of its own. Without it, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def open_pool(tools: str | None, data_dir: str | None, url: str | None, namespace: str = "") -> Iterator[AsyncPool]:
    settings = quiet_settings(url)
    if tools:
        # In a process of their own, tools can neither print into the protocol nor read from it.
        cluster = LocalCluster(Assignment(modules=[tools]), data_dir, 1, settings=settings, stdout=sys.stderr.fileno())
        pool = AsyncPool._of(cluster)
    else:
        pool = AsyncPool(url, namespace=namespace or None)
    with closing(pool._runner):
        start_trace_export("toolpool")
        yield pool
