"""Putting results in the object store, so that none is ever left there with nothing pointing to it."""

from collections.abc import Callable, Sequence
from secrets import token_hex
from typing import TypedDict

from toolpool_shared.ledger.client import PIECE, Ledger, present
from toolpool_shared.model.records import milliseconds

_LONGEST_REST_SECONDS = 86_400


class Review(TypedDict, total=False):
    loose: list[str]  # objects that nothing in Redis points to
    history: bool
    more: bool


async def put(ledger: Ledger, call_id: str, body: bytes) -> bytes:
    """Returns the body that stands for it."""
    request = {"path": (path := f"{call_id}.{token_hex(6)}"), "id": call_id, "lease": ledger.lease}
    await ledger.run("note_object", request)
    try:
        return await ledger.store.put(path, body)
    finally:
        await ledger.run("note_object", request)  # The first note may have been dealt with meanwhile.


async def review(ledger: Ledger, paths: Sequence[str] | None = None) -> Review:
    """Of these objects, or of some that are due."""
    rest = milliseconds(min(ledger.settings.retention_seconds, _LONGEST_REST_SECONDS))
    reply: Review = await ledger.run("review_objects", present({"lease": ledger.lease, "rest": rest, "paths": paths}))
    return reply


async def made_by(ledger: Ledger, is_wanted: Callable[[str], bool]) -> set[str]:
    """The objects of these calls, even those that a killed worker never reported."""
    found, cursor = set[str](), None
    while cursor != b"0":
        ((cursor, page),) = await ledger.link.send([("ZSCAN", f"{ledger.prefix}objects", cursor or 0, "COUNT", PIECE)])
        found.update(path for path in map(bytes.decode, page[::2]) if is_wanted(path.partition(".")[0]))
    return found


async def delete(ledger: Ledger, paths: Sequence[str]) -> None:
    await ledger.store.delete(paths)
    for path in paths:
        await ledger.link.send([("ZREM", f"{ledger.prefix}objects", path), ("DEL", f"{ledger.prefix}object:{path}")])
