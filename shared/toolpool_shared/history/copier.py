"""A worker's part: it copies what has ended, off every call's path, and deletes what has grown old."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from toolpool_shared.errors import HistoryUnavailable, ToolpoolError, UsageError
from toolpool_shared.history.database import History
from toolpool_shared.history.masking import mask
from toolpool_shared.history.texts import beginning
from toolpool_shared.ledger.client import Ledger
from toolpool_shared.ledger.history import copies
from toolpool_shared.ledger.history.copies import Copy, Mark, Saved
from toolpool_shared.ledger.records.feed import Feed
from toolpool_shared.ledger.records.reader import Reader, read_field
from toolpool_shared.model.answers import reference_in
from toolpool_shared.telemetry.logs import log

_GATHER_SECONDS = 0.5
# A step costs as much as copying hundreds of calls, so after one with so many turns, more are gathered for the next.
_BUSY_TURNS, _BUSY_SECONDS = 20, 1.5
_CHANGES_AT_ONCE = 4000
_EXPIRY_SECONDS, _EXPIRY_BREATHER = 60, 0.05
_STORED = b',{"stored":'


async def save(ledger: Ledger, history: History, found: Sequence[Copy]) -> Saved:
    from toolpool_shared.history.sql.writing import save_turns

    reader, beginnings, reachable = Reader(ledger), {}, bool(ledger.settings.store)
    for copy in found:
        whole = b"".join(copy.fields.values())  # One look at all of it spares most turns a look at each field.
        if "inherited" in copy.meta or b'"redact":[' in whole:
            await mask(copy, reader, ledger.seal)
        for name, stored in copy.fields.items() if reachable and _STORED in whole else ():
            if _STORED in stored and reachable and (reference := reference_in(read_field(name[0], stored))):
                try:
                    beginnings[reference["path"]] = await beginning(ledger.store, reference)
                except LookupError:
                    continue
                except ToolpoolError:  # They are then found by their arguments alone.
                    reachable = False
    return await history.ask(save_turns, found, beginnings) if found else Saved(0, set())


class Copier:
    def __init__(self, ledger: Ledger, history: History, worker: str) -> None:
        self._ledger = ledger
        self._history = history
        self._worker = worker
        self._error: str | None = None
        self._copied = 0  # turns, since the last rest
        self._expired = -float(_EXPIRY_SECONDS)
        self._is_expiring = False

    async def announce(self) -> None:
        """From now on the ledger keeps what ends until it is copied, even if the database is down."""
        await copies.take(self._ledger, self._worker, None, self._error)

    async def step(self) -> None:
        try:
            more = await self._copy()
        except (HistoryUnavailable, UsageError) as error:
            if self._error is None:
                log.error("history_unavailable", cause=str(error))
            self._error, more = str(error), False
            await self.announce()
        if not more:
            busy, self._copied = self._copied >= _BUSY_TURNS, 0
            await asyncio.sleep(_EXPIRY_BREATHER if self._is_expiring else _BUSY_SECONDS if busy else _GATHER_SECONDS)

    async def finish(self) -> None:
        """Copies the last calls of a worker that is stopping, if that is quickly done."""
        with suppress(ToolpoolError, TimeoutError):
            async with asyncio.timeout(2):
                while not self._error and await self._copy(expire=False):
                    pass
        with suppress(ToolpoolError, TimeoutError):
            async with asyncio.timeout(0.2):
                await self.announce()  # Another worker may take over at once.

    async def _save(self, found: list[Copy]) -> list[Mark]:
        """A damaged turn is given up, as a gap, and holds up no other."""
        try:
            settled = (await save(self._ledger, self._history, found)).settled
            return [copies.mark_of(copy, settled=copy.id in settled) for copy in found]
        except (KeyError, IndexError, ValueError, TypeError, AttributeError) as error:
            if isinstance(error, ToolpoolError):
                raise
            if len(found) > 1:
                return [mark for copy in found for mark in await self._save([copy])]
            if "meta" in found[0].fields:  # Or else it has just been dropped.
                log.error("turn_not_copied", batch_id=found[0].id, error=type(error).__name__)
            return [(found[0].id, 0, False, False)]

    async def _copy(self, *, expire: bool = True) -> bool:
        """Returns whether there is more to do."""
        ledger, history, self._is_expiring = self._ledger, self._history, False
        await history.load()
        from toolpool_shared.history.sql import writing

        if not history.id:
            await history.ask(lambda connection: None)
        if not (database := history.id) or not (work := await copies.take(ledger, self._worker, database)):
            return False
        found = await copies.read_turns(ledger, work.get("small", ()), work.get("large", ()))
        marks = await self._save(found)
        self._copied += len(found)
        changes, cursor = await Feed(ledger).read(work.get("feed"), _CHANGES_AT_ONCE)
        if changes:
            await history.ask(writing.save_changes, changes)
        if found or changes:
            await copies.mark_copied(ledger, database, marks, cursor)
        if expire and time.monotonic() - self._expired >= min(_EXPIRY_SECONDS, ledger.settings.history_days * 8640):
            before = max(work["now"] - round(ledger.settings.history_days * 86_400_000), 0)
            self._is_expiring = await history.ask(writing.expire, before)
            if not self._is_expiring:
                self._expired = time.monotonic()
        if self._error:
            log.info("history_available")
        self._error = None
        return work.get("more", False) or len(changes) >= _CHANGES_AT_ONCE
