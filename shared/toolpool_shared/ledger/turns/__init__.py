"""Submitting turns, watching them, and what people decide about their calls."""

from collections import Counter
from collections.abc import Sequence
from secrets import token_hex
from typing import Any, NamedTuple, TypedDict
from urllib.parse import quote

from pydantic_core import to_json

from toolpool_shared.ledger.client import PIECE, PIECE_BYTES, Decision, Ledger, present
from toolpool_shared.ledger.scripts import FIRST_BLOB, add_blob
from toolpool_shared.model.context import Caller
from toolpool_shared.model.records import FORMAT_VERSION, Plan, Spec, milliseconds, tenant_hash

_SIGNS = {"high": "+", "normal": "", "low": "-"}
_LARGE_BYTES = 32_768
_MAX_NOTED = 1000  # characters of a denial's reason in the audit feed


class Cancellation(TypedDict, total=False):
    """What the audit feed says was cancelled."""

    tenant: str
    tool: str
    call_id: str
    detail: dict[str, str]


def _pieces(blobs: Sequence[bytes]) -> list[slice]:
    found, start, size, end = [], 0, 0, 0
    for end, blob in enumerate(blobs, 1):
        size += len(blob)
        if end - start == PIECE or size >= PIECE_BYTES:
            found.append(slice(start, end))
            start, size = end, 0
    return [*found, slice(start, end)] if end > start or not found else found


async def stage(ledger: Ledger, plan: Plan) -> list[bytes]:
    """Stores all but the first piece of a large turn. Returns the encoded specs that are left for `submit`."""
    specs = [to_json(spec, inf_nan_mode="strings") for spec in plan.specs]
    if len(specs) <= PIECE and sum(map(len, specs)) <= _LARGE_BYTES:
        return specs
    for call, spec in zip(plan.calls, specs, strict=True):
        if len(spec) > _LARGE_BYTES:
            call["large"] = True
    first, *rest = _pieces(specs)
    for piece in rest:
        life = milliseconds(plan.deadline or ledger.settings.retention_seconds)
        request = {"batch": plan.id, "life": life, "first": piece.start, "calls": plan.calls[piece]}
        await ledger.run("stage", request, specs[piece])
    return specs[first]


def describe(ledger: Ledger, plan: Plan, specs: list[bytes], blobs: list[bytes]) -> dict[str, Any]:
    """A turn as `submit.lua` takes it."""
    tenant = tenant_hash(plan.head.get("tenant"))
    meta = {
        "version": FORMAT_VERSION,
        "size": len(plan.calls),
        "tenant": tenant,
        "party": _SIGNS[plan.priority] + tenant,
        "revision": plan.revision,
        "keep": milliseconds(ledger.settings.retention_seconds),
        "trace": plan.head["trace"] if plan.head.get("traced") else None,
        "rootless": plan.rootless or None,
        "deadline": None if plan.deadline is None else milliseconds(plan.deadline),
        "had_secrets": bool(plan.secrets) or None,
        "width": plan.max_parallel,
        "pending": plan.pending or None,
        "sessions": any("session" in call for call in plan.calls) or None,
        "watchers": plan.watcher and {plan.watcher: "answers"},
    }
    if "parent" in plan.head:
        meta |= {"parent": plan.head["parent"], "waits": True, "kept": "asked" in plan.head or None}
    repairs = [f"{spec['tool']}|{kind}" for spec in plan.specs if "repairs" in spec for kind in spec["repairs"]]
    described = {
        "id": plan.id,
        "forced": plan.forced or None,
        "meta": present(meta),
        "calls": plan.calls[: len(specs)],
        "staged": len(plan.calls) - len(specs),
        "repairs": Counter(repairs) if repairs else None,
        "head": add_blob(blobs, to_json(plan.head)),
        "secrets": add_blob(blobs, to_json(plan.secrets)) if plan.secrets else None,
        "chord": add_blob(blobs, plan.chord) if plan.chord else None,
        "specs": len(blobs) + FIRST_BLOB,
    }
    blobs += specs
    return present(described)


async def submit(ledger: Ledger, turns: Sequence[tuple[Plan, list[bytes]]]) -> list[str]:
    """Each plan comes with what `stage` returned."""
    blobs: list[bytes] = []
    request = {
        "turns": [describe(ledger, plan, specs, blobs) for plan, specs in turns],
        "max_backlog": ledger.settings.max_backlog,
        "max_memory": ledger.settings.max_memory_fraction,
    }
    return list((await ledger.change("submit", request, blobs))[0])


async def watch(ledger: Ledger, inbox: str, batch_id: str, wants: str) -> dict[str, int] | None:
    return await ledger.run("watch", {"inbox": inbox, "batch": batch_id, "wants": wants}) or None


async def cancel(
    ledger: Ledger,
    ids: Sequence[str],
    by: str | None = None,
    about: Cancellation | None = None,
    *,
    gently: bool = False,
) -> int:
    """`ids` are calls' or batches'. With `about`, the feed is told. Returns how many calls had not ended."""
    count = 0
    for start in range(0, max(len(ids), 1 if about else 0), PIECE):
        piece, told = ids[start : start + PIECE], None if start else about
        count += await ledger.act("cancel", ids=piece, by=by, about=told, gently=gently or None)
    return count


class Edit(NamedTuple):
    """A person's correction of a call."""

    spec: Spec  # as it is to be stored
    noted: str  # all its arguments, for the audit feed
    told: str  # those that differ from the model's


async def decide(
    ledger: Ledger,
    call_id: str,
    *,
    by: str,
    approve: bool,
    reason: str | None,
    decider: Caller | None = None,
    edits: int | None = None,
    edit: Edit | None = None,
) -> Decision:
    """A `decider` must not be the call's own caller, and vouches for an approval with its roles.

    `edits` is how many corrections the person knows of.
    """
    who = decider and present({"tenant": decider.tenant, "user": decider.user, "roles": decider.roles})
    more: dict[str, Any] = {"reason": reason, "noted_reason": reason and reason[:_MAX_NOTED], "edits": edits}
    blobs: list[bytes] = []
    if edit:
        spec = add_blob(blobs, to_json(edit.spec, inf_nan_mode="strings"))
        more["edit"] = {"spec": spec, "noted": edit.noted, "told": quote(edit.told, safe=' ",:{[]')}
    reply: Decision = await ledger.act("decide", blobs, id=call_id, by=by, approve=approve, decider=who, **more)
    return reply


async def retry(ledger: Ledger, call_id: str, route: str, secrets: dict[str, Any], by: str) -> Decision:
    blobs = [to_json(ledger.seal.close(secrets))] if secrets else []
    reply: Decision = await ledger.act(
        "retry", blobs, id=call_id, route=route, by=by, secrets=FIRST_BLOB if blobs else None
    )
    return reply


async def send_chord(ledger: Ledger, batch_id: str, queues: list[str], message: bytes) -> None:
    await ledger.change("send_chord", {"batch": batch_id, "queues": queues}, [message])


async def hold_chord(ledger: Ledger, batch_id: str, seconds: float) -> bool:
    """While its body goes to a broker of the user's own. Returns whether it is still to be sent."""
    return bool((await ledger.change("send_chord", {"batch": batch_id, "hold": round(seconds * 1000)}))[0])


async def leave_probe(ledger: Ledger, seconds: int) -> str:
    """Returns a key by which another client can tell whether it talks to this database."""
    return str(await ledger.run("probe", {"seconds": seconds, "token": token_hex(8)}))
