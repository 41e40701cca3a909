"""Finds a tenant's, a user's or a search's calls in every store, and then takes their content out of each.

What tells whose a call is goes last, so an erasure that breaks off finds the rest when it is asked for again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from typing import Any, TypeVar

from pydantic_core import to_json

from toolpool.engine.history.job_rows import JobRows
from toolpool.engine.history.reader import WholeReader
from toolpool_shared.history import words
from toolpool_shared.history.collector import delete_loose
from toolpool_shared.history.copier import save
from toolpool_shared.history.database import History
from toolpool_shared.history.texts import holds
from toolpool_shared.ledger.client import PIECE, Ledger
from toolpool_shared.ledger.history import erasing, objects, read_state
from toolpool_shared.ledger.history.copies import Copy, Place, read_turns
from toolpool_shared.ledger.records.feed import Feed
from toolpool_shared.ledger.records.reader import read_field
from toolpool_shared.ledger.turns.listing import Filter
from toolpool_shared.model.answers import reference_in
from toolpool_shared.model.records import NO_TENANT
from toolpool_shared.model.results import Erased
from toolpool_shared.model.status import Change

T = TypeVar("T")

_TURNS_AT_ONCE = 50
_SMALL_BYTES = 65_536


def _pieces(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _indexes(copy: Copy) -> set[int]:
    """Of a turn that has been dropped, only some answers are left."""
    return {int(name[1:]) for name in copy.fields if name[0] in "crl" and name[1:].isdecimal()}


def _has_ended(copy: Copy, index: int) -> bool:
    """A child that its parent may yet read again has not."""
    call = read_field("c", copy.fields.get(f"c{index}"))
    return not call or (call.get("state") == "done" and not (copy.is_readable and "kept" in copy.meta))


class Erasure:
    def __init__(self, ledger: Ledger, reader: WholeReader, tenant: str | None, user: str | None, search: str | None):
        self._ledger = ledger
        self._reader = reader
        self._tenant, self._user = tenant, user
        self._search = None if search is None else words.Search(search)
        self._found: set[Place] = set()
        self._left: set[Place] = set()
        self._paths: dict[Place, set[str]] = defaultdict(set)

    async def run(self, feed: Feed, by: str) -> Erased:
        history = await self._reader.history(needed=True)
        failovers = None
        while failovers != self._ledger.link.failovers:  # A scan's cursor means nothing to another master.
            failovers = self._ledger.link.failovers
            await self._look_in_redis()
            await read_state(self._ledger)  # Like any script, it waits while the namespace is moving.
        if history:
            await self._look_in_history(history)
        rows = JobRows(self._ledger, self._tenant, self._user, self._search)
        changes = await self._look_in_feed(feed, {job.id for job in await rows.jobs()})
        self._found.update(map(Place.of, await rows.call_ids()))
        await self._look_again()
        found = self._found - self._left
        paths = {path for place in found for path in self._paths.get(place, ())}
        # A replay only borrows an object, which is named after the call that made it.
        made = {path for path in paths if Place.of(path.partition(".")[0]) in found}
        made |= await objects.made_by(self._ledger, lambda id: Place.of(id) in found)
        await objects.delete(self._ledger, list(made))
        await self._erase_changes(history, changes)
        by_turn = defaultdict[str, set[int]](set)
        for place in found:
            by_turn[place.batch_id].add(place.position)
        for ids in _pieces(sorted(by_turn), _TURNS_AT_ONCE):
            await self._erase_turns(history, {id: by_turn[id] for id in ids})
        for piece in _pieces(list(paths - made), _TURNS_AT_ONCE):
            await delete_loose(self._ledger, history, piece)
        await rows.erase(lambda id: Place.of(id) in found)
        if not self._search:
            await erasing.unname_budgets(self._ledger, self._tenant, self._user)
        if history:
            from toolpool_shared.history.sql.writing import flush_log

            await history.ask(flush_log)
        await erasing.record(self._ledger, self._tenant, count := len(found - self._left), by)
        return Erased(count, [*(place.id for place in sorted(self._left)), *sorted(rows.left)])

    def _is_theirs(self, tenant: str | None, user: str | None) -> bool:
        return tenant == self._tenant and self._user in (None, user)

    async def _fits(self, spec: Any, *answers: Any) -> bool:
        if not self._search:
            return True
        return any([await holds(self._ledger.store, self._search, spec or {}, one, whole=True) for one in answers])

    def _note_objects(self, place: Place, *answers: Any) -> None:
        for reference in filter(None, map(reference_in, answers)):
            self._paths[place].add(reference["path"])

    async def _consider(self, copy: Copy, indexes: Collection[int], *, live: bool) -> None:
        for index in indexes:
            spec, call, *answers = (read_field(kind, copy.fields.get(f"{kind}{index}")) for kind in "scrl")
            erased = "erased" in (call or (answers[0] or answers[1] or [{}])[0])
            if not erased and await self._fits(spec, *answers):
                place = Place(copy.id, index)
                (self._left if live and not _has_ended(copy, index) else self._found).add(place)
                self._note_objects(place, *answers)

    async def _read(self, batch_ids: Sequence[str]) -> list[Copy]:
        metas = await self._ledger.link.send([("HGET", f"{self._ledger.prefix}turn:{id}", "meta") for id in batch_ids])
        sizes = (read_field("c", meta) or {} for meta in metas)
        are_large = (meta.get("bytes", 0) > _SMALL_BYTES or meta.get("size", 0) > PIECE for meta in sizes)
        large = list(compress(batch_ids, are_large))
        return await read_turns(self._ledger, [id for id in batch_ids if id not in large], large)

    async def _look_in_redis(self) -> None:
        ledger = self._ledger
        async for ids in erasing.scan(ledger, "turn"):
            owners = await ledger.link.send([("HMGET", f"{ledger.prefix}turn:{id}", "head", "whose") for id in ids])
            theirs = [
                id
                for id, (stored, whose) in zip(ids, owners, strict=True)
                if erasing.is_of(whose, self._tenant, self._user)
                or ((head := read_field("c", stored)) and self._is_theirs(head.get("tenant"), head.get("user")))
            ]
            for piece in _pieces(theirs, _TURNS_AT_ONCE):
                for copy in await self._read(piece):
                    await self._consider(copy, _indexes(copy), live=True)
        async for ids in erasing.scan(ledger, "result"):
            for id, stored in await self._results(ids):
                answer = read_field("r", stored)
                if erasing.is_of(answer[0].get("whose"), self._tenant, self._user) and await self._fits(None, answer):
                    self._found.add(Place.of(id))

    async def _results(self, ids: Sequence[str]) -> list[tuple[str, bytes]]:
        found = []
        for piece in _pieces(ids, PIECE):
            stored = await self._ledger.link.send([("GET", f"{self._ledger.prefix}result:{id}") for id in piece])
            found += [(id, one) for id, one in zip(piece, stored, strict=True) if one]
        return found

    async def _look_in_history(self, history: History) -> None:
        from toolpool_shared.history.sql.reading import find_calls, read_calls

        wanted = Filter(tenant=NO_TENANT if self._tenant is None else self._tenant, user=self._user)
        for hashes in (self._search.hashes, [words.PARTIAL]) if self._search else ([],):
            after = None
            while places := await history.ask(find_calls, wanted, hashes, after, PIECE, False):
                for copy in (await history.ask(read_calls, places, float("inf"))).values():
                    await self._consider(copy, _indexes(copy), live=False)
                after = places[-1]

    async def _look_in_feed(self, feed: Feed, job_ids: set[str]) -> list[Change]:
        """It may hold the arguments of calls that nothing else remembers."""
        theirs, after = [], None
        while (page := await feed.read(after, 5 * PIECE, NO_TENANT if self._tenant is None else self._tenant)).changes:
            after = page.cursor
            for change in page.changes:
                own = self._is_theirs(change.tenant, erasing.user_of(change)) or change.detail.get("job_id") in job_ids
                if own and change != erasing.blank_change(change):
                    theirs.append(change)
                    if change.call_id and await self._fits(change.detail, None):
                        self._found.add(Place.of(change.call_id))
        return theirs

    async def _look_again(self) -> None:
        """Redis has the last word on what has ended, and may have objects that the store of a find did not show."""
        for ids in _pieces(sorted({place.batch_id for place in self._found}), _TURNS_AT_ONCE):
            for copy in await self._read(ids):
                for index in _indexes(copy):
                    if (place := Place(copy.id, index)) in self._found:
                        self._note_objects(
                            place, *(read_field("r", copy.fields.get(f"{kind}{index}")) for kind in "rl")
                        )
                        (self._left.discard if _has_ended(copy, index) else self._left.add)(place)
        for id, stored in await self._results([place.id for place in self._found]):
            self._note_objects(Place.of(id), read_field("r", stored))

    async def _erase_changes(self, history: History | None, changes: list[Change]) -> None:
        found = self._found - self._left
        blanked = {
            change.id: erasing.blank_change(change)
            for change in changes
            if (Place.of(change.call_id) in found if change.call_id else not self._search)
        }
        if not blanked:
            return
        await erasing.rewrite_feed(self._ledger, blanked)
        if history:
            from toolpool_shared.history.sql.reading import read_changes
            from toolpool_shared.history.sql.writing import save_changes

            # Readers take it that the history has every change up to its last, so none may be put in ahead.
            _, ends = await history.ask(read_changes, None, 0, None, False)
            after, more = ends[-1] if ends else None, True
            while more:
                uncopied, after = await Feed(self._ledger).read(after, 5 * PIECE)
                await history.ask(save_changes, uncopied)
                more = len(uncopied) >= 5 * PIECE
            for piece in _pieces(list(blanked.values()), 5 * PIECE):
                await history.ask(save_changes, piece, overwrite=True)

    async def _erase_turns(self, history: History | None, wanted: dict[str, set[int]]) -> None:
        for call_id, stored in await self._results([f"{id}-{index}" for id in wanted for index in wanted[id]]):
            await erasing.erase_result(self._ledger, call_id, stored)
        live = [await self._erase_live(copy, wanted[copy.id]) for copy in await self._read(list(wanted)) if copy.fields]
        if not history:
            return
        from toolpool_shared.history.sql.reading import read_whole

        while True:
            copies = (await history.ask(read_whole, list(wanted))).values()
            blanked = [erasing.blank_turn(copy, wanted[copy.id]) for copy in copies]
            for blank, copy in zip(blanked, copies, strict=True):
                blank.fields["meta"] = to_json(copy.meta | {"changed": copy.edition + 1})
            if not (await save(self._ledger, history, blanked)).known:
                break
        # With these later editions in place, a copy that was under way is turned down.
        await save(self._ledger, history, [copy for copy in live if copy.is_readable and copy.edition])

    async def _erase_live(self, copy: Copy, indexes: set[int]) -> Copy:
        """Returns the turn as it then is. A call that has been retried meanwhile is left."""
        for piece in _pieces(sorted(indexes), PIECE):
            done = False
            while not done:
                ended = {index for index in piece if _has_ended(copy, index)}
                self._left.update(Place(copy.id, index) for index in set(piece) - ended)
                done = await erasing.erase_calls(self._ledger, copy, ended)
                (copy,) = await self._read([copy.id])
        return copy
