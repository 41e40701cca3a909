"""Reads turns, calls, results and events out of the ledger."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce
from typing import Any

from pydantic_core import from_json

from toolpool_shared.errors import NotFound, StoreUnavailable, UsageError
from toolpool_shared.ledger.client import PIECE, Ledger
from toolpool_shared.ledger.records.display import masked
from toolpool_shared.model.answers import UNREADABLE, build_result, reference_in
from toolpool_shared.model.contract import Contract, Policy
from toolpool_shared.model.records import Head, Spec, split_id
from toolpool_shared.model.results import Call, CallState, Event, Result, Step
from toolpool_shared.model.stored import CallRecord, StoredAnswer, TurnMeta, read_steps
from toolpool_shared.sealing import Seal
from toolpool_shared.telemetry.logs import log

BRIEF_BYTES = 65_536
_REPLY_BYTES = 2**20  # Redis holds a copy of each reply until it is sent.
_FIRST_CALLS = [f"c{index}" for index in range(16)]
NOT_FETCHED = "The call ran, but its large result cannot be fetched from the object store. Do not call it again."
# By the hashes of contracts, which never change.
_policies: dict[tuple[str, ...], Policy] = {}


@dataclass(slots=True)
class Turn:
    id: str
    head: Head
    meta: TurnMeta

    @property
    def size(self) -> int:
        return self.meta["size"]

    @property
    def piece(self) -> int:
        """How many of its answers to read at once."""
        return max(min(_REPLY_BYTES * self.size // (self.meta.get("bytes") or 1), PIECE), 1)

    def result(self, index: int, spec: Spec, stored: StoredAnswer, seal: Seal | None, *, whole: bool = False) -> Result:
        return build_result(f"{self.id}-{index}", spec, stored, self.head, seal, whole=whole)


def _read_turn(id: str, head: bytes, meta: bytes) -> Turn:
    try:
        return Turn(id, from_json(head), from_json(meta))
    except (ValueError, TypeError):
        raise UsageError(f"The record of the turn {id} is damaged, and cannot be read.") from None


def read_field(kind: str, stored: bytes | None) -> Any:
    """A field that cannot be read costs only its own call."""
    try:
        return None if stored is None else from_json(stored)
    except ValueError:
        return {"s": {"id": None, "tool": "", "arguments": None}, "c": {}, "x": None}.get(kind, UNREADABLE)


def missing(kind: str, id: object) -> NotFound:
    return NotFound(f"No {kind} has the id {str(id)[:80]!r}. It may have expired, or belong to another tenant.")


class Reader:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._send = ledger.link.send
        self._seal = ledger.seal

    async def _turns(self, batch_ids: Sequence[str], *more: str) -> list[tuple[Turn, list[bytes]]]:
        """Those that exist, each with these further fields. Such a listing passes over what it cannot read."""
        replies = await self._send(
            [("HMGET", f"{self._ledger.prefix}turn:{id}", "head", "meta", *more) for id in batch_ids]
        )
        turns = []
        for id, (head, meta, *rest) in zip(batch_ids, replies, strict=True):
            try:
                if meta:
                    turns.append((_read_turn(id, head, meta), rest))
            except UsageError as error:
                if not more:
                    raise
                log.warning("turn_not_listed", batch_id=id, cause=str(error))
        return turns

    async def skim(self, batch_ids: Sequence[str]) -> list[tuple[Turn, list[CallRecord]]]:
        """The turns that exist, in one command each. A small one comes with its calls' records."""
        return [
            (turn, [read_field("c", call) for call in calls[: turn.size]] if turn.size <= len(_FIRST_CALLS) else [])
            for turn, calls in await self._turns(batch_ids, *_FIRST_CALLS)
        ]

    async def _turn(self, batch_id: str) -> Turn | None:
        return next((turn for turn, _ in await self._turns([batch_id])), None)

    async def find(self, id: object, kind: str, tenant: str | None = None) -> tuple[Turn, int]:
        """The turn of a batch or a call, and the call's index. With a tenant, another's is not found."""
        batch_id, index = split_id(id) or (None, None)
        turn = await self._turn(batch_id) if batch_id and (index is None) == (kind == "batch") else None
        if (
            not turn
            or (index is not None and index >= turn.size)
            or (tenant is not None and turn.head.get("tenant") != tenant)
        ):
            raise missing(kind, id)
        return turn, index or 0

    async def fields(self, turn: Turn, kinds: str, indexes: Sequence[int], piece: int = PIECE) -> list[list[Any]]:
        """For each call, its fields of these kinds: s (spec), c (state), r (result), l (later), x (traceback)."""
        rows = []
        for start in range(0, len(indexes), piece):
            stored = await self._read(turn, kinds, indexes[start : start + piece])
            rows += [
                list(map(read_field, kinds, stored[i : i + len(kinds)])) for i in range(0, len(stored), len(kinds))
            ]
        return rows

    async def _read(self, turn: Turn, kinds: str, indexes: Sequence[int]) -> list[bytes | None]:
        names = [f"{kind}{index}" for index in indexes for kind in kinds]
        ((meta, *stored),) = await self._send([("HMGET", f"{self._ledger.prefix}turn:{turn.id}", "meta", *names)])
        if meta is None:
            raise missing("batch", turn.id)
        return list(stored)

    async def fetch(self, answers: Iterable[Any], *, for_caller: bool = True) -> None:
        """Puts the bodies that are in the object store into their answers. A status never depends on that."""
        failure: Exception | None = None
        for answer in answers:
            if reference := reference_in(answer):
                try:
                    if isinstance(failure, StoreUnavailable):
                        raise failure
                    answer[1] = await self._ledger.store.body(reference)
                except (NotFound, StoreUnavailable, UsageError) as error:
                    if for_caller and isinstance(error, UsageError):
                        raise
                    log.warning("result_not_fetched", path=reference["path"], cause=str(failure := error))
                    answer[1] = {"text": NOT_FETCHED}

    async def results(self, turn: Turn, *, masked: bool = False) -> tuple[list[Spec], list[Result]]:
        """The answers that a finished turn was given."""
        rows = await self.fields(turn, "sr", range(turn.size), turn.piece)
        await self.fetch(stored for _, stored in rows)
        seal = None if masked else self._seal
        return [spec for spec, _ in rows], [turn.result(i, spec, stored, seal) for i, (spec, stored) in enumerate(rows)]

    async def answers(self, batch_id: str) -> list[StoredAnswer]:
        """A finished turn's answers as stored, for a pool that still has its specs."""
        turn, _ = await self.find(batch_id, "batch")
        return [stored for (stored,) in await self.fields(turn, "r", range(turn.size), turn.piece)]

    async def latest(self, turn: Turn, index: int, *, whole: bool = False) -> Result | None:
        ((spec, first, later),) = await self.fields(turn, "srl", [index])
        await self.fetch([later or first])
        return turn.result(index, spec, later or first, self._seal, whole=whole) if first else None

    async def _events(self, turn: Turn, after: int) -> list[bytes]:
        (stored,) = await self._send([("LRANGE", f"{self._ledger.prefix}events:{turn.id}", after, after + PIECE - 1)])
        return list(stored)

    async def events(self, turn: Turn, after: int) -> list[Event]:
        """The next piece of a turn's events. They are numbered from 1."""
        stored = await self._events(turn, after)
        entries: list[Any] = [one if isinstance(one, list) else ["result", one] for one in map(from_json, stored)]
        indexes = list({index for kind, index, *_ in entries if kind != "progress"})
        rows = dict(zip(indexes, await self.fields(turn, "srl", indexes, turn.piece), strict=True))
        await self.fetch(answer for row in rows.values() for answer in row[1:])
        events = []
        for seq, (kind, index, *rest) in enumerate(entries, after + 1):
            if kind == "progress":
                details = rest[0]
            elif kind == "approval":
                details = {"message": f"{rows[index][0]['tool']} is waiting for approval."}
            else:
                spec, first, later = rows[index]
                kind, details = (
                    "result",
                    {"result": turn.result(index, spec, later if kind == "later" else first, self._seal)},
                )
            events.append(Event(seq=seq, kind=kind, call_id=f"{turn.id}-{index}", **details))
        return events

    async def chord(self, turn: Turn) -> dict[str, Any] | None:
        (stored,) = await self._send([("HGET", f"{self._ledger.prefix}turn:{turn.id}", "chord")])
        return dict(from_json(stored)) if stored else None

    async def latest_contract(self, tool: str) -> str | None:
        """The hash of the contract that a worker published last, even if none serves it any more."""
        (hash,) = await self._send([("HGET", f"{self._ledger.prefix}tools", f"latest {tool}")])
        return hash.decode() if hash else None

    async def contracts(self, hashes: Sequence[str]) -> dict[str, Contract]:
        found: dict[str, Contract] = {}
        for start in range(0, len(hashes), PIECE):
            piece = hashes[start : start + PIECE]
            (stored,) = await self._send([("MGET", *(f"{self._ledger.prefix}contract:{hash}" for hash in piece))])
            found |= {hash: Contract.model_validate_json(one) for hash, one in zip(piece, stored, strict=True) if one}
        return found

    async def describe(self, turn: Turn, indexes: Sequence[int], *, brief: bool = False) -> list[Call]:
        def moment(offset: int) -> datetime:
            return datetime.fromtimestamp((turn.meta["at"] + offset) / 1000, UTC)

        calls = []
        unread = brief and turn.meta.get("bytes", 0) > BRIEF_BYTES
        rows = await self.fields(turn, "scx" if unread else "scxrl", indexes, PIECE if unread else turn.piece)
        if not brief:
            await self.fetch((row[4] or row[3] for row in rows), for_caller=False)
        policies = await self.policies([spec for spec, *_ in rows])
        waiting = {
            i: row[1] for i, row in zip(indexes, rows, strict=True) if row[1].get("state") == "awaiting_approval"
        }
        expiries = await self._expiries(turn, waiting) if waiting else {}
        expiries |= {i: row[1]["later"]["ends"] for i, row in zip(indexes, rows, strict=True) if "later" in row[1]}
        for index, policy, (spec, call, traceback, *answers) in zip(indexes, policies, rows, strict=True):
            first, later = answers or (_status_alone(call), None)
            if reference_in(later or first):
                first, later = _status_alone(call), None
            steps = read_steps(("0 submitted", *call.get("history", ())))
            calls.append(
                Call(
                    id=f"{turn.id}-{index}",
                    batch_id=turn.id,
                    turn=turn.head.get("turn"),
                    tool=spec["tool"],
                    arguments=spec.get("shown", spec["arguments"]),
                    tenant=turn.head.get("tenant"),
                    user=turn.head.get("user"),
                    data=turn.head.get("data"),
                    state=state_of(call),
                    created_at=moment(0),
                    parent_id=turn.head.get("parent"),
                    decided_by=call.get("by"),
                    result=turn.result(index, spec, later or first, None) if first else None,
                    history=tuple(Step(at=moment(at), kind=kind, detail=detail) for at, kind, detail in steps),
                    traceback=traceback,
                    erased=call.get("erased", False),
                    approvers=policy.approvers,
                    expires_at=moment(expiries[index] - turn.meta["at"]) if index in expiries else None,
                    approvals_needed=call.get("needs", 1),
                    approved_by=tuple(one["by"] for one in call.get("signed", ())),
                    edits=call.get("edits", 0),
                    original_arguments=spec.get("original"),
                )
            )
            if (names := [*policy.redact, *spec.get("redact", ())]) and "erased" not in call:
                calls[-1] = masked(calls[-1], spec, names)
        return calls

    async def policies(self, specs: Sequence[Spec]) -> list[Policy]:
        """The policy under which each call was submitted."""
        wanted = [tuple(spec.get("contracts", ())) for spec in specs]
        found = {}
        for hashes in set(wanted):
            if (policy := _policies.get(hashes)) is None:
                policies = [contract.policy for contract in (await self.contracts(hashes)).values()]
                policy = reduce(Policy.stricter, policies) if policies else Policy()
                if len(policies) == len(hashes):
                    _policies[hashes] = policy
            found[hashes] = policy
        return [found[hashes] for hashes in wanted]

    async def _expiries(self, turn: Turn, calls: dict[int, CallRecord]) -> dict[int, int]:
        """When calls stop waiting for approval. One that was answered `pending` outlasts its turn's deadline."""
        (timers,) = await self._send([("ZMSCORE", f"{self._ledger.prefix}timers", *(f"c{turn.id}-{i}" for i in calls))])
        deadline = turn.meta.get("deadline", math.inf)
        return {
            index: int(min(float(at), math.inf if call.get("answer") == "pending" else deadline))
            for (index, call), at in zip(calls.items(), timers, strict=True)
            if at
        }


def _status_alone(call: CallRecord) -> StoredAnswer | None:
    return ({"status": call["answer"], "attempts": call.get("attempts", 0)}, {"text": ""}) if "answer" in call else None


def state_of(call: CallRecord) -> CallState:
    state: CallState = "queued" if call.get("state") == "running" and "behind" in call else call.get("state", "parked")
    return "unknown" if call.get("answer") == "outcome_unknown" and state != "done" else state
