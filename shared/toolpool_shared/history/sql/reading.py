"""Finds calls and changes, and gives turns back in the form that Redis held them in."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Select, and_, exists, func, or_, select, true, tuple_, type_coerce
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.types import Integer

from toolpool_shared.history.sql.schema import SKEW, calls, changes, name, schema_of, turns, utc, words
from toolpool_shared.ledger.history.copies import Copy, Place
from toolpool_shared.ledger.records.feed import GAP, position
from toolpool_shared.ledger.turns.listing import Filter
from toolpool_shared.model.records import NO_TENANT, Tenants
from toolpool_shared.model.status import Change

_RARE = 5000  # calls, among which a word that does not fill a page is rare
_FIELDS = {"s": "request", "c": "record", "x": "traceback"}


def _id_bound(connection: Connection, moment: datetime, *, is_start: bool) -> str:
    """No turn from that moment on, or up to it, has an id beyond this."""
    at = utc(moment).timestamp() * 1000
    bound = f"{min(max(int((at - SKEW if is_start else at + SKEW) * 1000), 0), 16**13 - 1):013x}"
    astray = select(turns.c.batch_id).where(turns.c.astray_at >= int(at) if is_start else turns.c.astray_at <= int(at))
    # Without the offset, the planner may look for the first of them among all turns.
    farthest = connection.scalar(select((func.min if is_start else func.max)(astray.offset(0).subquery().c.batch_id)))
    return (min if is_start else max)(bound, farthest or bound)


def _fitting(connection: Connection, wanted: Filter) -> list[Any]:
    named = {"tool": wanted.tool, "status": wanted.status, "turn": wanted.turn, "user_id": wanted.user}
    named["parent_id"] = wanted.parent
    found: list[Any] = [calls.c[column] == name(text) for column, text in named.items() if text is not None]
    if wanted.tenant is not None:
        found.append(calls.c.tenant == (None if wanted.tenant is NO_TENANT else name(wanted.tenant)))
    if wanted.since:
        first = _id_bound(connection, wanted.since, is_start=True)
        found += [calls.c.created_at >= utc(wanted.since), calls.c.batch_id >= first]
    if wanted.until:
        last = _id_bound(connection, wanted.until, is_start=False)
        found += [calls.c.created_at < utc(wanted.until), calls.c.batch_id <= last]
    return found


def _ordered(key: Sequence[Any], newest_first: bool) -> list[Any]:
    return [column.desc() if newest_first else column for column in key]


def _sift(
    connection: Connection, query: Select[Any, Any], test: Any, most: int, limit: int, newest_first: bool
) -> tuple[list[Place], bool]:
    """The first to pass a test, of at most so many calls, and whether those were all. No index is used for the test."""
    batch_id, position, passes = query.add_columns(test.is_(True)).limit(most).subquery().c
    order = passes.desc(), *_ordered([batch_id, position], newest_first)
    rows = connection.execute(select(batch_id, position, passes, func.count().over()).order_by(*order).limit(limit))
    found = rows.all()
    return [Place(*row[:2]) for row in found if row[2]], not found or found[0][3] < most


def find_calls(
    connection: Connection, wanted: Filter, hashes: Sequence[int], after: Place | None, limit: int, newest_first: bool
) -> list[Place]:
    """In order, the calls that fit and hold words of all these hashes."""
    filters = _fitting(connection, wanted)

    def fitting(source: Any) -> list[Any]:
        key = tuple_(source.c.batch_id, source.c.position)
        return [*filters, *([key < after if newest_first else key > after] if after else [])]

    def in_order(source: Any) -> Select[Any, Any]:
        key = source.c.batch_id, source.c.position
        return select(*key).where(*fitting(source)).order_by(*_ordered(key, newest_first))

    query = in_order(calls)
    if hashes and schema_of(connection):
        holding = type_coerce(calls.c.words, ARRAY(Integer)).contains(list(hashes))
        # The index would first gather every call that holds a common word, so the nearest calls are looked at first.
        for most in (2 * limit, _RARE):
            places, were_all = _sift(connection, query, holding, most, limit, newest_first)
            if were_all or len(places) == limit:
                return places
        # The planner cannot tell how rare a word is, and would walk the table or another index in search of it.
        connection.execute(select(func.set_config("enable_seqscan", "off", True)))
        holders = select(calls.c.batch_id, calls.c.position).where(holding)
        places, were_all = _sift(connection, holders, and_(true(), *fitting(calls)), 4 * _RARE, limit, newest_first)
        if were_all:
            return places
        query = query.where(holding)
    elif hashes:
        counted = (select(words.c.word).where(words.c.word == one).limit(_RARE).subquery() for one in hashes)
        counts = [connection.scalar(select(func.count()).select_from(one)) for one in counted]
        rarest, *others = (one for _, one in sorted(zip(counts, hashes, strict=True)))

        def of_call(index: Any) -> Any:
            return and_(index.c.batch_id == calls.c.batch_id, index.c.position == calls.c.position)

        query = in_order(words).join_from(words, calls, of_call(words)).where(words.c.word == rarest)
        query = query.where(*(exists().where(of_call(also := words.alias()), also.c.word == one) for one in others[:8]))
    return [Place(*row) for row in connection.execute(query.limit(limit))]


def read_turns(connection: Connection, batch_ids: Sequence[str], *, events: bool = False) -> dict[str, Copy]:
    """Without their calls."""
    columns = turns.c["batch_id", "head", "meta", *(["events"] if events else [])]
    return {
        id: Copy(id, {"head": head.encode(), "meta": meta.encode()}, "".join(lines).encode().splitlines())
        for id, head, meta, *lines in connection.execute(select(*columns).where(turns.c.batch_id.in_(batch_ids)))
    }


def _fill(connection: Connection, copies: dict[str, Copy], which: Any, *, answers: bool) -> None:
    columns = calls.c["batch_id", "position", *_FIELDS.values(), *(["answer", "first_answer"] if answers else [])]
    for id, index, *texts in connection.execute(select(*columns).where(which)):
        kinds = "scx" + ("" if not answers else "lr" if texts[-1] else "rl")
        stored = zip(kinds, texts, strict=True)
        copies[id].fields.update({f"{kind}{index}": text.encode() for kind, text in stored if text is not None})


def read_calls(connection: Connection, places: Sequence[Place], most_bytes: float) -> dict[str, Copy]:
    """These calls, in their turns. Answers are left out of the turns that have more than so many bytes of them."""
    copies = read_turns(connection, list({place.batch_id for place in places}))
    for answers in (True, False):
        small = {id for id, copy in copies.items() if (copy.meta.get("bytes", 0) <= most_bytes) == answers}
        if ids := [place.id for place in places if place.batch_id in small]:
            _fill(connection, copies, calls.c.id.in_(ids), answers=answers)
    return copies


def read_whole(connection: Connection, batch_ids: Sequence[str]) -> dict[str, Copy]:
    copies = read_turns(connection, batch_ids, events=True)
    _fill(connection, copies, calls.c.batch_id.in_(list(copies)), answers=True)
    return copies


def held_objects(connection: Connection, paths: Sequence[str]) -> set[str]:
    return set(connection.scalars(select(calls.c.object).where(calls.c.object.in_(paths)).distinct()))


def read_changes(
    connection: Connection, after: str | None, limit: int, tenant: str | Tenants | None, newest_first: bool
) -> tuple[list[Change], list[str]]:
    """Some changes, and the ids of the first and the last that the history had as they were read."""
    key = changes.c.at, changes.c.number
    orders = _ordered(key, False), _ordered(key, True)
    ends = [end for order in orders for end in connection.execute(select(*key).order_by(*order).limit(1))]
    if not ends:
        return [], []
    query = select(changes.c.change).where(tuple_(*key) <= tuple(ends[-1])).order_by(*orders[newest_first])
    if after:
        query = query.where(tuple_(*key) < position(after) if newest_first else tuple_(*key) > position(after))
    if tenant is not None:
        own = changes.c.tenant == (None if tenant is NO_TENANT else name(tenant))
        if tenant is NO_TENANT:
            own &= changes.c.call_id.is_not(None) | changes.c.kind.startswith("job_")
        query = query.where(own if newest_first else or_(own, and_(changes.c.tenant.is_(None), changes.c.kind == GAP)))
    found = [Change.model_validate_json(text) for text in connection.scalars(query.limit(limit))]
    return found, [f"{at}-{number}" for at, number in ends]
