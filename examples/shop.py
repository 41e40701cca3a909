"""A nested argument, a query behind a role and a rate, and one email at a time. Run it: python examples/shop.py"""

import asyncio
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from toolpool import Caller, Pool, Rate, tool

ORDERS = {"O-1": "shipped", "O-2": "open", "O-3": "open"}


class Address(BaseModel):
    street: str = Field(description="Street and house number.")
    city: str = Field(description="City name.")
    postcode: str = Field(pattern=r"^\d{6}$", description="Six digits, for example 310000.")


@tool(effect=True)
def create_order(product: str, quantity: Annotated[int, Field(ge=1, le=99)], address: Address) -> str:
    """Place an order. Use once the customer has confirmed the product and the address.

    Args:
        product: The product's name, as in the catalogue.
        quantity: How many to send.
        address: Where to deliver.
    """
    return f"{quantity} x {product} will go to {address.street}, {address.postcode} {address.city}."


# Without max_wait, a call over the rate would wait for its turn instead of being refused.
@tool(roles=["analyst"], rate=Rate("2/min", per="caller.tenant", max_wait=1))
def query_orders(status: Literal["open", "shipped"]) -> list[str]:
    """List the ids of orders. Use when asked which orders are open or shipped.

    Args:
        status: Only orders in this state.
    """
    return [order for order, state in ORDERS.items() if state == status]


@tool(effect=True, concurrency=1)
async def send_email(to: str, subject: str, body: str) -> str:
    """Send an email. Use when the user asks you to write to someone.

    Args:
        to: The recipient's address.
        subject: One line.
        body: The message, in plain text.
    """
    await asyncio.sleep(0.1)  # Stands in for a mail server that takes one connection.
    return f"Sent to {to}."


def main() -> None:
    clerk, analyst = Caller("acme", "cleo"), Caller("acme", "ana", roles=["analyst"])
    address = {"street": "1 Lake Road", "city": "Hangzhou", "postcode": "310000"}
    order = {"product": "teapot", "quantity": 2, "address": address}
    emails = [
        {"to": to, "subject": "Shipped", "body": "It is on its way."} for to in ("a@example.com", "b@example.com")
    ]
    turns = [
        (clerk, "create_order", [order, {**order, "address": {**address, "postcode": "31"}}]),
        (clerk, "query_orders", [{"status": "open"}]),
        (analyst, "query_orders", [{"status": "open"}, {"status": "shipped"}]),
        (analyst, "query_orders", [{"status": "open"}]),
        (clerk, "send_email", emails),
    ]
    with Pool.local([create_order, query_orders, send_email]) as pool:
        for step, (caller, name, arguments) in enumerate(turns):
            calls = [{"name": name, "arguments": one} for one in arguments]
            for result in pool.run(calls, caller=caller, turn=f"shop/{step}"):
                print(f"{result.status}: {result.text}")


if __name__ == "__main__":
    main()
