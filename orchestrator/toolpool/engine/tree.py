"""A call with its descendants, for drawing."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from toolpool_shared.errors import HistoryUnavailable
from toolpool_shared.model.results import Call

MOST_DRAWN = 200
_PATIENCE_SECONDS = 10

# Lists up to so many of a call's children, perhaps only from Redis.
Children = Callable[[str, int, bool], Awaitable[list[Call]]]


class Tree(NamedTuple):
    rows: list[tuple[int, Call]]  # each descendant under its parent, with its depth from 1
    is_cut: bool
    is_recent: bool = False  # the history was away, so it has only what Redis holds


async def descendants(id: str, children: Children, *, recent: bool = False) -> Tree:
    """Where there are too many to draw, the nearest are kept."""
    found: dict[str, list[Call]] = {}
    unread, left = [id], MOST_DRAWN
    for parent in unread:
        try:
            async with asyncio.timeout(None if recent else _PATIENCE_SECONDS):
                page = await children(parent, left + 1, recent)
        except (HistoryUnavailable, TimeoutError):
            return await descendants(id, children, recent=True)
        found[parent], left = page[:left], left - len(page)
        if left < 0:
            break
        unread += [call.id for call in page]

    def under(parent: str, depth: int) -> list[tuple[int, Call]]:
        return [row for call in found.get(parent, ()) for row in ((depth, call), *under(call.id, depth + 1))]

    return Tree(under(id, 1), left < 0, recent)
