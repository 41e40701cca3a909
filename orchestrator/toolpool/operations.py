"""What people decide: approvals, unknown outcomes, cancellations and rollouts."""

import math
from typing import Any, get_args

from pydantic_core import to_json

from toolpool.engine import Engine
from toolpool_shared.errors import AlreadyDecided, NotFound, StillRunning, UsageError
from toolpool_shared.ledger.records import split_id
from toolpool_shared.logs import log
from toolpool_shared.options import require_count
from toolpool_shared.results import Call, CallState
from toolpool_shared.values import clean_text, encode


def _person(by: object) -> str:
    if not (isinstance(by, str) and by.strip()):
        raise UsageError("by= names who decided, for the audit trail. It cannot be empty.")
    return clean_text(by)


def _check(reply: dict[str, Any], id: str, wanted: str) -> None:
    error = reply.get("error")
    if error == "not_found":
        raise NotFound(f"The call {id} has expired.")
    if error == "running":
        when = f"in {math.ceil(reply['after'] / 1000)} seconds" if "after" in reply else "when it has stopped"
        raise StillRunning(f"The call {id} may still be running, so it could yet happen. Try again {when}.")
    if error and "by" in reply:
        raise AlreadyDecided(f"The call {id} was already decided by {reply['by']}.")
    if error:
        raise AlreadyDecided(f"The call {id} {wanted}: it is {reply.get('state', 'parked')}.")


async def decide(engine: Engine, id: str, tenant: str | None, by: str, approve: bool, reason: str | None) -> None:
    by = _person(by)
    await engine.reader.find(id, "call", tenant)
    reply = await engine.ledger.decide(id, by=by, approve=approve, reason=clean_text(str(reason)) if reason else None)
    _check(reply, id, "is not waiting for approval")
    log.info("call_approved" if approve else "call_denied", call_id=id, by=by)


async def resolve(engine: Engine, id: str, tenant: str | None, by: str, happened: bool, value: Any) -> None:
    by = _person(by)
    if not isinstance(happened, bool):
        raise UsageError(f"happened= is True or False, not {happened!r}.")
    if value is not None and not happened:
        raise UsageError("An effect that did not happen has no value. Leave value out.")
    body = to_json({"text": "It was done."}) if value is None else encode(value)
    turn, index = await engine.reader.find(id, "call", tenant)
    # A duplicate that was told `outcome_unknown` stands for the call that really ran.
    ((first, later),) = await engine.reader.fields(turn, "rl", [index])
    verdict = (later or first or [{}])[0]
    id = verdict.get("of", id) if verdict.get("status") == "outcome_unknown" else id
    _check(await engine.ledger.resolve(id, by=by, happened=happened, body=body), id, "has no unknown outcome")
    log.info("call_resolved", call_id=id, by=by, happened=happened)


async def cancel(engine: Engine, id: str, tenant: str | None) -> None:
    """`id` is a batch's or a call's."""
    batch_id, index = split_id(id) or (id, None)
    await engine.reader.find(id, "batch" if index is None else "call", tenant)
    await engine.ledger.cancel(batch_id, index)


async def describe(engine: Engine, id: str, tenant: str | None) -> list[Call]:
    """`id` is a batch's or a call's."""
    turn, index = await engine.reader.find(id, "call" if "-" in id else "batch", tenant)
    return await engine.reader.describe(turn, [index] if "-" in id else range(turn.size))


async def calls(
    engine: Engine,
    state: str | None,
    tenant: str | None,
    tool: str | None,
    turn: str | None,
    limit: int,
    after: str | None,
) -> list[Call]:
    if state not in (None, *get_args(CallState)):
        raise UsageError(f"state is one of {', '.join(get_args(CallState))}, not {state!r}.")
    require_count("limit", limit)
    return await engine.reader.calls(state=state, tenant=tenant, tool=tool, turn=turn, limit=limit, after=after)


async def roll_out(engine: Engine, tool: str, weights: dict[str, float]) -> None:
    """With no weights, the oldest version that has workers serves again."""
    versions = (await engine.catalogue()).versions.get(tool)
    if not versions:
        raise UsageError(f"No worker serves a tool named {tool!r}. `toolpool tools` lists them.")
    for version, weight in weights.items():
        if not 0 <= weight < math.inf:
            raise UsageError(f"A share cannot be {weight}. Give a number of 0 or more.")
        if weight and not (version in versions and versions[version].live):
            live = ", ".join(name for name, entry in versions.items() if entry.live) or "none"
            raise UsageError(f"No worker serves version {version!r} of {tool}. Start one first. Served now: {live}.")
    if weights and not any(weights.values()):
        raise UsageError("At least one version needs a share above 0.")
    await engine.ledger.split(tool, weights or None)
