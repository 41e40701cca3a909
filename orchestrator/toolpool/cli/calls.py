"""`toolpool calls` and `show`: the audit trail."""

import time
from datetime import timedelta
from typing import Any, get_args

import click
from pydantic_core import to_json

from toolpool.cli.common import console, json_option, on_cluster, print_json, table, tenant_option
from toolpool.cli.timeline import bar
from toolpool.engine.history.times import time_of
from toolpool.engine.runner import Runner
from toolpool.engine.tree import Tree, descendants
from toolpool_shared.model.results import Call, CallState, Status
from toolpool_shared.telemetry.timeline import phases_of
from toolpool_shared.text import printable


def _brief(value: Any, most: int) -> str:
    text = value if isinstance(value, str) else to_json(value).decode()
    return text if len(text) <= most else f"{text[:most]}…"


def _state(call: Call) -> str:
    if call.state != "waiting":
        return call.state
    return f"waiting for {timedelta(seconds=max(round(time.time() - call.created_at.timestamp()), 0))}"


@click.command()
@click.option("--state", type=click.Choice(get_args(CallState)))
@click.option("--status", type=click.Choice([str(status) for status in Status]), help="Of the latest result.")
@click.option("--tool")
@click.option("--turn")
@click.option("--parent", metavar="ID", help="The call whose tool made them.")
@click.option("--user")
@click.option("--search", metavar="TEXT", help="A whole value or word in the arguments or the result.")
@click.option("--since", metavar="TIME", help="An age such as 7d, or a date or time such as 2026-03-01T09:00.")
@click.option("--until", metavar="TIME")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@click.option("--after", metavar="ID", help="Start behind this call.")
@click.option("--newest-first", is_flag=True)
@tenant_option
@json_option
@on_cluster
def calls(runner: Runner, as_json: bool, **filters: Any) -> None:
    """List calls, oldest first unless --newest-first."""
    filters |= {name: time_of(f"--{name}", filters[name], zone=None) for name in ("since", "until")}
    found = runner.call(runner.operator.calls(**filters))
    if as_json:
        return print_json(found)
    rows = [
        (
            call.id,
            f"{call.created_at.astimezone():%m-%d %H:%M:%S}",
            call.tool,
            _state(call),
            call.result and call.result.status,
            call.tenant,
            _brief(call.arguments, 60),
        )
        for call in found
    ]
    if rows:
        console().print(table(None, ["id", "created", "tool", "state", "status", "tenant", "arguments"], rows))
    if not rows or len(rows) == filters["limit"]:
        click.echo(f"There may be more: add --after {found[-1].id}" if rows else "No calls match.", err=True)
    return None


@click.command()
@click.argument("id")
@tenant_option
@json_option
@on_cluster
def show(runner: Runner, id: str, tenant: str | None, as_json: bool) -> None:
    """Show a call's history and where its time went. Given a batch's id, show each of its calls."""
    found = runner.call(runner.operator.describe(id, tenant=tenant))
    if as_json:
        return print_json(found[0] if "-" in id else found, indent=2)

    async def children(parent: str, most: int, recent: bool) -> list[Call]:
        return await runner.operator.calls(parent=parent, tenant=tenant, limit=most, brief=True, recent=recent)

    recent = False
    for call in found:
        _draw(call)
        _draw_tree(tree := runner.call(descendants(call.id, children, recent=recent)))
        recent = tree.is_recent
    if recent:
        click.echo("The history's database is away, so children that have left Redis are not shown.", err=True)
    return None


def _draw_tree(tree: Tree) -> None:
    rows = [
        (
            f"{'│ ' * (depth - 1)}└ {call.tool}",
            call.result.status if call.state == "done" and call.result else _state(call),
            call.id,
        )
        for depth, call in tree.rows
    ]
    if rows:
        console().print(table("Children", ["tool", "status", "id"], rows), "")
    if tree.is_cut:
        click.echo("There are more: list them with `toolpool calls --parent ID`.", err=True)


def _draw(call: Call) -> None:
    result, out = call.result, console()
    facts = {
        "call": call.id,
        "tool": call.tool,
        "arguments": _brief(call.arguments, 4000),
        "edits": call.edits and str(call.edits),
        "state": call.state,
        "status": result and f"{result.status}{' (replayed)' if result.replayed else ''}",
        "text": result and _brief(result.text, 4000),
        "waits until": call.expires_at and f"{call.expires_at.astimezone():%F %T}",
        "parent": call.parent_id,
        "turn": call.turn,
        "tenant": call.tenant,
        "user": call.user,
        "data": call.data and _brief(call.data, 4000),
        "decided by": call.decided_by,
        "trace": result and result.trace_id,
    }
    summary = table(None, ["", ""], [pair for pair in facts.items() if pair[1]])
    summary.show_header = False
    out.print(summary, "")
    steps = [
        (f"{step.at.astimezone():%F %T.%f}"[:-3], step.kind.replace("_", " "), step.detail) for step in call.history
    ]
    out.print(table("History", ["at", "what", "detail"], steps), "")
    if phases := phases_of(call):
        total = phases[-1][2]
        rows = [(name, f"{ended - began:,} ms", bar([(name, began, ended)], total)) for name, began, ended in phases]
        out.print(table("Timeline", ["phase", "took", f"0 to {total:,} ms"], rows), "")
    if call.traceback:
        click.echo(printable(call.traceback, keep="\n"))
