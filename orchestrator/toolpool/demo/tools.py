"""The demo's tools. They stand in for a weather service, a database and a card processor."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolpool import Context, Happened, Later, NotHappened, ToolError, tool


@dataclass
class Weather:
    city: str
    celsius: int


@tool
async def get_weather(city: str) -> Weather:
    """Get the current weather. Use when asked about conditions right now.

    Args:
        city: City name, for example Hangzhou.
    """
    await asyncio.sleep(0.4)
    return Weather(city, celsius=sum(city.encode()) % 25)


@tool(concurrency=2)
async def query_orders(customer: int) -> str:
    """Count a customer's open orders. Use when asked what someone has on order.

    Args:
        customer: The customer's number.
    """
    await asyncio.sleep(0.15)
    return f"{customer % 3} open"


def _statement(ctx: Context) -> Path:
    return Path(ctx.caller.data["statement"])


def find_charge(arguments: dict[str, Any], ctx: Context) -> Happened | NotHappened:
    charged = str(ctx.idempotency_key) in _statement(ctx).read_text()
    return Happened(f"charged {arguments['cents']} cents") if charged else NotHappened()


@tool(effect=True, key="order_id", timeout=1.5, reconcile=find_charge)
async def charge_card(order_id: str, cents: int, ctx: Context) -> str:
    """Charge the customer's card. Use once the customer has confirmed the order.

    Args:
        order_id: The order to pay for, such as A-17.
        cents: The amount, in cents.
    """
    with _statement(ctx).open("a") as statement:
        statement.write(f"{order_id} {cents} {ctx.idempotency_key}\n")
    ctx.progress("charged")
    await asyncio.sleep(1)
    return f"charged {cents} cents"


@tool(effect=True)
async def refund_order(order_id: str, cents: int, ctx: Context) -> str:
    """Refund an order. Use once the customer has sent it back.

    Args:
        order_id: The order, such as A-17.
        cents: The amount, in cents.
    """
    if cents > 50_000:
        raise ToolError(f"{cents} cents is more than was paid")
    with _statement(ctx).open("a") as statement:
        statement.write(f"refund {order_id}\n")
    return f"refunded {cents} cents"


@tool(effect=True, key="order_id")
async def collect_parcel(order_id: str) -> str | Later:
    """Have a courier fetch a returned order. Use once the customer has packed it.

    Args:
        order_id: The order, such as A-17.
    """
    return Later(timeout=3 * 86_400)
