"""An OpenAI Agents SDK agent whose refund needs approval. The model is scripted, so no API key is needed."""

import asyncio

from agents import Agent, Runner, RunState, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from toolpool import AsyncPool, Caller, tool
from toolpool.adapters.openai_agents import tools


@tool(effect=True, approval=lambda arguments, ctx: arguments["cents"] > 10_000)
def refund(order_id: str, cents: int) -> str:
    """Refund an order."""
    print(f"Refunding {cents} cents of {order_id}")
    return "Refunded."


async def main() -> None:
    set_tracing_disabled(True)
    call = function_call("refund", {"order_id": "A7", "cents": 25_000}, call_id="call_0")
    model = ScriptedModel([[call], *[[assistant_message("Your refund is on its way.")]] * 2])

    async with AsyncPool.local([refund]) as pool:
        agent = Agent(name="Support", model=model, tools=await tools(pool, caller=Caller("acme"), approver="maria"))
        saved = (await Runner.run(agent, "Refund order A7.")).to_state().to_string()

        for _ in range(2):  # The manager clicks twice. The refund happens once.
            state = await RunState.from_string(agent, saved)
            state.approve(state.get_interruptions()[0])
            print((await Runner.run(agent, state)).final_output)


if __name__ == "__main__":
    asyncio.run(main())
