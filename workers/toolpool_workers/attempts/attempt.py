"""One delivery of a call to this worker, from its message to its report."""

import asyncio
import contextvars
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Protocol, cast

from opentelemetry import context, trace

from toolpool_shared.errors import InvalidArguments, ToolError
from toolpool_shared.model.context import Context
from toolpool_shared.model.contract import LimitRule
from toolpool_shared.model.family import Parent, running_call
from toolpool_shared.model.records import Head, Spec, batch_of, trace_id_of
from toolpool_shared.model.results import Status
from toolpool_shared.model.sealed import seal_body
from toolpool_shared.redaction import Hidden
from toolpool_shared.sealing import Seal
from toolpool_shared.telemetry.blanking import call_hidden, hide
from toolpool_shared.telemetry.logs import call_fields
from toolpool_shared.telemetry.propagation import tool_context
from toolpool_workers.attempts import outcomes
from toolpool_workers.attempts.outcomes import Outcome
from toolpool_workers.attempts.screening import Refusal, broken_check
from toolpool_workers.attempts.served import Served

# Leases go on running out while a machine sleeps, so where it can, this clock does too.
clock: Callable[[], float] = (
    partial(time.clock_gettime, time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic
)

UNSTARTED = Outcome("unstarted")


# It grows in each forked copy. Asking for the process's id instead would take two system calls for each attempt.
forks: list[None] = []
os.register_at_fork(after_in_child=partial(forks.append, None))


def leave_if_forked(forks_before: int, error: BaseException | None = None) -> None:
    """A tool's forked copy must not go on to run other calls, or to report this one."""
    if len(forks) != forks_before:
        code = error.code if isinstance(error, SystemExit) else error and 1
        os._exit(code if isinstance(code, int) else int(code is not None))


class Kin(Protocol):
    """Gives a tool what few ask for."""

    def parent(self, attempt: "Attempt") -> Parent: ...

    def callback_url(self, attempt: "Attempt") -> str: ...


class Attempt:
    """The control loop owns it. The thread that runs the tool uses only `begin`, `variables` and the outcomes."""

    invoke: Callable[[], Any]
    given: dict[str, Any]  # the arguments for the tool's type; the spec has them as guards should see them
    validated: dict[str, Any]  # and as the tool sees them, for keys and gates
    costs: dict[LimitRule, int]
    refusal: Refusal | None = None
    approvals_wanted = 0
    revision = ""  # of the catalogue under which it was screened
    kin: Kin
    reconciling = finishing = False
    dropped_with: Any = None
    away = 0  # how many waits for its children are under way
    away_since = spared = 0.0  # since when; how long earlier ones took
    waited = 0.0
    start_by = 0.0
    granted: float | None = None
    began: float | None = None
    stopping: Literal["timeout", "lost"] | None = None
    ended = on_loop = filtering = came_sealed = False
    timer: asyncio.TimerHandle | None = None
    halt: Callable[[], object] | None = None
    span: trace.Span | None = None
    progress_count = 0
    after: Callable[[Outcome], Outcome] | None = None  # gives its session back, and may add a notice
    instance: str | None = None  # of the session from which its result came
    follows = False  # it has started in another attempt's slot
    successor: "Attempt | None" = None  # the follower that has started in its slot
    replay: tuple[str, bytes] | None = None  # another call's id, and its result after this caller's filters

    def __init__(self, token: str, served: Served, spec: Spec, head: Head, ctx: Context) -> None:
        self.id = ctx.call_id
        self.token = token
        self.lease = f"{self.id} {token}"
        self.own = self.served = served
        self.spec = spec
        self.head = head
        self.ctx = ctx
        self.renewed = clock()
        self._ticket = threading.Lock()
        self._forks = len(forks)
        if ctx.caller.secrets or served.policy.redact or "redact" in spec:
            self._hide_own()

    def parent(self) -> Parent:
        if "_parent" not in vars(self):
            vars(self).setdefault("_parent", self.kin.parent(self))  # The tool's threads may ask at once.
        return cast(Parent, vars(self)["_parent"])

    def callback_url(self) -> str:
        return self.kin.callback_url(self)

    @property
    def redacted(self) -> tuple[str, ...]:
        return (*self.served.policy.redact, *self.spec.get("redact", ()))

    def _hide_own(self) -> None:
        """Asked again when the arguments have been repaired or typed, which can change their spelling."""
        self.hide(Hidden.of(self.ctx.caller.secrets, self.spec["arguments"], self.redacted))

    def hide(self, more: Hidden) -> None:
        known = self.ctx._hidden
        if not (known and more.values.keys() <= known.values.keys()):
            self.ctx._hidden = more | known
            hide(self.id, self.ctx._hidden)

    def bind(self) -> None:
        """Builds the typed arguments, or the refusal of them."""
        tool, spec = self.served.tool, self.spec
        try:
            if spec["contracts"][0] != tool._contract.hash:
                spec["arguments"] = tool._checker.check(spec["arguments"])[0]
            self.given = spec["arguments"]
            spec["arguments"] = tool._signature.understand(self.given, tool._checker)
            if self.served.policy.redact or "redact" in spec:
                self._hide_own()
            self.invoke = tool._signature.bind(self.given, self.ctx)
            self.validated = tool._signature.as_validated(spec["arguments"], self.invoke)
        except InvalidArguments as error:
            self.refusal = Refusal(Status.INVALID_ARGUMENTS, outcomes.message_of(error, self.ctx))
        except BaseException as error:
            self.refusal = broken_check(tool, error, self.ctx)

    def refuse_for_now(self, cause: str) -> None:
        """For what an operator has to cure."""
        self.refusal = Refusal(Status.UNAVAILABLE, f"{self.served.tool.name} did not run. {cause}")

    def sealed(self, body: bytes, seal: Seal) -> bytes:
        hidden, is_program = self.ctx._quotable, bool(self.served.tool._contract.runs)  # It may quote its own lines.
        return seal_body(body, hidden, seal, self.head, pieces=is_program and "redact" in self.spec) if hidden else body

    def forbid(self) -> bool:
        """True if the tool has not begun, and now never will."""
        return self._ticket.acquire(blocking=False)

    def begin(self) -> bool:
        """Asked just before the tool is called. A lease after admission was asked for, others may give up on it."""
        self.began = clock()
        return self.began < self.start_by and self._ticket.acquire(blocking=False)

    def log_fields(self) -> dict[str, Any]:
        fields = {
            "call_id": self.id,
            "batch_id": batch_of(self.id),
            "trace_id": trace_id_of(self.head),
            "tool": self.spec["tool"],
        }
        if "turn" in self.head:
            fields["turn"] = self.head["turn"]
        return fields

    def variables(self) -> contextvars.Context:
        """Fresh context variables, under which the tool's own spans and logs belong to this call."""
        variables = contextvars.Context()
        variables.run(self._set_variables)
        return variables

    def _set_variables(self) -> None:
        call_fields.set(self.log_fields)
        running_call.set(self)
        call_hidden.set((self.ctx._hidden,) if self.ctx._hidden else ())
        if traced := tool_context(self.head, self.span):
            context.attach(traced)

    def returned(self, value: object) -> Outcome:
        leave_if_forked(self._forks)
        if self.reconciling:
            return outcomes.reconciled(self.served.tool, value, self.ctx)
        return outcomes.returned(self.served.tool, value, self.ctx, self.served.policy.effect)

    def raised(self, error: BaseException) -> Outcome:
        leave_if_forked(self._forks, error)
        outcome = outcomes.raised(self.served.tool, error, self.ctx)
        if self.finishing and outcome.kind == "rejected" and not isinstance(error, ToolError):
            outcome = outcome._replace(kind="raised")  # `rejects=` speaks of the tool's own request, which went out.
        # Whatever `reconcile` raises, it has not said what happened.
        return Outcome("raised", detail=outcome.detail or repr(type(error))) if self.reconciling else outcome
