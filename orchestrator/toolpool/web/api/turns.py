"""Running turns: what an application in any language needs."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, ConfigDict, Field

from toolpool.engine import planning
from toolpool.engine.results import Results
from toolpool.formats import FORMATS, MAX_CALLS, TooManyCalls, parsed, read_calls, write_definitions
from toolpool.web.access.rights import bare_result
from toolpool.web.access.turns import Attached, TurnDesk
from toolpool.web.problems import documented, problem_of
from toolpool_shared.errors import ToolpoolError
from toolpool_shared.model.records import Priority
from toolpool_shared.model.results import Result

router = APIRouter(tags=["Turns"])

Format = Annotated[str, Field(json_schema_extra={"enum": list(FORMATS)})]

_LARGE_BYTES = 2**18  # Parsing more than this would hold up other requests.
_LAST_SEQ = 2**53


class NewTurn(BaseModel):
    """A model's calls, and how to run them. Who is calling comes from the headers alone."""

    model_config = ConfigDict(extra="forbid", strict=True)

    calls: Any = Field(
        description=f"A provider's whole response, its assistant message, or a list of up to {MAX_CALLS:,} calls.",
        examples=[[{"name": "get_weather", "arguments": {"city": "Oslo"}}]],
    )
    turn: str | None = Field(None, min_length=1, description="Names this step, so that resending it repeats no effect.")
    deadline: float | None = Field(300, gt=0, description="Seconds for the whole turn.")
    on_approval: Literal["wait", "pending"] = "wait"
    priority: Priority = "normal"
    max_parallel: int | None = Field(None, ge=1)
    format: Format | None = Field(None, description="Settles shapes that two formats share.")
    wait: bool = Field(True, description="If false, the answer is 202 and the turn's id.")


class Accepted(BaseModel):
    """A turn that is under way."""

    id: str


class Answered(BaseModel):
    """One result for each call, in call order. `messages` go back to the model, and `loaded` to `GET /v1/tools`."""

    id: str
    results: list[Result]
    messages: list[dict[str, Any]]
    loaded: list[str]


def _answer(request: Request, id: str, results: Results | None, *, whole: bool = True) -> Response:
    body: BaseModel
    if results is None:
        body = Accepted(id=id)
    elif whole:
        body = Answered.model_construct(id=id, results=list(results), messages=results.messages, loaded=results.loaded)
    else:
        body = Answered(id=id, results=[bare_result(result) for result in results], messages=[], loaded=[])
    headers = {"Location": f"{request.scope.get('root_path', '')}/v1/turns/{id}"}
    return Response(body.model_dump_json(), 202 if results is None else 200, headers, "application/json")


_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"model": Answered, "description": "Every call has its answer."},
    202: {"model": Accepted, "description": "The turn goes on."},
}


@router.get("/tools")
async def list_tools(
    request: Request,
    format: Annotated[Format, Query()] = "openai",
    strict: bool = False,
    only: Annotated[list[str] | None, Query()] = None,
    loaded: Annotated[list[str] | None, Query()] = None,
) -> list[dict[str, Any]]:
    """The `tools` argument for a model: what this caller may use, in the provider's format."""
    return write_definitions(format, await TurnDesk(request).contracts(only, loaded or ()), strict=strict)


@router.post(
    "/turns",
    responses=_ANSWERS | documented(400, 413),
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/json": {"schema": NewTurn.model_json_schema()}}}
    },
)
async def run_turn(request: Request) -> Response:
    """Runs a model's calls. Whatever the model or a tool does, each call ends in a result."""
    # Not FastAPI's parser, which would settle a call's repeated key by keeping the last value.
    body = await request.body()
    try:
        data = await asyncio.to_thread(parsed, body) if len(body) > _LARGE_BYTES else parsed(body)
    except ToolpoolError as error:
        raise HTTPException(400, str(error)) from None
    new, desk = NewTurn.model_validate(data), TurnDesk(request)
    try:
        format, calls = read_calls(new.calls, new.format)
    except TooManyCalls as error:
        raise HTTPException(413, str(error)) from None
    turn = planning.Request(
        format, calls, new.turn, desk.visitor.caller, new.deadline, new.max_parallel, new.on_approval, new.priority
    )
    return _answer(request, turn.id, await desk.run(turn, wait=new.wait))


@router.get("/turns/{id}", responses=_ANSWERS | documented(404))
async def get_turn(request: Request, id: str, wait: bool = True) -> Response:
    """Reattaches to a turn, and waits for its answers unless `wait` is false."""
    desk = TurnDesk(request)
    turn = (attached := await desk.attach(id)).turn
    results = await desk.wait(turn, request.is_disconnected) if wait or not turn.meta["open"] else None
    return _answer(request, id, results, whole=await desk.shows(attached, range(turn.size if results else 0)))


async def _resumed(
    request: Request, id: str, last_event_id: Annotated[int, Header(ge=0, le=_LAST_SEQ)] = 0
) -> tuple[Attached, int]:
    """Runs before the stream begins, while the status can still tell what is wrong."""
    desk = TurnDesk(request)
    attached = await desk.attach(id)
    if await desk.is_over(attached.turn, last_event_id):
        raise HTTPException(204)
    return attached, last_event_id


@router.get(
    "/turns/{id}/events",
    response_class=EventSourceResponse,
    responses={204: {"description": "No event is left, which stops an EventSource."}, **documented(404)},
)
async def follow_turn(
    request: Request, resumed: Annotated[tuple[Attached, int], Depends(_resumed)]
) -> AsyncIterator[ServerSentEvent]:
    """The turn's `progress`, `approval` and `result` events, until every call has its answer. Each holds an `Event`."""
    try:
        async for event in TurnDesk(request).events(*resumed):
            yield ServerSentEvent(data=event, event=event.kind, id=str(event.seq))
    except ToolpoolError as error:
        yield ServerSentEvent(data=problem_of(error), event="problem")


@router.post("/turns/{id}/cancel", responses=documented(404))
async def cancel_turn(request: Request, id: str) -> Accepted:
    """Ends the calls that have not finished. An effect that has started becomes `outcome_unknown`."""
    await TurnDesk(request).cancel(id)
    return Accepted(id=id)
