"""A whole conversation with no framework: round two depends on round one. Run it: python examples/hike.py"""

import json
from typing import Any

from toolpool import Pool, ToolError, converse, tool

RAIN = {"Hangzhou": 80, "Huangshan": 10, "Suzhou": 45}
TRAILS = {"Hangzhou": ["Nine Creeks"], "Huangshan": ["West Sea Canyon", "Lotus Peak"], "Suzhou": ["Lingyan Hill"]}


@tool
def get_forecast(city: str) -> dict[str, str | int]:
    """Get Saturday's chance of rain. Use when planning something outdoors.

    Args:
        city: City name in English, for example Hangzhou.
    """
    if city not in RAIN:
        raise ToolError(f"There is no forecast for {city}. Try {', '.join(RAIN)}.")
    return {"city": city, "rain_percent": RAIN[city]}


@tool
def find_trails(city: str) -> list[str]:
    """List hiking trails near a city, best first. Use once the city is chosen.

    Args:
        city: City name in English, for example Hangzhou.
    """
    return TRAILS.get(city, [])


def ask(messages: list[Any], tools: list[Any]) -> dict[str, Any]:
    """Stands in for `client.chat.completions.create(model=..., messages=messages, tools=tools)`."""
    known = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
    if not known:
        return calling("get_forecast", list(RAIN))
    driest = min(known[: len(RAIN)], key=lambda forecast: forecast["rain_percent"])["city"]
    if len(known) == len(RAIN):
        return calling("find_trails", [driest])
    return {"role": "assistant", "content": f"Go to {driest} and walk {known[-1][0]}."}


def calling(name: str, cities: list[str]) -> dict[str, Any]:
    functions = [{"name": name, "arguments": json.dumps({"city": city})} for city in cities]
    calls = [{"id": f"call_{n}", "type": "function", "function": one} for n, one in enumerate(functions)]
    return {"role": "assistant", "tool_calls": calls}


def main() -> None:
    messages = [{"role": "user", "content": "Hangzhou, Huangshan or Suzhou: where should I hike on Saturday?"}]
    with Pool.local([get_forecast, find_trails]) as pool:
        converse(pool, ask, messages, format="openai", conversation="hike-1")
    for message in messages:
        if "content" in message:
            print(f"{message['role']}: {message['content']}")


if __name__ == "__main__":
    main()
