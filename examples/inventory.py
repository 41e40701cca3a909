"""A Protocol is the contract, and any implementation is the tool. Run it: python examples/inventory.py"""

import re
from dataclasses import dataclass
from typing import Protocol

from toolpool import Pool, tool


@dataclass(frozen=True)
class Stock:
    sku: str
    found: bool
    quantity: int


class Inventory(Protocol):
    def check_stock(self, sku: str) -> Stock:
        """Look up how many of a product are in stock. Use when asked whether something is available.

        Args:
            sku: A capital letter, a hyphen and four digits, for example A-1001.
        """


class Warehouse(Inventory):
    def __init__(self, quantities: dict[str, int]) -> None:
        self._quantities = quantities

    def check_stock(self, sku: str) -> Stock:
        if not re.fullmatch(r"[A-Z]-[0-9]{4}", sku):
            raise ValueError(f"{sku!r} is not a SKU. Write a capital letter, a hyphen and four digits, as in A-1001.")
        # Sold out and unknown are different answers, and neither is an error.
        return Stock(sku, found=sku in self._quantities, quantity=self._quantities.get(sku, 0))


check_stock = tool(Warehouse({"A-1001": 50, "B-2002": 0}).check_stock)


def main() -> None:
    calls = [
        {"name": "check_stock", "arguments": {"sku": sku}} for sku in ("A-1001", "B-2002", "Z-9999", "invalid-sku")
    ]
    with Pool.local([check_stock]) as pool:
        for result in pool.run(calls):
            print(f"{result.status}: {result.text}")


if __name__ == "__main__":
    main()
