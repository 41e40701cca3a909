"""From what a tool returned or raised to what the ledger is told."""

import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from toolpool_shared.errors import Retry, ToolError, UsageError
from toolpool_shared.ledger.attempts.exchange import OutcomeKind
from toolpool_shared.model.context import Context
from toolpool_shared.model.later import Later
from toolpool_shared.model.options import Happened, NotHappened
from toolpool_shared.model.replies import Failed, Interrupted, Unreadable, Worded
from toolpool_shared.model.values import Unfinished, encode
from toolpool_shared.redaction import shortened
from toolpool_shared.text import clean_text
from toolpool_shared.tools.loading import AnyTool


class Outcome(NamedTuple):
    kind: OutcomeKind
    body: bytes | None = None
    detail: str | None = None  # for operators, never for the model
    after: float | None = None
    pause: bool = False
    ran: bool = False  # though it is `rejected`
    later: dict[str, Any] | None = None  # the wait that it asks for


def scrub(text: str, ctx: Context) -> str:
    """Text that is safe to store and show: exceptions love to quote the token that they choked on."""
    return clean_text(hidden.blank(text) if (hidden := ctx._quotable) else shortened(text))


def say(text: str) -> bytes:
    return to_json({"text": text})


def message_of(error: BaseException, ctx: Context) -> str:
    try:
        return scrub(str(error), ctx).strip()
    except Exception:
        return ""


def traceback_of(error: BaseException, ctx: Context) -> str:
    try:
        return scrub("".join(traceback.format_exception(error)), ctx)
    except Exception:  # An exception class can break this, with a `__getattr__` for one.
        return frames_of(error)


def frames_of(error: BaseException) -> str:
    return clean_text("".join(traceback.format_tb(error.__traceback__)) + type(error).__name__)


def unshown(tool: AnyTool, effect: bool, reason: str) -> Outcome:
    if effect:
        text = f"{tool.name} took effect, so do not call it again, but its result cannot be shown. {reason}"
        return Outcome("ok", say(text), reason)
    return Outcome("rejected", say(f"{tool.name} ran, but its result cannot be shown. {reason}"), reason, ran=True)


def _encode_worded(worded: Worded) -> bytes:
    body = from_json(encode([worded.value, worded.text, *worded.files]))
    body["value"], text = body["value"][:2]
    return to_json(body | {"text": text} if text else body)


def returned(tool: AnyTool, value: object, ctx: Context, effect: bool) -> Outcome:
    if isinstance(value, Later):
        finishes = bool(tool._finish)
        wait = {"timeout": value.timeout, "every": value.every if finishes else None, "turns": value._turns}
        return Outcome("later", later=wait | {"state": [value.state, finishes]})
    try:
        return Outcome("ok", _encode_worded(value) if type(value) is Worded else encode(value))
    except Unfinished as error:
        # Some of the work may have been done, and some has not.
        message = message_of(error, ctx)
        return Outcome("raised", say(f"{tool.name} failed. {message}"), f"{message} Await it in the tool.")
    except UsageError as error:
        message = message_of(error, ctx)
        if isinstance(value, Iterator) and error.__cause__:
            # A lazy result does its work as it is read, so this is the tool failing half way.
            return Outcome("raised", say(f"{tool.name} failed. {message}"), traceback_of(error.__cause__, ctx))
        return unshown(tool, effect, message)


def raised(tool: AnyTool, error: BaseException, ctx: Context) -> Outcome:
    if isinstance(error, Retry):
        return Outcome("retry", after=getattr(error, "after", None), pause=bool(getattr(error, "pause", False)))
    if isinstance(error, Unreadable):
        return unshown(tool, error.effect, message_of(error, ctx))
    if tool._contract.runs and isinstance(error, Failed | ToolError):
        # The model needs all of a program's report. It holds no secret, and is sealed like a result.
        return Outcome("failed" if isinstance(error, Failed) else "rejected", say(clean_text(str(error))))
    if isinstance(error, Failed):
        return Outcome("failed", say(message_of(error, ctx)))
    name = type(error).__name__
    message = message_of(error, ctx) if isinstance(error, ToolError | ValueError | Interrupted) else ""
    if isinstance(error, ToolError):
        return Outcome("rejected", say(message or f"{tool.name} refused the call."))
    text = f"{tool.name} failed: {message}" if message else f"{tool.name} failed with {name}."
    return Outcome("rejected" if isinstance(error, tool._rejects) else "raised", say(text), traceback_of(error, ctx))


def reconciled(tool: AnyTool, answer: object, ctx: Context) -> Outcome:
    if isinstance(answer, Happened) and not isinstance(answer.value, Later):
        return returned(tool, answer.value, ctx, effect=True)
    if isinstance(answer, NotHappened) or answer is NotHappened:
        return Outcome("not_happened")
    return Outcome("raised", detail=f"reconcile returned {type(answer).__name__}, not Happened(...) or NotHappened().")
