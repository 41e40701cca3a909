"""Puts turns and changes in, as often as they are sent, and takes old ones out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, delete, select, tuple_

from toolpool_shared.history import words
from toolpool_shared.history.sql import bulk, totals
from toolpool_shared.history.sql.locking import write_alone
from toolpool_shared.history.sql.schema import SKEW, calls, changes, name, schema_of, turns, utc
from toolpool_shared.ledger.history.copies import Copy, Saved, field_names
from toolpool_shared.ledger.records.feed import moment, position
from toolpool_shared.ledger.records.reader import read_field
from toolpool_shared.model.answers import body_of
from toolpool_shared.model.status import Change

# Each effect leaves a change, so those have to go as fast as calls.
_EXPIRED_AT_ONCE, _CALLS_AT_ONCE = 500, 2000
_COUNTED = calls.c["created_at", "tenant", "tool", "status", "milliseconds"]
_counted = itemgetter(*map(calls.c.keys().index, _COUNTED.keys()[1:]))
_status = itemgetter(calls.c.keys().index("status"))
_BRACES = bytes.maketrans(b"[]", b"{}")  # PostgreSQL's arrays have them.
_SETTLED = frozenset(("ok", "invalid_arguments", "unknown_tool", "key_conflict"))


def _text(stored: bytes) -> str:
    return stored.decode(errors="replace").replace("\0", " ")


def _turn_row(copy: Copy) -> tuple[Any, ...]:
    at, texts = copy.meta["at"], (copy.fields["head"], copy.fields["meta"], b"\n".join(copy.events))
    return copy.id, copy.edition, *map(_text, texts), at if abs(int(copy.id[:13], 16) // 1000 - at) >= SKEW else None


def _call_rows(copy: Copy, beginnings: Mapping[str, str], *, is_sqlite: bool) -> list[tuple[Any, ...]]:
    """In the order of the table's columns. Most of what a history costs a worker is spent in this loop."""
    id, head, field, rows = copy.id, copy.head, copy.fields.get, []
    created_at = moment(copy.meta["at"]).isoformat(" ", "microseconds").removesuffix("+00:00" if is_sqlite else "")
    tenant, user, turn = name(head.get("tenant")), name(head.get("user")), name(head.get("turn"))
    parent, brackets = head.get("parent"), None if is_sqlite else _BRACES
    for index, (s, c, r, l, x) in enumerate(map(field_names, range(copy.meta["size"]))):  # noqa: E741
        request, record, first, later, traceback = field(s, b""), field(c, b""), field(r), field(l), field(x)
        stored = later or first
        try:
            spec, call, answer = from_json(request), from_json(record), from_json(stored)  # type: ignore[arg-type]
            text: Callable[[bytes], str] = bytes.decode
        except (ValueError, TypeError):
            spec, call, answer, text = read_field("s", request), read_field("c", record), read_field("r", stored), _text
        body = body_of(spec, answer)
        if path := body["stored"]["path"] if "stored" in body else None:
            hashes = words.of_call(spec, {"text": beginnings.get(path)}) | {words.PARTIAL}
        else:
            hashes = set() if "erased" in call else words.of_call(spec, body)
        took = int(steps[-1].partition(" ")[0]) if (steps := call.get("history")) else 0
        array = to_json(hashes).translate(brackets).decode()
        # fmt: off
        rows.append((
            id, index, f"{id}-{index}", parent, created_at, took if took > 0 else 0, tenant, user, turn,
            call.get("tool", ""), call.get("answer", "error"), text(request), text(record), stored and text(stored),
            later and first and _text(first), traceback and _text(traceback), path, array,
        ))
        # fmt: on
    return rows


def _is_settled(copy: Copy) -> bool:
    records = (read_field("c", copy.fields.get(f"c{index}", b"")) for index in range(copy.meta["size"]))
    return _SETTLED.issuperset(call.get("answer") for call in records)


def _make_way(connection: Connection, copies: Sequence[Copy], counts: totals.Counts) -> tuple[list[Copy], list[Copy]]:
    """Deletes these turns' earlier editions. Returns the copies that the history then lacks, and the others."""
    theirs = bulk.among(connection, turns.c.batch_id, [copy.id for copy in copies])
    known: dict[str, int] = dict(connection.execute(select(turns.c.batch_id, turns.c.edition).where(theirs)).all())
    newer = [copy for copy in copies if copy.edition > known.get(copy.id, -1)]
    if replaced := [copy.id for copy in newer if copy.id in known]:
        connection.execute(delete(turns).where(turns.c.batch_id.in_(replaced)))
        for at, *facts in connection.execute(delete(calls).where(calls.c.batch_id.in_(replaced)).returning(*_COUNTED)):
            counts.add(round(utc(at).timestamp() * 1000), [facts], sign=-1)
    return newer, [copy for copy in copies if copy.edition <= known.get(copy.id, -1)]


def save_turns(connection: Connection, copies: Sequence[Copy], beginnings: Mapping[str, str]) -> Saved:
    """A turn replaces only its earlier editions. `beginnings` has each object's text."""
    is_sqlite, counts, settled = not schema_of(connection), totals.Counts(), set[str]()
    write_alone(connection)
    newer, known = _make_way(connection, copies, counts)

    def new_calls() -> Iterator[tuple[Any, ...]]:
        """Rows cost less when each turn's are sent as they are made."""
        for copy in newer:
            rows = _call_rows(copy, beginnings, is_sqlite=is_sqlite)
            if _SETTLED.issuperset(map(_status, rows)):
                settled.add(copy.id)
            counts.add(copy.meta["at"], map(_counted, rows))
            yield from rows

    bulk.insert(connection, turns, [_turn_row(copy) for copy in newer])
    bulk.insert(connection, calls, new_calls())
    counts.save(connection)
    return Saved(len(known), settled | {copy.id for copy in known if _is_settled(copy)})


def save_changes(connection: Connection, found: Sequence[Change], *, overwrite: bool = False) -> None:
    """Only an erasure overwrites, so a copy that was under way cannot bring its text back."""
    rows = [
        (*position(one.id), one.kind, name(one.tenant), one.call_id, to_json(one, exclude_none=True).decode())
        for one in found
    ]
    bulk.upsert(connection, changes, rows, replacing=("change",) if overwrite else ())


def expire(connection: Connection, before: int) -> bool:
    """Deletes a few of the rows from before that millisecond. Returns whether there may be more."""
    write_alone(connection)
    oldest = select(turns.c.batch_id, turns.c.meta).where(turns.c.edition < before).order_by(turns.c.edition)
    old, size = [], 0
    for id, meta in connection.execute(oldest.limit(_EXPIRED_AT_ONCE)).all():
        if size < _CALLS_AT_ONCE:
            old.append(id)
            size += from_json(meta)["size"]
    for table in (calls, turns):
        connection.execute(delete(table).where(table.c.batch_id.in_(old)))
    key = changes.c["at", "number"]
    first = select(*key).where(changes.c.at < before).order_by(*key).limit(_CALLS_AT_ONCE)
    deleted = connection.execute(delete(changes).where(tuple_(*key).in_(first))).rowcount
    return bool(totals.expire(connection, before, _EXPIRED_AT_ONCE) or old or deleted)


def flush_log(connection: Connection) -> None:
    """SQLite's log still holds the pages that an erasure has replaced."""
    if not schema_of(connection):
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
