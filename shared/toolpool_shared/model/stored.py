"""The fields of a turn and of a call, as the ledger's scripts keep them. `make lint` holds the scripts to these.

This is stored data: add fields, but never change one. Times are milliseconds on Redis's clock, and a field that is
false, zero or empty may be absent.
"""

from collections.abc import Iterable
from typing import Literal, NotRequired, Required, TypedDict

from toolpool_shared.model.records import Body, Effect


def read_steps(history: Iterable[str]) -> list[tuple[int, str, str | None]]:
    """Each line has the milliseconds since the turn's submission, what happened, and perhaps a detail."""
    lines = (line.split(" ", 2) for line in history)
    return [(int(at), kind, detail[0] if detail else None) for at, kind, *detail in lines]


class TurnMeta(TypedDict, total=False):
    """The field `meta` of a turn's hash."""

    version: Required[int]  # of the stored format
    size: Required[int]  # how many calls
    tenant: Required[str]  # the hash under which its calls take turns with others'
    party: Required[str]  # that hash, behind a sign for its priority
    revision: str  # of the catalogue against which it was planned, until it has its answers
    keep: Required[int]  # how long its records stay once every call is done
    at: int  # when it was submitted
    sequence: int  # its first call's place among all calls
    deadline: int
    pending: bool  # a call that needs a person is answered `pending` at once
    trace: str  # the traceparent, if its spans are recorded
    rootless: bool  # the application records no spans, so a worker records the turn's
    watchers: dict[str, Literal["answers", "events"]]  # what each pool's inbox is told
    open: int  # calls without an answer
    undone: int  # calls that are not `done`
    resting: int  # of those, the ones that only a person or a late result can end
    bytes: int  # the size of its answers
    keys: bool  # a key replays one of its answers
    fed: int  # calls that have been let out to their queues
    width: int  # `max_parallel`
    busy: int  # places of `width` that are taken
    again: list[str]  # calls that gave up their place, and wait for another
    closing: Literal["cancelled", "timeout"]
    cursor: int  # calls that the closing has dealt with
    gently: bool  # the cancellation spares what has started
    secrets: bool  # the hash holds the caller's secrets
    had_secrets: bool  # so a retry needs them again
    chord: bool  # the hash holds a body that is yet to be sent
    sessions: bool  # a call has a session
    job: str  # whose rows its calls are
    withdrawn: bool  # that job has taken back the rows that had not started
    waits: bool  # it is a child, or a call in it has waited or has children
    parent: str  # the call that submitted it
    adopted: bool  # that call knows of it
    kept: bool  # until that call has ended, which may read it again
    retired: bool  # its keys have been given their expiry, or get it once the history has it
    changed: int  # with a history: when it last changed after it had all its answers
    inherited: bool  # it had them before that history was first used


class EffectTerms(TypedDict):
    timeout: int
    ttl: NotRequired[int]
    keeps_result: NotRequired[bool]  # for all of `ttl`, and not only as long as its turn is kept
    retry_safe: NotRequired[bool]
    reconcile: NotRequired[bool]
    replays: NotRequired[bool]  # it acts only through its children, which each run takes over from the one before


class Wait(TypedDict, total=False):
    ends: Required[int]
    every: int
    last: bool  # its last poll has been made
    called_off: bool  # it was cancelled, and has been answered
    turns: list[str]  # the child turns for one of which it was dropped. It then runs again, in place of `finish`
    tries: int  # attempts to go on with it, since it last waited
    reading: bool  # those are given its first unread payload
    revived: int  # `read` plus `received`, when a callback last took it out of `unknown`


class Circuit(TypedDict):
    """The breaker of one `per` value."""

    name: str
    failures: int  # that it allows
    cooldown: int
    loop: NotRequired[bool]  # it is for one caller's identical calls


class Signature(TypedDict):
    """One person's approval."""

    by: str
    roles: NotRequired[list[str]]  # if it is a `Caller`'s
    own: NotRequired[bool]  # it is a plain name, and that of the call's own user


