"""Three calls in one response run side by side. Run it: python examples/weather.py"""

import asyncio
import time
from dataclasses import dataclass
from typing import Literal

from toolpool import Pool, ToolError, tool

SKIES = {"Beijing": (12, "sunny"), "Shanghai": (18, "rain"), "Hangzhou": (20, "cloudy")}


@dataclass
class Weather:
    city: str
    temperature: int
    unit: str
    sky: str


@tool
async def get_weather(city: str, unit: Literal["celsius", "fahrenheit"] = "celsius") -> Weather:
    """Get the current weather. Use when asked about conditions right now.

    Args:
        city: City name in English, for example Hangzhou.
        unit: The unit of the temperature.
    """
    if city not in SKIES:
        raise ToolError(f"There is no station in {city}. There are stations in {', '.join(SKIES)}.")
    await asyncio.sleep(0.5)  # Stands in for a weather service.
    celsius, sky = SKIES[city]
    return Weather(city, celsius if unit == "celsius" else round(celsius * 9 / 5 + 32), unit, sky)


def main() -> None:
    # An assistant message, as OpenAI's Chat Completions sends it.
    message = {
        "role": "assistant",
        "tool_calls": [
            {"id": f"call_{n}", "type": "function", "function": {"name": "get_weather", "arguments": arguments}}
            for n, arguments in enumerate(
                ['{"city": "Beijing"}', '{"city": "Shanghai"}', '{"city": "Hangzhou", "unit": "fahrenheit"}']
            )
        ],
    }
    with Pool.local([get_weather]) as pool:
        began = time.monotonic()
        for reply in pool.run(message).messages:
            print(reply["tool_call_id"], reply["content"])
        print(f"Three calls of 0.5 s each took {time.monotonic() - began:.1f} s.")


if __name__ == "__main__":
    main()
