"""A caller's own business: its tools, and its turns."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import NamedTuple

from toolpool.engine.planning import Request
from toolpool.engine.results import Results
from toolpool.web.access.desk import Desk
from toolpool.web.access.rights import OPERATE, VIEW, bare_event
from toolpool_shared.ledger.records.reader import Turn
from toolpool_shared.model.contract import Contract
from toolpool_shared.model.records import index_of
from toolpool_shared.model.results import Event


class Attached(NamedTuple):
    """A turn that the visitor may follow, and whether they see its payloads."""

    turn: Turn
    whole: bool
    own: bool = False


class TurnDesk(Desk):
    async def contracts(self, only: Sequence[str] | None, loaded: Sequence[str]) -> list[Contract]:
        async def read() -> list[Contract]:
            return await self._engine.contracts(await self._caller(), only, loaded)

        return await self._ask(read())

    async def run(self, request: Request, *, wait: bool) -> Results | None:
        """Without `wait`, there are results only if the pool was too full to record the turn."""

        async def start() -> Results | None:
            request.caller = await self._caller()
            return await self._engine.run(request) if wait else (await self._engine.submit(request)).refused

        # Whatever becomes of the request, the turn is submitted.
        return await asyncio.shield(asyncio.wrap_future(self._runner.spawn(start())))

    async def attach(self, id: str) -> Attached:
        turn, _ = await self._find(id, "batch")
        if await self._ask(self._engine.has_sent(self.visitor.caller, turn)):
            return Attached(turn, whole=True, own=True)
        self.visitor.require(VIEW)
        return Attached(turn, self.visitor.reads_payloads and not await self._ask(self._redacts(turn)))

    async def _redacts(self, turn: Turn) -> bool:
        """A turn's answers are the model's, and unmasked. Others read them call by call."""
        specs = [spec for (spec,) in await self._engine.reader.fields(turn, "s", range(turn.size))]
        policies = await self._engine.reader.policies(specs)
        return any(policy.redact for policy in policies) or any("redact" in spec for spec in specs)

    async def shows(self, attached: Attached, indexes: Sequence[int]) -> bool:
        """A result that quotes a secret, or what a child call redacts, is only for the turn's own caller."""
        if attached.own or not attached.whole:
            return attached.whole
        rows = await self._ask(self._engine.reader.fields(attached.turn, "rl", indexes, attached.turn.piece))
        bodies = (answer[1] or {} for row in rows for answer in row if answer)
        return not any("sealed" in body or body.get("stored", {}).get("masked") for body in bodies)

    async def wait(self, turn: Turn, has_left: Callable[[], Awaitable[bool]]) -> Results | None:
        """A turn may wait a day for a person, so this ends when the client has left."""
        answer = asyncio.wrap_future(self._runner.spawn(self._engine.wait(turn.id, None)))
        try:
            while not (await asyncio.wait([answer], timeout=1))[0]:
                if await has_left():
                    return None
            return answer.result()
        finally:
            answer.cancel()

    async def is_over(self, turn: Turn, after: int) -> bool:
        return not turn.meta["open"] and not await self._ask(self._engine.reader.events(turn, after))

    async def events(self, attached: Attached, after: int) -> AsyncIterator[Event]:
        while events := await self._runner.acall(self._engine.events(attached.turn.id, after)):
            for event in events:
                whole = await self.shows(attached, [index_of(event.call_id)] if event.result else [])
                yield event if whole else bare_event(event)
            after = events[-1].seq

    async def cancel(self, id: str) -> None:
        turn, _ = await self._find(id, "batch")
        caller = self.visitor.caller
        if not await self._ask(self._engine.has_sent(caller, turn)):
            self.visitor.require(OPERATE)
            self.visitor.require_name()
        await self._ask(self._operator.cancel(id, by=caller if caller.user else None))