class CallRecord(TypedDict, total=False):
    """The field `c<index>` of a turn's hash."""

    tool: str  # absent if the catalogue never knew the name
    route: str
    large: bool  # its arguments are, so few such calls go in one fetch
    refusal: str  # the status with which the pool answered it
    state: Literal["queued", "parked", "awaiting_approval", "running", "waiting", "done", "unknown"]  # once it is fed
    wait: Literal["turn", "key", "limit", "retry", "reconcile", "session"]  # what it is parked for
    answer: str  # the status of its latest result
    history: list[str]  # as `read_steps` takes it
    timer: bool  # it has one in `timers`
    cancelled: bool
    in_window: Literal[True, "leaving"]  # it has a place of `max_parallel`; "leaving" until its tool stops
    # Its attempts.
    token: str  # the current attempt's, or that of the one that returned
    attempts: int
    started: int  # if it is an effect's
    lease: int  # how long its worker's leases last, if it is an effect or has gates
    retries: int  # 3 if it is absent
    resends: int  # of its message, since a worker last asked for admission
    returned: bool  # a worker has given it back, so no standing ask holds for it
    strays: int  # attempts that it has left behind, and whose tool still runs
    progress: tuple[int, str, int]  # events kept, and the token and number of the last
    breaker: tuple[int, int]  # failures allowed, and the cooldown
    circuits: list[Circuit]
    # Its limits.
    held: list[str]  # gates at which it has a slot
    costs: dict[str, int]  # in thousandths, by gate
    charged: list[tuple[str, str, int, str]]  # for each budget: its key, the gate, the cost and a tenant's list
    line: str
    passed: int  # how often it had room at one gate and not at another
    since: int  # when it began to wait at gates
    waits: dict[str, int]  # `max_wait`, by gate
    woken: bool  # a gate has let it through, and its message is on the way
    followed: str  # the call that has been admitted to have its slot next
    behind: bool  # it is that call, and the slot has not been passed on yet
    # Its wait, and its children.
    later: Wait  # its tool has returned `Later`
    received: int  # payloads of callbacks
    read: int  # of those, the ones that `finish` is done with
    children: Literal[True, "cancelled", "timeout"]  # it has some; or how they are being closed
    patient: dict[str, bool]  # its child turns in which something waits that no deadline binds
    # Its session.
    session: str
    in_session: bool  # it has a place in that session's line
    flight: tuple[str, int]  # the name under which identical reads share its result, and for how long
    # Its effect.
    effect: Effect
    terms: EffectTerms  # under which it was last admitted
    owner: bool  # of its key
    retaken: int  # how often it has taken that after an operator's retry
    idempotency_key: str  # of a migrated call. Any other's is derived
    awaits: str  # the twin of which it waits to hear
    marks: dict[str, str]  # that lead retries to it, each with its family
    doubts: int  # attempts that were interrupted
    interrupted: str  # how the last of those was
    said: str  # its body, if it raised
    safe_at: int  # when a lost attempt can no longer be running
    reconciling: bool
    reconciles: int
    rested: bool  # it counts in its turn's `resting`
    screened: bool  # a worker's checks have passed it, so it may be shown its key's result
    view: str  # the hash of its filters and its caller
    acted: int  # its descendants' effects that have happened, or may have
    counted: bool  # it is one of those
    bears: int  # until when it waits out a worker's refusal, as a program or a call of one
    # What people decided.
    shown: str  # the hash of the values that a person was asked about
    owed: int  # until when it waits for a worker or a breaker, having been approved
    noted: str  # its arguments for the audit feed, as JSON text: masked, and cut short
    retried: int  # how often
    row: tuple[str, int, int]  # in a job: its identity, its place and its number
    erased: bool
    approved: bool
    approver_roles: list[str]  # of `by`, in a record that has no `signed`
    signed: list[Signature]  # for the values that are shown
    needs: int  # how many people, if more than one
    edits: int  # how often a person has corrected its arguments
    edited: str  # the corrections, for the model: masked JSON, percent-encoded so that it holds no closing brace
    by: str
    decision: str  # the token of the approval or denial, so that it can be sent twice
    resolution: str  # likewise for `resolve`


class SessionRecord(TypedDict, total=False):
    """The key `session:<id>`. An instance is one run of the session's generator, and is named by its worker."""

    kind: str  # the hash of its name
    life: int  # how long this record outlasts its last use
    worker: str  # its host
    opening: str  # names its stay with that host
    used: bool  # a call was admitted during that stay
    seen: str  # the instance of the last result that its caller was given
    idled: str  # the last instance that was closed in good order


class Verdict(TypedDict, total=False):
    """How a call ended. `model/answers.py` puts it into words."""

    status: Required[str]
    why: str
    attempts: int
    replayed: bool
    acted: bool  # it failed, but a descendant's effect may have happened
    view: str  # for which the body was filtered
    of: str  # the call whose result, doubt or approval it shares
    after: int  # how long until trying again could help
    cost: float  # of a call that is above a whole limit, or what is `left` of a budget
    size: int  # of that limit
    left: float
    every: str
    renews: int
    failures: int  # of the identical calls before it, whose last error is its body
    edited: str  # as in the record of the call that ran
    reason: str  # a person's, for a denial
    erased: bool
    whose: str  # in `result:<call id>`: the hashes of its tenant and user


# The fields `r<index>` and `l<index>` of a turn's hash.
StoredAnswer = tuple[Verdict, Body | None]
