"""A ValueError's message reaches the model, which can then correct itself. Run it: python examples/flights.py"""

from datetime import date

from toolpool import Pool, tool

FARES = {("PEK", "SHA"): 1200, ("SHA", "PEK"): 1150}


# `rejects` says that a ValueError means nothing was booked. Otherwise the effect's outcome would be unknown.
@tool(effect=True, rejects=ValueError)
def book_flight(origin: str, destination: str, day: date, passengers: int = 1) -> dict[str, str | int]:
    """Book a flight. Use once the traveller has confirmed the route and the day.

    Args:
        origin: IATA code of the airport of departure, for example PEK.
        destination: IATA code of the airport of arrival.
        day: The day of departure, as YYYY-MM-DD.
        passengers: How many seats.
    """
    if (origin, destination) not in FARES:
        routes = ", ".join("-".join(route) for route in FARES)
        raise ValueError(f"Nothing flies from {origin} to {destination}. The routes are {routes}.")
    if not 1 <= passengers <= 9:
        raise ValueError("One booking holds 1 to 9 passengers.")
    return {"booking": f"{origin}-{destination}-{day:%m%d}", "yuan": FARES[origin, destination] * passengers}


def main() -> None:
    with Pool.local([book_flight]) as pool:
        for step, origin in enumerate(["Beijing", "PEK"]):
            arguments = {"origin": origin, "destination": "SHA", "day": "2030-05-01", "passengers": 2}
            result = pool.call("book_flight", arguments, turn=f"trip/{step}")
            print(f"{result.status}: {result.text}")


if __name__ == "__main__":
    main()
