"""Looking at calls, and deciding on them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

from toolpool.engine.tree import Tree, descendants
from toolpool.web.access.desk import Desk
from toolpool.web.access.rights import APPROVE, OPERATE, PAYLOADS, VIEW
from toolpool_shared.errors import HistoryUnavailable, NotFound
from toolpool_shared.ledger.records.reader import Turn
from toolpool_shared.ledger.turns.listing import Filter
from toolpool_shared.model.records import trace_id_of
from toolpool_shared.model.results import Call, File

MOST_COUNTED = 100


class Waiting(NamedTuple):
    """The calls that need a person, counted up to `MOST_COUNTED`."""

    approvals: int = 0
    unknown: int = 0


class CallDesk(Desk):
    async def calls(
        self,
        wanted: Filter,
        *,
        limit: int,
        after: str | None = None,
        newest_first: bool = False,
        brief: bool = False,
        recent: bool = False,
    ) -> list[Call]:
        """An approver who is no viewer can list what they may decide, and nothing else."""
        visitor = self.visitor
        if not (visitor.approves and wanted.state == "awaiting_approval"):
            visitor.require(VIEW)
        if wanted.search is not None:
            visitor.require(PAYLOADS)  # What a search finds tells what the calls hold.
        if not visitor.sees_all:
            if wanted.tenant not in (None, visitor.caller.tenant):
                return []
            wanted = replace(wanted, tenant=visitor.tenants)
        found: list[Call] = []
        while True:
            page = await self._ask(
                self._operator.calls(
                    **asdict(wanted), limit=limit, after=after, newest_first=newest_first, brief=brief, recent=recent
                )
            )
            found += [visitor.shown(call) for call in page if visitor.views or visitor.may_decide(call)]
            if len(page) < limit or len(found) >= limit:
                return found[:limit]
            after = page[-1].id

    async def waiting(self) -> Waiting:
        if self.visitor.views:
            count = partial(self._operator.count, tenant=self.visitor.tenants, most=MOST_COUNTED)
            return Waiting(await self._ask(count("awaiting_approval")), await self._ask(count("unknown")))
        if self.visitor.approves:
            return Waiting(len(await self.calls(Filter(state="awaiting_approval"), limit=MOST_COUNTED, brief=True)))
        return Waiting()

    async def _read(self, id: str, *, brief: bool = False) -> Call:
        turn, index = await self._find(id, "call")
        return (await self._ask(self._engine.reader.describe(turn, [index], brief=brief)))[0]

    async def call(self, id: str) -> Call:
        call = await self._read(id)
        if not self.visitor.may_decide(call):
            self.visitor.require(VIEW)
        return self.visitor.shown(call)

    async def tree(self, id: str) -> Tree:
        if not self.visitor.views:
            return Tree([], False)
        return await descendants(
            id, lambda parent, most, recent: self.calls(Filter(parent=parent), limit=most, brief=True, recent=recent)
        )

    async def programs(self, calls: Iterable[Call]) -> dict[str, Call]:
        """The programs that asked for these calls, by id. Whoever may read a call may read its program."""
        found: dict[str, Call] = {}
        for id in {call.parent_id for call in calls if call.parent_id and self.visitor.reads(call)}:
            with suppress(NotFound, HistoryUnavailable):
                if await self.is_program(parent := await self._read(id)):
                    found[id] = parent
        return found

    async def is_program(self, call: Call) -> bool:
        versions = (await self._ask(self._engine.catalogue())).versions.get(call.tool, {})
        has_code = isinstance(call.arguments, dict) and "code" in call.arguments
        return has_code and any(entry.contract.runs for entry in versions.values())

    async def trace_id(self, id: str) -> str:
        return trace_id_of((await self._find(id, "call"))[0].head)

    async def former_approval(self, id: str) -> Call | None:
        """What has become of a call that the visitor's inbox showed."""
        try:
            call = await self._read(id, brief=True)
        except NotFound:
            return None
        asked = any(step.kind == "awaiting_approval" for step in call.history)
        return self.visitor.shown(call) if asked and (self.visitor.views or not self.visitor.obstacle(call)) else None

    async def turn(self, id: str, first: int, limit: int) -> tuple[Turn, list[Call]]:
        turn, _ = await self._find(id, "batch")
        self.visitor.require(VIEW)
        calls = await self._ask(self._engine.reader.describe(turn, range(turn.size)[first : first + limit], brief=True))
        return turn, [self.visitor.shown(call) for call in calls]

    async def file(self, id: str, number: int) -> File:
        turn, index = await self._find(id, "call")
        self.visitor.require(VIEW, PAYLOADS)
        if not (file := await self._ask(self._engine.reader.file(turn, index, number))):
            raise NotFound(f"The call {id} has no such file.")
        return file

    async def _may(self, id: str, role: str) -> None:
        await self._find(id, "call")
        self.visitor.require(role)
        self.visitor.require_name()

    async def approve(self, id: str, arguments: dict[str, Any] | None = None, edits: int | None = None) -> int:
        """Returns how many more people have to."""
        await self._may(id, APPROVE)
        by = await self._ask(self._caller())
        return await self._ask(self._operator.approve(id, by=by, arguments=arguments, edits=edits))

    async def deny(self, id: str, reason: str | None) -> None:
        await self._may(id, APPROVE)
        await self._ask(self._operator.deny(id, by=await self._ask(self._caller()), reason=reason))

    async def resolve(self, id: str, happened: bool, value: Any) -> None:
        await self._may(id, OPERATE)
        await self._ask(self._operator.resolve(id, by=self.visitor.caller, happened=happened, value=value))

    async def complete(self, id: str, payload: Any) -> None:
        await self._may(id, OPERATE)
        await self._ask(self._operator.complete(id, payload, by=self.visitor.caller))

    async def retry(self, id: str) -> None:
        await self._may(id, OPERATE)
        await self._ask(self._operator.retry(id, by=self.visitor.caller))

    async def cancel(self, id: str) -> bool:
        """Returns whether the call had not ended yet."""
        await self._may(id, OPERATE)
        return bool(await self._ask(self._operator.cancel(id, by=self.visitor.caller)))
