"""From the ledger's verdict on a call to the `Result`, with the text that tells a model what to do next."""

import math
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from pydantic_core import to_json

from toolpool_shared.model.records import Body, Head, Reference, Spec, trace_id_of
from toolpool_shared.model.results import Result, Status
from toolpool_shared.model.sealed import open_body
from toolpool_shared.model.stored import StoredAnswer, Verdict
from toolpool_shared.sealing import Seal

DEFAULT_MAX_RESULT = 16_000
CUT_NOTICE = ", call read_result with "  # A text that ends so has that tool offered to the model.

UNREADABLE: StoredAnswer = {"status": "error", "why": "unreadable"}, None

_MAX_QUOTED = 1000
_DO_NOT_REPEAT = "Do not call it again. Tell the user that the outcome is being checked."
_READ_LATER = "To learn later how it ended" + CUT_NOTICE + 'id="{id}".'
_TEXTS: dict[tuple[str, str | None], str] = {
    ("error", "lost"): "{tool} failed: its worker stopped during the call, on every attempt. Do not try it again now.",
    ("error", "retries"): "{tool} is still not able to run after {attempts} attempts. Nothing happened. {later}",
    ("error", "not_happened"): "{tool} did not take effect. Nothing happened, so it is safe to call it again.",
    ("error", "undeliverable"): "{tool} failed: every worker that took the call stopped before it could run.",
    ("timeout", "attempt"): "{tool} took too long and was stopped. Try a smaller request, or try again later.",
    ("timeout", "stopped"): "{tool} was stopped because the turn ran out of time. You may call it again.",
    ("timeout", "unapproved"): "{tool} did not run: nobody approved it in time. Tell the user that it needs approval.",
    (
        "timeout",
        None,
    ): "{tool} did not finish before the turn ran out of time. Nothing happened; you may call it again.",
    ("cancelled", None): "{tool} was cancelled. Call it again only if the user asks.",
    ("denied", "person"): "A person declined this call to {tool}.{reason} Do not try it again; tell the user.",
    ("denied", "approval_expired"): "{tool} did not run: nobody approved it in time. Tell the user.",
    ("denied", "budget"): (
        "{tool} did not run: it would pass a budget of {size:,} a {every}. It needs {cost:,.15g}, and {left:,.15g} is "
        "left until the budget renews on {renews:%Y-%m-%d} at 00:00 UTC. Do not try it again; tell the user."
    ),
    ("unavailable", "breaker"): "{tool} did not run: it has been failing, and is being rested. {later}",
    ("unavailable", "loop"): (
        "{tool} did not run: this very call has failed {failures}, with no success since. "
        "Do not repeat it. Change the arguments, use another tool, or tell the user what is wrong."
    ),
    ("unavailable", "max_wait"): "{tool} did not run: it is too busy. {later}",
    ("unavailable", "unserved"): "{tool} did not run: no worker is serving it. Use another tool, or try again later.",
    ("unavailable", "sessions"): "{tool} did not run: no worker has room for another session. {later}",
    ("unavailable", "backlog"): "{tool} did not run: too many calls are waiting. {later}",
    ("unavailable", "memory"): "{tool} did not run: the pool's Redis is nearly out of memory. {later}",
    ("invalid_arguments", "too_costly"): (
        "{tool} did not run: it would cost {cost:.15g}, and its whole limit is {size}. Ask for less in one call."
    ),
    ("key_conflict", "edited"): (
        "{tool} did not run: with its corrected arguments, it would repeat another call. Do not try it again."
    ),
    ("key_conflict", None): (
        "{tool} did not run: an earlier call used the same key with other arguments. "
        "Do not retry with changed arguments. If this really is a new action, it needs its own key."
    ),
    ("outcome_unknown", "running"): "{tool} has started and is still running, so its outcome is unknown. "
    + _DO_NOT_REPEAT,
    ("outcome_unknown", "earlier"): (
        "{tool} did not run again: the same call started earlier, and its outcome is unknown. " + _DO_NOT_REPEAT
    ),
    ("outcome_unknown", "waiting"): (
        "{tool} has no outcome yet: the same call was sent earlier, and is still waiting to run. " + _DO_NOT_REPEAT
    ),
    ("ok", "withheld"): "{tool} took effect earlier, but its result cannot be shown now. Do not call it again.",
    ("ok", "gone"): "{tool} took effect earlier, and its result is no longer kept. Do not call it again.",
    ("error", "gone"): "{tool} ran earlier and failed, and its message is no longer kept. Do not call it again.",
    (
        "error",
        "unchecked",
    ): "{tool} ran earlier, but checking this call failed, so no result is shown. Do not repeat it.",
    ("error", "withheld"): "{tool} ran earlier and failed, but its message cannot be shown now. Do not call it again.",
    (
        "error",
        "unreadable",
    ): "{tool} has no result: the record of call {id} cannot be read. It may have run, so tell the user.",
    ("outcome_unknown", None): (
        "{tool} started but was interrupted, so it is unknown whether it took effect. " + _DO_NOT_REPEAT
    ),
    ("timeout", "waited"): "{tool} waited for its result, which did not come in time. You may call it again.",
    ("outcome_unknown", "waited"): "{tool} started, but no word of its outcome has come in time. " + _DO_NOT_REPEAT,
    ("unavailable", "ancestors"): "{tool} did not run: the calls that wait for it fill its limit. Do not try it again.",
    ("pending", "waiting"): (
        "{tool} has started, and its result will come later. Do not call it again; tell the user that it is under way. "
        + _READ_LATER
    ),
    ("pending", "child"): (
        "{tool} has started, and one of its steps is waiting for a person's approval. "
        "Do not call it again; tell the user. " + _READ_LATER
    ),
    ("pending", "retried"): "{tool} has failed, and is being tried again. Do not call it again.",
    (
        "pending",
        None,
    ): "{tool} has not run yet: it is waiting for a person's approval. Do not call it again; tell the user.",
}
_NOTES = {
    "twin": "An identical call in this turn already ran, so this one did not run again.",
    "settled": "An identical earlier call turned out to have taken effect, so this one did not run again.",
    "resolved": "A person confirmed that this call took effect.",
}
_ACTED = "Calls that it made may have taken effect."
_EDITED = "An approver corrected the call. These arguments took the place of yours: {}. Tell the user."


