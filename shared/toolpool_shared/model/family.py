"""What a pool that is used inside a tool knows of that tool's call. Workers write it, and pools read it."""

import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from toolpool_shared.model.context import Caller, Context
from toolpool_shared.model.records import digest
from toolpool_shared.settings import Settings

_ROUND = re.compile(r"(/\d+-[0-9a-f]{12})/\d+$")


def round_name(conversation: str, prompts: Sequence[str], number: int) -> str:
    """The name of a turn of `converse`."""
    return f"{conversation}/{len(prompts)}-{digest(*prompts, length=12)}/{number}"


def without_round(turn: str) -> str:
    """What a program shares with its corrections, which come in later rounds."""
    return _ROUND.sub(r"\1", turn)


@dataclass(slots=True)
class Lineage:
    """The part of a `Parent` that can be sent to another process."""

    id: str
    salt: str  # of its namespace, which may have several URLs
    name: str  # what would be its key
    bare_name: str  # the same, whatever its arguments
    depth: int
    trace: str
    sessions: list[str]  # that it and its ancestors are in
    state: Any = None  # with which it was dropped
    nameless: bool = False  # it would have another name if its model's response were sent again


@dataclass(slots=True)
class Parent:
    """One attempt, as its children's parent."""

    lineage: Lineage
    ctx: Context
    settings: Settings
    shared: dict[str, Any]  # by all of its worker's attempts
    away: Callable[[int], object]  # told 1 as a wait for children begins, and -1 as it ends
    has_returned: Callable[[], bool]
    turns: int = 0
    # Its children's effects that have happened or yet may: by a name for the call and its scope, the batch.
    scopes: dict[tuple[str, str], str] = field(default_factory=dict)

    @property
    def caller(self) -> Caller:
        return self.ctx.caller


class Running(Protocol):
    def parent(self) -> Parent: ...


running_call: ContextVar[Running | None] = ContextVar("toolpool_running_call", default=None)
