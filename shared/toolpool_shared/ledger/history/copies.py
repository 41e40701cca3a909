"""Whole turns as Redis holds them, on their way to the history."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from sys import intern
from typing import Literal, NamedTuple, TypedDict

from pydantic_core import from_json

from toolpool_shared.ledger.client import PIECE, Ledger, present
from toolpool_shared.model.records import Head, batch_of, index_of
from toolpool_shared.model.stored import TurnMeta

# How long a turn stays in Redis once it has finished, if the history has it and nothing can change it.
STAY_MILLISECONDS = 3_600_000

# A turn; the edition that was copied, or 0 if it is damaged; when that expires; and when it leaves early, in digits.
Mark = tuple[str, int, str | Literal[False], str | Literal[False]]


class Place(NamedTuple):
    """A call's id, in a form that sorts."""

    batch_id: str
    position: int

    @classmethod
    def of(cls, call_id: str) -> "Place":
        return cls(batch_of(call_id), index_of(call_id))

    @property
    def id(self) -> str:
        return f"{self.batch_id}-{self.position}"


@lru_cache(PIECE)
def field_names(index: int) -> tuple[str, ...]:
    """Of a call's spec, record, answer, later result and traceback."""
    return tuple(intern(f"{kind}{index}") for kind in "scrlx")


@dataclass
class Copy:
    """A turn's hash and its events."""

    id: str
    fields: dict[str, bytes]
    events: list[bytes]

    @cached_property
    def head(self) -> Head:
        return from_json(self.fields["head"])  # type: ignore[no-any-return]

    @cached_property
    def meta(self) -> TurnMeta:
        return from_json(self.fields["meta"])  # type: ignore[no-any-return]

    @property
    def edition(self) -> int:
        return self.meta.get("changed", 0)

    @property
    def is_readable(self) -> bool:
        try:
            return "at" in self.meta and "size" in self.meta and "trace" in self.head
        except (KeyError, ValueError, TypeError):
            return False


class Saved(NamedTuple):
    known: int  # turns that the history had already, in this edition or a later one
    settled: set[str]  # those in which no call may yet be retried, or hear of another's outcome


class Uncopied(TypedDict, total=False):
    now: int
    small: list[str]  # turns, each of which one command can read
    large: list[str]
    feed: str  # the last change that the history has
    more: bool


def _pairs(flat: list[bytes]) -> dict[str, bytes]:
    """Turns share their fields' names, which keeps a step's memory small enough to be fast."""
    return dict(zip(map(intern, map(bytes.decode, flat[::2])), flat[1::2], strict=True))


async def _read_large(ledger: Ledger, batch_id: str) -> Copy:
    """Its `meta` is read first, so the copy is at least as new as its edition says."""
    key, send = f"{ledger.prefix}turn:{batch_id}", ledger.link.send
    meta, events = await send([("HGET", key, "meta"), ("LRANGE", f"{ledger.prefix}events:{batch_id}", 0, -1)])
    fields, cursor = dict[str, bytes](), None
    while cursor != b"0":
        ((cursor, page),) = await send([("HSCAN", key, cursor or 0, "COUNT", 32)])
        fields |= _pairs(page)
    if not (await send([("HEXISTS", key, "meta")]))[0]:  # It was dropped meanwhile.
        return Copy(batch_id, _pairs((await send([("HGETALL", key)]))[0]), [])
    return Copy(batch_id, fields | {"meta": meta}, events)


async def read_turns(ledger: Ledger, small: Sequence[str], large: Sequence[str]) -> list[Copy]:
    """A turn that is gone has no fields."""
    prefix = ledger.prefix
    commands = [
        one for id in small for one in (("HGETALL", f"{prefix}turn:{id}"), ("LRANGE", f"{prefix}events:{id}", 0, -1))
    ]
    replies = await ledger.link.send(commands) if commands else []
    found = [
        Copy(id, _pairs(flat), events) for id, flat, events in zip(small, replies[::2], replies[1::2], strict=True)
    ]
    return found + [await _read_large(ledger, id) for id in large]


async def take(ledger: Ledger, worker: str, database: str | None, error: str | None = None) -> Uncopied | None:
    """None if another worker is copying, or this one has no `database`."""
    url = ledger.settings.history or ""
    label = url if url.startswith("sqlite") else "postgresql"
    request = {"worker": worker, "lease": max(ledger.lease, 3000), "label": label, "id": database, "error": error}
    return (await ledger.change("take_uncopied", present(request)))[0] or None


def mark_of(copy: Copy, *, settled: bool) -> Mark:
    meta, edition = copy.meta, copy.edition
    if not meta.get("retired"):
        return copy.id, edition, False, False
    leaves_early = settled and meta["keep"] > STAY_MILLISECONDS and "chord" not in copy.fields
    return copy.id, edition, str(edition + meta["keep"]), leaves_early and str(edition + STAY_MILLISECONDS)


async def mark_copied(ledger: Ledger, database: str, turns: Sequence[Mark], feed: str | None) -> None:
    await ledger.change("mark_copied", present({"id": database, "turns": turns, "feed": feed}))