def explain(tool: str, verdict: Verdict, call_id: str = "") -> str:
    status = verdict["status"]
    template = _TEXTS.get((status, verdict.get("why"))) or _TEXTS.get((status, None)) or "{tool} ended as {status}."
    if verdict.get("acted"):
        template = "{tool} ended as {status}. " + _ACTED + " Do not call it again; tell the user."
    after, reason = verdict.get("after"), verdict.get("reason")
    return template.format(
        tool=tool,
        id=call_id,
        status=status,
        cost=verdict.get("cost", 0),
        size=verdict.get("size"),
        left=verdict.get("left"),
        every=verdict.get("every"),
        renews=datetime.fromtimestamp(verdict.get("renews", 0) / 1000, UTC),
        failures="once" if verdict.get("failures") == 1 else f"{verdict.get('failures')} times",
        attempts=verdict.get("attempts", 0),
        later=f"Try again in {math.ceil(after / 1000)} seconds." if after else "Try again later.",
        reason=f" Their reason: {reason}" if reason else "",
    )


def needs_decision(result: Result) -> bool:
    """Whether it is pending for a person's decision on this very call, and not for a callback or a child."""
    return result.status is Status.PENDING and CUT_NOTICE not in result.text


def denied_by_roles(tool: str) -> str:
    return f"{tool} did not run: this user does not have a role that may use it. Do not try it again."


def page(text: str, call_id: str, offset: int, size: int) -> str:
    return with_notice(text[offset : offset + size], call_id, offset + size, len(text))


def with_notice(part: str, call_id: str, end: int, length: int) -> str:
    if end >= length:
        return part
    return f'{part}\n[Cut at character {end} of {length}. For the rest{CUT_NOTICE}id="{call_id}" and offset={end}.]'


def body_of(spec: Any, stored: Any) -> Body:
    """Empty if the call has no answer, or a damaged one."""
    try:
        body: Body = spec.get("body") if stored[0].get("why") == "refused" else stored[1]
    except (TypeError, LookupError, AttributeError):
        return {}
    return body if isinstance(body, dict) else {}


def reference_in(stored: Any) -> Reference | None:
    return body_of({}, stored).get("stored")


def build_result(
    call_id: str,
    spec: Spec,
    stored: StoredAnswer,
    head: Head | None,
    seal: Seal | None = None,
    *,
    whole: bool = False,
) -> Result:
    """With no `seal`, what is sealed stays masked. With `whole`, the text is neither cut nor annotated."""
    try:
        return _build(call_id, spec, stored, head, seal, whole=whole)
    except (ValueError, TypeError, LookupError, AttributeError):
        return _build(call_id, spec, UNREADABLE, head, seal, whole=whole)


def _build(
    call_id: str, spec: Spec, stored: StoredAnswer, head: Head | None, seal: Seal | None, *, whole: bool
) -> Result:
    verdict, said = stored
    why = verdict.get("why")
    body: Body = (spec.get("body") if why == "refused" else said) or {}
    if "sealed" in body and seal is not None:
        body = open_body(body, seal, head)
    text = body.get("text")
    if text is None and "value" in body:
        value = body["value"]
        text = value if isinstance(value, str) else to_json(value).decode()
    elif text is None:
        text = explain(spec["tool"], verdict, call_id)
    elif verdict["status"] == "outcome_unknown":
        text = f"{explain(spec['tool'], verdict)} ({text})"
    elif why == "loop":
        text = f"{explain(spec['tool'], verdict)} The last error was: {text[:_MAX_QUOTED]}"
    if not whole:
        if len(text) > (most := spec.get("max_result", DEFAULT_MAX_RESULT)) and body and why != "refused":
            text = page(text, call_id, 0, most)
        if why in _NOTES:
            text = f"{text}\n[{_NOTES[why]}]"
        if edited := verdict.get("edited"):
            text = f"{text}\n[{_EDITED.format(unquote(edited))}]"
    if verdict.get("acted") and _ACTED not in text:
        text = f"{text}\n[{_ACTED}]"
    return Result(
        id=call_id,
        tool_call_id=spec["id"],
        tool=spec["tool"],
        status=verdict["status"],  # type: ignore[arg-type]
        value=body.get("value"),
        text=text,
        files=tuple(body.get("files", ())),
        replayed=verdict.get("replayed", False),
        attempts=verdict.get("attempts", 0),
        trace_id=trace_id_of(head) if head else None,
    )
