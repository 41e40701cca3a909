"""Finds a turn wherever it is."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from toolpool_shared.errors import NotFound, UsageError
from toolpool_shared.ledger.client import PIECE, Ledger
from toolpool_shared.ledger.records.reader import Reader, Turn, missing
from toolpool_shared.model.answers import reference_in
from toolpool_shared.model.records import Reference
from toolpool_shared.model.results import File
from toolpool_shared.model.stored import read_steps
from toolpool_shared.telemetry.logs import log

if TYPE_CHECKING:
    from toolpool_shared.history.database import History

NOT_SET = "The workers keep a history, and this process cannot read it. Set TOOLPOOL_HISTORY as they have it."


@dataclass(slots=True)
class Copied(Turn):
    """A turn as the history has it, perhaps with the fields of the calls that are wanted."""

    fields: dict[str, bytes] | None = None


class WholeReader(Reader):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._history: History | None = None
        self._has_warned = False

    async def history(self, *, needed: bool = False) -> "History | None":
        """The one that is set, or the SQLite file of workers on this machine. If it is `needed`, no other will do."""
        ledger = self._ledger
        url = ledger.settings.history
        if not (self._history or url):
            (label,) = await self._send([("HGET", f"{ledger.prefix}state", "history")])
            if label and label.startswith(b"sqlite:///") and os.path.exists(label.removeprefix(b"sqlite:///")):
                url = label.decode()
            elif label and needed:
                raise UsageError(NOT_SET)
            elif label and not self._has_warned:
                self._has_warned = True
                log.warning("history_not_set", cause=NOT_SET)
        if url and not self._history:
            from toolpool_shared.history.database import History

            self._history = History(url, ledger.settings.namespace)
        if self._history:
            await self._history.load()
        return self._history

    def close(self) -> None:
        if self._history:
            self._history.close()

    async def _turn(self, batch_id: str) -> Turn | None:
        if (turn := await super()._turn(batch_id)) or not (history := await self.history()):
            return turn
        from toolpool_shared.history.sql.reading import read_turns

        copy = (await history.ask(read_turns, [batch_id])).get(batch_id)
        return Copied(copy.id, copy.head, copy.meta) if copy else None

    async def recall(self, batch_ids: Sequence[str]) -> list[Turn]:
        """The turns that either store has, in this order."""
        found = {turn.id: turn for turn, _ in await self.skim(batch_ids)}
        if (gone := [id for id in batch_ids if id not in found]) and (history := await self.history()):
            from toolpool_shared.history.sql.reading import read_turns

            found |= {id: Copied(id, one.head, one.meta) for id, one in (await history.ask(read_turns, gone)).items()}
        return [found[id] for id in batch_ids if id in found]

    async def ended_long_ago(self, call_id: str) -> bool:
        """If not, Redis still has its children, and nobody need wait for the database."""
        from toolpool_shared.ledger.history.copies import STAY_MILLISECONDS

        with suppress(NotFound):
            turn, index = await self.find(call_id, "call")
            ((call,),) = await self.fields(turn, "c", [index])
            steps = read_steps(call.get("history", ()))
            ends = (at for at, kind, detail in steps if kind == "result" and detail != "pending")
            age = time.time() * 1000 - turn.meta["at"] - next(ends, 0)
            is_over = call.get("state") in ("done", "unknown")
            return isinstance(turn, Copied) or (is_over and age > STAY_MILLISECONDS / 2)
        return False

    async def _read(self, turn: Turn, kinds: str, indexes: Sequence[int]) -> list[bytes | None]:
        if not isinstance(turn, Copied):
            try:
                return await super()._read(turn, kinds, indexes)
            except NotFound:
                pass
        if (fields := turn.fields if isinstance(turn, Copied) else None) is None:
            fields = await self._copied_fields(turn.id, indexes, math.inf if {"r", "l"} & set(kinds) else -1)
        return [fields.get(f"{kind}{index}") for index in indexes for kind in kinds]

    async def _copied_fields(self, batch_id: str, indexes: Sequence[int], most_bytes: float) -> dict[str, bytes]:
        if history := await self.history():
            from toolpool_shared.history.sql.reading import read_calls
            from toolpool_shared.ledger.history.copies import Place

            if copies := await history.ask(read_calls, [Place(batch_id, index) for index in indexes], most_bytes):
                return copies[batch_id].fields
        raise missing("batch", batch_id)

    async def _reference(self, turn: Turn, index: int) -> Reference | None:
        ((first, later),) = await self.fields(turn, "rl", [index])
        return reference_in(later or first)

    async def part(self, turn: Turn, index: int, offset: int, size: int) -> tuple[str, int] | None:
        """Some of a result's text, and the length of all of it."""
        ((spec, first, later),) = await self.fields(turn, "srl", [index])
        if not (answer := later or first):
            return None
        if (reference := reference_in(answer)) and not reference["masked"]:
            return await self._ledger.store.text(reference, offset, size), reference["length"]
        await self.fetch([answer])
        text = turn.result(index, spec, answer, self._seal, whole=True).text
        return text[offset : offset + size], len(text)

    async def file(self, turn: Turn, index: int, number: int) -> File | None:
        if reference := await self._reference(turn, index):
            return await self._ledger.store.file(reference, number)
        result = await self.latest(turn, index)
        return result.files[number] if result and 0 <= number < len(result.files) else None

    async def _events(self, turn: Turn, after: int) -> list[bytes]:
        if not isinstance(turn, Copied):
            return await super()._events(turn, after)
        return (await self.copied_events(turn.id) or [])[after : after + PIECE]

    async def copied_events(self, batch_id: str) -> list[bytes] | None:
        """None if the history does not have the turn."""
        if not (history := await self.history()):
            return None
        from toolpool_shared.history.sql.reading import read_turns

        copy = (await history.ask(read_turns, [batch_id], events=True)).get(batch_id)
        return copy.events if copy else None
