"""The official MCP client starts `toolpool mcp` and calls a tool. Run it: python examples/mcp_client.py"""

import asyncio
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

TOOLS = Path(__file__).with_name("weather.py")


async def main() -> None:
    server = StdioServerParameters(command=sys.executable, args=["-m", "toolpool", "mcp", "--tools", str(TOOLS)])
    async with Client(server) as client:
        print([tool.name for tool in (await client.list_tools()).tools])
        result = await client.call_tool("get_weather", {"city": "Hangzhou"})
        print(result.structured_content)


if __name__ == "__main__":
    asyncio.run(main())
