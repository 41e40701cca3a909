"""What passes between a worker and the ledger. Times are milliseconds, and a blob is named by its position."""

from typing import Any, Literal, NamedTuple, NotRequired, Required, TypedDict

from toolpool_shared.model.records import Effect, Head, Spec
from toolpool_shared.model.stored import Circuit, EffectTerms

OutcomeKind = Literal[
    "ok",
    "rejected",  # nothing happened
    "failed",  # it ended in an error, which is kept under its key
    "raised",
    "retry",
    "timeout",
    "lost",
    "unstarted",
    "later",  # the call is to wait
    "not_happened",  # says `reconcile`
    # With the rest, the attempt still runs.
    "overrun",
    "started",
    "progress",
]


class SessionTerms(TypedDict):
    kind: str  # the hash of its name
    idle: int
    most: int  # on one worker


class Terms(TypedDict):
    """The part of a tool's policy that the ledger enforces."""

    retries: int
    approval_timeout: int
    approvers: NotRequired[tuple[tuple[str, ...], ...]]
    breaker: NotRequired[tuple[int, int]]  # failures allowed, and the cooldown
    effect: NotRequired[EffectTerms]
    session: NotRequired[SessionTerms]


class Charge(TypedDict):
    """What a call would take from one budget."""

    gate: str
    every: str
    cost: int  # in thousandths
    owned: NotRequired[bool]  # no other tenant shares the gate
    tenant: NotRequired[str]
    user: NotRequired[str]


class Ask(TypedDict, total=False):
    """A request to start. One that would be the same for all of a route's calls can stand for them all."""

    terms: Required[int]  # their position in the `Rules`, from 1
    id: str
    token: str
    contracts: str  # that field of the specs that it stands for, as JSON
    effect: Effect  # if this worker knows the tool better than the pool did
    view: str  # the hash of its filters and of what they can see of its caller
    filtered: str  # the call whose result has been through them, and is in `body`
    approval: bool  # it needs a person
    people: int  # or that many, if more
    shown: str  # the hash of the values that an approval covers
    spec: int  # the call's spec with those values, to be stored if a person is asked
    noted: str  # its arguments for the audit feed
    session: str
    cache: tuple[str, int]  # what identical reads are known by, and how long a result is replayed
    circuits: list[Circuit]
    gates: list[str]
    costs: dict[str, int]  # in thousandths, by gate
    budgets: list[Charge]
    waits: dict[str, int]  # `max_wait`, by gate
    leave_to: str  # a contract whose workers should take it, if it has any
    refusal: str  # the status with which this worker's checks refused it
    body: int
    detail: int


class Rules(TypedDict):
    """What the calls of one request are admitted by."""

    worker: str
    revision: str  # of the catalogue from which they were drawn up
    terms: list[Terms]
    sizes: dict[str, list[tuple[int, int]]]  # by limit: each size and window that this worker declares
    names: dict[str, str]  # by limit
    asks: NotRequired[dict[str, Ask]]  # the standing ones, by route


class SessionGrant(TypedDict):
    """The session in which an attempt is to run. `SessionRecord` of model/stored.py has the words."""

    id: str
    opening: str
    seen: NotRequired[str]
    idled: NotRequired[bool]  # that instance was closed for being idle


class Grant(TypedDict, total=False):
    """Leave to run the tool, or else its `reconcile` or `finish`, as that attempt of the call."""

    run: int
    reconcile: int
    finish: int  # its `finish` function is to run
    state: str  # of a call that has waited
    payload: str
    cancelled: bool  # this is the last poll of a call that has been cancelled
    waited: str  # since its turn was submitted
    key: str  # for `ctx.idempotency_key`
    approved_by: str
    session: SessionGrant
    withdrawn: bool  # neither is to run: report that it has not started
    # Or neither is to run: filter this body, which the call `of` ended with in that `status`, and ask again.
    filter: str
    of: str
    status: str


class Delivery(NamedTuple):
    """A call that is leased to a worker under `token`."""

    call_id: str
    route: str
    token: str
    spec: Spec
    head: Head
    secrets: str | dict[str, Any] | None  # text, if they are sealed
    grant: Grant | None = None  # if it was admitted in the same step


class Report(TypedDict, total=False):
    """What an attempt did."""

    id: Required[str]
    token: Required[str]
    outcome: Required[OutcomeKind]
    body: int
    detail: int
    number: int  # of its progress events so far
    after: int  # when to retry
    ran: bool  # it is `rejected` only because its result cannot be shown
    pause: bool  # the whole tool, until then
    state: int  # with `later`, as are the next three
    timeout: int
    every: int
    turns: list[str]
    instance: str  # of the session from which the body came
    traced: bool  # this worker holds the call's span
    passes_to: str  # the lease of the follower that it has started in this attempt's slot
