"""A turn that a running tool submits to its own pool is that call's child."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from toolpool.engine.catalogue import Catalogue
from toolpool.engine.keying import call_name
from toolpool.engine.planning import DEFAULT_DEADLINE, NOBODY, Request
from toolpool_shared.errors import UsageError
from toolpool_shared.ledger.effects.identity import Scope
from toolpool_shared.model.family import Parent, Running, running_call
from toolpool_shared.model.records import Plan, Spec
from toolpool_shared.model.results import Result, Status
from toolpool_shared.model.sealed import open_spec
from toolpool_shared.redaction import Hidden
from toolpool_shared.sealing import Seal

MAX_DEPTH = 8
_TOO_DEEP = f"The call did not run: tools that call tools go at most {MAX_DEPTH} deep. Do this part yourself."
_OWN_SESSION = "{tool} did not run: it needs a session that the tool which called it is using."
_MAY_HAVE_HAPPENED = (Status.OK, Status.OUTCOME_UNKNOWN, Status.PENDING)


def require_running(what: str) -> Running:
    if (running := running_call.get()) is None:
        raise UsageError(
            f"{what} works only inside a tool that a worker runs, on that tool's own thread or task. "
            "Elsewhere, make a Pool. To test such a tool, use Pool.local."
        )
    return running


def as_child(request: Request, parent: Parent, name: str | None = None) -> Request:
    """Unless the tool has named the turn, an effect is known as the parent's nth such call that took effect. Unlike
    its place, that is the same when the parent runs again and its tasks, or its model, go in another order."""
    lineage, scopes = parent.lineage, dict[str, Scope]()
    name, parent.turns = name or lineage.name, parent.turns + 1

    def scope(call: str) -> Scope:
        if call not in scopes:  # A turn may be planned twice.
            earlier = 0
            while (call, free := f"{name}/{earlier}") in parent.scopes:
                earlier += 1
            parent.scopes[call, free], scopes[call] = request.id, ("child", free)
        return scopes[call]

    calls, named = request.calls, bool(request.turn or request.scope) and not request.framework_scope
    if lineage.depth >= MAX_DEPTH:
        calls = [replace(call, refusal=(Status.UNAVAILABLE, _TOO_DEEP)) for call in calls]
    return replace(
        request,
        calls=calls,
        parent=lineage,
        hidden=parent.ctx._hidden,
        turn=request.turn or f"{name}/{parent.turns}",
        scope=request.scope if named else scope,
        nameless=lineage.nameless and not named,
        caller=parent.caller if request.caller is NOBODY else request.caller,
        deadline=None if request.deadline is DEFAULT_DEADLINE else request.deadline,
        trace=lineage.trace,
    )


def refuse_own_sessions(plan: Plan) -> None:
    """Such a call would wait for ever behind its own ancestor."""
    for call, spec in zip(plan.calls, plan.specs, strict=True):
        if call.get("session") in plan.head.get("sessions", ()):
            del call["session"]
            call["refusal"], spec["body"] = Status.UNAVAILABLE, {"text": _OWN_SESSION.format(tool=spec["tool"])}


def _opened(spec: Spec, seal: Seal) -> Spec:
    if "sealed" in spec:
        open_spec(spec := spec.copy(), seal)
    return spec


def learn(
    parent: Parent, catalogue: Catalogue, seal: Seal, batch: str, calls: Iterable[tuple[Spec, Result | None]]
) -> None:
    """A parent hides what its children do, since it may quote their results. An effect that did not happen leaves
    its scope to the next one like it."""
    calls, needed = [(_opened(spec, seal), result) for spec, result in calls], dict[tuple[str, str], bool]()
    sensitive = (Hidden.of({}, spec["arguments"], spec["redact"]) for spec, _ in calls if "redact" in spec)
    parent.ctx._learn({value: mask for one in sensitive for value, mask in one.values.items()})
    all_needed = all(not result or result.status in _MAY_HAVE_HAPPENED for _, result in calls)
    if all_needed and batch in reversed(parent.scopes.values()):
        return  # They were taken as the turn was planned.
    for spec, result in calls:
        if spec.get("scope", ("",))[0] != "child" or "body" in spec:
            continue
        if entry := catalogue.find(spec["tool"], parent.caller):
            scope = call_name(spec, entry), spec["scope"][1]
            needed[scope] = needed.get(scope) or not result or result.status in _MAY_HAVE_HAPPENED
    for scope, is_needed in needed.items():
        if is_needed:
            parent.scopes.setdefault(scope, batch)
        elif parent.scopes.get(scope) == batch:
            del parent.scopes[scope]


@contextmanager
def away(parent: Parent) -> Iterator[None]:
    parent.away(1)
    try:
        yield
    finally:
        parent.away(-1)
