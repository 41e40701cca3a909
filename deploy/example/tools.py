"""Stand-ins for a shop's tools, on two queues."""

import asyncio
import random

from opentelemetry import trace

from toolpool import Breaker, Context, Limit, Retry, tool

tracer = trace.get_tracer("shop")


@tool(breaker=Breaker(failures=20, cooldown=10))
async def get_weather(city: str, ctx: Context) -> str:
    """Get the current weather. Use when asked about conditions right now.

    Args:
        city: City name, for example Hangzhou.
    """
    await asyncio.sleep(random.uniform(0.05, 0.15))
    if city == "Bergen" and ctx.attempt == 1:
        raise Retry(after=0.2)  # Its weather station never answers the first time.
    return f"{sum(city.encode()) % 25} °C in {city}"


@tool(concurrency=Limit(2, name="orders-db"))
async def count_orders(customer: int) -> int:
    """Count a customer's open orders. Use when asked what someone has on order.

    Args:
        customer: The customer's number.
    """
    with tracer.start_as_current_span("SELECT orders"):
        await asyncio.sleep(random.uniform(0.15, 0.25))
    return customer % 3


@tool(queue="payments", effect=True, key="order_id", rate="20/s")
async def charge_card(order_id: str, cents: int) -> str:
    """Charge the customer's card. Use once the customer has confirmed the order.

    Args:
        order_id: The order to pay for, such as A-17.
        cents: The amount, in cents.
    """
    await asyncio.sleep(0.1)
    return f"Charged {cents} cents for {order_id}."
