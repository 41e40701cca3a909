"""A LangChain agent whose refund needs approval. The model is scripted, so no API key is needed."""

import asyncio
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from toolpool import AsyncPool, Caller, tool
from toolpool.adapters.langchain import tools


@tool(effect=True, approval=lambda arguments, ctx: arguments["cents"] > 10_000)
def refund(order_id: str, cents: int) -> str:
    """Refund an order."""
    print(f"Refunding {cents} cents of {order_id}")
    return "Refunded."


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self


async def main() -> None:
    call = {"id": "call_0", "name": "refund", "args": {"order_id": "A7", "cents": 25_000}}
    model = ScriptedModel(messages=iter([AIMessage("", tool_calls=[call]), "Your refund is on its way."]))

    async with AsyncPool.local([refund]) as pool:
        agent = create_agent(model, await tools(pool, caller=Caller("acme")), checkpointer=InMemorySaver())
        thread: Any = {"configurable": {"thread_id": "ticket-1"}}
        state = await agent.ainvoke({"messages": [{"role": "user", "content": "Refund order A7."}]}, thread)
        print(state["__interrupt__"][0].value["action_requests"][0]["description"])

        state = await agent.ainvoke(Command(resume={"decisions": [{"type": "approve", "by": "maria"}]}), thread)
        print(state["messages"][-1].content)


if __name__ == "__main__":
    asyncio.run(main())
