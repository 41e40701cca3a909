"""A support agent for two tenants: progress is streamed, and a manager approves large refunds later.

Run it: python examples/support_agent.py [PORT]
"""

import asyncio
import json
import re
import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import uvicorn
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse

from toolpool import AlreadyDecided, AsyncPool, Call, Caller, Context, NotFound, Result, ToolError, WaitTimeout, tool

# These stand in for your identity provider and your database.
TOKENS = {
    "ann": Caller("acme", "ann"),
    "meg": Caller("acme", "meg", roles=["manager"]),
    "bob": Caller("globex", "bob"),
    "gus": Caller("globex", "gus", roles=["manager"]),
}
ORDERS = {
    ("acme", "ann"): {"A-1": 2_500, "A-2": 48_000, "A-3": 15_000},
    ("globex", "bob"): {"G-1": 900},
}
CHATS: dict[tuple[Caller, str], list[Any]] = {}
MAX_ROUNDS = 10


def cents_paid(order_id: str, ctx: Context) -> int:
    orders = ORDERS.get((ctx.caller.tenant, ctx.caller.user), {})
    if order_id not in orders:
        raise ToolError(f"This customer has no order {order_id}.")
    return orders[order_id]


@tool
async def track_order(order_id: str, ctx: Context) -> str:
    """Find out where an order is. Use when a customer asks about a delivery.

    Args:
        order_id: The order's id, for example A-1.
    """
    cents_paid(order_id, ctx)
    for done, place in enumerate(["warehouse", "carrier"]):
        ctx.progress(f"Asking the {place}", done=done, total=2)
        await asyncio.sleep(0.2)
    return f"{order_id} arrives tomorrow."


def owns_order(arguments: dict[str, Any], ctx: Context) -> None:
    cents_paid(arguments["order_id"], ctx)


def is_large(arguments: dict[str, Any], ctx: Context) -> bool:
    return cents_paid(arguments["order_id"], ctx) > 10_000


@tool(effect=True, key="order_id", key_ttl=None, guards=[owns_order], approval=is_large)
def refund_order(order_id: str, ctx: Context) -> str:
    """Refund an order in full. Use when a customer asks for their money back.

    Args:
        order_id: The order's id, for example A-1.
    """
    cents = cents_paid(order_id, ctx)
    print(f"Paying {cents} cents back for {order_id}", flush=True)  # Stands in for a payment provider.
    return f"Refunded {cents} cents for {order_id}."


async def ask(messages: list[Any], tools: list[Any]) -> dict[str, Any]:
    """Stands in for a model call, and gives its assistant message as a dict."""
    text = messages[-1]["content"]
    if messages[-1]["role"] == "tool":
        return {"role": "assistant", "content": text}
    if not (order := re.search(r"[A-Z]-\d+", text)):
        return {"role": "assistant", "content": "Which order is it about?"}
    name = "refund_order" if "refund" in text.lower() else "track_order"
    function = {"name": name, "arguments": json.dumps({"order_id": order[0]})}
    call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
    return {"role": "assistant", "tool_calls": [call]}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # In production this is AsyncPool(url), and `toolpool worker` serves the tools.
    async with AsyncPool.local([track_order, refund_order]) as app.state.pool:
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(NotFound)
@app.exception_handler(AlreadyDecided)
async def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFound) else 409)


async def signed_in(authorization: Annotated[str, Header()] = "") -> Caller:
    if caller := TOKENS.get(authorization.removeprefix("Bearer ")):
        return caller
    raise HTTPException(401, "Send a bearer token.")


User = Annotated[Caller, Depends(signed_in)]


async def managing(caller: User) -> Caller:
    if "manager" not in caller.roles:
        raise HTTPException(403, "This is for managers.")
    return caller


Manager = Annotated[Caller, Depends(managing)]


async def answer(pool: AsyncPool, caller: Caller, chat: str, text: str) -> AsyncIterator[str]:
    # A copy, saved at the end: a customer who hangs up leaves no unanswered call in the history.
    messages = [*CHATS.get((caller, chat), []), {"role": "user", "content": text}]
    for _ in range(MAX_ROUNDS):
        message = await ask(messages, await pool.definitions("openai", caller=caller))
        if not message.get("tool_calls"):
            CHATS[caller, chat] = [*messages, message]
            yield f"event: answer\ndata: {json.dumps({'text': message['content']})}\n\n"
            return
        batch = await pool.submit(message, turn=f"{chat}/{len(messages)}", caller=caller, on_approval="pending")
        async for event in batch.events():
            yield f"event: {event.kind}\ndata: {event.model_dump_json(exclude_none=True)}\n\n"
        messages += [message, *(await batch.wait()).messages]
    yield f"event: answer\ndata: {json.dumps({'text': 'Sorry, I could not work that out.'})}\n\n"


@app.post("/chats/{chat}")
async def say(chat: str, text: Annotated[str, Body(embed=True)], caller: User) -> StreamingResponse:
    return StreamingResponse(answer(app.state.pool, caller, chat, text), media_type="text/event-stream")


@app.get("/approvals")
async def approvals(manager: Manager) -> list[Call]:
    return await app.state.pool.calls(state="awaiting_approval", tenant=manager.tenant)


@app.post("/approvals/{call_id}", status_code=204)
async def decide(call_id: str, approve: Annotated[bool, Body(embed=True)], manager: Manager) -> None:
    decision = app.state.pool.approve if approve else app.state.pool.deny
    await decision(call_id, by=manager.user, tenant=manager.tenant)


@app.get("/calls/{call_id}")
async def outcome(call_id: str, caller: User, wait: float = 10) -> Result | None:
    """The final result, or null if there is none within `wait` seconds."""
    try:
        return await app.state.pool.result(call_id, min(wait, 30), tenant=caller.tenant)
    except WaitTimeout:
        return None


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
