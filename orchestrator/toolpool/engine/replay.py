"""For an async tool that is durable by replay: it is dropped while it waits, and later run again from the top.

Its child turns are known by their place, so a later run is given the very results that an earlier one was.
"""

import asyncio
import json
import math
import time
from contextlib import suppress
from typing import Any

from toolpool.engine import family, steps
from toolpool.engine.planning import NOBODY, Request
from toolpool.engine.results import Results
from toolpool.engine.runner import Borrowed
from toolpool.formats import read_calls
from toolpool_shared.errors import NotFound, ToolpoolError
from toolpool_shared.ledger.client import PIECE
from toolpool_shared.ledger.records.reader import Turn, state_of
from toolpool_shared.model.contract import DEFAULT_KEY_TTL, Contract
from toolpool_shared.model.later import Later
from toolpool_shared.model.records import digest, milliseconds
from toolpool_shared.model.results import Call

_WAIT_FOR_ROOM = 30
_LONG_WAITS = frozenset({"awaiting_approval", "waiting"})
_ORIGINALS_LOOKED_AT = 8
_PIECE = 50


class NoRoom(ToolpoolError):
    """The pool has stayed too full to take a turn, none of whose calls has run."""


class Diverged(ToolpoolError):
    """A run has asked for other calls than an earlier run did at the same place."""


