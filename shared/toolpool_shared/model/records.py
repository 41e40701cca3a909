"""The JSON that Python stores in the ledger. This is stored data: add fields, but never change one."""

import hashlib
import os
import re
import time
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, NotRequired, TypedDict

FORMAT_VERSION = 2

Priority = Literal["high", "normal", "low"]

_ID = re.compile(r"([0-9a-f]{28})(?:-(0|[1-9][0-9]{0,4}))?")


class Tenants(Enum):
    NONE = "no tenant"


# As a filter: only the calls of callers that have no tenant.
NO_TENANT = Tenants.NONE


class Head(TypedDict):
    """What a turn's calls share."""

    format: str
    trace: str  # the W3C traceparent of the turn's span
    traced: NotRequired[bool]
    carried: NotRequired[dict[str, str]]  # W3C's `tracestate` and `baggage`
    turn: NotRequired[str]
    tenant: NotRequired[str]
    user: NotRequired[str]
    who: NotRequired[str]  # with no user, the hash of the caller's data and secrets
    roles: NotRequired[list[str]]
    parent: NotRequired[str]  # the call whose tool submitted it
    depth: NotRequired[int]  # how many ancestors it has
    sessions: NotRequired[list[str]]  # that those are in
    asked: NotRequired[str]  # the hash of its calls, if its parent finds it again by its place
    data: NotRequired[dict[str, Any]]


class Effect(TypedDict):
    """Hashes that identify an effect."""

    names: list[str]  # of its key. The first lasts longest
    arguments: str  # their hashes, joined by spaces
    caller: str  # with the tool, for the purpose of doubt
    first: NotRequired[str]  # one more hash of its arguments, which is looked for but never stored in a key
    family: NotRequired[str]  # its first name, without a repeatable call's ordinal
    lasting: NotRequired[str]  # a name that a worker added, and that lasts as long as the first
    turn: NotRequired[str]  # the start of the name that its turn gives it. A key that `key=` names holds this too
    former: NotRequired[list[str]]  # its names under an earlier `key=`, which count for that same turn
    keyed: NotRequired[bool]  # `key=` names it, so a key with other arguments is a conflict
    open: NotRequired[bool]  # the pool knows of no guard, so a stored result can be shown without a worker


class Reference(TypedDict):
    """Where a body is in the object store, and where its parts are in the object."""

    path: str
    text_is: Literal["text", "value", "json"]  # the body's text, its value, or its value as JSON
    length: int  # of that text, in characters
    step: int
    marks: list[int]  # the byte at which each `step` characters begin, and where the text ends
    ends: list[int]  # of the rest of the body, and of each file
    masked: bool  # the real text is sealed, in that rest


class Body(TypedDict, total=False):
    """What a tool, or the pool, had to say. The ledger stores it unread."""

    value: Any
    text: str
    files: list[Any]
    sealed: str  # the real value and text, if these are masked
    secrets_of: str  # the one caller for whom that is opened, since it quotes their secrets
    stored: Reference  # in place of all the others


class Spec(TypedDict):
    """One call, as submitted."""

    id: str | int | None  # the model's
    tool: str
    arguments: Any
    contracts: NotRequired[list[str]]
    sent_as: NotRequired[str]
    echo: NotRequired[dict[str, Any]]
    max_result: NotRequired[int]
    repairs: NotRequired[list[str]]
    effect: NotRequired[bool]
    redact: NotRequired[list[str]]
    sealed: NotRequired[str]  # the real `arguments`, `shown` and `original`, if these are masked
    scope: NotRequired[tuple[str, str, int]]  # of its key, and its ordinal, unless its turn and id tell them
    nameless: NotRequired[bool]  # it is a model's read, and could not be recognised if it were sent again
    shown: NotRequired[Any]  # the arguments with their defaults, as a person was asked about them
    original: NotRequired[Any]  # and as they were before a person corrected them
    body: NotRequired[Body]  # the answer, if the orchestrator gave it


@dataclass(slots=True)
class Plan:
    """A turn that is ready to be submitted."""

    id: str
    head: Head
    revision: str
    specs: list[Spec] = field(default_factory=list)
    # The first fields of each call's record: `tool`, its `route` or the status of its `refusal`, and so on.
    calls: list[dict[str, Any]] = field(default_factory=list)
    secrets: str | None = None  # sealed
    chord: bytes | None = None
    deadline: float | None = None
    max_parallel: int | None = None
    priority: Priority = "normal"
    pending: bool = False
    rootless: bool = False
    forced: bool = False  # Record it even if Redis is nearly full: a chord's body must still be sent.
    watcher: str | None = None


def digest(*parts: str | bytes | None, length: int = 32) -> str:
    """Users' text enters key names only as this hash. No two lists of parts encode alike."""
    encoded = b""
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        encoded += b"-" if data is None else b"%d:%b" % (len(data), data)
    return hashlib.sha256(encoded).hexdigest()[:length]


@lru_cache(maxsize=1024)
def tenant_hash(tenant: str | None) -> str:
    return digest(tenant, length=16)


def new_batch_id() -> str:
    """Sorts by time, and cannot be guessed."""
    return f"{time.time_ns() // 1000:013x}{os.urandom(8).hex()[:15]}"


def split_id(id: object) -> tuple[str, int | None] | None:
    """The batch and index of a call id, or the batch alone of a batch id."""
    match = _ID.fullmatch(id) if isinstance(id, str) else None
    return (match[1], int(match[2]) if match[2] else None) if match else None


def batch_of(call_id: str) -> str:
    return call_id.partition("-")[0]


def index_of(call_id: str) -> int:
    return int(call_id.partition("-")[2])


def trace_id_of(head: Head) -> str:
    return head["trace"][3:35]


def milliseconds(seconds: float) -> int:
    # Lua's JSON keeps 14 digits, and nothing waits for more than a century.
    return round(min(seconds, 3e9) * 1000)
