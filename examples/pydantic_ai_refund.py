"""A Pydantic AI agent whose refund needs approval. The model is scripted, so no API key is needed."""

import asyncio
import os

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from toolpool import AsyncPool, Caller, tool
from toolpool.adapters.pydantic_ai import toolset


@tool(effect=True, approval=lambda arguments, ctx: arguments["cents"] > 10_000)
def refund(order_id: str, cents: int) -> str:
    """Refund an order."""
    print(f"Refunding {cents} cents of {order_id}")
    return "Refunded."


def scripted(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    call = ToolCallPart("refund", {"order_id": "A7", "cents": 25_000}, "call_0")
    return ModelResponse([call if len(messages) == 1 else TextPart("Your refund is on its way.")])


async def main() -> None:
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
    async with AsyncPool.local([refund]) as pool:
        tools = toolset(pool, caller=Caller("acme"))
        agent = Agent(FunctionModel(scripted), toolsets=[tools], output_type=[str, DeferredToolRequests])
        paused = await agent.run("Refund order A7.")
        assert isinstance(paused.output, DeferredToolRequests)

        answers = paused.output.build_results(approve_all=True, answered_by={"call_0": "maria"})
        for _ in range(2):  # The manager clicks twice. The refund happens once.
            print((await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers)).output)


if __name__ == "__main__":
    asyncio.run(main())
