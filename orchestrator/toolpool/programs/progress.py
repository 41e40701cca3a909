"""How far a program has come. A worker remembers that of those which wait, so that they need not replay it all."""

import asyncio
from dataclasses import dataclass, field

from toolpool.engine.steps import Effect
from toolpool.programs.sandbox import Printed

_MOST_BYTES = 64 * 2**20
_KEPT_SECONDS = 3600


@dataclass
class Progress:
    place: int = 0
    calls: int = 0
    effects: list[Effect] = field(default_factory=list)
    printed: Printed = field(default_factory=Printed)
    scopes: dict[tuple[str, str], str] = field(default_factory=dict)
    redacted: dict[str, str] | None = None  # by its calls
    snapshot: bytes | None = None  # of its interpreter, as that asks for the step at this place

    @property
    def size(self) -> int:
        return len(self.snapshot or b"") + self.printed.size + 1000 * (self.calls + 1)


class Shelf:
    """Only a cache: snapshots never leave the process that made them, and a program that finds none replays."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Progress, asyncio.TimerHandle]] = {}
        self._size = 0

    def put(self, name: str, progress: Progress) -> None:
        self.take(name)
        self._kept[name] = progress, asyncio.get_running_loop().call_later(_KEPT_SECONDS, self.take, name)
        self._size += progress.size
        while self._size > _MOST_BYTES:
            self.take(next(iter(self._kept)))

    def take(self, name: str) -> Progress | None:
        if name not in self._kept:
            return None
        progress, expiry = self._kept.pop(name)
        expiry.cancel()
        self._size -= progress.size
        return progress
