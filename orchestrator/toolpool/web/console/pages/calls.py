"""Every call that is still kept, newest first. The filters live in the URL."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.responses import StreamingResponse

from toolpool.engine.history.times import time_of
from toolpool.jobs.accounts import delimited
from toolpool.web.access.cluster import ClusterDesk
from toolpool.web.access.history import HistoryDesk
from toolpool.web.access.rights import VIEW
from toolpool.web.console import wording
from toolpool.web.console.rendering import page
from toolpool_shared.errors import HistoryUnavailable, NotFound
from toolpool_shared.ledger.turns.listing import Filter
from toolpool_shared.model.results import Call

router = APIRouter()

_PAGE, _EXPORTED_AT_ONCE = 50, 500
_NAMES = ("state", "status", "tool", "tenant", "turn", "user", "parent", "search")
_PERIODS = {"": "Any time", "1h": "An hour", "1d": "A day", "7d": "A week", "30d": "A month"}
_COLUMNS = ("id", "created_at", "tool", "state", "status", "tenant", "user", "turn", "arguments", "result")


def _filters(request: Request) -> tuple[dict[str, str], Filter]:
    given = {name: request.query_params.get(name, "").strip() for name in (*_NAMES, "within", "since", "until")}
    starts = filter(None, (time_of(name, given[name]) for name in ("within", "since")))
    named: dict[str, Any] = {name: given[name] for name in _NAMES if given[name]}
    return given, Filter(**named, since=max(starts, default=None), until=time_of("until", given["until"]))


@router.get("/calls")
async def calls(request: Request, after: str = "") -> Response:
    desk, (filters, wanted) = ClusterDesk(request), _filters(request)
    desk.visitor.require(VIEW)
    read = partial(desk.calls, wanted, limit=_PAGE + 1, after=after or None, newest_first=True, brief=True)
    try:
        found, away = await read(), False
    except HistoryUnavailable:
        found, away = await read(recent=True), True
    return await page(
        request,
        "calls",
        calls=found[:_PAGE],
        filters=filters,
        periods=_PERIODS,
        tools=list((await desk.catalogue()).versions),
        after=after,
        more=found[_PAGE - 1].id if len(found) > _PAGE else None,
        lag=await HistoryDesk(request).lag(),
        away=away,
    )


def _row(call: Call) -> list[Any]:
    result, arguments = call.result, None if call.arguments is None else wording.as_json(call.arguments)
    facts = [
        call.id,
        call.created_at.isoformat(timespec="milliseconds"),
        call.tool,
        call.state,
        result and result.status,
    ]
    return [*facts, call.tenant, call.user, call.turn, arguments, result and result.text]


@router.get("/calls.csv")
async def export(request: Request) -> Response:
    """Every call that the filters match. The first page is read before the answer begins, so a refusal is a page."""
    desk = ClusterDesk(request)
    desk.visitor.require(VIEW)
    read = partial(desk.calls, _filters(request)[1], limit=_EXPORTED_AT_ONCE, newest_first=True, brief=True)

    async def whole(call: Call) -> Call:
        """A listing leaves the results of large turns unread."""
        with suppress(NotFound):
            return (
                await desk.call(call.id) if call.result and not call.result.text and desk.visitor.reads(call) else call
            )
        return call

    async def lines(found: list[Call]) -> AsyncIterator[bytes]:
        yield "\ufeff".encode() + delimited([list(_COLUMNS)], ",")  # Excel reads UTF-8 only behind this mark.
        while found:
            yield delimited([_row(await whole(call)) for call in found], ",")
            found = await read(after=found[-1].id)

    headers = {"Content-Disposition": 'attachment; filename="calls.csv"'}
    return StreamingResponse(lines(await read()), headers=headers, media_type="text/csv")
