"""`toolpool serve`. FastAPI is an optional extra, so it is imported only when the command runs."""

import secrets
import socket
from contextlib import ExitStack
from typing import Any

import click

from toolpool.cli.common import namespaces_option, require_one_source, url_option
from toolpool.cli.mcp import listen, open_pool
from toolpool_shared.connection.address import parse_listen_address
from toolpool_shared.errors import UsageError
from toolpool_shared.extras import MissingExtra
from toolpool_shared.tools.loading import import_function


@click.command()
@click.option("--tools", metavar="MODULE", help="Serve this module's tools here, in place of using a cluster.")
@click.option("--data-dir", metavar="DIR", help="With --tools: where keys and records are kept.  [default: .toolpool]")
@click.option("--http", metavar="[HOST:]PORT", default="127.0.0.1:8080", show_default=True, help="Where to listen.")
@click.option("--auth", metavar="MODULE:FN", help="FN(headers) gives each request's Caller.  [default: one token]")
@click.option("--trace-url", metavar="URL", help="Where a trace is shown, with {trace_id} in place of its id.")
@namespaces_option
@url_option
def serve(
    tools: str | None,
    data_dir: str | None,
    url: str | None,
    http: str,
    auth: str | None,
    trace_url: str | None,
    namespaces: list[str],
) -> None:
    """Serve the HTTP API and the console.

    Without --auth, one token has every role: TOOLPOOL_TOKEN, or a random one in the link that is printed.
    """
    require_web()
    from toolpool.web import application, server
    from toolpool.web.namespaces import build_several

    address = parse_listen_address(http)
    require_one_source(tools, data_dir, url)
    if tools and namespaces:
        raise UsageError("--tools serves one namespace of its own. Give --namespaces with --url.")
    known: Any = import_function(auth) if auth else application.configured_token()
    # A token that the user chose stays out of the logs.
    made = None if known else (known := secrets.token_urlsafe(24))
    folder = data_dir or ".toolpool"
    with listen(*address) as listener, ExitStack() as stack:
        pools = {name: stack.enter_context(open_pool(tools, folder, url, name)) for name in namespaces or [""]}
        app = build_several(pools, known, trace_url) if namespaces else application.build(pools[""], known, trace_url)
        click.echo(f"Serving the console and the API at {link(listener, made)}")
        server.serve(app, listener)


def require_web() -> None:
    try:
        import toolpool.web  # noqa: F401
    except MissingExtra as error:
        raise UsageError(str(error)) from None


def link(listener: socket.socket, token: str | None) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    host = f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}/{f'sign-in?token={token}' if token else ''}"