class Replay:
    """One run's children. Without `by_arguments`, they replay effects of the tool's other calls in its turn."""

    def __init__(self, *, by_arguments: bool = True) -> None:
        running = family.require_running("Replay")
        self._parent, self._runner = running.parent(), Borrowed(running)
        lineage = self._parent.lineage
        self.name = lineage.name if by_arguments else lineage.bare_name
        self._earlier: dict[str, tuple[Turn, Results | None]] = {}
        self._read_from = math.inf
        self._salt = ""
        self._asked: dict[str, str] = {}
        self._open: set[str] = set()
        self.state = lineage.state
        # A run that goes on from the middle has to be given those of the run which came that far.
        self.scopes = self._parent.scopes

    async def contracts(self) -> list[Contract]:
        """What the caller may use."""
        return (await self._runner.acall(self._runner.engine.catalogue())).usable(self._parent.caller)

    async def first_moment(self, own: int) -> int:
        """The moment of the first call under this name that asked, which may be this one's `own`."""
        ledger = self._runner.engine.ledger
        # It lasts as long as the keys of effects that were made from it.
        life = milliseconds(max(ledger.settings.retention_seconds, DEFAULT_KEY_TTL))
        command = ("SET", f"{ledger.prefix}clock:{self.name}", own, "PX", life, "NX", "GET")
        return int((await self._runner.acall(ledger.link.send([command])))[0] or own)

    async def has_begun(self) -> bool:
        """Whether an earlier run has made calls."""
        first = await self._id_at(0)
        return bool(await self._runner.acall(self._runner.engine.reader.skim([first])))

    async def turn(self, place: int, calls: list[dict[str, Any]], *, patience: float | None) -> Results | None:
        """Places count from 0, and come one at a time. None if a call has no answer after `patience` seconds."""
        id = await self._id_at(place)
        if place < self._read_from:
            self._earlier, self._read_from = await self._runner.acall(self._read_earlier(place)), place
        turn, results = self._earlier.pop(id, (None, None))
        asked = self._hash(calls)
        if turn is None and id not in self._asked:
            request = Request(*read_calls(calls, "plain"), None, NOBODY, None, None, "wait", id=id, asked=asked)
            turn = await self._runner.acall(self._submit(request))
        if (turn.head.get("asked") if turn else self._asked[id]) != asked:
            raise Diverged(f"When it ran before, step {place + 1} made other calls.")
        self._asked[id] = asked
        if results is None:
            with suppress(TimeoutError):
                results = await self._runner.acall(self._runner.engine.wait(id, patience))
        (self._open.add if results is None else self._open.discard)(id)
        return results

    async def waits_long(self, place: int) -> bool:
        """Whether none of that turn's calls is under way, and one waits for a person or a callback."""
        return await self._runner.acall(self._waits_long(await self._id_at(place)))

    async def calls_from(self, place: int) -> list[Call]:
        """The calls at this place and later, also those of earlier runs. Large results have their status alone."""
        reader, salt = self._runner.engine.reader, await self._salted()
        return await self._runner.acall(steps.calls_from(reader, salt, self._parent.lineage.id, place))

    async def indirect(self, effects: list[steps.Effect]) -> str:
        return await self._runner.acall(steps.indirect(self._runner.engine.reader, self._parent.lineage.id, effects))

    def drop(self, state: Any = None, *, timeout: float = 86_400) -> Later:
        """For the tool to return. It runs again, with that `state`, once a turn that gave None has its answers."""
        later = Later(state, timeout=timeout)
        later._turns = sorted(self._open)
        assert later._turns, "There is no turn to wait for."
        return later

    async def _salted(self) -> str:
        lineage, reader = self._parent.lineage, self._runner.engine.reader
        self._salt = self._salt or await self._runner.acall(steps.salt_for(reader, lineage.salt, lineage.id))
        return self._salt

    async def _id_at(self, place: int) -> str:
        return steps.step_id(await self._salted(), self._parent.lineage.id, place)

    def _hash(self, calls: list[dict[str, Any]]) -> str:
        hashing, plain = self._runner.engine.ledger.hashing, digest(json.dumps(calls, sort_keys=True, default=repr))
        return hashing.keyed(plain) if any(call.get("name") in hashing.tools for call in calls) else plain

    async def _read_earlier(self, start: int) -> dict[str, tuple[Turn, Results | None]]:
        engine, found = self._runner.engine, dict[str, tuple[Turn, Results | None]]()
        reader, seal = engine.reader, engine.ledger.seal
        await engine.catalogue()

        async def read(turn: Turn) -> None:
            rows = await reader.fields(turn, "sr", range(turn.size), turn.piece)
            await reader.fetch(stored for _, stored in rows)
            specs = [spec for spec, _ in rows]
            results = [turn.result(i, spec, stored, seal) if stored else None for i, (spec, stored) in enumerate(rows)]
            await engine.learn(self._parent, turn.id, specs, results)
            answers = [result for result in results if result]
            found[turn.id] = turn, Results("plain", specs, answers) if len(answers) == turn.size else None

        size = 4
        while turns := await reader.skim([await self._id_at(place) for place in range(start, start + size)]):
            await asyncio.gather(*(read(turn) for turn, _ in turns))
            start, size = start + size, min(size * 4, PIECE)
        return found

    async def _submit(self, request: Request) -> Turn:
        """Gives the turn that is there, which is an earlier run's if a failover has lost only those before it."""
        engine = self._runner.engine
        # A turn that a full pool refuses is not recorded, so a later run could not be given that answer.
        child, until = family.as_child(request, self._parent, self.name), time.monotonic() + _WAIT_FOR_ROOM
        while (refused := (await engine.submit(child)).refused) is not None:
            if time.monotonic() > until:
                raise NoRoom(refused[0].text)
            await asyncio.sleep(0.5)
        return (await engine.reader.find(request.id, "batch"))[0]

    async def _waits_long(self, id: str) -> bool:
        reader = self._runner.engine.reader
        turn, _ = await reader.find(id, "batch")
        calls, states = list[Any](), set[str]()
        for end in range(turn.size, 0, -_PIECE):  # The last calls are the likeliest to be under way.
            calls += (piece := [call for (call,) in await reader.fields(turn, "c", range(max(end - _PIECE, 0), end))])
            states.update(map(state_of, piece))
            if states & {"queued", "running"}:
                return False
        # A duplicate waits for whatever its original does.
        for original in [call["awaits"] for call in calls if call.get("wait") == "key"][:_ORIGINALS_LOOKED_AT]:
            with suppress(NotFound):
                turn, index = await reader.find(original, "call")
                states.add(state_of((await reader.fields(turn, "c", [index]))[0][0]))
        return bool(states & _LONG_WAITS)
