"""Serves tools that were written for other frameworks. On a cluster: toolpool worker examples/existing_tools.py"""

from agents import function_tool
from langchain_core.tools import tool as langchain_tool

from toolpool import Pool, tool


@function_tool
def send_invoice(customer: str, currency: str = "EUR") -> str:
    """Email this month's invoice to a customer."""
    print(f"Invoicing {customer} in {currency}")
    return "Sent."


@langchain_tool
async def count_stock(sku: str) -> int:
    """Count the items of a product that are in stock."""
    return 12


# The only new line.
served = [tool(send_invoice, concurrency=4, effect=True), tool(count_stock, rate="10/s")]

if __name__ == "__main__":
    with Pool.local(served) as pool:
        print(pool.call("count_stock", {"sku": "A7"}).value)
        for _ in range(2):  # The turn is retried. The invoice goes out once.
            print(pool.call("send_invoice", {"customer": "Ann"}, turn="chat-1/0").text)
